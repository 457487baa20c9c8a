"""PREFIX_ids.npz, with `ids` and `lens`, as PaddleNLP's GPT pretraining reads it."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tokenmill.exports.formats import ExportFormat, any_file

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tokenmill.exports.selection import Batch, Selection


def write(selection: "Selection", prefix: Path) -> None:
    """Write all the documents as one npz."""
    write_selection(Path(f"{prefix}_ids.npz"), selection)


def write_selection(path: Path, selection: "Selection") -> None:
    """Write a selection to the npz at `path`."""
    write_batches(
        path, selection.batches(), selection.dtype.name, selection.documents, selection.tokens
    )


def write_batches(
    path: Path, batches: Iterable["Batch"], dtype: str, documents: int, tokens: int
) -> None:
    """Write batches, whose totals are `documents` and `tokens`, to the npz at `path`."""
    from tokenmill.tokens.npz import Column, write_npz

    lens: list[NDArray[Any]] = []

    def ids() -> Iterator["NDArray[Any]"]:
        for batch in batches:
            lens.append(batch.lens)
            yield batch.ids

    write_npz(path, {"ids": Column(dtype, tokens, ids()), "lens": Column("int32", documents, lens)})


FORMAT = ExportFormat("npz", "_ids.npz", write, may_replace=any_file)
