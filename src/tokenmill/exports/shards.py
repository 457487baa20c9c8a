"""PREFIX-00000.npz and so on: one split of a folder that `open_tokens` reads."""

from collections.abc import Iterator
from pathlib import Path

from tokenmill.exports.npz import write_batches, write_selection
from tokenmill.exports.selection import Batch, Selection
from tokenmill.store.records import Record
from tokenmill.tokens.exported import shard_entry

SHUFFLED_SHARD_TOKENS = 1 << 25


def write(selection: Selection, prefix: Path) -> list[Record]:
    """In corpus order each shard stays as it is, and so still belongs to one source."""
    digits = max(5, len(str(len(selection.files))))
    entries = []
    if selection.shuffle is None:
        for number, file in enumerate(selection.files):
            path = Path(f"{prefix}-{number:0{digits}}.npz")
            write_selection(path, selection.of(file))
            entries.append(shard_entry(path, file.source))
        return entries
    for number, batches in enumerate(_filled(selection)):
        path = Path(f"{prefix}-{number:0{digits}}.npz")
        documents, tokens = sum(len(b.lens) for b in batches), sum(len(b.ids) for b in batches)
        write_batches(path, batches, selection.dtype.name, documents, tokens)
        entries.append(shard_entry(path, None))
    return entries


def _filled(selection: Selection) -> Iterator[list[Batch]]:
    batches: list[Batch] = []
    for batch in selection.batches():
        batches.append(batch)
        if sum(len(one.ids) for one in batches) >= SHUFFLED_SHARD_TOKENS:
            yield batches
            batches = []
    if batches:
        yield batches
