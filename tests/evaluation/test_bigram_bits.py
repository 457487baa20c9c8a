"""`bigram_bits_per_byte`, against a model that is written out with dictionaries."""

import json
import math
import random
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer

from support import example_texts, in_process, run_here, write_jsonl
from tokenmill.engines.encoded import Encoded
from tokenmill.evaluation import bigram, kneser_ney
from tokenmill.evaluation.stage import GateError
from tokenmill.pipeline.sweep import run_sweep

HINDI, ENGLISH = (" ".join(example_texts()[at : at + 24]).split() for at in (0, 24))


def plain_model(documents, vocab_size):
    """Return the probability of an id after another, as Chen and Goodman define it."""
    pairs = Counter(pair for ids in documents for pair in pairwise(["EOD", *ids, "EOD"]))
    before = Counter(first for first, _ in pairs.elements())
    followers, leaders = Counter(a for a, _ in pairs), Counter(b for _, b in pairs)

    def probability(first, second):
        uniform = 0.75 * len(leaders) / len(pairs) / (vocab_size + 1)
        lower = max(leaders[second] - 0.75, 0) / len(pairs) + uniform
        if not before[first]:
            return lower
        own = max(pairs[first, second] - 0.75, 0) / before[first]
        return own + 0.75 * followers[first] / before[first] * lower

    return probability


def plain_bits(probability, ids):
    return -sum(math.log2(probability(*pair)) for pair in pairwise(["EOD", *ids, "EOD"]))


def bits_and_bytes(folder, train, test):
    """Return each test document's bits and bytes, with the ids of `tokenizers`."""
    tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")

    def encoded(texts):
        return [one.ids for one in tokenizer.encode_batch(texts, add_special_tokens=False)]

    model = plain_model(encoded(train), tokenizer.get_vocab_size())
    bits = [plain_bits(model, ids) for ids in encoded(test)]
    return np.array(bits), np.array([len(text.encode()) for text in test])


def expected(folder, train, test):
    bits, sizes = bits_and_bytes(folder, train, test)
    return pytest.approx(bits.sum() / sizes.sum(), abs=1e-7)


def texts_of(words, number, seed=0):
    """Return documents that have the words of the examples, and share no passage."""
    draw = random.Random(seed)
    return [" ".join(draw.choices(words, k=draw.randint(15, 40))) for _ in range(number)]


def recipe_in(folder, **sections):
    sources = [
        {"path": write_jsonl(folder / f"{code}.jsonl", texts_of(words, 300)), "language": code}
        for code, words in (("hi", HINDI), ("en", ENGLISH))
    ]
    corpus = {"holdout": 0.2, "shard_mb": 0.05}
    return {"sources": sources, "corpus": corpus, "tokenizer": {"vocab_size": 500}} | sections


def swept(recipe, store, sizes=(400, 700), new_tokens=()):
    with in_process(recipe, store) as (run, checked):
        result = run_sweep(run, checked, [], sizes, new_tokens)
    return result, {(s.tokenizer, s.set): s for s in result.evaluation.results}


def split_of(corpus, split, language):
    return [row["text"] for row in corpus.dataset(split) if row["language"] == language]


@pytest.fixture
def counted(monkeypatch):
    """The texts of each pass that a bigram model makes over the train split."""
    passes, encoded = [], bigram.BigramStep.encoded

    def spy(step, context, engine):
        batches = (batch for part in step.train for batch in part.documents(context))
        passes.append([text for batch in batches for text in batch.texts.to_pylist()])
        return encoded(step, context, engine)

    monkeypatch.setattr(bigram.BigramStep, "encoded", spy)
    return passes


IDS = st.lists(st.lists(st.integers(0, 5), max_size=9), min_size=1, max_size=6)


@given(IDS, IDS, st.sampled_from([5, 65_534, 65_535, 300_000]))
def test_the_model_gives_the_bits_of_the_definition_at_any_vocabulary_size(train, test, largest):
    train, test = ([[largest - n for n in ids] for ids in part] for part in (train, test))

    def batch(documents):
        return Encoded.of([np.array(ids, np.uint32) for ids in documents])

    model = kneser_ney.BigramModel.of([batch([ids]) for ids in train], largest, largest + 1)
    plain = plain_model(train, largest + 1)
    assert model.bits(batch(test)) == pytest.approx([plain_bits(plain, ids) for ids in test])


def test_the_model_that_these_tests_expect_is_a_distribution():
    probability = plain_model([[0, 1, 1, 2], [1, 2]], 5)
    for first in ("EOD", 1, 4):
        assert sum(probability(first, second) for second in ["EOD", *range(5)]) == pytest.approx(1)


def test_a_sweep_scores_each_language_by_its_own_model_with_a_paired_interval(tmp_path):
    recipe = recipe_in(tmp_path)
    result, scores = swept(recipe, tmp_path / "store")
    assert result.recommendation.label == "bpe-700"
    for language in ("hi", "en"):
        train, test = (split_of(result.corpus, s, language) for s in ("train", "validation"))
        for one in result.candidates:
            score = scores[one.label, f"validation-{language}"]
            assert score.bigram_bits_per_byte == expected(one.path, train, test)
            low, high = score.bigram_bits_per_byte_interval
            assert low < score.bigram_bits_per_byte < high
        (small, sizes), (large, _) = (
            bits_and_bytes(c.path, train, test) for c in result.candidates
        )
        draws = np.random.default_rng(1).integers(len(test), size=(5000, len(test)))
        ends = np.percentile((small - large)[draws].sum(1) / sizes[draws].sum(1), [2.5, 97.5])
        found = scores["bpe-400", f"validation-{language}"].bigram_difference_interval
        assert found == pytest.approx(ends, abs=0.1 * (ends[1] - ends[0]))
        assert scores["bpe-700", f"validation-{language}"].bigram_difference_interval is None

    assert swept(recipe, tmp_path / "store")[0].steps.built == 0


@pytest.mark.parametrize(
    ("tokenizer", "passes"),
    [
        ({}, 1),
        ({"add_tokens": ["the"]}, 3),
        ({"extend": "base"}, 1),
        ({"extend": "whole words"}, 3),
    ],
    ids=["trained", "other added ids", "extended", "ignore_merges"],
)
def test_sizes_of_a_bpe_share_one_pass_over_the_text_where_that_gives_their_ids(
    tmp_path, small_bpe, counted, tokenizer, passes
):
    grid = [300, 400, 700], []
    if base := tokenizer.get("extend"):
        spec = json.loads((small_bpe / "tokenizer.json").read_text())
        spec["model"]["ignore_merges"] = base == "whole words"
        (path := tmp_path / "base.json").write_text(json.dumps(spec))
        tokenizer, grid = {"extend": str(path), "new_tokens": 1}, ([], [20, 60, 200])
    recipe = recipe_in(tmp_path, tokenizer=tokenizer)
    recipe["sources"].pop()
    result, scores = swept(recipe, tmp_path / "store", *grid)
    train, test = (split_of(result.corpus, split, "hi") for split in ("train", "validation"))
    for one in result.candidates:
        value = scores[one.label, "validation-hi"].bigram_bits_per_byte
        assert value == expected(one.path, train, test)
    assert len(counted) == passes + bool(base)


def test_no_set_is_scored_by_a_model_that_saw_it(tmp_path):
    quoted, copied = texts_of(HINDI, 30, seed=1), texts_of(HINDI, 30, seed=2)
    recipe = recipe_in(tmp_path)
    leaks = [*(f"उन्होंने कहा: {text} बस।" for text in quoted), *copied]
    recipe["sources"].append(
        {"path": write_jsonl(tmp_path / "leak.jsonl", leaks), "language": "hi"}
    )
    recipe["corpus"]["keep_out"] = False
    sets = {"quoted": (quoted, "hi"), "copied": (copied, "hi"), "foreign": (["தமிழ்"], "ta")}
    recipe["evaluate"] = {
        "sets": [
            {"name": name, "path": write_jsonl(tmp_path / f"{name}.jsonl", texts), "language": code}
            for name, (texts, code) in sets.items()
        ]
    }
    result, scores = swept(recipe, tmp_path / "store", [400])
    path, train = result.candidates[0].path, split_of(result.corpus, "train", "hi")
    bits = {name: score.bigram_bits_per_byte for (_, name), score in scores.items()}
    unseen = [text for text in train if not text.startswith("उन्होंने कहा:")]
    assert len(unseen) < len(train)
    assert bits["quoted"] == expected(path, unseen, quoted)
    assert bits["copied"] is bits["foreign"] is None
    assert bits["validation-hi"] == expected(
        path, train, split_of(result.corpus, "validation", "hi")
    )


def test_a_large_corpus_is_drawn_by_hash_and_a_small_language_stays_whole(
    tmp_path, monkeypatch, counted
):
    monkeypatch.setattr(bigram, "MAX_BYTES", 85_000)
    result, scores = swept(recipe_in(tmp_path), tmp_path / "store", [400])
    hindi, english = sorted(counted, key=lambda texts: texts[0].isascii())
    assert english == split_of(result.corpus, "train", "en")
    assert set(hindi) < set(split_of(result.corpus, "train", "hi"))
    assert 75_000 < sum(len(text.encode()) for text in hindi + english) <= 85_000
    test = split_of(result.corpus, "validation", "hi")
    value = scores["bpe-400", "validation-hi"].bigram_bits_per_byte
    assert value == expected(result.candidates[0].path, hindi, test)


def test_a_run_has_bits_if_it_compares_or_has_a_gate_on_them(tmp_path, small_bpe):
    def scores(**evaluate):
        recipe = recipe_in(tmp_path, evaluate=evaluate, encode=False)
        return run_here(recipe, tmp_path / "store").evaluation.results

    assert [score.bigram_bits_per_byte for score in scores()] == [None, None]
    own, other, *_ = scores(compare=[small_bpe])
    low, high = other.bigram_difference_interval
    assert low < other.bigram_bits_per_byte - own.bigram_bits_per_byte < high
    gate = {"metric": "bigram_bits_per_byte", "language": "hi"}
    assert scores(require=[gate | {"max": own.bigram_bits_per_byte + 0.001}])
    with pytest.raises(GateError, match="validation-hi"):
        scores(require=[gate | {"max": own.bigram_bits_per_byte - 0.001}])
    smaller = {"tokenizer": {"vocab_size": 260}, "evaluate": {"require": [gate | {"max_loss": 0}]}}
    with pytest.raises(GateError, match="worse than"):
        run_here(recipe_in(tmp_path, **smaller), tmp_path / "store")
