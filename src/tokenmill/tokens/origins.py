"""The source, file and row of each document of some token shards. Reading them needs only numpy.

A release has them in its store. A folder or an export has them in a file that ends in `.origins`:
an npz with the names of the input files, and one number for each document, its *place*, which is
`row * len(files) + file`. No step's key holds a name, so renaming an input rebuilds nothing.
"""

import json
import zlib
from base64 import b64decode, b64encode
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.core.errors import InputError, StoreError
from tokenmill.core.network import parallel_map
from tokenmill.store import Store
from tokenmill.store.records import Record
from tokenmill.store.releases import Release
from tokenmill.tokens.mix_order import numbers_in_split
from tokenmill.tokens.npz import DROPPED, NpzColumn, map_npz, write_npz
from tokenmill.tokens.permutation import Permutation

_BLOCK = 1 << 20
_SHARDS_KEPT = 64

Numbers = NDArray[np.int64]
RecordedOrder = Path | Record | None
"""The `ORDER` file of a packed export, or the draws of a mix. Any other has only its seed."""


class Origin(NamedTuple):
    """Where a document came from."""

    source: str
    file: str
    """The input file, relative to its source's folder."""
    row: int
    """The line or record in that file, counted from 1."""


class Places(NamedTuple):
    """The places of consecutive documents, which are read when they are needed."""

    documents: int
    read: Callable[[], Numbers]


class Order(NamedTuple):
    """The documents of an export, as the numbers that they have in the split that it came from."""

    documents: int
    at: Callable[[Numbers], Numbers]
    starts: Numbers | None = None
    """If it is packed: the first document of each sequence, and then the number of documents."""

    @classmethod
    def of(
        cls,
        documents: int,
        split: str,
        shuffle: int | None,
        recorded: RecordedOrder,
        scratch: Path | None,
    ) -> "Order":
        """Return the order in which an export has the `documents` of a split."""
        if isinstance(recorded, Path):
            arrays = map_npz(recorded).arrays
            return cls(len(arrays[split]), arrays[split].__getitem__, arrays["starts"])
        if recorded and split == "train":
            numbers = on_disk(numbers_in_split(recorded), scratch)
            return cls(len(numbers), numbers.__getitem__)
        if (shuffle := recorded["validation_shuffle"] if recorded else shuffle) is None:
            return cls(documents, np.asarray)
        return cls(documents, Permutation(documents, "documents", shuffle).at)


class Origins:
    """The origins of the documents in each split of a release, a folder or an export."""

    def __init__(
        self,
        files: Sequence[Sequence[Any]],
        splits: Mapping[str, Sequence[Places]],
        orders: Mapping[str, Order] | None = None,
    ) -> None:
        """Each of `files` is a source's position and a name. `orders` rearrange the `splits`."""
        self._files, self._splits = files, splits
        self._starts = {s: [0, *accumulate(p.documents for p in splits[s])] for s in splits}
        self.orders = orders or {s: Order(self._starts[s][-1], np.asarray) for s in splits}
        self._read = lru_cache(_SHARDS_KEPT)(lambda split, shard: splits[split][shard].read())

    @classmethod
    def of_release(cls, store: Store, release: Release) -> "Origins":
        shards = _json_of(store, release.origins, "origins.json")["shards"]
        pairs = [(shard["files"], shard["rows_before"]) for shard in shards]
        return cls.in_store(store, release.parts["corpus"], release.parts["tokens"], pairs)

    @classmethod
    def in_store(
        cls, store: Store, corpus: str, tokens: str, shards: Sequence[tuple[list[str], int]]
    ) -> "Origins":
        """Take the versions of a corpus and of its tokens, and each shard's `ShardOrigin`."""
        listing, files = _json_of(store, corpus, "corpus.json"), dict[tuple[int, str], int]()
        numbers = [
            np.array([files.setdefault((member["source"], name), len(files)) for name in names])
            for member, (names, _) in zip(listing["shards"], shards, strict=True)
        ]

        def read(split: str, entry: Record) -> Numbers:
            at = entry["corpus_shard"]
            shard, version = listing["shards"][at]["shard"], entry["file"]["version"]
            own, rows = _files_and_rows(store, shard, listing["holdout"], version, split)
            places: Numbers = (rows + shards[at][1]) * len(files) + numbers[at][own]
            return places

        splits = {
            split: [Places(entry["documents"], partial(read, split, entry)) for entry in entries]
            for split, entries in _json_of(store, tokens, "tokens.json")["splits"].items()
        }
        return cls(list(files), splits)

    @classmethod
    def saved(cls, folder: Path, entry: Record) -> "Origins | None":
        """Open the file that `save` wrote, given the entry that it returned. None if it is gone."""
        if not (path := folder / Path(entry["file"]).name).exists():
            return None
        arrays, crc32 = map_npz(path)
        if crc32 != entry["crc32"]:
            raise InputError(
                f"{path}: belongs to other tokens than those that were opened. Open them again; "
                "if that does not help, copy or export them again."
            )
        files, starts = json.loads(arrays.pop("files").tobytes()), arrays.pop("starts", None)
        splits = {s: [Places(len(own), own.view)] for s, own in arrays.items()}
        return cls(files, splits, {s: Order(len(a), np.asarray, starts) for s, a in arrays.items()})

    def exported(
        self, description: Record, order: RecordedOrder, scratch: Path | None = None
    ) -> "Origins | None":
        """Return the origins of an export of these tokens. None for a mix that kept no order."""
        if "mix" in description and not order:
            return None
        orders = {}
        for split in self.orders if description["split"] == "all" else [description["split"]]:
            before = self.orders[split]
            own = Order.of(before.documents, split, description["shuffle"], order, scratch)
            orders[split] = own._replace(at=partial(_chained, own, before))
        return Origins(self._files, self._splits, orders)

    def find(self, split: str, document: int, labels: Sequence[str]) -> Origin:
        """Return the origin of a document. `labels` are the names of the sources."""
        [number] = self.orders[split].at(np.array([document], np.int64)).tolist()
        shard = bisect_right(self._starts[split], number) - 1
        place = self._read(split, shard)[number - self._starts[split][shard]]
        row, file = divmod(int(place), len(self._files))
        source, name = self._files[file]
        return Origin(labels[source], name, row)

    def remember(self) -> None:
        """Read each shard's places once, so that a reader with only numpy finds them later."""
        parallel_map(lambda p: len(p.read()), [p for own in self._splits.values() for p in own])

    def save(self, path: Path) -> Record:
        """Write the origins to a file, and return its entry for a description."""
        names = np.frombuffer(json.dumps(self._files).encode(), np.uint8)
        columns = {"files": NpzColumn("uint8", len(names), [names])}
        for split, order in self.orders.items():
            columns[split] = NpzColumn("int64", order.documents, self._in_order(split, path.parent))
            if order.starts is not None:
                columns["starts"] = NpzColumn("int64", len(order.starts), [order.starts])
        write_npz(path, columns)
        return {"file": path.name, "crc32": map_npz(path).crc32}

    def _in_order(self, split: str, scratch: Path) -> Iterator[Numbers]:
        """Yield a split's places. They wait on disk, since a shuffle comes back to every shard."""
        if (order := self.orders[split]).documents:
            places = on_disk((shard.read() for shard in self._splits[split]), scratch)
            for start in range(0, order.documents, _BLOCK):
                yield places[order.at(np.arange(start, min(start + _BLOCK, order.documents)))]


def on_disk(blocks: Iterable[Numbers], scratch: Path | None) -> Numbers:
    """Return the blocks as one array, mapped from a file with no name on the disk of `scratch`."""
    with TemporaryFile(dir=scratch) as file:
        file.writelines(block.tobytes() for block in blocks)
        file.flush()
        return np.memmap(file, np.int64, "r")


def _chained(first: Order, second: Order, numbers: Numbers) -> Numbers:
    return second.at(first.at(numbers))


def _json_of(store: Store, version: str, name: str) -> Any:
    if (artifact := store.artifact(version)) is None:
        raise StoreError(f"{store.address(version)}: damaged. Run its recipe again to rebuild it.")
    return json.loads(store.read(artifact.files[name]))


def _files_and_rows(
    store: Store, shard: Record, holdout: float, tokens: str, split: str
) -> Numbers:
    """Return the `file` and `row` columns for one split of the token shard with that version.

    They are remembered as compressed differences, so only a new shard's Parquet file is read.
    """
    topic = ["rows", shard, holdout, tokens]
    if not (memo := store.read_memo(topic)):
        for name, columns in _read_files_and_rows(store, shard, holdout, tokens):
            steps = np.diff(columns, prepend=0).astype("<i8")
            memo[name] = b64encode(zlib.compress(steps.tobytes(), 1)).decode()
        store.write_memo(topic, memo)
    steps = np.frombuffer(zlib.decompress(b64decode(memo[split])), "<i8")
    return steps.reshape(2, -1).cumsum(axis=1)


def _read_files_and_rows(
    store: Store, record: Record, holdout: float, tokens: str
) -> Iterator[tuple[str, Numbers]]:
    try:
        from tokenmill.corpus.parquet import kept_positions, read_digests, read_places
        from tokenmill.corpus.shards import SPLITS, Shard, held_out
    except ImportError as error:
        raise InputError(
            f"{store}: has the origins of this release only in Parquet, and {error.name} is not "
            "installed. Run `tokenmill get` on the release once, where all of tokenmill is."
        ) from None
    shard, artifact = Shard.from_record(record), store.manifest(tokens)
    columns, kept = np.array(read_places(store, shard), np.int64), kept_positions(store, shard)
    has_dropped = artifact is None or DROPPED in artifact.files
    dropped = _json_of(store, tokens, DROPPED)["positions"] if has_dropped else []
    held, encoded = held_out(read_digests(store, shard), holdout), ~np.isin(kept, dropped)
    for split in SPLITS:
        yield split, columns[:, kept[encoded & (held == (split == "validation"))]]
