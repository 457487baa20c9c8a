"""Scores, and the metrics in them. `METRICS` has the built-in ones and the plug-ins' by name."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel, ConfigDict

from tokenmill.core import registry
from tokenmill.core.table import percent
from tokenmill.store import StoredFile

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


METRICS: registry.Registry["Metric"] = registry.METRICS
NOT_APPLICABLE = "n/a"
RENYI_ORDER = 2.5
_STORED_NAMES = ("format", "plugins", "fertility_low", "fertility_high")
"""The names that a score's stored JSON and the CSV use, besides its fields."""


class Score(BaseModel):
    """The scores of one tokenizer on one set."""

    model_config = ConfigDict(extra="allow")  # A plug-in's metric is a field under its own name.

    tokenizer: str
    """The tokenizer's label."""
    set: str
    """The name of the set."""
    language: str | None
    vocab_size: int
    documents: int
    words: int
    """The number of words, which white space separates."""
    characters: int
    bytes: int
    tokens: int
    word_metrics_apply: bool
    """Whether the script has spaces. Without them, a "word" is an entire phrase."""
    fertility: float
    """Tokens per word, in running text."""
    fertility_interval: tuple[float, float] | None
    """The 95% bootstrap interval of the fertility. None for a single document."""
    continued_words: float
    """The share of words that two or more tokens overlap."""
    own_words: bool
    """Whether the set lists its own words. The isolated metrics then apply in any script."""
    isolated_words: int
    """The number of words that the isolated metrics count."""
    isolated_fertility: float
    """Tokens per word, with each word encoded alone."""
    isolated_continued_words: float
    """The share of words that take two or more tokens when encoded alone."""
    bytes_per_token: float
    characters_per_token: float
    unknown_rate: float
    """The share of tokens that are the unknown token."""
    partial_character_rate: float
    """The share of tokens whose bytes are not whole UTF-8 characters."""
    round_trip: float
    """The share of documents that decode to themselves."""
    lost_share: float = 0
    """The share of the characters that are unknown, dropped or changed into others. A change of
    white space or Unicode form is no loss. Above 250 kB, it is estimated from a sample."""
    recased_share: float = 0
    """The share of the characters that come back in another case, from the same sample."""
    vocabulary_use: float
    """The share of the vocabulary that occurs in the set."""
    renyi_efficiency: float
    """The Rényi entropy of the tokens (order 2.5), over the most that the vocabulary allows."""
    pivot: str | None = None
    """The language that premiums are relative to. Only a parallel set has one."""
    premium: float | None = None
    """Tokens for the same content, as a multiple of the pivot language's."""
    gini: float | None = None
    """The inequality of the parallel languages' token counts: 0 if all cost the same."""
    bigram_bits_per_byte: float | None = None
    """The bits for each byte that a bigram model of the train split needs to predict the set. None
    unless tokenizers are compared on a corpus that has the set's language."""
    bigram_bits_per_byte_interval: tuple[float, float] | None = None
    """The 95% bootstrap interval of the bigram bits per byte."""
    bigram_difference_interval: tuple[float, float] | None = None
    """The 95% interval, from a paired bootstrap, of these bits per byte minus those of the first
    tokenizer, or in a sweep of the recommended one. The difference is real if it excludes 0."""
    in_training_split: int | None = None
    """How many of the documents are also in the train split. None if there is no corpus."""
    seen_in_training: int | None
    """How many of the documents the tokenizer was trained on. None if it has no record."""
    trained_on_set: bool
    """Whether the tokenizer was trained on any document of the set."""

    @property
    def is_exact(self) -> bool:
        """Whether every document decodes to itself, with no unknown token."""
        return self.round_trip == 1 and self.unknown_rate == 0

    @property
    def loses_text(self) -> bool:
        """Whether characters, or their case, are lost."""
        return bool(self.lost_share or self.recased_share)

    @property
    def tokens_if_lossless(self) -> float:
        """The most tokens that the set would take if the tokenizer kept what it loses.

        A lost character could take a token for each byte, and split a token. A capital takes one.
        """
        lost = self.lost_share * (self.bytes + self.characters)
        return self.tokens + lost + self.recased_share * self.characters


class Unscored(BaseModel):
    """The validation set of a language that has no held-out document."""

    set: str
    language: str | None


@dataclass(frozen=True)
class Scored:
    """A score, with the stored files that the report needs."""

    version: str
    score: Score
    examples: StoredFile
    definition: StoredFile
    """The tokenizer.json that was scored."""
    kind: str

    @property
    def versions(self) -> list[str]:
        """The artifacts of the score and of its tokenizer."""
        return [self.version, self.definition.version]

    def with_fields(self, **fields: object) -> "Scored":
        """Return a copy whose score has these fields changed."""
        return replace(self, score=self.score.model_copy(update=fields))


@dataclass(frozen=True)
class TextBatch:
    """A few megabytes of a set's documents, with their ids."""

    texts: Sequence[str]
    ids: Sequence["NDArray[np.uint32]"]
    """One read-only array for each text. No special token is added."""
    token_bytes: Callable[[int], bytes]
    """A function that returns the bytes of an id's token."""


@dataclass
class Totals:
    """The counts for one tokenizer on one set, from which the metrics are computed."""

    vocab_size: int
    documents: int = 0
    words: int = 0
    characters: int = 0
    bytes: int = 0
    tokens: int = 0
    ids: Counter[int] = field(default_factory=Counter)
    """How often each id occurs."""
    continued_words: int = 0
    unknown_tokens: int = 0
    partial_tokens: int = 0
    round_trips: int = 0
    isolated_words: int = 0
    isolated_tokens: int = 0
    isolated_continued_words: int = 0
    counts: Counter[Any] = field(default_factory=Counter)
    """The sum of what this metric's own `count` returned."""


@dataclass(frozen=True)
class Metric:
    """One number for each tokenizer and set: how to compute it, and how to show it."""

    name: str
    title: str
    better: Literal["lower", "higher"]
    format_spec: str
    """The spec for Python's `format`. One that ends with % marks a share from 0 to 1."""
    description: str
    compute: Callable[[Totals], float | None]
    """A function that returns the value, or None if the metric does not apply to the set."""
    _: KW_ONLY
    unit: str = ""
    """The words that follow a value, such as "tokens per word", or "of words" for a share."""
    count: Callable[[TextBatch], Mapping[Any, float]] | None = None
    """A function that counts what `Totals` lacks in one batch. Its sums are `Totals.counts`."""
    words: Literal["running", "isolated"] | None = None
    """Which words the metric counts, if any. It does not apply to a set without such words."""
    parallel: bool = False
    """Whether the metric compares the parallel sets, and so is computed after all are scored."""

    def __post_init__(self) -> None:
        if self.better not in ("lower", "higher"):
            raise ValueError(f'better is {self.better!r}, and must be "lower" or "higher"')
        self.format(0.0)  # Fails now for a bad format_spec, and not after the scoring.

    @property
    def unit_label(self) -> str:
        """The unit, to go under the title of a column. Empty if the title says it already."""
        if self.title.lower().endswith(self.unit):
            return ""
        return f"% {self.unit}" if self.unit and self.format_spec.endswith("%") else self.unit

    def with_unit(self, value: float | None) -> str:
        """Return the value as text, followed by its unit."""
        return f"{self.format(value)} {self.unit}".rstrip()

    def of(self, score: Score) -> float | None:
        """Return the metric's value in a score, or None if it does not apply there."""
        has_words = score.word_metrics_apply or (self.words == "isolated" and score.own_words)
        value: float | None = getattr(score, self.name, None)
        return value if has_words or self.words is None else None

    def format(self, value: float | None) -> str:
        """Return the value as text. A share is never rounded to 0% or to 100%."""
        if value is None:
            return NOT_APPLICABLE
        return percent(value) if self.format_spec == ".1%" else format(value, self.format_spec)

    def best(self, among: Sequence[Score], barred: Collection[str]) -> set[str]:
        """Return the tokenizers with the best value on one set, as printed. `barred` cannot win.

        There is none if the best value beats no other, or if a barred tokenizer has it too.
        """
        values = {s.tokenizer: value for s in among if (value := self.of(s)) is not None}
        if not (eligible := values.keys() - barred):
            return set()
        pick = min if self.better == "lower" else max
        best = pick(values[name] for name in eligible)
        winners = {name for name in values if self.format(values[name]) == self.format(best)}
        beats_all = best == pick(values.values()) and len(winners) < len(values)
        return winners if winners < eligible or (winners == eligible and beats_all) else set()


# fmt: off
FERTILITY = Metric(
    "fertility", "Fertility", "lower", ".3f",
    "Tokens per word, in running text.",
    lambda totals: _ratio(totals.tokens, totals.words), words="running",
    unit="tokens per word",
)
CONTINUED_WORDS = Metric(
    "continued_words", "Continued words", "lower", ".1%",
    "Words that two or more tokens overlap.",
    lambda totals: _ratio(totals.continued_words, totals.words), words="running",
    unit="of words",
)
ISOLATED_FERTILITY = Metric(
    "isolated_fertility", "Isolated fertility", "lower", ".3f",
    "Tokens per word, with each word encoded alone.",
    lambda totals: _ratio(totals.isolated_tokens, totals.isolated_words), words="isolated",
    unit="tokens per word",
)
ISOLATED_CONTINUED_WORDS = Metric(
    "isolated_continued_words", "Isolated continued", "lower", ".1%",
    "Words that take two or more tokens when encoded alone.",
    lambda totals: _ratio(totals.isolated_continued_words, totals.isolated_words), words="isolated",
    unit="of words",
)
BYTES_PER_TOKEN = Metric(
    "bytes_per_token", "Bytes per token", "higher", ".2f",
    "UTF-8 bytes of text per token.",
    lambda totals: _ratio(totals.bytes, totals.tokens), unit="bytes per token",
)
CHARACTERS_PER_TOKEN = Metric(
    "characters_per_token", "Characters per token", "higher", ".2f",
    "Code points of text per token.",
    lambda totals: _ratio(totals.characters, totals.tokens), unit="characters per token",
)
UNKNOWN_RATE = Metric(
    "unknown_rate", "Unknown", "lower", ".1%",
    "Tokens that are the unknown token.",
    lambda totals: _ratio(totals.unknown_tokens, totals.tokens), unit="of tokens",
)
PARTIAL_CHARACTER_RATE = Metric(
    "partial_character_rate", "Partial characters", "lower", ".1%",
    "Tokens whose bytes are not whole UTF-8 characters.",
    lambda totals: _ratio(totals.partial_tokens, totals.tokens), unit="of tokens",
)
ROUND_TRIP = Metric(
    "round_trip", "Round trip", "higher", ".1%",
    "Documents that decode to themselves.",
    lambda totals: _ratio(totals.round_trips, totals.documents), unit="of documents",
)
LOST_SHARE = Metric(
    "lost_share", "Lost", "lower", ".1%",
    "Characters that are unknown, dropped or changed into others. Normalizing is no loss.",
    lambda totals: None, unit="of characters",
)
VOCABULARY_USE = Metric(
    "vocabulary_use", "Vocabulary in use", "higher", ".1%",
    "The part of the vocabulary that occurs in the set.",
    lambda totals: _ratio(len(totals.ids), totals.vocab_size), unit="of the vocabulary",
)
RENYI_EFFICIENCY = Metric(
    "renyi_efficiency", "Rényi efficiency", "higher", ".3f",
    "Rényi entropy of the tokens (order 2.5), over the most that the vocabulary allows.",
    lambda totals: renyi_efficiency(sorted(totals.ids.values()), totals.vocab_size),
    unit="on a scale of 0 to 1",
)
BIGRAM_BITS_PER_BYTE = Metric(
    "bigram_bits_per_byte", "Bigram bits per byte", "lower", ".3f",
    "What a bigram model of the train split needs to predict the set.",
    lambda totals: None, unit="bits per byte",
)
PREMIUM = Metric(
    "premium", "Premium", "lower", ".2f",
    "Tokens for the same content, as a multiple of the pivot language's.",
    lambda totals: None, parallel=True, unit="times the pivot's tokens",
)
GINI = Metric(
    "gini", "Gini", "lower", ".3f",
    "Inequality of the parallel languages' token counts: 0 if all cost the same.",
    lambda totals: None, parallel=True, unit="on a scale of 0 to 1",
)
# fmt: on


def plugin_metrics() -> tuple[tuple[str, str], ...]:
    """Return the name and PACKAGE==VERSION of each plug-in's metric, once it is checked."""
    plugins = [(name, version) for name in METRICS if (version := METRICS.plugin_version(name))]
    for name, _ in plugins:
        if name in {*Score.model_fields, *dir(Score), *_STORED_NAMES}:
            raise METRICS.error(name, "needs another name, because a score already uses this one")
        if METRICS[name].parallel:
            raise METRICS.error(name, "sets parallel, which only premium and gini can")
    return tuple(plugins)


def renyi_efficiency(counts: list[int], vocab_size: int) -> float:
    """Return the Rényi entropy of the token counts, divided by the log of the vocabulary size."""
    import numpy as np

    if len(counts) < 2:
        return 0.0
    shares = np.array(counts) / sum(counts)
    entropy = np.log(np.sum(shares**RENYI_ORDER)) / (1 - RENYI_ORDER)
    return round(float(entropy / np.log(vocab_size)), 10)  # Processors differ in the last digits.


def _ratio(part: int, total: int) -> float:
    return part / total if total else 0.0


def by_set(scores: Iterable[Score]) -> dict[str, list[Score]]:
    """Group the scores by the name of their set."""
    groups: dict[str, list[Score]] = {}
    for score in scores:
        groups.setdefault(score.set, []).append(score)
    return groups


def by_tokenizer(scores: Iterable[Score]) -> dict[str, list[Score]]:
    """Group the scores by the name of their tokenizer."""
    groups: dict[str, list[Score]] = {}
    for score in scores:
        groups.setdefault(score.tokenizer, []).append(score)
    return groups
