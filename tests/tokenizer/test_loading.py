import shutil

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from support import EXAMPLES, example_texts, read_npz, run_here
from tokenmill import InputError, load_tokenizer
from tokenmill.engines.encoded import as_texts
from tokenmill.tokenizer.load import hub as hub_module
from tokenmill.tokenizer.train.sketch import Sketch


def test_saved_truncation_and_padding_are_switched_off(run_with, auto, small_bpe, tmp_path):
    tokenizer = Tokenizer.from_file(str(small_bpe / "tokenizer.json"))
    uncut = tokenizer.encode(example_texts()[0]).ids
    tokenizer.enable_truncation(4)
    tokenizer.enable_padding(length=999)
    tokenizer.save(str(tmp_path / "cut.json"))
    result = run_with(example_texts()[:1], load="cut.json", encode=True)
    assert read_npz(*result.tokens.shards["train"]) == [[*uncut, 0]]
    assert "<|endoftext|> is taken as its EOS" in result.warnings[0]


def test_tokenizer_json_wins_over_the_class_that_its_config_names(run_with, auto, tmp_path):
    trained = run_with(vocab_size=900)
    folder = shutil.copytree(
        trained.tokenizer.path, tmp_path / "theirs", copy_function=shutil.copyfile
    )
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "GPT2Tokenizer"}')
    loaded = run_with(load=folder)
    assert auto(folder)(example_texts()) != auto(trained)(example_texts())
    assert auto(loaded)(example_texts()) == auto(trained)(example_texts())
    assert "give different ids" in loaded.warnings[0]


def test_moving_a_tokenizer_builds_nothing(small_bpe, tmp_path):
    def run(folder):
        scoring = {"sets": [EXAMPLES / "eval/en.txt"]}
        recipe = {"sources": [EXAMPLES / "corpus"], "tokenizer": {"load": folder}}
        return run_here({**recipe, "evaluate": scoring, "encode": False}, tmp_path / "store")

    run(small_bpe)
    moved = run(shutil.copytree(small_bpe, tmp_path / "moved"))
    assert (moved.steps.built, moved.release) == (0, "test@1")


def test_a_hub_tokenizer_is_pinned_and_then_needs_no_hub(run_with, hub, monkeypatch):
    repo = "google-bert/bert-base-cased"
    first = run_with(load=repo)
    commit = hub(repo).parent.name
    assert f"{repo}@{commit}" in (first.tokenizer.path / "README.md").read_text()
    monkeypatch.setattr(hub_module, "resolve", lambda *_: pytest.fail("asked the Hub"))
    monkeypatch.setattr(hub_module.Commit, "download", lambda *_: pytest.fail("downloaded"))
    assert run_with(load=repo).tokenizer == first.tokenizer


def test_a_release_loads_as_a_tokenizer_with_its_sketch(run_with, auto, tmp_path):
    trained = run_with(kind="word", vocab_size=300)
    assert load_tokenizer("test@1", tmp_path / "store").get_vocab() == auto(trained).get_vocab()
    loaded = run_with(load="test@1")
    assert loaded.tokenizer.version == trained.tokenizer.version
    sketch = Sketch((loaded.tokenizer.path / "training_sketch.npy").read_bytes())
    assert sketch.has_seen(as_texts(example_texts())).all()
    assert not sketch.has_seen(as_texts(["a sentence that was not in the corpus"])).any()


def test_a_missing_file_is_not_looked_for_on_the_hub(run_with, monkeypatch):
    monkeypatch.setattr(hub_module, "resolve", lambda *_: pytest.fail("asked the Hub"))
    with pytest.raises(InputError, match="there is nothing at"):
        run_with(load="models/vocab.txt")


def test_added_tokens_get_the_ids_that_transformers_gives_them(run_with, auto, small_bpe):
    theirs = auto(small_bpe)
    theirs.add_tokens(["चक्की", "watermill"])
    theirs.add_special_tokens({"pad_token": "<fill>", "extra_special_tokens": ["<turn>"]})
    text = "the watermill, चक्की<turn>"
    specials = [{"pad_token": "<fill>"}, "<turn>"]
    result = run_with(
        [text],
        load=small_bpe,
        add_tokens=["चक्की", "watermill"],
        add_special_tokens=specials,
        encode={"allowed_special": ["<turn>"]},
    )
    assert auto(result).get_vocab() == theirs.get_vocab()
    assert (auto(result).pad_token_id, auto(result).eos_token_id) == (602, 0)
    assert read_npz(*result.tokens.shards["train"]) == [[*theirs(text)["input_ids"], 0]]


def test_adding_tokens_trains_nothing_again_and_splits_no_word(run_with, auto):
    run_with(["mill miller"], kind="word")
    result = run_with(["mill miller"], kind="word", add_tokens=["ill", "mill", "new", "a b"])
    assert result.stages["tokenizer"].model_dump() == {"built": 1, "cached": 1}
    assert auto(result)("miller ill New new-age a b")["input_ids"] == [4, 5, 6, 0, 7]
    tokens = (result.tokenizer.path / "vocab.txt").read_text().splitlines()
    assert tokens[3:] == ["mill", "miller", "ill", "new", "a b"]
    assert any('already has "mill"' in warning for warning in result.warnings)


def test_a_new_token_never_shares_an_id_across_a_hole(run_with, auto, tmp_path):
    tokenizer = Tokenizer(models.WordPiece({"[UNK]": 0, "a": 2}, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "holes.json"))
    with pytest.raises(InputError, match="holes"):
        run_with(load="holes.json", add_tokens=["b"])
