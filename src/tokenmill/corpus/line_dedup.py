"""The steps of `line_dedup`, which removes the lines that many pages of a site share.

One step for each shard hashes its lines, and one more finds the boilerplate in those hashes. A
shard is then rewritten under a key of its own runs of lines, so a new file redoes only the shards
that now lose other lines. The rules are in `corpus.shared_lines`, which only workers import.
"""

import hashlib
import io
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from tokenmill.core.urls import address_of, site_of, url_in
from tokenmill.corpus.filters import Drop, Rewrite
from tokenmill.corpus.masks import CleanedShard, documents_to_clean, write_verdicts
from tokenmill.corpus.shards import Shard, unpack_fields
from tokenmill.execution.run import Run
from tokenmill.execution.steps import BuildContext, Outcome, Step
from tokenmill.store import Artifact, Store, StoredFile
from tokenmill.store.records import Record

if TYPE_CHECKING:
    from tokenmill.corpus.shared_lines import Lines

LINE_DEDUP = "line_dedup"
LINES_PER_BUCKET = 500_000
_LINES = "lines.npy"


class ShardToClean(NamedTuple):
    shard: Shard
    source: int
    title: str


def remove_shared_lines(
    run: Run, shards: Sequence[ShardToClean], min_pages: int
) -> list[CleanedShard]:
    """Return the shards without their boilerplate."""
    files = run.build([CountLinesStep(own.shard, own.title) for own in shards])
    sources = tuple(own.source for own in shards)
    [found] = run.build([SharedLinesStep(tuple(files), sources, min_pages)])
    steps = {n: LineDedupStep(shards[n].shard, runs, shards[n].title) for n, runs in found.items()}
    cleaned = dict(zip(steps, run.build(list(steps.values())), strict=True))
    return [cleaned.get(n) or CleanedShard(own.shard) for n, own in enumerate(shards)]


@dataclass(frozen=True)
class CountLinesStep(Step[StoredFile]):
    """Hashes each line of a shard, with the site of its page."""

    kind = "count-lines"
    code_version = 2

    shard: Shard
    title: str

    def settings(self) -> Record:
        return {"unicode": unicodedata.unidata_version}

    def inputs(self) -> object:
        return [self.shard.content, self.shard.file.sha256]  # The file has the URLs too.

    def build(self, context: BuildContext) -> Outcome:
        import numpy as np

        from tokenmill.corpus.shared_lines import lines_of

        with (context.folder / _LINES).open("wb") as file:
            for batch in documents_to_clean(context, self.shard, fields=True):
                urls = list(map(url_in, unpack_fields(batch.fields, len(batch))))
                names = [[_hash(name(url)) for url in urls] for name in (site_of, address_of)]
                np.save(file, lines_of(batch.texts, batch.positions, *np.array(names, np.uint64)))
        return Outcome({})

    def open(self, store: Store, artifact: Artifact) -> StoredFile:
        return artifact.files[_LINES]


def _hash(name: str | None) -> int:
    return int.from_bytes(hashlib.sha256(name.encode(errors="replace")).digest()[:8]) if name else 0


@dataclass(frozen=True)
class SharedLinesStep(Step[dict[int, StoredFile]]):
    """Writes the runs of lines to remove, as one file for each shard that has any."""

    kind = "shared-lines"
    code_version = 2

    lines: tuple[StoredFile, ...]
    sources: tuple[int, ...]
    min_pages: int

    def settings(self) -> Record:
        return {"min_pages": self.min_pages}

    def inputs(self) -> object:
        return [[file.sha256 for file in self.lines], self.sources]

    def build(self, context: BuildContext) -> Outcome:
        import numpy as np

        from tokenmill.corpus.shared_lines import LINE, find_boilerplate

        def read(shard: int) -> Iterator["Lines"]:
            file = io.BytesIO(context.store.read(self.lines[shard]))
            while file.tell() < self.lines[shard].size:
                yield np.load(file, allow_pickle=False)

        rows, shards = sum(file.size for file in self.lines) // LINE.itemsize, []
        with context.store.backend.scratch() as scratch:
            for shard, runs in find_boilerplate(
                read, self.sources, rows, self.min_pages, scratch, LINES_PER_BUCKET
            ):
                np.save(context.folder / f"{shard:06}.npy", runs)
                shards.append(shard)
        (context.folder / "shards.txt").write_text("".join(f"{shard}\n" for shard in shards))
        return Outcome({"shards": shards})

    def open(self, store: Store, artifact: Artifact) -> dict[int, StoredFile]:
        return {n: artifact.files[f"{n:06}.npy"] for n in artifact.statistics["shards"]}


@dataclass(frozen=True)
class LineDedupStep(Step[CleanedShard]):
    """Writes a shard without some runs of lines. A page with no other words is dropped."""

    kind = "line-dedup"
    code_version = 1

    shard: Shard
    runs: StoredFile
    title: str

    def settings(self) -> Record:
        return {}

    def inputs(self) -> object:
        return [self.shard.content, self.shard.file.sha256, self.runs.sha256]

    def build(self, context: BuildContext) -> Outcome:
        return write_verdicts(context, self.shard, LINE_DEDUP, self._verdicts(context))

    def open(self, store: Store, artifact: Artifact) -> CleanedShard:
        return CleanedShard.of_verdicts(self.shard, artifact)

    def _verdicts(self, context: BuildContext) -> Iterator[tuple[int, Drop | Rewrite]]:
        import numpy as np

        runs = np.load(io.BytesIO(context.store.read(self.runs)), allow_pickle=False)
        positions = runs[:, 0].astype(np.int64)
        for batch in documents_to_clean(context, self.shard):
            starts, stops = (np.searchsorted(positions, batch.positions + n) for n in (0, 1))
            for index in np.flatnonzero(stops > starts).tolist():
                own = runs[starts[index] : stops[index], 1:].tolist()
                text = _without(batch.texts[index].as_py(), own)
                yield (
                    int(batch.positions[index]),
                    Rewrite(text, {"shared_line": sum(count for *_, count in own)})
                    if any(map(str.isalnum, text))
                    else Drop("only_shared_lines"),
                )


def _without(text: str, runs: Sequence[Sequence[int]]) -> str:
    """Return a text without these runs of lines. Of the gaps around a run, the wider one stays."""
    lines = text.split("\n")
    for first, last, _ in reversed(runs):
        start, stop = first, last + 1
        while start and not lines[start - 1].strip():
            start -= 1
        while stop < len(lines) and not lines[stop].strip():
            stop += 1
        gap = max(lines[start:first], lines[last + 1 : stop], key=len)
        lines[start:stop] = gap if start and stop < len(lines) else []
    return "\n".join(lines)
