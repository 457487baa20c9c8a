"""The steps that drop documents which are equal or similar to an earlier one in the corpus.

The searches themselves are in `corpus.duplicates`, which only workers import.
"""

import io
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING

from tokenmill.core.network import parallel_map
from tokenmill.corpus.masks import CleanedShard, Dropped, documents_to_clean, write_drops
from tokenmill.corpus.shards import Shard
from tokenmill.execution.steps import BuildContext, Outcome, Step
from tokenmill.store import Artifact, Store, StoredFile
from tokenmill.store.records import Record

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from tokenmill.corpus.duplicates import Rows, Signatures

DOCUMENTS_PER_BUCKET = 2_000_000
"""How many hashes are sorted at a time. Memory stays near 300 MB for a corpus of any size."""
_SHARDS_PER_BATCH = 32
ENTRIES_PER_BUCKET = 250_000
_SIGNATURES = "signatures.npy"


@dataclass(frozen=True)
class DedupStep(Step[list[Shard]]):
    """Masks, in each shard, the documents whose exact text occurs earlier in the corpus."""

    kind = "dedup"
    code_version = 1

    shards: tuple[Shard, ...]

    def settings(self) -> Record:
        return {}

    def inputs(self) -> object:
        return [shard.content for shard in self.shards]

    def build(self, context: BuildContext) -> Outcome:
        import numpy as np
        from numpy.typing import NDArray

        from tokenmill.corpus.duplicates import find_duplicates
        from tokenmill.corpus.parquet import kept_positions, read_digests, write_mask

        def digests() -> Iterator[NDArray[np.uint64]]:
            for start in range(0, len(self.shards), _SHARDS_PER_BATCH):
                shards = self.shards[start : start + _SHARDS_PER_BATCH]
                yield from parallel_map(partial(read_digests, context.store), shards)
                context.advance(sum(shard.bytes for shard in shards))

        dropped = {}
        documents = [shard.documents for shard in self.shards]
        with context.store.backend.scratch() as scratch:
            for index, positions in find_duplicates(
                digests(), documents, scratch, DOCUMENTS_PER_BUCKET
            ):
                shard = self.shards[index]
                copies = kept_positions(context.store, shard)[positions]
                write_mask(context.folder / _mask_name(index), context.store, shard, copies)
                dropped[_mask_name(index)] = len(positions)
        (context.folder / "masks.txt").write_text("".join(f"{name}\n" for name in dropped))
        return Outcome({"dropped": dropped})

    def open(self, store: Store, artifact: Artifact) -> list[Shard]:
        dropped = artifact.statistics["dropped"]
        return [
            replace(shard, mask=artifact.files[name], documents=shard.documents - dropped[name])
            if (name := _mask_name(index)) in dropped
            else shard
            for index, shard in enumerate(self.shards)
        ]


def _mask_name(index: int) -> str:
    return f"{index:06}.npy"


@dataclass(frozen=True)
class MinHashStep(Step[StoredFile]):
    """Computes the MinHash signature of each document in a shard, whatever the threshold."""

    kind = "minhash"
    code_version = 1

    shard: Shard
    title: str

    def settings(self) -> Record:
        return {"unicode": unicodedata.unidata_version}

    def inputs(self) -> object:
        return self.shard.content

    def build(self, context: BuildContext) -> Outcome:
        import numpy as np

        from tokenmill.corpus.ngrams import signatures

        # For each batch, the file has an array of positions and then one of their signatures.
        with (context.folder / _SIGNATURES).open("wb") as file:
            for batch in documents_to_clean(context, self.shard):
                np.save(file, batch.positions.astype("<u4"))
                np.save(file, signatures(batch.texts, batch.digests))
        return Outcome({"documents": self.shard.documents})

    def open(self, store: Store, artifact: Artifact) -> StoredFile:
        return artifact.files[_SIGNATURES]


@dataclass(frozen=True)
class NearDedupStep(Step[list[CleanedShard]]):
    """Masks the documents whose signature is similar to that of an earlier one."""

    kind = "near-dedup"
    code_version = 1

    shards: tuple[Shard, ...]
    signatures: tuple[StoredFile | None, ...]
    """Each shard's file of signatures, or None. It may include documents that are now masked."""
    threshold: float

    def settings(self) -> Record:
        return {"threshold": self.threshold}

    def inputs(self) -> object:
        pairs = zip(self.shards, self.signatures, strict=True)
        return [[shard.content, file and file.sha256] for shard, file in pairs]

    def build(self, context: BuildContext) -> Outcome:
        import numpy as np

        from tokenmill.corpus.duplicates import PERMUTATIONS, find_similar
        from tokenmill.corpus.parquet import kept_positions

        documents = [shard.documents for shard in self.shards]
        starts = np.array(list(accumulate(documents, initial=0)))

        def drops(index: int, found: "Rows") -> list[Dropped]:
            later, earlier, equal = found.astype(np.int64).T
            others = np.searchsorted(starts, earlier, "right") - 1
            positions = kept_positions(context.store, self.shards[index])[later - starts[index]]
            columns = positions, equal / PERMUTATIONS, others, earlier - starts[others]
            return [
                Dropped(position, "near_duplicate", f"{similarity:.0%}", like)
                for position, similarity, *like in zip(*(c.tolist() for c in columns), strict=True)
            ]

        with context.store.backend.scratch() as scratch:
            similar = find_similar(
                self._read(context), documents, self.threshold, scratch, ENTRIES_PER_BUCKET
            )
            return write_masks(context, self.shards, ((n, drops(n, rows)) for n, rows in similar))

    def open(self, store: Store, artifact: Artifact) -> list[CleanedShard]:
        return open_masks(self.shards, artifact)

    def _read(self, context: BuildContext) -> Iterator["Signatures"]:
        import numpy as np

        from tokenmill.corpus.parquet import read_mask

        for shard, stored in zip(self.shards, self.signatures, strict=True):
            if stored:
                mask = read_mask(context.store, shard)
                for positions, signatures in read_signatures(context.store, stored):
                    yield signatures[~np.isin(positions, mask)]
            context.advance(shard.bytes)


def read_signatures(
    store: Store, stored: StoredFile
) -> Iterator[tuple["NDArray[np.uint32]", "Signatures"]]:
    """Yield what `MinHashStep` wrote, in batches of positions and their signatures."""
    import numpy as np

    file = io.BytesIO(store.read(stored))
    while file.tell() < stored.size:
        yield np.load(file, allow_pickle=False), np.load(file, allow_pickle=False)


def write_masks(
    context: BuildContext, shards: Sequence[Shard], drops: Iterable[tuple[int, list[Dropped]]]
) -> Outcome:
    """Write the mask and the reasons of each shard that loses documents, given by its index."""
    dropped = {
        _prefix(n): write_drops(context.folder, context.store, shards[n], own, _prefix(n))
        for n, own in drops
        if own
    }
    (context.folder / "masks.txt").write_text("".join(f"{name}mask.npy\n" for name in dropped))
    return Outcome({"dropped": dropped})


def open_masks(shards: Sequence[Shard], artifact: Artifact) -> list[CleanedShard]:
    """Open what `write_masks` wrote."""
    dropped = artifact.statistics["dropped"]
    return [
        CleanedShard.of(shard, artifact, dropped.get(_prefix(index), {}), _prefix(index))
        for index, shard in enumerate(shards)
    ]


def _prefix(index: int) -> str:
    return f"{index:06}-"
