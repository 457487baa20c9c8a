"""The rules that name the setting which would make a language cheaper.

docs/evaluation.md and the report's costs.html state them.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from pydantic import BaseModel

from tokenmill.evaluation.costs.steps import Figures
from tokenmill.evaluation.score import Score
from tokenmill.recipe import TokenizerSettings

SPLIT_MARKS = 0.05
"""The share of pieces that start with a combining mark, from which the pattern is at fault."""
NEAR_FLOOR = 1.2
"""Up to this many times the floor, more tokens in the vocabulary can save little."""
SMALL_SHARE = 0.5
"""A language's share of the training sample is small below this part of an even share."""
UNKNOWN = 0.01


class Training(BaseModel):
    """A language's part of the text that a tokenizer was trained on. Shares are of characters."""

    weights: list[float]
    """Those of its sources, without repeats. Empty if no source has the language."""
    corpus_share: float
    sample_share: float
    sample_bytes: int
    even_share: float
    """1 over the number of languages in the corpus."""


class Advice(BaseModel):
    setting: str
    """A key of the recipe."""
    text: str


@dataclass(frozen=True)
class Subject:
    """What the rules know of a tokenizer."""

    kind: str
    settings: TokenizerSettings | None = None
    """None if this run did not train it."""
    is_full: bool = True
    """Whether its vocabulary reached the size that was asked for."""


def advise(
    figures: Figures, score: Score, subject: Subject, training: Training | None
) -> Iterator[Advice]:
    """Yield the settings that would help, with the most pressing first."""
    settings, floor = subject.settings, figures.floor_tokens or figures.sampled_words
    if not (figures.scripts and figures.sampled_tokens):
        return
    has_unknown = score.unknown_rate >= UNKNOWN
    if subject.kind == "word":
        if has_unknown:
            yield _advice("kind", "Words outside the vocabulary are lost. Train `kind: bpe`.")
        return
    splits_marks = figures.split_marks >= SPLIT_MARKS * floor
    if splits_marks:
        yield _for_split_marks(subject)
    if figures.sampled_tokens > NEAR_FLOOR * floor or has_unknown:
        if settings:
            yield _for_missing_tokens(settings, subject.is_full, score, training)
        elif not splits_marks:
            yield _advice(
                "extend",
                "The vocabulary lacks this text's words. Add them with `extend` and `new_tokens`, "
                "on a corpus in this language.",
            )
    elif settings and not (splits_marks or settings.base or subject.kind == "superbpe"):
        yield _advice(
            "kind",
            "It is near the floor, so a larger vocabulary saves little. `kind: superbpe` goes "
            "below the floor, with tokens that cross spaces. That changes where a prompt may end.",
        )


def _for_split_marks(subject: Subject) -> Advice:
    settings, cause = subject.settings, "The split pattern cuts words at their combining marks."
    if settings and settings.pattern:
        return _advice("pattern", f"{cause} Set `pattern: o200k`.")
    if settings and settings.like:
        return _advice("like", f"{cause} `like` keeps it. Write `kind: bpe` in its place.")
    if subject.kind in ("unigram", "wordpiece") or (settings and not settings.base):
        return _advice("kind", f"{cause} Train `kind: bpe`, whose pattern does not.")
    if settings and settings.keep_pattern:
        return _advice("keep_pattern", f"{cause} Remove `keep_pattern`, so that it is repaired.")
    fix = "on a corpus in this language, repairs it and adds the language's words."
    if settings:
        return _advice("new_tokens", f"{cause} Learning `new_tokens`, {fix}")
    return _advice("extend", f"{cause} `extend` with `new_tokens`, {fix}")


def _for_missing_tokens(
    settings: TokenizerSettings, is_full: bool, score: Score, training: Training | None
) -> Advice:
    if training and not training.weights:
        return Advice(
            setting="sources",
            text=f"No source has `language: {score.language}`. Add text in it to `sources`, or "
            "give the set the tag that its sources have.",
        )
    if training and not any(training.weights):
        return Advice(
            setting="sources.weight",
            text="Its sources have `weight: 0`, so none of it was trained on. Raise `weight`.",
        )
    is_small = training and training.sample_share < SMALL_SHARE * training.even_share
    if training and is_small and not settings.balanced:
        cause = f"It is only {100 * training.sample_share:.2g}% of the training sample."
        price = "The sample then has less of the other languages, and they cost more."
        if training.sample_share < 0.9 * training.corpus_share and settings.temperature >= 1:
            return Advice(setting="sources.weight", text=f"{cause} Raise its `weight`. {price}")
        higher = f"{max(3, 2 * settings.temperature):g}"
        return _advice("temperature", f"{cause} Try `temperature: {higher}`. {price}")
    if not is_full:
        cause = "The training text did not fill the vocabulary."
        if (settings.min_frequency or 1) > 1:
            return _advice("min_frequency", f"{cause} Lower `min_frequency`, or add text.")
        return Advice(
            setting="sources",
            text=f"{cause} Add text to `sources`, and check that `sample_mb` has room for it.",
        )
    key = "new_tokens" if settings.extend else "vocab_size"
    return _advice(key, f"It is well above the floor. Raise `{key}`.")


def _advice(key: str, text: str) -> Advice:
    return Advice(setting=f"tokenizer.{key}", text=text)
