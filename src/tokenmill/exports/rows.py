"""Rows that a trainer takes as they are: packed sequences, and fine-tuning examples."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Row = Mapping[str, NDArray[Any]]
"""`input_ids` and `labels`, with `position_ids` if it is packed and `attention_mask` if not."""

_GROUP_TOKENS = 1 << 20


def tables(rows: Iterable[Row]) -> tuple[pa.Schema, Iterator[pa.Table]]:
    """Return the schema of one or more rows, and the rows as tables of about a million tokens."""
    groups = map(_table, _groups(rows))
    first = next(groups)
    return first.schema, chain([first], groups)


def list_column(values: NDArray[Any], lens: NDArray[Any]) -> pa.ListArray:
    """Return lists of int32, which is the type that `datasets` itself gives `input_ids`."""
    offsets = pa.array(np.concatenate([[0], np.cumsum(lens)]), pa.int32())
    return pa.ListArray.from_arrays(offsets, values.astype(np.int32, copy=False))


def _groups(rows: Iterable[Row]) -> Iterator[list[Row]]:
    group, size = [], 0
    for row in rows:
        group.append(row)
        if (size := size + len(row["input_ids"])) >= _GROUP_TOKENS:
            yield group
            group, size = [], 0
    if group:
        yield group


def _table(rows: list[Row]) -> pa.Table:
    columns = {}
    for name in rows[0]:
        lists = [row[name] for row in rows]
        lens = np.fromiter(map(len, lists), np.int64)
        columns[name] = list_column(np.concatenate(lists, dtype=np.int32), lens)
    return pa.table(columns)
