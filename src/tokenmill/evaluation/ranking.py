"""Which tokenizer is best: on each set."""

import math
from collections.abc import Sequence

from tokenmill.core.table import fine_percent
from tokenmill.evaluation.metrics import (
    BIGRAM_BITS_PER_BYTE,
    GINI,
    LOST_SHARE,
    METRICS,
    ROUND_TRIP,
    Metric,
    Score,
    by_set,
    by_tokenizer,
)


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
        if metric is LOST_SHARE or metric is ROUND_TRIP:
            return False
        rivals = (row for row in self._sets[score.set] if not self._was_trained(metric, row))
        return any(self._loss_could_explain(metric, score, rival) for rival in rivals)

    def _loss_could_explain(self, metric: Metric, score: Score, rival: Score) -> bool:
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
    parts = [fine_percent(lost)] * bool(lost)
    parts += [f"the case of {fine_percent(recased)}"] * bool(recased)
    return " and ".join([f"loses {parts[0]} of the text", *parts[1:]]) if parts else ""
