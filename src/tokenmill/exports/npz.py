"""PREFIX_ids.npz, with `ids` and `lens`, as PaddleNLP's GPT pretraining reads it."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from tokenmill.exports.selection import Batch, Selection
from tokenmill.tokens.npz import Column, write_npz


def write(selection: Selection, prefix: Path) -> None:
    write_selection(Path(f"{prefix}_ids.npz"), selection)


def write_selection(path: Path, selection: Selection) -> None:
    write_batches(
        path, selection.batches(), selection.dtype.name, selection.documents, selection.tokens
    )


def write_batches(
    path: Path, batches: Iterable[Batch], dtype: str, documents: int, tokens: int
) -> None:
    lens: list[NDArray[Any]] = []

    def ids() -> Iterator[NDArray[Any]]:
        for batch in batches:
            lens.append(batch.lens)
            yield batch.ids

    write_npz(path, {"ids": Column(dtype, tokens, ids()), "lens": Column("int32", documents, lens)})
