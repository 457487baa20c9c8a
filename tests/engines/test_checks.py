"""What happens when the fast engine is wrong. Here it is made to be."""

import numpy as np
import pytest
from tokenizers import Tokenizer

from support import example_texts, read_npz, run_here, write_jsonl
from tokenmill import InputError
from tokenmill.engines import checked
from tokenmill.engines.encoded import Encoded
from tokenmill.engines.fast_bpe import FastBpe


@pytest.fixture
def wrong_on(monkeypatch):
    def spoil(word):
        honest = FastBpe.encode

        def encode(self, texts):
            right = honest(self, texts)
            wrong = np.repeat([word in text for text in texts.to_pylist()], right.lens)
            return Encoded(np.where(wrong, 7, right.ids).astype(np.uint32), right.offsets)

        monkeypatch.setattr(FastBpe, "encode", encode)

    yield spoil
    checked._fast.cache_clear()


def recipe_for(tmp_path, tokenizer, *groups):
    sources = [write_jsonl(tmp_path / f"{n}.jsonl", texts) for n, texts in enumerate(groups)]
    wanted = {"corpus": {"holdout": 0}, "encode": {"append_eod": False}, "evaluate": False}
    return {"sources": sources, "tokenizer": {"load": tokenizer}, **wanted}


def test_one_mismatch_discards_all_that_the_engine_built(tmp_path, small_bpe, wrong_on):
    groups = [example_texts()[:5], example_texts()[5:9], ["zebra crossing"]]
    first = run_here(recipe_for(tmp_path, small_bpe, groups[0]), tmp_path / "store")
    assert first.tokens.engine == "fastokens"

    wrong_on("zebra")
    result = run_here(recipe_for(tmp_path, small_bpe, *groups), tmp_path / "store")

    assert result.tokens.engine == "reference"
    assert "differed from the reference" in result.tokens.engine_reason
    assert (result.stages["encode"].built, result.stages["encode"].cached) == (3, 0)
    tokenizer = Tokenizer.from_file(str(small_bpe / "tokenizer.json"))
    expected = [tokenizer.encode(text).ids for texts in groups for text in texts]
    assert read_npz(*result.tokens.shards["train"]) == expected


def test_an_engine_that_fails_the_probe_set_is_never_used(tmp_path, small_bpe, wrong_on):
    wrong_on("camelCase")
    result = run_here(recipe_for(tmp_path, small_bpe, ["harmless"]), tmp_path / "store")
    assert result.tokens.engine == "reference"
    assert "probe set" in result.tokens.engine_reason


def test_a_document_too_long_for_the_sample_is_still_checked(tmp_path, small_bpe, wrong_on):
    wrong_on("zebra")
    result = run_here(recipe_for(tmp_path, small_bpe, ["zebra " * 9000]), tmp_path / "store")
    assert result.tokens.engine == "reference"


def test_both_engines_write_the_same_bytes(tmp_path, small_bpe):
    recipe = recipe_for(tmp_path, small_bpe, example_texts())
    fast, slow = (run_here(recipe, tmp_path / e, engine=e) for e in ("fastokens", "reference"))
    assert (fast.tokens.engine, slow.tokens.engine) == ("fastokens", "reference")
    assert fast.tokens.version == slow.tokens.version


def test_asking_for_fastokens_where_it_is_not_exact_is_refused(tmp_path, hub):
    recipe = recipe_for(tmp_path, hub("google-bert/bert-base-uncased"), ["text"])
    with pytest.raises(InputError, match=r"--engine fastokens: .*WordPiece"):
        run_here(recipe, tmp_path / "store", engine="fastokens")
