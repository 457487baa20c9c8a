"""Writes an export's files into an empty folder, and returns their description."""

import shutil
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from tokenmill.core.errors import InputError
from tokenmill.exports.formats import FORMATS, ExportFormat
from tokenmill.exports.formats.npz import write_selection
from tokenmill.exports.mix.draw import select_mix
from tokenmill.exports.mix.plan import MixPlan
from tokenmill.exports.selection import Selection
from tokenmill.exports.target import README
from tokenmill.store.records import Record
from tokenmill.tokens.listing import ORDER, ShardFile, ShardVocabulary, TokenListing, describe
from tokenmill.tokens.mapped import Example, JoinedShards, MappedShard
from tokenmill.tokens.mix_order import numbers_in_split
from tokenmill.tokens.npz import NpzColumn, write_npz
from tokenmill.tokens.origins import on_disk
from tokenmill.tokens.permutation import Permutation


def write_export(
    listing: TokenListing,
    format_: ExportFormat,
    split: str,
    shuffle: int | None,
    prefix: Path,
    advance: Callable[[int], None],
    mix: MixPlan | None = None,
    pack: int | None = None,
) -> tuple[Record, Record | None]:
    """Write a split at `prefix`. Return the description, and the draws of a mix.

    In a folder format, the files are beside `prefix` and are named after their splits. A `mix`
    takes the place of the train split, and is always shuffled. With `pack`, the folder also
    gets an `ORDER` file, which the description does not list.
    """
    splits = listing.splits if split == "all" else {split: listing.splits[split]}
    files = [file for shards in splits.values() for file in shards]
    if not any(file.tokens for file in files):
        raise InputError(
            f"{listing.location}: its {split} split has no documents, so there is nothing to "
            "export. Export another split, or change corpus.holdout."
        )
    vocabulary = _checked_vocabulary(listing.vocabulary, files, format_)
    order = mix.seed if mix and shuffle is None else shuffle
    entries, documents, tokens = {}, 0, 0
    more: Record = {}
    draws = None
    for name, shards in splits.items():
        with ExitStack() as stack:
            selection = Selection(shards, vocabulary.dtype, shuffle, advance)
            if mix and name == "train":
                mixing = select_mix(
                    mix, shards, vocabulary.dtype, order or 0, prefix.parent, advance
                )
                selection, summary = stack.enter_context(mixing)
                more["mix"] = summary.model_dump()
                draws = {**selection.draws(shards), "validation_shuffle": shuffle}
            start = prefix if format_.suffix else prefix.with_name(name)
            with FORMATS.plugin_errors(format_.name):
                if pack:
                    packed = _PackedRows(selection, draws, pack, vocabulary.eod_id or 0, advance)
                    more |= {"pack": pack, "sequences": packed.write(format_, name, start)}
                else:
                    entries[name] = format_.write(selection, start)
        documents, tokens = documents + selection.documents, tokens + selection.tokens
    if any(listing.languages):
        more["languages"] = listing.languages
    if listing.is_mix:
        more["from_mix"] = True
    _check_written(format_, prefix)
    if not format_.suffix:
        for path in listing.tokenizer_files:
            if not (mix and path.name == README):
                shutil.copyfile(path, prefix.with_name(path.name))
    description = {
        **describe(vocabulary, documents, tokens),
        "export": format_.name,
        "split": split,
        "shuffle": order,
        "release": listing.release,
        "sources": listing.labels,
        **more,
        "files": sorted({path.name for path in prefix.parent.iterdir()} - {ORDER}),
        **({} if format_.suffix or format_.write_rows else {"splits": entries}),
    }
    return description, draws


class _PackedRows(NamedTuple):
    """A selection as the windows that `windows(length, shuffle, pack=True)` gives."""

    selection: Selection
    draws: Record | None
    """Those of a mix, which is first written as one npz."""
    length: int
    pad_id: int
    advance: Callable[[int], None]

    def write(self, format_: ExportFormat, split: str, prefix: Path) -> int:
        """Write the sequences and the `ORDER` of their documents, and return how many they are."""
        selection, seed, starts = self.selection, self.selection.shuffle or 0, array("q", [0])
        with TemporaryDirectory(dir=prefix.parent) as scratch:
            files, spool = selection.files, Path(scratch, "numbers")
            if self.draws:
                write_selection(path := Path(scratch, "mix.npz"), selection)
                files = [ShardFile(path, selection.documents, selection.tokens)]
            joined = JoinedShards(files, keep=True)
            packing = joined.packing(self.length)
            pieces_of = packing.shuffled(seed, 0)

            def rows() -> Iterator[Example]:
                order = Permutation(len(packing), "windows", seed, 0)
                with spool.open("wb") as file:
                    for pieces in map(pieces_of, map(order, range(len(packing)))):
                        firsts = joined.document_starts
                        file.write(array("q", [firsts[p.shard] + p.document for p in pieces]))
                        starts.append(starts[-1] + len(pieces))
                        yield joined.packed(pieces, self.length, self.pad_id)
                        if not self.draws:
                            self.advance(sum(piece.length for piece in pieces))

            format_.rows_writer("packed sequences")(rows(), prefix, self.length)
            numbers = np.memmap(spool, np.int64, "r")
            if self.draws:
                numbers = on_disk(numbers_in_split(self.draws), prefix.parent)[numbers]
            columns = {split: numbers, "starts": np.asarray(starts)}
            arrays = {name: NpzColumn("int64", len(own), [own]) for name, own in columns.items()}
            write_npz(prefix.with_name(ORDER), arrays)
        return len(packing)


def _check_written(format_: ExportFormat, prefix: Path) -> None:
    """Raise unless the format wrote the files that it declares, since only those are copied."""
    if not (paths := sorted({*prefix.parent.iterdir()} - {prefix.with_name(ORDER)})):
        raise FORMATS.error(format_.name, "wrote no file")
    for path in paths:
        if not (path.is_file() and format_.owns(prefix.name, path.name)):
            problem = f"wrote {path.name}, which is not a file with its suffix or its file_pattern"
            raise FORMATS.error(format_.name, problem)


def _checked_vocabulary(
    vocabulary: ShardVocabulary, files: Sequence[ShardFile], format_: ExportFormat
) -> ShardVocabulary:
    """Check that the format can hold the ids. With no tokenizer, choose the dtype from them."""
    if vocabulary.size:
        format_.check_vocabulary(vocabulary.size)
        return vocabulary
    largest = 0
    for file in files:
        ids = MappedShard(file).ids
        if ids.min(initial=0) < 0:
            raise InputError(f"{file.path}: holds the id {ids.min()}. Ids start at 0.")
        largest = max(largest, int(ids.max(initial=0)))
    format_.check_vocabulary(largest + 1)
    return replace(vocabulary, dtype="uint16" if largest < 2**16 else "int32")
