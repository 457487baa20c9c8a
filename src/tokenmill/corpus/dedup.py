"""The step that gives each shard a mask of its documents that came earlier in the corpus."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from pathlib import Path

from tokenmill.corpus.shards import Shard
from tokenmill.steps import Outcome, Step, Workshop
from tokenmill.store import Artifact, Store
from tokenmill.store.records import Record

DOCUMENTS_A_BUCKET = 2_000_000
"""Hashes are sorted a bucket at a time, so memory stays near 200 MB whatever the corpus."""


@dataclass(frozen=True)
class DedupStep(Step[list[Shard]]):
    kind = "dedup"
    code_version = 1

    shards: tuple[Shard, ...]

    @property
    def size(self) -> int:
        return sum(shard.bytes for shard in self.shards)

    @property
    def needs(self) -> Sequence[str]:
        return [shard.file.version for shard in self.shards]

    def settings(self) -> Record:
        return {}

    def inputs(self) -> object:
        return [shard.content for shard in self.shards]

    def build(self, shop: Workshop) -> Outcome:
        import numpy as np

        starts = list(accumulate((shard.documents for shard in self.shards), initial=0))
        dropped = {}
        with shop.store.backend.scratch() as scratch:
            is_copy = np.memmap(scratch / "copies", np.bool_, "w+", shape=starts[-1])
            for bucket in self._spill(shop, scratch, starts):
                # A bucket is in corpus order and the sort is stable, so the first copy leads.
                rows = np.fromfile(bucket, np.uint64).reshape(-1, 3)
                rows = rows[np.lexsort((rows[:, 1], rows[:, 0]))]
                is_copy[rows[1:, 2][(rows[1:, :2] == rows[:-1, :2]).all(axis=1)]] = True
            for index, (start, end) in enumerate(pairwise(starts)):
                if len(positions := np.flatnonzero(is_copy[start:end])):
                    np.save(shop.folder / _mask_name(index), positions.astype("<u4"))
                    dropped[_mask_name(index)] = len(positions)
        (shop.folder / "masks.txt").write_text("".join(f"{name}\n" for name in dropped))
        return Outcome({"dropped": dropped})

    def _spill(self, shop: Workshop, scratch: Path, starts: list[int]) -> list[Path]:
        """Each document's hash and number, parted by hash into files."""
        import numpy as np

        from tokenmill.corpus.parquet import read_digests

        count = math.ceil(starts[-1] / DOCUMENTS_A_BUCKET)
        for shard, start in zip(self.shards, starts, strict=False):
            digests = read_digests(shop.store, shard)
            numbers = np.arange(start, start + len(digests), dtype=np.uint64)
            buckets = digests[:, 0] % np.uint64(count)
            order = np.argsort(buckets, kind="stable")
            rows = np.column_stack([digests, numbers])[order]
            found, firsts = np.unique(buckets[order], return_index=True)
            for bucket, some in zip(found, np.split(rows, firsts[1:]), strict=True):
                with (scratch / f"{bucket}.bucket").open("ab") as file:
                    file.write(some.tobytes())
            shop.advance(shard.bytes)
        return list(scratch.glob("*.bucket"))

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
