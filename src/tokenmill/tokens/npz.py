"""Uncompressed npz files: written in pieces with reproducible bytes, and mapped into memory.

`np.load(npz, mmap_mode="r")` ignores the mode and reads everything, so this module maps the arrays
itself.
"""

import ctypes
import io
import math
import mmap
import os
import struct
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from tokenmill.core.errors import InputError

DROPPED = "dropped.json"
"""The file beside a shard's npz files that lists the documents which gave no token."""
_EPOCH = (1980, 1, 1, 0, 0, 0)
_CRC_POLYNOMIAL = 0xEDB88320
_LOCAL_HEADER = struct.Struct("<26xHH")
_HEADER_READERS = {(1, 0): npy.read_array_header_1_0, (2, 0): npy.read_array_header_2_0}


class NpzColumn(NamedTuple):
    """A flat array of `length` values, given in pieces."""

    dtype: str
    length: int
    pieces: Iterable[NDArray[Any]]


def write_npz(path: Path, columns: Mapping[str, NpzColumn]) -> None:
    """Write the columns as the arrays of an npz."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, column in columns.items():
            written = 0
            with growing_array(archive, name, column.dtype) as append:
                for piece in column.pieces:
                    append(piece)
                    written += len(piece)
            if written != column.length:
                raise ValueError(f"{name}: {written} values were given, not {column.length}")


@contextmanager
def growing_array(
    archive: zipfile.ZipFile, name: str, dtype_name: str
) -> Iterator[Callable[[NDArray[Any]], object]]:
    """Yield a function that appends values to a new array. Its header is corrected at the end."""
    dtype = np.dtype(dtype_name).newbyteorder("<")
    member, empty = zipfile.ZipInfo(f"{name}.npy", _EPOCH), _npy_header(dtype, 0)
    with archive.open(member, "w", force_zip64=True) as out:
        out.write(empty)
        yield lambda piece: out.write(np.ascontiguousarray(piece, dtype).view(np.uint8).data)
    size = member.file_size - len(empty)
    header = _npy_header(dtype, size // dtype.itemsize)
    assert len(header) == len(empty)  # numpy leaves room for any length.
    member.CRC ^= _crc_moved(zlib.crc32(empty) ^ zlib.crc32(header), size)
    assert archive.fp
    end = archive.fp.tell()
    archive.fp.seek(member.header_offset)
    archive.fp.write(member.FileHeader(zip64=True) + header)
    archive.fp.seek(end)


def _npy_header(dtype: np.dtype[Any], length: int) -> bytes:
    fields = {"descr": dtype.str, "fortran_order": False, "shape": (length,)}
    npy.write_array_header_1_0(header := io.BytesIO(), fields)
    return header.getvalue()


def _crc_moved(change: int, size: int) -> int:
    """Return what a change of a CRC-32 is `size` bytes later: its product with x^(8 size)."""

    def product(one: int, other: int) -> int:  # The highest bit is the constant term.
        total = 0
        for bit in reversed(range(32)):
            total ^= other * (one >> bit & 1)
            other = other >> 1 ^ _CRC_POLYNOMIAL * (other & 1)
        return total

    power = 1 << 31 - 8
    for bit in range(size.bit_length()):
        change = product(change, power) if size >> bit & 1 else change
        power = product(power, power)
    return change


class MappedNpz(NamedTuple):
    """An npz that is mapped into memory."""

    arrays: dict[str, NDArray[Any]]
    """Read-only arrays, which hold no open file. The map lasts as long as any view of them."""
    crc32: dict[str, int]
    """The archive's checksum of each array. It identifies a file without reading the data."""


def map_npz(path: Path) -> MappedNpz:
    """Map an npz. Raise InputError unless it is an intact, uncompressed npz of numbers."""
    with _read_errors(path), path.open("rb") as file, zipfile.ZipFile(file) as archive:
        members = {
            member.filename.removesuffix(".npy"): member
            for member in archive.infolist()
            if member.filename.endswith(".npy")
        }
        if any(member.compress_type != zipfile.ZIP_STORED for member in members.values()):
            raise InputError(
                f"{path}: is compressed, so it cannot be mapped. "
                "Save it with np.savez, not np.savez_compressed."
            )
        data = np.asarray(_Map(file))
        return MappedNpz(
            {name: _array(file, data, member) for name, member in members.items()},
            {name: member.CRC for name, member in members.items()},
        )


def offset_in_file(array: NDArray[Any]) -> int:
    """Return the byte of its file at which an array from `map_npz` starts."""
    whole = array
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    return array.ctypes.data - whole.ctypes.data


def verify_npz(path: Path) -> None:
    """Read the whole file, and raise InputError unless it matches its own checksums."""
    with _read_errors(path), zipfile.ZipFile(path) as archive:
        if damaged := archive.testzip():
            raise ValueError(f"{damaged} does not match its checksum")


@contextmanager
def _read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check that it can be read.") from None
    except Exception as error:  # zipfile and numpy's header parser raise many kinds on damage.
        raise InputError(
            f"{path}: not a valid npz of numbers ({error}). Copy it, or make it, again."
        ) from error


def _array(file: BinaryIO, data: NDArray[np.uint8], member: zipfile.ZipInfo) -> NDArray[Any]:
    file.seek(member.header_offset)
    start = file.seek(sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))), os.SEEK_CUR)
    read_header = _HEADER_READERS.get(npy.read_magic(file))
    if read_header is None:
        raise ValueError(f"{member.filename} has an unknown npy version")
    shape, fortran_order, dtype = read_header(file)
    if dtype.hasobject:
        raise ValueError(f"{member.filename} holds pickled objects")
    offset = file.tell()
    end = offset + math.prod(shape) * dtype.itemsize
    if end != start + member.file_size or end > len(data):
        raise ValueError(f"{member.filename} is not as long as its header says")
    return data[offset:end].view(dtype).reshape(shape, order="F" if fortran_order else "C")


class _Map:
    """A map of a file that keeps no descriptor open, as `mmap.mmap` does before Python 3.13."""

    def __init__(self, file: BinaryIO) -> None:
        size = os.fstat(file.fileno()).st_size
        address = _libc().mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, file.fileno(), 0)
        if address == ctypes.c_void_p(-1).value:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        # Not at exit, when a daemon thread may still be reading.
        weakref.finalize(self, _libc().munmap, address, size).atexit = False
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (size,),
            "data": (address, True),
        }


@cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None, use_errno=True)
    region = (ctypes.c_void_p, ctypes.c_size_t)
    libc.mmap.argtypes = [*region, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64]
    libc.mmap.restype = ctypes.c_void_p
    libc.munmap.argtypes = region
    return libc
