"""Which tokenizer is best: on each set, and among the candidates of a sweep."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from statistics import geometric_mean

from pydantic import BaseModel

from tokenmill.core.table import percent
from tokenmill.evaluation.metrics import (
    BIGRAM_BITS_PER_BYTE,
    GINI,
    METRICS,
    Metric,
    Score,
    by_set,
    by_tokenizer,
)

_CLOSE = 0.02
"""The share of extra tokens that a smaller vocabulary may take, and still be recommended."""
_WORTHWHILE = 0.01
"""The share of a set's tokens that a thousand more new tokens must save."""
_AS_UNKNOWN = 0.001
"""Shares of unknown tokens that are this close count as the same."""


class Ranking:
    """Marks the best scores. One that is flattered cannot be the best."""

    def __init__(self, scores: Sequence[Score]) -> None:
        self._sets, self._tokenizers = by_set(scores), by_tokenizer(scores)
        self._best: dict[tuple[str, str], set[str]] = {}

    def is_best(self, metric: Metric, score: Score) -> bool:
        """Return whether the score is to be marked as the best on its set."""
        if (key := (metric.name, score.set)) not in self._best:
            rows = self._sets[score.set]
            barred = {row.tokenizer for row in rows if self.is_flattered(metric, row)}
            self._best[key] = metric.best(rows, barred)
        return score.tokenizer in self._best[key]

    def is_flattered(self, metric: Metric, score: Score) -> bool:
        """Return whether the tokenizer was trained on the set, or its loss could explain a lead."""
        if self._was_trained(metric, score):
            return True
        if metric is BIGRAM_BITS_PER_BYTE:  # Text that is normalized away costs no bits either.
            return not score.is_exact
        rivals = (row for row in self._sets[score.set] if not self._was_trained(metric, row))
        return any(self.loss_could_explain(metric, score, rival) for rival in rivals)

    def loss_could_explain(self, metric: Metric, score: Score, rival: Score) -> bool:
        """Return whether the score is level or ahead, and behind if both paid for lost text."""
        own, other = self._costs(metric, score), self._costs(metric, rival)
        return bool(own and other and own[0] <= other[0] and own[1] > other[1])

    def _costs(self, metric: Metric, score: Score) -> tuple[float, float] | None:
        """Return the value, and the worst that it could be with no loss. Lower is better."""
        if (value := metric.of(score)) is None:
            return None
        behind = self._behind(metric, score)
        kept = min(s.tokens / s.tokens_if_lossless if s.loses_text else 1 for s in behind)
        if metric is GINI or metric.format_spec.endswith("%"):
            value = value if metric.better == "lower" else -value
            return value, value + 1 - kept
        if metric.better == "higher":
            return -value, -value * kept
        return value, value / kept if kept else math.inf

    def _was_trained(self, metric: Metric, score: Score) -> bool:
        return any(s.trained_on_set for s in self._behind(metric, score))

    def _behind(self, metric: Metric, score: Score) -> list[Score]:
        """Return the scores that a value is computed from."""
        if not metric.parallel or score.premium is None:
            return [score]
        parallel = (s for s in self._tokenizers[score.tokenizer] if s.premium is not None)
        languages = (score.pivot, score.language or score.set)
        return [s for s in parallel if metric is GINI or (s.language or s.set) in languages]


def main_metric(score: Score) -> Metric:
    """Return the metric that stands for a set: fertility, if its script has spaces."""
    return METRICS["fertility" if score.word_metrics_apply else "bytes_per_token"]


def loss_of(scores: Sequence[Score]) -> str:
    """Return a phrase on how much text a tokenizer loses on these sets. Empty if it loses none."""
    characters = sum(score.characters for score in scores) or 1
    lost = sum(score.lost_share * score.characters for score in scores) / characters
    recased = sum(score.recased_share * score.characters for score in scores) / characters
    parts = [percent(lost)] * bool(lost) + [f"the case of {percent(recased)}"] * bool(recased)
    return " and ".join([f"loses {parts[0]} of the text", *parts[1:]]) if parts else ""


class Recommendation(BaseModel):
    """The candidate of a sweep to use, with the rule that chose it."""

    label: str
    """The candidate that the rule gives."""
    loses_text: bool
    """Whether every candidate loses text, so that this one is only a last resort."""
    rule: str
    """The rule that chose the candidate, in words."""
    reason: str
    """The figures that decided it, in words."""
    extra_tokens: dict[str, float]
    """How many more tokens each tokenizer takes than this one, as a mean share over the sets."""

    @property
    def headline(self) -> str:
        if self.loses_text:
            return f"Every candidate loses text. If you can accept that, use {self.label}."
        return f"Use {self.label}."


def recommend(
    scores: Sequence[Score], candidates: Sequence[str], new_tokens: Mapping[str, int]
) -> Recommendation:
    """Choose among the scored candidates. `new_tokens` is given if they differ in that alone."""
    rows = by_tokenizer(scores)
    cost = {name: geometric_mean(max(s.tokens, 1) for s in own) for name, own in rows.items()}
    size = {name: rows[name][0].vocab_size for name in candidates}
    eligible = [name for name in candidates if not any(s.loses_text for s in rows[name])]
    among = "the candidates that lose no text"
    if all_lose := not eligible:
        unknown = {name: max(s.unknown_rate for s in rows[name]) for name in candidates}
        eligible = [
            name for name in unknown if unknown[name] <= min(unknown.values()) + _AS_UNKNOWN
        ]
        among = "the candidates with the smallest share of unknown tokens"
    numbers = {name: new_tokens[name] for name in eligible if name in new_tokens}
    if steps := _steps(scores, numbers):
        label = _last_that_pays(steps, numbers)
        rule = (
            f"Of {among}, the last for which each 1,000 more new tokens save at least "
            f"{_WORTHWHILE:.0%} of the tokens, on the set that gains most."
        )
        reason = returns(scores, numbers)[-1]
    else:
        fewest = min(eligible, key=lambda name: (cost[name], size[name]))
        close = [name for name in eligible if cost[name] <= cost[fewest] * (1 + _CLOSE)]
        label = min(close, key=lambda name: (size[name], cost[name]))
        rule = (
            f"Of {among}, the smallest vocabulary that takes at most {_CLOSE:.0%} more tokens "
            "than the one that takes the fewest. Each set counts the same, by a geometric mean."
        )
        reason = _reason(label, fewest, cost, size, len(eligible))
    if all_lose:
        reason += f" It {loss_of(rows[label])}."
    extra = {name: value / cost[label] - 1 for name, value in cost.items()}
    return Recommendation(
        label=label, loses_text=all_lose, rule=rule, reason=reason, extra_tokens=extra
    )


def _reason(
    label: str, fewest: str, cost: Mapping[str, float], size: Mapping[str, int], eligible: int
) -> str:
    if eligible == 1:
        return "It is the only one."
    if label != fewest:
        return (
            f"It takes {cost[label] / cost[fewest] - 1:.2%} more tokens than {fewest}, and its "
            f"vocabulary has {size[fewest] - size[label]:,} fewer."
        )
    is_largest = size[label] == max(size.values()) > min(size.values())
    return "It takes the fewest tokens." + " No larger size was tried." * is_largest


def returns(scores: Sequence[Score], new_tokens: Mapping[str, int]) -> list[str]:
    """Return sentences on what each step up in `new_tokens` saves, and on when to stop."""
    if not (steps := _steps(scores, new_tokens)):
        return []
    sentences = [
        f"From {new_tokens[smaller.tokenizer]:,} to {new_tokens[larger.tokenizer]:,} new tokens "
        f"saves {1 - larger.tokens / smaller.tokens:.1%} of the tokens of {larger.set}: "
        f"{_rate(smaller, larger, new_tokens):.2%} for each 1,000."
        for smaller, larger in steps
    ]
    enough = new_tokens[label := _last_that_pays(steps, new_tokens)]
    if label == steps[-1][1].tokenizer:
        return [*sentences, f"At {enough:,}, more tokens still pay. Try a larger number."]
    return [*sentences, f"Past {enough:,}, each 1,000 more save less than {_WORTHWHILE:.0%}."]


def _steps(scores: Sequence[Score], new_tokens: Mapping[str, int]) -> list[tuple[Score, Score]]:
    """Return the scores before and after each step up, on the set that gains most."""
    swept = (score for score in scores if score.tokenizer in new_tokens and score.tokens)
    sets = [sorted(rows, key=lambda s: new_tokens[s.tokenizer]) for rows in by_set(swept).values()]
    return list(pairwise(min(sets, key=lambda rows: rows[-1].tokens / rows[0].tokens, default=[])))


def _rate(smaller: Score, larger: Score, new_tokens: Mapping[str, int]) -> float:
    added = new_tokens[larger.tokenizer] - new_tokens[smaller.tokenizer]
    return (1 - larger.tokens / smaller.tokens) * 1000 / added


def _last_that_pays(steps: Sequence[tuple[Score, Score]], new_tokens: Mapping[str, int]) -> str:
    paying = [large for small, large in steps if _rate(small, large, new_tokens) >= _WORTHWHILE]
    return [steps[0][0], *paying][-1].tokenizer
