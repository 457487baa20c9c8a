import pytest

from tokenmill.evaluation.metrics import METRICS, Score
from tokenmill.evaluation.ranking import Ranking

LOSSY = {"round_trip": 0.1, "lost_share": 0.5}
TINY_LOSS = {"round_trip": 0.9, "lost_share": 0.001}
TRAINED = {"trained_on_set": True}


def score(tokenizer, set="hi", **fields):
    """Return a score on 100 words of five letters."""
    plain = {"language": None, "word_metrics_apply": True, "round_trip": 1, "unknown_rate": 0}
    plain |= {"own_words": False, "trained_on_set": False, "bytes": 500, "characters": 500}
    tokens = fields.get("tokens", 100 * fields.get("fertility", 1))
    counts = {"tokens": tokens, "bytes_per_token": 500 / tokens}
    return Score.model_construct(tokenizer=tokenizer, set=set, **plain | counts | fields)


def marked(metric, scores):
    ranking = Ranking(scores)
    return "".join(s.tokenizer for s in scores if ranking.is_best(METRICS[metric], s))


@pytest.mark.parametrize(
    ("rows", "best"),
    [
        ([(2, {}), (3, {})], "a"),
        ([(2, {})], ""),
        ([(1, LOSSY), (2, {}), (3, {})], "b"),
        ([(2.4, {"round_trip": 0}), (15.7, {})], "a"),  # It only normalizes.
        ([(2.4, TINY_LOSS), (15.7, {})], "a"),
        ([(2.4, TINY_LOSS), (2.405, {}), (3, {})], "b"),
        ([(2.4, TINY_LOSS), (2.405, LOSSY), (15.7, {})], "a"),
        ([(1.2, {"recased_share": 0.03}), (1.3, {}), (3, {})], "b"),
        ([(1, LOSSY), (2, LOSSY)], "a"),  # They lose as much, so the lead is real.
        ([(1, TRAINED), (2, {}), (3, {})], "b"),
        ([(1, TRAINED), (2, {})], ""),
        ([(2, TINY_LOSS), (2.005, TRAINED), (3, {})], "a"),
        ([(1, LOSSY), (2, {})], ""),  # It beats nothing.
        ([(3, LOSSY), (2, {})], "b"),
        ([(2.0001, {}), (2.0002, {}), (3, {})], "ab"),
        ([(2.0001, {}), (2.0002, {})], ""),
        ([(2, LOSSY), (2, {}), (3, {})], ""),  # To mark b alone would part equal values.
    ],
)
def test_the_best_keeps_its_text_and_equal_values_are_marked_alike(rows, best):
    named = zip("abc", rows, strict=False)
    scores = [score(name, fertility=value, **more) for name, (value, more) in named]
    assert marked("fertility", scores) == best


def test_any_change_of_the_text_rules_out_the_best_bits_per_byte():
    rows = ("a", 0.5, 0.9), ("b", 0.8, 1), ("c", 0.9, 1)
    scores = [score(name, bigram_bits_per_byte=bits, round_trip=kept) for name, bits, kept in rows]
    assert marked("bigram_bits_per_byte", scores) == "b"


def test_text_lost_in_another_language_rules_out_the_figures_that_depend_on_it():
    losses = {("a", "en"): LOSSY, ("b", "zh"): LOSSY}
    scores = [
        score(
            name,
            text,
            pivot="en",
            premium=n,
            gini=n / 9,
            fertility=n,
            **losses.get((name, text), {}),
        )
        for text in ("en", "hi", "zh")
        for n, name in enumerate("abcd", 1)
    ]
    assert marked("fertility", scores) == "baa"
    assert marked("premium", scores) == "bbc"
    assert marked("gini", scores) == "ccc"
