"""What a report shows: the scores, with the corpus, settings, base, mixes and sweep behind them.

No path may be in the report's key, since a release must not change when a file moves.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path, PurePath
from typing import NamedTuple

from tokenmill.checks.costs import Cost
from tokenmill.checks.findings import Audit
from tokenmill.core.urls import user_path
from tokenmill.corpus.stage import BuiltCorpus, funnel_of
from tokenmill.evaluation.advice import SweepSummary
from tokenmill.evaluation.gates import Verdict
from tokenmill.evaluation.metrics import Score, Scored, Unscored
from tokenmill.evaluation.sets import EvaluationSet
from tokenmill.evaluation.verdict import verdict_of
from tokenmill.recipe import TokenizerSettings
from tokenmill.store.records import Record
from tokenmill.tokenizer.adapt.kept_ids import KeptIds
from tokenmill.tokenizer.train.steps import training_settings


class PathLabel(str):
    """A label that was made from a path. A report shows it, and leaves it out of its key."""


@dataclass(frozen=True)
class SourceShare:
    """One source's part of the corpus."""

    name: str
    language: str | None
    train: int
    validation: int
    bytes: int


@dataclass(frozen=True)
class CleaningFigures:
    """What cleaning dropped from the corpus."""

    funnels: list[list[Record]]
    """The levels of each source's funnel, as JSON."""
    contaminated: list[tuple[str, int]]
    """Each set's name, and the number of documents that were dropped for overlapping it."""
    sites: Record | None
    """The sites with the most text, as JSON."""


@dataclass(frozen=True)
class Background:
    """The settings and the corpus behind a report's scores."""

    title: str
    settings: Record
    mix: tuple[SourceShare, ...]
    sweep: dict[str, str]
    """The name of each swept tokenizer's line in the chart, by its label."""
    varied: tuple[str, ...]
    """The keys that a sweep varied, besides the kind and the size."""
    cleaning: CleaningFigures | None = None

    def record(self) -> Record:
        """Return the background as JSON, for the report's key."""
        return {key: without_paths(v) for key, v in asdict(self).items() if v is not None}


def without_paths(value: object) -> object:
    """Return a JSON value with None in place of each PathLabel."""
    if isinstance(value, dict):
        return {key: without_paths(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(without_paths, value))
    return None if isinstance(value, PathLabel) else value


def background_of(
    title: str,
    corpus: BuiltCorpus | None,
    tokenizer: TokenizerSettings | None,
    sweep: Mapping[str, str],
    varied: Sequence[str],
) -> Background:
    """Return the background of a report, without any setting that holds a path."""
    settings = {}
    if corpus:
        # All but the first have paths or URLs, which may be private. The funnel shows their effect.
        hidden = {"shard_mb", "filters", "decontaminate", "keep_out", "exclude"}
        settings["corpus"] = corpus.settings.model_dump(mode="json", exclude=hidden)
    if tokenizer and not tokenizer.load:
        swept = ("kind", "vocab_size", "new_tokens", *varied) if sweep else ()
        trained = tokenizer.adaptation or training_settings(tokenizer)
        settings["tokenizer"] = {key: value for key, value in trained.items() if key not in swept}
    mix = [_share(corpus, index) for index in range(len(corpus.sources))] if corpus else []
    cleaning = _cleaning(corpus) if corpus else None
    return Background(title, settings, tuple(mix), dict(sweep), tuple(varied), cleaning)


def _cleaning(corpus: BuiltCorpus) -> CleaningFigures | None:
    if not (any(corpus.funnel.source_changes) or corpus.sites):
        return None
    funnels = (funnel_of(corpus.funnel, index) for index in range(len(corpus.sources)))
    settings = corpus.settings
    named = {source.name for source in (*settings.sets, *settings.sets_kept_out)}
    sets = corpus.funnel.contaminated.items()
    return CleaningFigures(
        [[level.model_dump() for level in levels] for levels in funnels],
        [(label if label in named else PathLabel(label), count) for label, count in sets],
        corpus.sites.model_dump() if corpus.sites else None,
    )


def _share(corpus: BuiltCorpus, index: int) -> SourceShare:
    source = corpus.sources[index].source
    members = [member for member in corpus.members if member.source == index]
    return SourceShare(
        source.name or PathLabel(corpus.sources[index].label),
        source.language,
        sum(member.documents["train"] for member in members),
        sum(member.documents["validation"] for member in members),
        sum(member.bytes for member in members),
    )


@dataclass(frozen=True)
class ShownNames:
    """The short name that the report shows for each tokenizer and each set, by label."""

    tokenizers: Mapping[str, str]
    sets: Mapping[str, str]
    from_paths: frozenset[str]
    """The labels that come from paths."""

    def shown(self, score: Score) -> Score:
        """Return a copy of the score with the short names."""
        names = {
            "tokenizer": self.tokenizers[score.tokenizer],
            "set": self.sets[score.set],
            "pivot": self.sets.get(score.pivot or "", score.pivot),
        }
        return score.model_copy(update=names)

    def for_key(self) -> "ShownNames":
        """Return the names with a number in place of each name that comes from a path."""
        tokenizers, sets = (
            {k: f"#{n}" if k in self.from_paths else v for n, (k, v) in enumerate(names.items())}
            for names in (self.tokenizers, self.sets)
        )
        return ShownNames(tokenizers, sets, frozenset())


def names_in(
    scores: Sequence[Score], references: Sequence[str], folder: Path, sets: Sequence[EvaluationSet]
) -> ShownNames:
    """Return the names to show. `references` name the loaded tokenizers, from `folder`."""
    paths = {name for name in references if os.path.lexists(folder / user_path(name))}
    paths |= {text.name for text in sets if text.named_by_path}
    tokenizers = _shortened([score.tokenizer for score in scores], paths)
    return ShownNames(
        tokenizers, _shortened([score.set for score in scores], paths), frozenset(paths)
    )


def _shortened(labels: Sequence[str], paths: set[str]) -> dict[str, str]:
    """Shorten each path to the fewest last parts that keep all the labels different."""
    whole = {label: label for label in labels}
    parts = {label: PurePath(label).parts for label in labels if label in paths}
    for label, path in parts.items():
        parts[label] = path[:-1] if path[1:] and path[-1] == "tokenizer.json" else path
    for depth in range(1, max(map(len, parts.values()), default=0) + 1):
        short = whole | {label: str(PurePath(*path[-depth:])) for label, path in parts.items()}
        if len(set(short.values())) == len(short):
            return short
    return whole


@dataclass(frozen=True)
class BesideBase:
    """The comparison of extended or pruned tokenizers with their base."""

    base: str
    """The label of the base in the scores."""
    kept_ids: tuple[KeptIds, ...]
    new_tokens: dict[str, int] = field(default_factory=dict)
    """Each tokenizer's number of new tokens, in a sweep over that setting."""

    def shown(self, names: ShownNames) -> "BesideBase":
        return self.renamed(names.tokenizers, names.sets)

    def renamed(self, tokenizers: Mapping[str, str], sets: Mapping[str, str]) -> "BesideBase":
        def renamed(kept: KeptIds) -> KeptIds:
            tokenizer = tokenizers.get(kept.tokenizer, kept.tokenizer)
            text = kept.set and sets.get(kept.set, kept.set)
            return kept.model_copy(update={"tokenizer": tokenizer, "set": text})

        base = tokenizers.get(self.base, self.base)
        return BesideBase(base, tuple(map(renamed, self.kept_ids)), self.new_tokens)

    def record(self) -> Record:
        """Return the comparison's fields in results.json."""
        return {"base": self.base, "kept_ids": [kept.model_dump() for kept in self.kept_ids]}


class MixRow(NamedTuple):
    """One source's part of a mix."""

    name: str
    language: str | None
    tokens: int
    share: float
    epochs: float
    available: int


class MixTable(NamedTuple):
    """One mix, with the formats that it was exported in."""

    formats: tuple[str, ...]
    budget: int
    seed: int
    rows: tuple[MixRow, ...]

    def record(self) -> Record:
        sources = [row._asdict() for row in self.rows]
        return {
            "formats": list(self.formats),
            "budget": self.budget,
            "seed": self.seed,
            "sources": sources,
        }


@dataclass(frozen=True)
class Report:
    """Everything that a report shows."""

    scored: tuple[Scored, ...]
    names: ShownNames
    background: Background
    verdicts: tuple[Verdict, ...] = ()
    beside_base: BesideBase | None = None
    audits: tuple[Audit, ...] = ()
    """The audit of each tokenizer, in the order of `scored`."""
    costs: tuple[Cost, ...] = ()
    """The explanation of each score, in the order of `scored`."""
    mixes: tuple[MixTable, ...] = ()
    """The mixes are known only after the exports, so a release with one has a second report."""
    unscored: tuple[Unscored, ...] = ()
    sets: tuple[EvaluationSet, ...] = ()
    """The sets that were scored, in the order of `scored`."""
    sweep: SweepSummary | None = None
    """A sweep's findings. They may hold paths, since that report is part of no release."""

    @property
    def subject(self) -> str:
        """The tokenizer that the others are compared with: the first, or a sweep's choice."""
        return self.sweep.subject if self.sweep else self.scored[0].score.tokenizer

    def verdict(self) -> list[str]:
        """Return the sentences of the verdict. There are none if nothing was scored."""
        if not self.scored:
            return []
        beside, sweep = self.beside_base, self.sweep
        return verdict_of(
            [item.score for item in self.scored],
            self.subject,
            leave_out=sweep.commands if sweep else (),
            base=beside.base if beside else None,
            kept_ids=beside.kept_ids if beside else (),
        )
