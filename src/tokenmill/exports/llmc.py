"""PREFIX.bin as llm.c reads it, or PREFIX_000000.bin and so on where one file cannot count them."""

from pathlib import Path

import numpy as np

from tokenmill.exports.selection import Selection

MOST_TOKENS = 2**31 - 1
_MAGIC_AND_VERSION = {"uint16": (20240520, 1), "int32": (20240801, 7)}
"""Ids are never negative, so int32 has the bytes of the uint32 that llm.c reads."""


def write(selection: Selection, prefix: Path) -> None:
    # Files are of one size, because llm.c stops at a file that is shorter than a batch.
    files = -(-selection.tokens // MOST_TOKENS)
    batches = selection.batches()
    ids = np.empty(0, selection.dtype)
    for number in range(files):
        left = (selection.tokens + number) // files
        header = np.zeros(256, "<i4")
        header[:3] = *_MAGIC_AND_VERSION[selection.dtype.name], left
        with Path(f"{prefix}_{number:06}.bin" if files > 1 else f"{prefix}.bin").open("wb") as file:
            file.write(header.data)
            while left:
                ids = ids if len(ids) else next(batches).ids
                piece, ids = ids[:left], ids[left:]
                file.write(piece.data)
                left -= len(piece)
