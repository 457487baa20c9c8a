"""The metrics as tables and gates see them: name, direction, format, and where each applies."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from tokenmill.core.text import counted
from tokenmill.evaluation.score import Score
from tokenmill.recipe.evaluate import MetricName

NOT_APPLICABLE = "n/a"


@dataclass(frozen=True)
class Metric:
    name: MetricName
    title: str
    better: Literal["lower", "higher"]
    style: str
    meaning: str
    words: Literal["running", "isolated"] | None = None

    def of(self, score: Score) -> float | None:
        """None where the metric does not apply."""
        has_words = score.word_metrics_apply or (self.words == "isolated" and score.own_words)
        value: float | None = getattr(score, self.name)
        return value if has_words or self.words is None else None

    def format(self, value: float | None) -> str:
        """A share that is nearly none or nearly all is not rounded to it."""
        if value is None:
            return NOT_APPLICABLE
        text = format(value, self.style)
        if text == "0.0%" and value > 0:
            return "<0.1%"
        return ">99.9%" if text == "100.0%" and value < 1 else text

    def is_best(self, score: Score, among: Sequence[Score]) -> bool:
        """False if there is nothing to choose between them."""
        values = {value for other in among if (value := self.of(other)) is not None}
        pick = min if self.better == "lower" else max
        return len(values) > 1 and self.of(score) == pick(values)


# fmt: off
METRICS = {metric.name: metric for metric in (
    Metric("fertility", "Fertility", "lower", ".3f",
           "Tokens per word, in running text.", "running"),
    Metric("continued_words", "Continued words", "lower", ".1%",
           "Words that two or more tokens overlap.", "running"),
    Metric("isolated_fertility", "Isolated fertility", "lower", ".3f",
           "Tokens per word, with each word encoded alone.", "isolated"),
    Metric("isolated_continued_words", "Isolated continued", "lower", ".1%",
           "Words that take two or more tokens when encoded alone.", "isolated"),
    Metric("bytes_per_token", "Bytes per token", "higher", ".2f",
           "UTF-8 bytes of text per token."),
    Metric("characters_per_token", "Characters per token", "higher", ".2f",
           "Code points of text per token."),
    Metric("unknown_rate", "Unknown", "lower", ".1%",
           "Tokens that are the unknown token."),
    Metric("partial_character_rate", "Partial characters", "lower", ".1%",
           "Tokens whose bytes are not whole UTF-8 characters."),
    Metric("round_trip", "Round trip", "higher", ".1%",
           "Documents that decode to themselves."),
    Metric("vocabulary_use", "Vocabulary in use", "higher", ".1%",
           "The part of the vocabulary that occurs in the set."),
    Metric("renyi_efficiency", "Rényi efficiency", "higher", ".3f",
           "Rényi entropy of the tokens (order 2.5), over the most that the vocabulary allows."),
    Metric("premium", "Premium", "lower", ".2f",
           "Tokens for the same content, as a multiple of the pivot language's."),
    Metric("gini", "Gini", "lower", ".3f",
           "Inequality of the parallel languages' token counts: 0 if all cost the same."),
)}
# fmt: on


def shown(score: Score, name: MetricName) -> str:
    return METRICS[name].format(METRICS[name].of(score))


def columns(scores: Sequence[Score], names: Iterable[MetricName] = METRICS) -> list[Metric]:
    """The metrics for a table: those of parallel text only if it has some."""
    metrics = (METRICS[name] for name in names)
    return [m for m in metrics if any(getattr(score, m.name) is not None for score in scores)]


def by_set(scores: Iterable[Score]) -> dict[str, list[Score]]:
    groups: dict[str, list[Score]] = {}
    for score in scores:
        groups.setdefault(score.set, []).append(score)
    return groups


def size_of_set(score: Score) -> str:
    counts = [counted(score.documents, "document")]
    if score.word_metrics_apply:
        counts.append(counted(score.words, "word"))
    if score.own_words:
        counts.append(f"{counted(score.isolated_words, 'word')} of its own")
    return ", ".join(counts)


def cautions(score: Score) -> list[str]:
    """What a reader must know about the score's set."""
    notes = []
    if not score.word_metrics_apply:
        which = "Word metrics in running text" if score.own_words else "Word metrics"
        notes.append(f"{which} do not apply: its script has no spaces. Compare bytes per token.")
    if score.in_training_split:
        notes.append(
            f"Also in the training split: {score.in_training_split:,} of its "
            f"{counted(score.documents, 'document')}."
        )
    return notes
