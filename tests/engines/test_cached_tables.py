"""A tokenizer is compiled once. Later runs map it, and get the same ids from any cache."""

import json
import os
from dataclasses import replace

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from engine_support import PIPELINES, mixed_texts, small
from tokenmill.core import user_cache
from tokenmill.engines import checked
from tokenmill.engines.bans import MismatchError
from tokenmill.engines.encoded import as_texts
from tokenmill.engines.excerpts import Excerpts
from tokenmill.engines.native import engine as native_engine
from tokenmill.store.location import store_at

TEXTS = mixed_texts(60, seed=5)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKENMILL_CACHE", str(tmp_path / "cache"))
    yield tmp_path / "cache" / "tokenizers"
    checked._CACHE.clear()


@pytest.fixture
def start(tmp_path):
    """Return a function that makes an engine as a new process would."""
    store = store_at(tmp_path / "store")

    def engine(definition, choice="auto", **options):
        with store.backend.scratch() as scratch:
            (scratch / "tokenizer.json").write_text(definition)
            [file] = store.add(scratch, {}).files.values()
        checked._CACHE.clear()
        return checked.Engine(store, file, choice, **options)

    return engine


def library(definition):
    tokenizer = Tokenizer.from_str(definition)
    tokenizer.encode_special_tokens = True
    return tokenizer


def is_right(engine, definition):
    expected = library(definition).encode_batch_fast(TEXTS, add_special_tokens=False)
    encoded = engine.encode(as_texts(TEXTS))
    return [encoded[n].tolist() for n in range(len(TEXTS))] == [e.ids for e in expected]


def character_bpe(*, byte_fallback=False, **options):
    tokenizer = Tokenizer(models.BPE(byte_fallback=byte_fallback, **options))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    trainer = trainers.BpeTrainer(limit_alphabet=60, special_tokens=["[?]"], show_progress=False)
    tokenizer.train_from_iterator(mixed_texts(400, seed=1), trainer)
    spec = json.loads(tokenizer.to_str())
    for byte in range(200 * byte_fallback):
        spec["model"]["vocab"].setdefault(f"<0x{byte:02X}>", len(spec["model"]["vocab"]))
    return json.dumps(spec)


@pytest.mark.parametrize("name", ["bpe", "bert", "t5", "word"])
def test_a_second_run_compiles_nothing(name, small_bpe, start, monkeypatch):
    definition = (small_bpe / "tokenizer.json").read_text() if name == "bpe" else small(name)
    first = start(definition)
    monkeypatch.delattr(checked, "encode_only")
    monkeypatch.delattr(native_engine, "compile_bpe")
    monkeypatch.delattr(native_engine, "compile_model")
    second = start(definition)
    assert second.name == "native"
    assert is_right(second, definition)
    assert second.definition.forbidden == first.definition.forbidden


def test_a_special_token_that_is_allowed_in_one_run_stays_text_in_the_next(small_bpe, start):
    definition = (small_bpe / "tokenizer.json").read_text()
    token = json.loads(definition)["added_tokens"][0]
    text = as_texts([token["content"]])
    assert start(definition, allowed=(token["content"],)).encode(text).ids.tolist() == [token["id"]]
    assert token["id"] not in start(definition).encode(text).ids


@pytest.mark.parametrize("damage", ["flipped", "cut", "empty", "foreign", "folder"])
def test_a_damaged_entry_is_compiled_again(damage, start, cache):
    start(small("flan"))
    foreign = max((path.read_bytes() for path in cache.iterdir()), key=len)
    start(definition := small("t5"))
    for path in list(cache.iterdir()):
        data = path.read_bytes()
        half = len(data) // 2
        flipped = data[:half] + bytes(byte ^ 1 for byte in data[half:])
        damaged = {"flipped": flipped, "cut": data[:half], "foreign": foreign}
        path.unlink()
        path.mkdir() if damage == "folder" else path.write_bytes(damaged.get(damage, b""))
    engine = start(definition)
    assert engine.name == "native"
    assert is_right(engine, definition)


def test_a_cache_that_cannot_be_written_is_done_without(start, cache):
    cache.parent.write_text("This is a file.")
    assert is_right(start(small("t5")), small("t5"))


def test_other_code_does_not_use_the_entry(monkeypatch):
    user_cache.cached("topic", lambda: {"by": "old"})
    assert user_cache.cached("topic", lambda: {"by": "new"}) == {"by": "old"}
    monkeypatch.setattr(user_cache, "_code_digest", lambda: "changed")
    assert user_cache.cached("topic", lambda: {"by": "new"}) == {"by": "new"}


def test_a_full_cache_loses_the_entry_that_was_used_longest_ago(cache, monkeypatch):
    monkeypatch.setattr(user_cache, "MAX_BYTES", 250_000)
    for topic in "ab":
        user_cache.cached(topic, lambda: {"data": bytes(100_000)})
    (cache / "notes.txt").write_text("not ours")
    for path in cache.iterdir():
        os.utime(path, (1, 1))
    user_cache.cached("a", dict)
    user_cache.cached("c", lambda: {"data": bytes(100_000)})
    assert sum(path.stat().st_size for path in cache.iterdir()) <= 250_000
    assert [bool(user_cache.cached(topic, dict)) for topic in "acb"] == [True, True, False]
    assert (cache / "notes.txt").exists()


_CHARACTER_BPES = {
    "unknown": {"unk_token": "[?]", "fuse_unk": True},
    "some bytes": {"unk_token": "[?]", "byte_fallback": True},
    "whole words": {"unk_token": "[?]", "ignore_merges": True},
}
_UNIGRAMS = ["unigram", "unigram all", "t5", "folded", "unsplit", "bare"]


@pytest.mark.parametrize("name", ["bpe", *_CHARACTER_BPES, *_UNIGRAMS])
def test_a_little_text_needs_only_a_part_of_the_vocabulary(name, small_bpe, start, monkeypatch):
    if name in PIPELINES:
        definition = small(name)
    elif name == "bpe":
        definition = (small_bpe / "tokenizer.json").read_text()
    else:
        definition = character_bpe(**_CHARACTER_BPES[name])
    whole = start(definition, "reference").reference
    monkeypatch.setattr(Excerpts, "pays_for", lambda *_: True)
    reference = start(definition, "reference").reference
    encodings = [whole.load().encode(text, add_special_tokens=False) for text in TEXTS]
    for text, expected in zip(TEXTS, encodings, strict=True):
        encoded, spans = reference.with_spans(as_texts([text]))
        assert encoded.ids.tolist() == expected.ids
        assert list(map(tuple, spans.tolist())) == expected.offsets
    assert reference._whole is None
    assert [reference.decode(e.ids) for e in encodings] == [whole.decode(e.ids) for e in encodings]


def test_a_bpe_that_drops_unknown_characters_still_joins_their_neighbours(start, monkeypatch):
    definition = Tokenizer(models.BPE({"q": 0, "z": 1, "zq": 2}, [("z", "q")])).to_str()
    start(definition, "reference")
    monkeypatch.setattr(Excerpts, "pays_for", lambda *_: True)
    assert start(definition, "reference").encode(as_texts(["z-q"])).ids.tolist() == [2]


def test_samples_that_wait_for_the_end_are_checked_with_a_part_of_the_vocabulary(
    start, monkeypatch
):
    definition = small("unigram")
    start(definition)
    monkeypatch.setattr(Excerpts, "pays_for", lambda *_: True)
    engine = start(definition)
    with engine.checking_at_end():
        assert is_right(engine, definition)
    assert engine.fast
    assert not engine.reference.is_loaded

    engine, encode = start(definition), native_engine.Native.encode
    monkeypatch.setattr(
        native_engine.Native, "encode", lambda *given: replace(e := encode(*given), ids=e.ids[::-1])
    )
    with pytest.raises(MismatchError), engine.checking_at_end():
        engine.encode(as_texts(TEXTS))


def test_a_piece_that_holds_a_null_character_is_in_the_excerpt(start, monkeypatch):
    pieces = [("?", 0.0), ("a", -5.0), ("\0", -5.0), ("a\0a", -1.0)]
    definition = Tokenizer(models.Unigram(pieces, 0)).to_str()
    start(definition, "reference")
    monkeypatch.setattr(Excerpts, "pays_for", lambda *_: True)
    engine = start(definition, "reference")
    assert engine.encode(as_texts(["a\0a"])).ids.tolist() == [3]
    assert not engine.reference.is_loaded
