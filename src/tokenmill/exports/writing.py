"""Writes an export's files in an empty folder, and describes them."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from tokenmill.core.errors import InputError
from tokenmill.exports.formats import Format
from tokenmill.exports.selection import Selection
from tokenmill.store.records import Record
from tokenmill.tokens.exported import describe
from tokenmill.tokens.joined import MappedShard
from tokenmill.tokens.listing import Listing, ShardFile, Vocabulary


def write_export(
    listing: Listing,
    format_: Format,
    split: str,
    shuffle: int | None,
    prefix: Path,
    advance: Callable[[int], None],
) -> Record:
    """`prefix` starts the files' names. A folder's shards go by their splits, beside it."""
    splits = listing.splits if split == "all" else {split: listing.splits[split]}
    files = [file for shards in splits.values() for file in shards]
    documents, tokens = sum(f.documents for f in files), sum(f.tokens for f in files)
    if not tokens:
        raise InputError(
            f"{listing.place}: its {split} split has no documents, so there is nothing to export. "
            "Export another split, or change corpus.holdout."
        )
    vocabulary = _checked_vocabulary(listing.vocabulary, files, format_)
    entries = {
        name: format_.write(
            Selection(shards, vocabulary.dtype, shuffle, advance),
            prefix if format_.suffix else prefix.with_name(name),
        )
        for name, shards in splits.items()
    }
    if not format_.suffix:
        for path in listing.tokenizer_files:
            shutil.copyfile(path, prefix.with_name(path.name))
    return {
        **describe(vocabulary, documents, tokens),
        "export": format_.name,
        "split": split,
        "shuffle": shuffle,
        "release": listing.release,
        "sources": listing.labels,
        "files": sorted(path.name for path in prefix.parent.iterdir()),
        **({} if format_.suffix else {"splits": entries}),
    }


def _checked_vocabulary(
    vocabulary: Vocabulary, files: Sequence[ShardFile], format_: Format
) -> Vocabulary:
    """Where no tokenizer is known, the ids themselves say which dtype holds them."""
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
