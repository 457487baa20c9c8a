"""The checks that a tokenizer keeps the text of each source.

`check_coverage` reports what is lost of a sample, and `check_lost_letters` stops a run that would
lose too much. `round_trip` does the work of both.
"""

import json
import math
import unicodedata
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any

from pydantic import PrivateAttr

from tokenmill.checks.sample import SHARDS_TO_SAMPLE, all_words, excerpts, sampled_words
from tokenmill.checks.step import CheckStep
from tokenmill.checks.traits import traits_of
from tokenmill.core.errors import TokenmillError
from tokenmill.core.results import Lines, Result
from tokenmill.core.table import fine_percent, percent
from tokenmill.core.text import counted
from tokenmill.corpus.shards import Shard
from tokenmill.corpus.stage import BuiltCorpus
from tokenmill.execution.run import Run
from tokenmill.execution.steps import BuildContext
from tokenmill.recipe.encode import MAX_UNKNOWN
from tokenmill.store import Store, StoredFile
from tokenmill.store.records import Record
from tokenmill.tokenizer.stored import StoredTokenizer

if TYPE_CHECKING:
    from tokenmill.engines.encoded import Texts

_SAMPLE_BYTES_PER_SHARD = 1 << 15
_WORDS_PER_SHARD = (1 << 10, 1 << 14, 1 << 18, math.inf)
"""The size of a shard's sample in each round of `check_lost_letters`."""
_SMALLEST_STRIDE = 32
"""Counting every word is as quick as sampling one word in this many bytes."""
_EXAMPLE_WORDS = 3
_CHARACTERS_KEPT, _CHARACTERS_SHOWN = 50, 8
_SCRIPT_SHARE = 0.001
"""A change to fewer letters and marks than this affects foreign words, and not the script."""
_MANY_UNKNOWN = 0.01

_DAMAGE = {
    "unknown": (
        "turns {} into the unknown token",
        "Use a tokenizer that covers this text, such as one of kind bpe or unigram.",
    ),
    "dropped": (
        "drops {}",
        "Use a tokenizer whose pipeline and vocabulary keep them, such as one of kind bpe "
        "without strip_accents.",
    ),
    "changed": (
        "turns {} into other characters",
        "Use a tokenizer whose normalizer and decoder keep them, such as one of kind bpe "
        "without strip_accents.",
    ),
    "added": ("adds characters that amount to {}", "Check its normalizer and its decoder."),
}
"""The causes that lose text, each with what the tokenizer does, and the fix."""
MESSAGES = _DAMAGE | {
    "compatibility": (
        "rewrites {} in another spelling, as NFKC does",
        "Use a tokenizer that keeps the script's own spelling, as with normalize: nfc.",
    ),
    "split": (
        "splits {} from the letters that they belong to, so no token can be a whole word",
        "Train with kind: bpe and pattern: o200k, which keeps marks with their letters.",
    ),
}
INTENDED = {
    "white_space": "white space",
    "case": "case",
    "unicode_form": "Unicode form",
    "compatibility": "compatibility forms",
}


class LossByCause(Result):
    """The characters of a language that a tokenizer loses or changes in one way."""

    cause: str
    """`unknown`, `dropped`, `changed` and `added` lose text, and `split` parts a mark from its
    letter. `white_space`, `case`, `unicode_form` and `compatibility` are usually intended."""
    share: float
    """The share of the language's characters that is affected."""
    characters: list[str]
    """The affected characters that are most frequent, in that order."""
    example: tuple[str, str] | None
    """A word from the text, and what becomes of it."""
    _shares: Mapping[str, float] = PrivateAttr(default_factory=dict)

    def share_in(self, *categories: str) -> float:
        """Return the part of `share` whose characters are in these Unicode categories."""
        shares = self._shares.items()
        return sum(share for c, share in shares if unicodedata.category(c).startswith(categories))

    @property
    def damages_script(self) -> bool:
        """Whether the loss affects how the language is usually written."""
        if self.cause == "compatibility":  # Thai's sara am, and not a ligature or a wide comma.
            return self.share_in("Lo", "M") >= _SCRIPT_SHARE
        limit = _MANY_UNKNOWN if self.cause == "unknown" else _SCRIPT_SHARE
        return self.cause in MESSAGES and self.share_in("L", "M", "N", "Cf") >= limit


class TextLoss(Result):
    """What a tokenizer does to one language, or to one source that has no language."""

    language: str | None
    sources: list[str]
    sampled_characters: int
    lost_share: float
    """The share of the characters that are unknown, dropped or changed into others."""
    findings: list[LossByCause]
    """There is one entry for each cause, with the largest share first."""

    @classmethod
    def of(cls, language: str | None, samples: Sequence[tuple[str, float, Record]]) -> "TextLoss":
        """Return the sum of some shards' samples, each given with its source's label and weight."""
        total = sum(weight * sample["characters"] for _, weight, sample in samples)
        shares: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        examples: dict[str, tuple[str, str]] = {}
        for _, weight, sample in samples:
            examples = sample["examples"] | examples
            for cause, counts in sample["counts"].items():
                for character, count in counts.items():
                    shares[cause][character] += weight * count / total
        findings = []
        for cause, own in shares.items():
            ranked = sorted(own, key=own.__getitem__, reverse=True)[:_CHARACTERS_KEPT]
            share, example = round(sum(own.values()), 9), examples.get(cause)
            findings.append(
                LossByCause(cause=cause, share=share, characters=ranked, example=example)
            )
            findings[-1]._shares = dict(own)
        lost = (f.share for f in findings if f.cause in ("unknown", "dropped", "changed"))
        return cls(
            language=language,
            sources=list(dict.fromkeys(label for label, _, _ in samples)),
            sampled_characters=sum(sample["characters"] for _, _, sample in samples),
            lost_share=round(sum(lost), 9),
            findings=sorted(findings, key=lambda finding: -finding.share),
        )

    @property
    def name(self) -> str:
        return self.language or self.sources[0]

    def lines(self) -> Lines:
        changes = [
            f"{INTENDED[finding.cause]} {fine_percent(finding.share)} ({_listed(finding, 3)})"
            for finding in self.findings
            if finding.cause in INTENDED
        ]
        if changes:
            yield "", f"{self.name}: the tokenizer normalizes {', '.join(changes)}"

    def warnings(self, tokenizer: str, *, training: bool = False) -> Iterator[str]:
        """Yield a warning for each kind of damage. In training, only for damage to the script.

        The words are the same in both cases, so a run that trains and encodes says each once.
        """
        for finding in self.findings:
            if training:
                is_shown = finding.damages_script
            else:
                is_shown = finding.cause in _DAMAGE or (
                    finding.damages_script and finding.cause != "split"
                )
            if is_shown:
                yield self._warning(tokenizer, finding)

    def _warning(self, tokenizer: str, finding: LossByCause) -> str:
        action, fix = MESSAGES[finding.cause]
        amount = f"{fine_percent(finding.share)} of the text"
        marks = ", with accents or vowel signs among them"
        has_marks = finding.cause != "unknown" and finding.share_in("M")
        example = " {!r} becomes {!r}.".format(*finding.example) if finding.example else ""
        return (
            f"{self.name}: the tokenizer {tokenizer} {action.format(amount)} (in a sample of "
            f"{counted(self.sampled_characters, 'character')}). The characters are "
            f"{_listed(finding, _CHARACTERS_SHOWN)}{marks if has_marks else ''}.{example} {fix}"
        )


def _listed(finding: LossByCause, shown: int) -> str:
    listed = ", ".join(map(readable, finding.characters[:shown]))
    return listed + " and more" * (len(finding.characters) > shown)


def readable(character: str) -> str:
    """Return the character so that it shows in a terminal, with its code unless it is ASCII."""
    if character.isascii():
        return repr(character)
    code = f"U+{ord(character):04X}"
    if not character.isprintable():
        return code
    return f"{'◌' * unicodedata.category(character).startswith('M')}{character} {code}"


@dataclass(frozen=True)
class CoverageStep(CheckStep[Record]):
    """Finds what a tokenizer loses of a sample of one shard. A subclass reads the shard."""

    kind = "coverage"
    is_small = True
    code_version = 1
    file_name = "loss.json"

    tokenizer: StoredFile
    title: str

    @property
    @abstractmethod
    def content(self) -> str:
        """A hash of the shard's text."""

    @property
    @abstractmethod
    def text_bytes(self) -> int:
        """The size of the shard's text."""

    @abstractmethod
    def batches(self, store: Store) -> Iterator["Texts"]:
        """Yield the shard's text."""

    @property
    def size(self) -> int:
        """It checks only a sample, and reports no progress."""
        return 0

    def settings(self) -> Record:
        return {}

    def inputs(self) -> object:
        return {"shard": self.content, "tokenizer": self.tokenizer.sha256}

    def measure(self, context: BuildContext) -> str:
        from tokenmill.checks.round_trip import cannot_lose_text, find_loss, find_split_marks
        from tokenmill.engines.checked import load_reference

        share = _SAMPLE_BYTES_PER_SHARD / max(1, self.text_bytes)
        batches = self.batches(context.store)
        reference = load_reference(context.store, self.tokenizer)
        if cannot_lose_text(reference.definition):  # Reading all of it would add 8% to encoding.
            batches = islice(filter(len, batches), 1)
        sample = [text for texts in batches for text in excerpts(texts, share)]
        # A pattern splits either most marks or none, so a part of the sample shows it.
        some = sample[:: max(1, len(sample) // 32)]
        loss, split = find_loss(reference, sample), find_split_marks(reference, some)
        scale = loss.characters / max(1, split.characters)
        for cause, counts in split.counts.items():
            loss.counts[cause].update({mark: round(n * scale) for mark, n in counts.items()})
        loss.examples |= split.examples
        size = sum(len(text.encode()) for text in sample)
        return json.dumps({"bytes": size, **vars(loss)}, sort_keys=True)

    def parse(self, record: Any) -> Record:
        return dict(record)


@dataclass(frozen=True)
class _CorpusCoverageStep(CoverageStep):
    shard: Shard

    @property
    def content(self) -> str:
        return self.shard.content

    @property
    def text_bytes(self) -> int:
        return self.shard.bytes

    def batches(self, store: Store) -> Iterator["Texts"]:
        from tokenmill.corpus.parquet import read_documents

        return (documents.texts for documents in read_documents(store, self.shard))


@dataclass(frozen=True)
class SetLossStep(CheckStep[TextLoss]):
    """Finds what a tokenizer loses of the sampled lines of an evaluation set."""

    kind = "set-loss"
    group = "loss"
    is_small = True
    code_version = 1
    file_name = "loss.json"

    tokenizer: StoredFile
    lines: StoredFile
    title: str

    def settings(self) -> Record:
        return {}

    def inputs(self) -> object:
        return {"lines": self.lines.sha256, "tokenizer": self.tokenizer.sha256}

    def measure(self, context: BuildContext) -> str:
        from tokenmill.checks.round_trip import find_loss
        from tokenmill.engines.checked import load_reference

        reference = load_reference(context.store, self.tokenizer)
        loss = find_loss(reference, json.loads(context.store.read(self.lines)))
        return json.dumps(vars(loss), sort_keys=True)

    def parse(self, record: Any) -> TextLoss:
        return TextLoss.of(None, [(self.title, 1, record)])


@dataclass(frozen=True)
class SourceSteps:
    """A source, with a step for each of its shards."""

    label: str
    language: str | None
    steps: Sequence[CoverageStep]


def corpus_steps(corpus: BuiltCorpus, tokenizer: StoredTokenizer) -> list[SourceSteps]:
    """Return the steps that check the corpus, by source."""
    steps: dict[int, list[CoverageStep]] = defaultdict(list)
    for member in corpus.members:
        title = f"{corpus.sources[member.source].label} {len(steps[member.source])}"
        steps[member.source].append(_CorpusCoverageStep(tokenizer.definition, title, member.shard))
    return [
        SourceSteps(source.label, source.source.language, steps[index])
        for index, source in enumerate(corpus.sources)
    ]


def warn_of_script_damage(run: Run, corpus: BuiltCorpus, tokenizer: StoredTokenizer) -> None:
    """Warn where a tokenizer that was just trained damages the script of its own corpus."""
    for loss in check_coverage(run, corpus_steps(corpus, tokenizer)):
        run.warn(*loss.warnings(tokenizer.label, training=True))


def check_coverage(run: Run, sources: Sequence[SourceSteps]) -> list[TextLoss]:
    """Return what the tokenizer loses of each language, from a sample of each source."""
    chosen = [
        sorted(source.steps, key=lambda step: step.content)[:SHARDS_TO_SAMPLE] for source in sources
    ]
    found: Iterator[Record] = iter(())
    with run.optional():
        found = iter(run.build([step for steps in chosen for step in steps]))
    groups: dict[tuple[str | None, str], list[tuple[str, float, Record]]] = defaultdict(list)
    for source, steps in zip(sources, chosen, strict=True):
        total, checked = (sum(s.text_bytes for s in some) for some in (source.steps, steps))
        for step, sample in zip(steps, found, strict=False):
            weight = total / max(1, checked) * step.text_bytes / max(1, sample["bytes"])
            group = source.language, source.language or source.label
            groups[group].append((source.label, weight, sample))
    return [TextLoss.of(language, samples) for (language, _), samples in groups.items()]


@dataclass(frozen=True)
class LetterCounts:
    """The letters of a shard, and how many of them are lost. A sample gives estimates."""

    letters: float
    lost: float
    examples: list[list[str]]
    """Words that lose letters, each with what becomes of it."""


@dataclass(frozen=True)
class LettersStep(CheckStep[LetterCounts]):
    """Counts the letters of one shard, and those that become the unknown token or are dropped."""

    kind = "letters"
    group = "coverage"
    is_small = True
    code_version = 1
    file_name = "letters.json"

    text: CoverageStep
    """The coverage step of the same tokenizer and shard, which reads the text."""
    stride: int
    """One word is taken in every so many bytes. 0 takes every word."""

    @property
    def label(self) -> str:
        return f"{self.text.label} letters"

    @property
    def needs(self) -> Sequence[str]:
        return self.text.needs

    def settings(self) -> Record:
        return {"stride": self.stride}

    def inputs(self) -> object:
        return self.text.inputs()

    def measure(self, context: BuildContext) -> str:
        from tokenmill.checks.round_trip import count_lost_letters
        from tokenmill.engines.checked import load_reference

        batches = self.text.batches(context.store)
        words = sampled_words(batches, self.stride) if self.stride else all_words(batches)
        reference = load_reference(context.store, self.text.tokenizer)
        letters, lost, examples = count_lost_letters(reference, words, _EXAMPLE_WORDS)
        return json.dumps({"letters": letters, "lost": lost, "examples": examples})

    def parse(self, record: Any) -> LetterCounts:
        return LetterCounts(**record)

    @classmethod
    def sampling(cls, text: CoverageStep, words: float) -> "LettersStep":
        """Return the step that samples about this many words of the shard."""
        stride = int(text.text_bytes / words)
        return cls(text, stride if stride >= _SMALLEST_STRIDE else 0)


def check_lost_letters(
    run: Run, sources: Sequence[SourceSteps], key: str, limit: float | None, *, is_word: bool
) -> None:
    """Raise TokenmillError if a source loses more than `limit` of its letters.

    Every shard is sampled. While a source is too close to the limit for its sample to decide, it is
    sampled again more densely, and at last all of its words are counted.

    Args:
        key: The recipe's key that sets the limit.
        limit: None is the default: 1%, and no limit for a word vocabulary.
        is_word: The tokenizer is a word vocabulary, which is meant to leave rare words out.
    """
    if limit is None:
        limit = 1 if is_word else MAX_UNKNOWN
    undecided = [source for source in sources if source.steps]
    if not undecided or limit == 1:
        return
    if traits_of(run.store, undecided[0].steps[0].tokenizer).keeps_letters:
        return
    with run.optional():
        _count_until_decided(run, undecided, key, limit)


def _count_until_decided(run: Run, undecided: list[SourceSteps], key: str, limit: float) -> None:
    for words in _WORDS_PER_SHARD:
        steps = [[LettersStep.sampling(step, words) for step in s.steps] for s in undecided]
        found = iter(run.build([step for own in steps for step in own]))
        checked, undecided = undecided, []
        for source, own in zip(checked, steps, strict=True):
            shards = [next(found) for _ in own]
            letters, lost = sum(s.letters for s in shards), sum(s.lost for s in shards)
            # A sampled word stands for `stride` letters at most, so this is a Poisson bound. The
            # truth is further away less than once in 10,000 times, also if no loss was seen.
            stride = max(step.stride for step in own)
            margin = 4 * math.sqrt(stride * lost) + 10 * stride
            if lost + margin <= limit * letters:
                continue
            if lost - margin > limit * letters and margin < 0.1 * letters:
                raise _too_many_lost(source.label, shards, key, limit, exact=not stride)
            undecided.append(source)
        if not undecided:
            return


def _too_many_lost(
    source: str, shards: Sequence[LetterCounts], key: str, limit: float, *, exact: bool
) -> TokenmillError:
    share = sum(shard.lost for shard in shards) / sum(shard.letters for shard in shards)
    worst = max(shards, key=lambda shard: shard.lost)
    examples = ", ".join(f"{word!r} becomes {result!r}" for word, result in worst.examples)
    amount = percent(share, 2) if exact else f"about {percent(share)}"
    return TokenmillError(
        f"{source}: {amount} of its letters become the unknown token or are dropped, and {key} "
        f"allows {100 * limit:g}%. For example, {examples}. Use a tokenizer that keeps this text, "
        f"such as one of kind bpe without strip_accents. To accept the loss, raise {key} "
        "(--max-unknown): 1 allows any."
    )
