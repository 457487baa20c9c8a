"""Uncompressed npz files, written in pieces, and the same bytes every time."""

import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

_EPOCH = (1980, 1, 1, 0, 0, 0)


class Column(NamedTuple):
    dtype: str
    length: int
    pieces: Iterable[NDArray[Any]]


def write_npz(path: Path, columns: Mapping[str, Column]) -> None:
    with zipfile.ZipFile(path, "w", zipfile.ZIP_STORED) as archive:
        for name, column in columns.items():
            dtype = np.dtype(column.dtype).newbyteorder("<")
            header = {"descr": dtype.str, "fortran_order": False, "shape": (column.length,)}
            with archive.open(zipfile.ZipInfo(f"{name}.npy", _EPOCH), "w", force_zip64=True) as out:
                npy.write_array_header_1_0(out, header)
                written = 0
                for piece in column.pieces:
                    out.write(np.ascontiguousarray(piece, dtype).view(np.uint8).data)
                    written += len(piece)
            if written != column.length:
                raise ValueError(f"{name}: {written} values were given, not {column.length}")
