"""fastokens against Hugging Face tokenizers, called directly."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import AddedToken

from bpe_support import BYTE_LEVEL, every_pair_merges, split_by
from tokenmill.engines import patterns
from tokenmill.engines.definition import encode_only
from tokenmill.engines.encoded import as_texts
from tokenmill.engines.fast_bpe import FastBpe, why_unsupported
from tokenmill.engines.probes import HARD_TEXTS
from tokenmill.engines.reference import Reference


def fast_engine(tokenizer):
    definition = encode_only(tokenizer.to_str().encode())
    assert why_unsupported(definition) is None
    tokenizer.encode_special_tokens = True
    return FastBpe(definition, Reference(definition))


def differing(tokenizer, fast, texts):
    encoded = fast.encode(as_texts(texts))
    expected = tokenizer.encode_batch_fast(texts, add_special_tokens=False)
    return [text for i, text in enumerate(texts) if encoded[i].tolist() != expected[i].ids]


@pytest.fixture(scope="module", params=BYTE_LEVEL)
def pair(request):
    tokenizer = every_pair_merges(request.param)
    return tokenizer, fast_engine(tokenizer)


def test_every_code_point_splits_as_in_the_reference(pair):
    # Planes 4 to 13 are unassigned and 15 and 16 are private, each uniform: their ends are enough.
    ranges = [(0, 0xD800), (0xE000, 0x34000), (0xDFF00, 0xE1000), (0x10FF00, 0x110000)]
    points = [chr(point) for start, end in ranges for point in range(start, end)]
    samples = [f"a{c}'s {c}" + (f"1{c} '{c}s" if c < "\u3000" else "") for c in points]
    texts = ["".join(samples[at : at + 64]) for at in range(0, len(samples), 64)]
    assert differing(*pair, texts) == []


PIECES = st.one_of(
    st.characters(exclude_categories=["Cs"]),
    st.sampled_from(list("aZsSſtK'’/ 0१\t\n\r\x0b\x1c\x85\xa0\u180e\u2028कि़्ं\u0301\u0323\u200d")),
    st.sampled_from(" ".join(HARD_TEXTS[:-1]).split(" ")),
)


@settings(max_examples=15)
@given(st.lists(st.lists(PIECES, max_size=12).map("".join), min_size=10, max_size=30))
def test_mixed_scripts_marks_and_spaces_match_the_reference(pair, texts):
    assert differing(*pair, texts) == []


def test_a_long_s_after_an_apostrophe_is_a_contraction_as_in_the_reference(pair):
    assert differing(*pair, ["plain", "'ſs", "e'ſs", "", "E'ſt'ſ", "last"]) == []


def test_added_tokens_that_overlap_match_the_reference():
    tokenizer = every_pair_merges("qwen2")
    tokenizer.add_tokens([AddedToken("caf\u00e9", normalized=True), AddedToken("end", lstrip=True)])
    tokenizer.add_tokens(
        [AddedToken("a caf", normalized=False), AddedToken("ox", single_word=True)]
    )
    tokenizer.add_special_tokens(["<|endoftext|>"])
    texts = ["a cafe\u0301", "one cafe\u0301", "the  end", "box ox", "x<|endoftext|>y", "nothing"]
    assert differing(tokenizer, fast_engine(tokenizer), texts) == []


def test_a_vocabulary_that_lacks_some_bytes_matches_the_reference():
    tokenizer = every_pair_merges("gpt2", missing="qñ")
    assert differing(tokenizer, fast_engine(tokenizer), ["aqua", "a\U00050000b", "fine"]) == []


@pytest.mark.parametrize(
    "change",
    [
        {"normalizer": {"type": "NFKC"}},
        {"pre_tokenizer": json.loads(split_by(r"\w+|\W").__getstate__())},
        {"pre_tokenizer": {"type": "Whitespace"}},
        {"pre_tokenizer": None},
    ],
)
def test_a_pipeline_that_is_not_known_gets_a_reason_and_no_fast_engine(small_bpe, change):
    spec = json.loads((small_bpe / "tokenizer.json").read_text())
    assert why_unsupported(encode_only(json.dumps(spec).encode())) is None
    assert why_unsupported(encode_only(json.dumps(spec | change).encode()))


def test_our_o200k_pattern_is_the_one_that_tiktoken_publishes(monkeypatch):
    from tiktoken_ext import openai_public

    monkeypatch.setattr(openai_public, "load_tiktoken_bpe", lambda *_, **__: {})
    assert openai_public.o200k_base()["pat_str"] == patterns.O200K
