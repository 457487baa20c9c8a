"""Runs the cleaning steps in their order, and keeps what each did to each shard."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tokenmill.core.errors import InputError
from tokenmill.core.text import counted
from tokenmill.corpus.decontaminate import DecontaminateStep, PassagesStep
from tokenmill.corpus.dedup import DedupStep
from tokenmill.corpus.drops import Cleaned
from tokenmill.corpus.filters.step import FilterStep, SourceFilter
from tokenmill.corpus.near_dedup import MinHashStep, NearDedupStep
from tokenmill.corpus.shards import Shard
from tokenmill.corpus.sources import IngestedSource
from tokenmill.execution.workspace import Workspace
from tokenmill.recipe import CorpusSettings

NEAR_DEDUP = "near_dedup"


class Pass(NamedTuple):
    """What one step did to one shard."""

    step: str
    shard: int
    """Its position among the shards that were ingested."""
    before: Shard
    after: Cleaned


@dataclass
class Level:
    """What one step did to one source."""

    step: str
    dropped: Counter[str] = field(default_factory=Counter)
    rewritten: int = 0
    left: int = 0


class Funnel:
    """The shards of some sources, as the cleaning steps change them."""

    def __init__(self, sources: Sequence[IngestedSource]) -> None:
        self.ingested = tuple(sources)
        self.source_of = [n for n, source in enumerate(sources) for _ in source.shards]
        self.origins = [origin for source in sources for origin in source.origins]
        self.passes: list[Pass] = []
        self.levels: list[list[Level]] = [[] for _ in sources]
        self.contaminated: dict[str, int] = {}
        """By set. A document may have passages of several."""
        self._shards = [shard for source in sources for shard in source.shards]
        self._titles = [f"{s.label} {n}" for s in sources for n in range(len(s.shards))]

    @property
    def has_filters(self) -> bool:
        """Whether any step but exact deduplication ran."""
        return any(level.step != "dedup" for levels in self.levels for level in levels)

    def run(
        self,
        workspace: Workspace,
        settings: CorpusSettings,
        filters: Sequence[Sequence[SourceFilter]],
        sets: Sequence[IngestedSource],
    ) -> None:
        """Filters come first, so that the copy of a document that is kept has passed them."""
        for depth in range(max(map(len, filters))):
            self._filter(workspace, {n: own[depth] for n, own in enumerate(filters) if own[depth:]})
        # Exact duplicates are still in these, so a shard's signatures depend on no other shard.
        to_sign = {n: MinHashStep(self._shards[n], self._titles[n]) for n in self._with_text()}
        if sets:
            self._decontaminate(workspace, sets)
        if settings.dedup:
            [masked] = workspace.build([DedupStep(tuple(self._shards))])
            lost = (a.documents - b.documents for a, b in zip(self._shards, masked, strict=True))
            counts = ({"duplicate": count} if count else {} for count in lost)
            self._record("dedup", enumerate(map(Cleaned, masked, counts)))
        if settings.near_dedup:
            signed = dict(zip(to_sign, workspace.build(list(to_sign.values())), strict=True))
            signatures = tuple(map(signed.get, range(len(self._shards))))
            step = NearDedupStep(tuple(self._shards), signatures, settings.near_dedup.threshold)
            self._record(NEAR_DEDUP, enumerate(workspace.build([step])[0]))
        self._check(workspace)

    def sources(self) -> list[IngestedSource]:
        """Return the sources as they are now, without the shards that have no document left."""
        kept: list[list[int]] = [[] for _ in self.ingested]
        for index in self._with_text():
            kept[self.source_of[index]].append(index)
        return [
            replace(
                source,
                shards=tuple(self._shards[index] for index in own),
                origins=tuple(self.origins[index] for index in own),
                skipped=sum((level.dropped for level in levels), source.skipped),
                changed=sum((Counter({v.step: v.rewritten}) for v in levels), source.changed),
            )
            for source, own, levels in zip(self.ingested, kept, self.levels, strict=True)
        ]

    def _with_text(self) -> Iterator[int]:
        return (index for index, shard in enumerate(self._shards) if shard.documents)

    def _filter(self, workspace: Workspace, by_source: dict[int, SourceFilter]) -> None:
        steps = {
            n: FilterStep(self._shards[n], own, self.origins[n], self._titles[n])
            for n in self._with_text()
            if (own := by_source.get(self.source_of[n]))
        }
        names = {source: own.prepared.name for source, own in by_source.items()}
        self._record(names, zip(steps, workspace.build(list(steps.values())), strict=True))

    def _decontaminate(self, workspace: Workspace, sets: Sequence[IngestedSource]) -> None:
        [index] = workspace.build([PassagesStep(tuple(text.shards for text in sets))])
        for text, short in zip(sets, index.too_short, strict=True):
            if 10 * short > (documents := sum(shard.documents for shard in text.shards)):
                workspace.warn(
                    f"{text.label}: decontaminate cannot look for {short:,} of its "
                    f"{counted(documents, 'document')}, since they have under 8 words."
                )
        steps = {
            n: DecontaminateStep(self._shards[n], index.file, len(sets), self._titles[n])
            for n in self._with_text()
        }
        results = workspace.build(list(steps.values()))
        self.contaminated = {
            text.label: sum(counts[n] for _, counts in results) for n, text in enumerate(sets)
        }
        self._record("decontaminate", zip(steps, (result for result, _ in results), strict=True))

    def _record(self, step: str | dict[int, str], results: Iterable[tuple[int, Cleaned]]) -> None:
        """`step` is one name for all the sources, or a name for each that has this step."""
        names = dict.fromkeys(range(len(self.levels)), step) if isinstance(step, str) else step
        for source, name in names.items():
            self.levels[source].append(Level(name))
        for index, result in results:
            level = self.levels[self.source_of[index]][-1]
            level.dropped.update(result.dropped)
            level.rewritten += result.rewritten
            level.left += result.shard.documents
            self.passes.append(Pass(level.step, index, self._shards[index], result))
            self._shards[index] = result.shard

    def _check(self, workspace: Workspace) -> None:
        findings = []
        for source, levels in zip(self.ingested, self.levels, strict=True):
            for level in levels:
                lost = level.dropped.total()
                if lost > level.left and level.step != "dedup":
                    reasons = (f"{n:,} {why}" for why, n in level.dropped.most_common(3))
                    why = (
                        ""
                        if len(level.dropped) == 1 and level.step in level.dropped
                        else f" ({', '.join(reasons)})"
                    )
                    findings.append(
                        f"{source.label}: {level.step} dropped {lost:,} of the "
                        f"{counted(lost + level.left, 'document')} that it was given{why}."
                    )
        if next(self._with_text(), None) is None:
            raise InputError(
                f"{' '.join(findings[-3:])} The corpus is empty. Check the source's language and "
                "the filter's settings, or remove the filter."
            )
        advice = "Check that this is meant: `tokenmill inspect RELEASE --dropped` shows them."
        workspace.warn(*(f"{finding} {advice}" for finding in findings))
