"""Runs the cleaning steps in their order, and keeps what each did to each shard."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tokenmill.core.errors import InputError
from tokenmill.core.text import counted
from tokenmill.corpus.dedup import DedupStep, MinHashStep, NearDedupStep
from tokenmill.corpus.exclude import EXCLUDE, exclude
from tokenmill.corpus.filters.step import FilterStep, SourceFilter
from tokenmill.corpus.leaks import DecontaminateStep, KeepOutStep, PassagesStep, SetFingerprintsStep
from tokenmill.corpus.line_dedup import LINE_DEDUP, ShardToClean, remove_shared_lines
from tokenmill.corpus.masks import CleanedShard
from tokenmill.corpus.shards import Shard
from tokenmill.corpus.shrinkage import SourceSize
from tokenmill.corpus.sources import IngestedSource, SourceReader, download
from tokenmill.corpus.split import FingerprintStep, SplitStep
from tokenmill.execution.run import Run
from tokenmill.io.locations import locate_sources
from tokenmill.recipe.sources import CleaningSettings, CorpusSettings, Source
from tokenmill.store import StoredFile

KEEP_OUT, DECONTAMINATE, NEAR_DEDUP = "keep_out", "decontaminate", "near_dedup"


class ShardChange(NamedTuple):
    """What one step did to one shard."""

    step: str
    shard: int
    """The shard's position among all that were ingested."""
    before: Shard
    after: CleanedShard


@dataclass
class SourceChange:
    """What one step did to one source."""

    step: str
    dropped: Counter[str] = field(default_factory=Counter)
    rewritten: int = 0
    changes: Counter[str] = field(default_factory=Counter)
    left: int = 0


class Funnel:
    """The shards of some sources, as the cleaning steps change them."""

    def __init__(self, sources: Sequence[IngestedSource]) -> None:
        self.ingested = tuple(sources)
        self.source_of = [n for n, source in enumerate(sources) for _ in source.shards]
        self.origins = [origin for source in sources for origin in source.origins]
        self.shard_changes: list[ShardChange] = []
        self.source_changes: list[list[SourceChange]] = [[] for _ in sources]
        """For each source, what each step did to it."""
        self.contaminated: Counter[str] = Counter()
        """How many documents were dropped for each set. One may count for several."""
        self.set_labels: dict[str, list[str]] = {}
        """The sets that each step looked for."""
        self.shards = [shard for source in sources for shard in source.shards]
        """Each shard as it is after the steps so far."""
        self._kept_out: set[tuple[Shard, ...]] = set()
        self._rewrites = 0
        """The number of times that a step has changed a shard's text."""
        self._searched_at: dict[str, int] = {}
        """What `_rewrites` was when each search for test text last ran."""
        self._titles = [f"{s.label} {n}" for s in sources for n in range(len(s.shards))]

    @property
    def has_filters(self) -> bool:
        """Whether any step but exact deduplication ran."""
        return any(change.step != "dedup" for changes in self.source_changes for change in changes)

    def run(
        self,
        run: Run,
        settings: CleaningSettings,
        filters: Sequence[Sequence[SourceFilter]] = (),
        to_compare: Sequence[Shard] = (),
    ) -> None:
        """Drop what the settings and the filters say.

        Test text is looked for in every version of a document, since a rewrite can hide it or bring
        it out. Filters come before dedup, so that the copy that is kept has passed them.

        Args:
            to_compare: For each shard, one with the part of each text that `near_dedup` compares.
        """
        kept_out, sets = read_sets(run, settings.sets_kept_out), read_sets(run, settings.sets)
        self._drop_leaks(run, kept_out)

        def run_filters(lists: Sequence[Sequence[SourceFilter]]) -> None:
            for depth in range(max(map(len, lists), default=0)):
                by_source = {n: own[depth] for n, own in enumerate(lists) if own[depth:]}
                if any(own.may_rewrite for own in by_source.values()):
                    self._drop_leaks(run, kept_out, sets)
                self._filter(run, by_source)

        if isinstance(settings, CorpusSettings) and settings.line_dedup:
            # A broken menu must be repaired to be known, and a page is judged without its menu.
            run_filters([own[: _after_repair(own)] for own in filters])
            self._drop_leaks(run, kept_out, sets)
            self._line_dedup(run, settings.line_dedup.min_pages)
            filters = [own[_after_repair(own) :] for own in filters]
        run_filters(filters)
        self._drop_leaks(run, kept_out)
        # Exact duplicates are still in these, so a shard's signatures depend on no other shard.
        compared = to_compare or self.shards
        to_sign = {n: MinHashStep(compared[n], self._titles[n]) for n in self._with_text()}
        if settings.exclude:
            listed = read_sets(run, settings.exclude.documents)
            earlier = [(change.shard, change.before) for change in self.shard_changes]
            cleaned = exclude(run, settings, self.ingested, self.shards, earlier, listed)
            self._record(EXCLUDE, enumerate(cleaned))
        self._drop_leaks(run, kept_out, sets)
        if settings.dedup:
            [masked] = run.build([DedupStep(tuple(self.shards))])
            lost = (a.documents - b.documents for a, b in zip(self.shards, masked, strict=True))
            counts = ({"duplicate": count} if count else {} for count in lost)
            self._record("dedup", enumerate(map(CleanedShard, masked, counts)))
        if settings.near_dedup:
            signed = dict(zip(to_sign, run.build(list(to_sign.values())), strict=True))
            signatures = tuple(map(signed.get, range(len(self.shards))))
            step = NearDedupStep(tuple(self.shards), signatures, settings.near_dedup.threshold)
            self._record(NEAR_DEDUP, enumerate(run.build([step])[0]))

    def split(self, run: Run, holdout: float, chat_holdout: float) -> None:
        """Put the documents that belong together on one side of the split."""
        files = self._fingerprints(run)
        shards = tuple(self.shards[n] for n in files)
        [moved] = run.build([SplitStep(shards, tuple(files.values()), holdout, chat_holdout)])
        for index, shard in zip(files, moved, strict=True):
            self.shards[index] = shard

    def is_free_of(self, run: Run, sets: Sequence[IngestedSource]) -> bool:
        """Return True if it is certain that no document of these sets is in the shards."""
        if self._kept_out.issuperset(text.shards for text in sets):
            return True
        (unfiltered := Funnel(self.ingested))._keep_out(run, sets)
        return not (unfiltered.shard_changes or self._rewrites)

    def sources(self) -> list[IngestedSource]:
        """Return the sources as they are now, without the shards that have no document left."""
        kept: list[list[int]] = [[] for _ in self.ingested]
        for index in self._with_text():
            kept[self.source_of[index]].append(index)
        return [
            replace(
                source,
                shards=tuple(self.shards[index] for index in own),
                origins=tuple(self.origins[index] for index in own),
                skipped=sum((change.dropped for change in changes), source.skipped),
                changed=sum((Counter({v.step: v.rewritten}) for v in changes), source.changed),
            )
            for source, own, changes in zip(self.ingested, kept, self.source_changes, strict=True)
        ]

    def sizes(self) -> list[SourceSize]:
        """Return how many rows each source's files hold, and how many of them are left."""
        return [
            SourceSize(
                read.documents + read.skipped["short"],
                kept.documents,
                read.label,
                read.source,
                read.is_cut_short,
                read.files,
            )
            for read, kept in zip(self.ingested, self.sources(), strict=True)
        ]

    def _with_text(self) -> Iterator[int]:
        return (index for index, shard in enumerate(self.shards) if shard.documents)

    def _filter(self, run: Run, by_source: dict[int, SourceFilter]) -> None:
        steps = {
            n: FilterStep(self.shards[n], own, self.origins[n], self._titles[n])
            for n in self._with_text()
            if (own := by_source.get(self.source_of[n]))
        }
        names = {source: own.prepared.name for source, own in by_source.items()}
        self._record(names, zip(steps, run.build(list(steps.values())), strict=True))

    def _line_dedup(self, run: Run, min_pages: int) -> None:
        names = {n: LINE_DEDUP for n, own in enumerate(self.ingested) if own.source.filters != ()}
        shards = {
            n: ShardToClean(self.shards[n], self.source_of[n], self._titles[n])
            for n in self._with_text()
            if self.source_of[n] in names
        }
        cleaned = remove_shared_lines(run, list(shards.values()), min_pages) if shards else []
        self._record(names, zip(shards, cleaned, strict=True))

    def _fingerprints(self, run: Run) -> dict[int, StoredFile]:
        steps = {n: FingerprintStep(self.shards[n], self._titles[n]) for n in self._with_text()}
        return dict(zip(steps, run.build(list(steps.values())), strict=True))

    def _drop_leaks(
        self, run: Run, kept_out: Sequence[IngestedSource], sets: Sequence[IngestedSource] = ()
    ) -> None:
        """Run `keep_out` and `decontaminate`, each unless no text has changed since it last ran."""
        searches = (KEEP_OUT, kept_out, self._keep_out), (DECONTAMINATE, sets, self._decontaminate)
        for step, own, search in searches:
            if own and self._searched_at.get(step) != self._rewrites:
                search(run, own)
                self._searched_at[step] = self._rewrites

    def _keep_out(self, run: Run, sets: Sequence[IngestedSource]) -> None:
        known = tuple(run.build([SetFingerprintsStep(s.shards, s.label) for s in sets]))
        steps = {
            n: KeepOutStep(self.shards[n], file, known, self._titles[n])
            for n, file in self._fingerprints(run).items()
        }
        results = dict(zip(steps, run.build(list(steps.values())), strict=True))
        self._kept_out = {text.shards for text in sets}
        if any(cleaned.dropped for cleaned, _ in results.values()):
            self._record_leaks(KEEP_OUT, sets, results)

    def _decontaminate(self, run: Run, sets: Sequence[IngestedSource]) -> None:
        [index] = run.build([PassagesStep(tuple(text.shards for text in sets))])
        for text, short in zip(sets, index.too_short, strict=True):
            if 10 * short > (documents := text.documents):
                run.warn(
                    f"{text.label}: decontaminate cannot look for {short:,} of its "
                    f"{counted(documents, 'document')}, since they have under 8 words."
                )
        steps = {
            n: DecontaminateStep(self.shards[n], index.file, len(sets), self._titles[n])
            for n in self._with_text()
        }
        results = dict(zip(steps, run.build(list(steps.values())), strict=True))
        if DECONTAMINATE not in self.set_labels or any(c.dropped for c, _ in results.values()):
            self._record_leaks(DECONTAMINATE, sets, results)

    def _record_leaks(
        self,
        step: str,
        sets: Sequence[IngestedSource],
        results: dict[int, tuple[CleanedShard, list[int]]],
    ) -> None:
        self.set_labels[step] = labels = [text.label for text in sets]
        for _, counts in results.values():
            self.contaminated.update(dict(zip(labels, counts, strict=True)))
        self._record(step, ((index, cleaned) for index, (cleaned, _) in results.items()))

    def _record(
        self, step: str | dict[int, str], results: Iterable[tuple[int, CleanedShard]]
    ) -> None:
        """`step` is one name for all the sources, or a name for each that has this step."""
        names = (
            dict.fromkeys(range(len(self.source_changes)), step) if isinstance(step, str) else step
        )
        for source, name in names.items():
            self.source_changes[source].append(SourceChange(name))
        for index, result in results:
            change = self.source_changes[self.source_of[index]][-1]
            change.dropped.update(result.dropped)
            change.rewritten += result.rewritten
            change.changes.update(result.changes)
            self._rewrites += bool(result.rewritten)
            change.left += result.shard.documents
            self.shard_changes.append(ShardChange(change.step, index, self.shards[index], result))
            self.shards[index] = result.shard

    def check(self, run: Run, section: str) -> None:
        """Raise InputError if nothing is left, and warn of each step that dropped over half."""
        findings = []
        for source, changes in zip(self.ingested, self.source_changes, strict=True):
            for change in changes:
                lost = change.dropped.total()
                if lost > change.left and change.step != "dedup":
                    reasons = (f"{n:,} {why}" for why, n in change.dropped.most_common(3))
                    why = (
                        ""
                        if len(change.dropped) == 1 and change.step in change.dropped
                        else f" ({', '.join(reasons)})"
                    )
                    findings.append(
                        f"{source.label}: {change.step} dropped {lost:,} of the "
                        f"{counted(lost + change.left, 'document')} that it was given{why}."
                    )
        if next(self._with_text(), None) is None:
            fix = "Check the source's language and the filter's settings, or remove the filter"
            last = next(c for c in reversed(self.shard_changes) if c.after.dropped)
            if last.step in self.set_labels:
                fix = (
                    "Evaluate on other text than you train on, or, to train on the sets all the "
                    f"same, set {section}.keep_out: false and no decontaminate"
                )
            what = "The corpus is empty" if section == "corpus" else "No example is left"
            raise InputError(f"{' '.join(findings[-3:])} {what}. {fix}.")
        shown = ": `tokenmill inspect RELEASE --dropped` shows them" if section == "corpus" else ""
        run.warn(*(f"{finding} Check that this is meant{shown}." for finding in findings))


def _after_repair(filters: Sequence[SourceFilter]) -> int:
    return max((n for n, own in enumerate(filters, 1) if own.kind == "repair"), default=0)


def read_sets(run: Run, sets: Sequence[Source]) -> list[IngestedSource]:
    """Read the sets that are kept out of training."""
    located = locate_sources(run, sets)
    return SourceReader(run, located).read(download(run, located)) if sets else []
