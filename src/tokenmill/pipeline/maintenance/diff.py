"""How two releases differ: settings, files, documents, vocabulary and scores."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from pydantic import BaseModel

from tokenmill.core.results import Lines, Result
from tokenmill.core.table import Column, Table, count, decimals, percent
from tokenmill.pipeline.changes import (
    Change,
    FileChanges,
    Fingerprints,
    changed_settings,
    released_files,
)
from tokenmill.pipeline.maintenance.document_diff import DocumentGroup, compare_documents
from tokenmill.pipeline.maintenance.versions import SetScore
from tokenmill.store import Store
from tokenmill.store.releases import Release, find_release, intact_part, recipe_record
from tokenmill.tokenizer.stored import DEFINITION

_NOT_SETTINGS = ("name", "folder", "rebuilds")
_PART_NAMES = {"evaluation": "report", "card": "tokenizer's card", "tokens": "token shards"}


class DocumentCounts(BaseModel):
    """How many documents differ. One that an edit has only moved to another row is not counted."""

    added: int = 0
    removed: int = 0
    changed: int = 0
    """The documents that have the same file and row, and other text."""


class SourceDiff(BaseModel):
    """How one source's documents and files differ."""

    name: str
    documents: tuple[int, int]
    files: FileChanges


class VocabularyDiff(BaseModel):
    """How two vocabularies differ."""

    sizes: tuple[int, int]
    shared: int
    """The number of pieces that both have."""
    same_id: int
    """The number of pieces that both have under the same id."""
    overlap: float
    """`shared` as a share of all the pieces in either."""


class ScoreDiff(BaseModel):
    """The scores of two releases on one set."""

    set: str
    before: SetScore | None
    after: SetScore | None

    def row(self) -> list[object]:
        """Return the set, both fertilities and both shares of continued words."""
        pair = [s if s and s.word_metrics_apply else None for s in (self.before, self.after)]
        fertility = [score.fertility if score else None for score in pair]
        return [self.set, *fertility, *(score.continued_words if score else None for score in pair)]


class Diff(Result):
    """The result of `diff`. Each pair is the first release's value, then the second's."""

    releases: tuple[str, str]
    tokenizer_changed: bool
    """Whether the two releases give a text different ids."""
    settings: list[Change]
    """The recipe's keys whose values differ."""
    data: list[SourceDiff]
    """The sources whose documents or files differ."""
    other_inputs: dict[str, FileChanges]
    """The files that differ of each filter, set and loaded tokenizer that both releases have."""
    documents: DocumentCounts
    reasons: list[DocumentGroup]
    """The same documents by source and reason, with the first few of each."""
    parts: list[str]
    """The parts that differ, such as `corpus`, `tokens` and `export 0`."""
    vocabulary: VocabularyDiff
    scores: list[ScoreDiff]

    def lines(self) -> Lines:
        ids = "different" if self.tokenizer_changed else "the same"
        yield "Ids", f"{' and '.join(self.releases)} give a text {ids} ids"
        if not (self.settings or self.data or self.other_inputs or self.parts):
            yield "Contents", "no difference"
        yield from _section("Settings", [str(change) for change in self.settings])
        data = [
            [f"{source.name}: {_from_to(*source.documents)} documents", *source.files.sentences()]
            for source in self.data
        ]
        data += [[label, *files.sentences()] for label, files in self.other_inputs.items()]
        yield from _section("Data", list(map("; ".join, data)))
        if self.reasons:
            yield "Documents", ", ".join(f"{n:,} {change}" for change, n in self.documents)
            yield from (("", text) for group in self.reasons for text in group.sentences())
        if self.parts:
            yield "Differ", ", ".join(_PART_NAMES.get(part, part) for part in self.parts)
        vocabulary = self.vocabulary
        shared = (
            f"{vocabulary.shared:,} shared ({percent(vocabulary.overlap)}), "
            f"{vocabulary.same_id:,} with the same id"
        )
        yield "Vocabulary", f"{_from_to(*vocabulary.sizes)} pieces, {shared}"

    def tables(self) -> Iterator[Table]:
        columns = [Column("Set")]
        columns += [Column("Fertility", decimals(3), release) for release in self.releases]
        columns += [Column("Continued words", percent, release) for release in self.releases]
        if self.scores:
            yield Table(columns, [score.row() for score in self.scores])


def _section(label: str, texts: list[str]) -> Lines:
    return (("" if n else label, text) for n, text in enumerate(texts))


def _from_to(before: int, after: int) -> str:
    return " to ".join(dict.fromkeys(map(count, (before, after))))


def diff(store: Store, first: str, second: str, limit: int = 3) -> Diff:
    """Compare two releases, each given as `NAME@N`. `limit` documents are shown for each reason."""
    a, b = releases = find_release(store, first), find_release(store, second)
    recipes = ({k: v for k, v in r.recipe.items() if k not in _NOT_SETTINGS} for r in releases)
    settings, others = changed_settings(*recipes), _other_inputs(store, releases)
    files = [released_files(store, release) for release in releases]
    causes = {label: _rewriters(b, label, settings, others) for label in b.labels}
    groups = compare_documents(store, releases, files, causes, limit)
    counts = Counter[str]()
    for group in groups:
        counts[group.change] += group.documents
    old, new = ({s["set"]: SetScore(**s) for s in release.facts["scores"]} for release in releases)
    return Diff(
        releases=(str(a), str(b)),
        tokenizer_changed=a.meaning != b.meaning,
        settings=settings,
        data=_source_diffs(releases, files),
        other_inputs=others,
        documents=DocumentCounts(**counts),
        reasons=groups,
        parts=[part for part in a.parts | b.parts if a.parts.get(part) != b.parts.get(part)],
        vocabulary=_vocabulary_diff(_pieces(store, a), _pieces(store, b)),
        scores=[ScoreDiff(set=s, before=old.get(s), after=new.get(s)) for s in {**old, **new}],
    )


def _source_diffs(
    releases: Sequence[Release], files: Sequence[dict[str, Fingerprints]]
) -> list[SourceDiff]:
    counts = [dict(zip(release.labels, release.documents, strict=True)) for release in releases]
    diffs = [
        SourceDiff(
            name=label,
            documents=(counts[0].get(label, 0), counts[1].get(label, 0)),
            files=FileChanges.between(files[0].get(label, {}), files[1].get(label, {})),
        )
        for label in {**counts[0], **counts[1]}
    ]
    return [diff for diff in diffs if len(set(diff.documents)) > 1 or diff.files.sentences()]


def _other_inputs(store: Store, releases: Sequence[Release]) -> dict[str, FileChanges]:
    records = (store.read_record(recipe_record(release)) for release in releases)
    old, new = (json.loads(record["inputs"] if record else "{}") for record in records)
    sources = {label for release in releases for label in release.labels}
    shared = (label for label in new if label in old and label not in sources)
    changes = {label: FileChanges.between(old[label], new[label]) for label in shared}
    return {label: files for label, files in changes.items() if files.sentences()}


def _rewriters(
    release: Release, label: str, settings: Sequence[Change], inputs: dict[str, FileChanges]
) -> str:
    """Return the names of the steps that differ for a source, one of which changed its texts."""
    own = rf"(?:corpus|sources\.(?:{release.labels.index(label)}|{re.escape(label)}))"
    step = re.compile(rf"{own}\.(filters\.[^.]+|normalize|collapse_whitespace|line_dedup|filters$)")
    names = [m[1].removeprefix("filters.") for c in settings if (m := step.match(c.key))]
    names += [name.removeprefix("filter ") for name in inputs if name.startswith("filter ")]
    can_rewrite = (name for name in dict.fromkeys(names) if name not in ("language", "quality"))
    return " or ".join(can_rewrite) or "cleaning"


def _pieces(store: Store, release: Release) -> dict[str, int]:
    definition = intact_part(store, release, release.parts["tokenizer"]).files[DEFINITION]
    spec = json.loads(store.read(definition))
    vocab = spec["model"]["vocab"]
    pieces = vocab if isinstance(vocab, dict) else {entry[0]: n for n, entry in enumerate(vocab)}
    return {**pieces, **{token["content"]: token["id"] for token in spec["added_tokens"]}}


def _vocabulary_diff(a: dict[str, int], b: dict[str, int]) -> VocabularyDiff:
    shared = len(a.keys() & b.keys())
    return VocabularyDiff(
        sizes=(len(a), len(b)),
        shared=shared,
        same_id=len(a.items() & b.items()),
        overlap=shared / (len(a) + len(b) - shared),
    )
