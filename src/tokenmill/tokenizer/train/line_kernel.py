"""The kernel that finds the lines which a sketch hashes. Importing this imports Numba."""

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from tokenmill.engines.kernels import in_place_kernel

Bytes = NDArray[np.uint8]
Ints = NDArray[np.int64]


@in_place_kernel
def strip_lines(data: Bytes, offsets: Ints, text: Bytes, bounds: Ints, firsts: Ints) -> None:
    """Copy the documents into `text` without ASCII white space, and bound the lines that are left.

    `firsts` gets the number of each document's first line, and then the number of all lines.
    """
    lines = filled = bounds[0] = firsts[0] = 0
    for document in range(len(offsets) - 1):
        at, end = offsets[document], offsets[document + 1]
        while at < end:
            while at < end and data[uint64(at)] != 0x0A:
                text[uint64(filled)] = byte = data[uint64(at)]
                filled += (byte != 0x20) & ((byte < 0x09) | (byte > 0x0D))
                at += 1
            at += 1
            if filled > bounds[lines]:
                lines += 1
                bounds[lines] = filled
        firsts[document + 1] = lines
