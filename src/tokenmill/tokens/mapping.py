"""The arrays of an uncompressed npz, mapped into memory without being read.

`np.load(npz, mmap_mode="r")` ignores the mode and reads everything.
"""

import ctypes
import math
import mmap
import os
import struct
import weakref
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from tokenmill.core.errors import InputError

_LOCAL_HEADER = struct.Struct("<26xHH")
_HEADER_READERS = {(1, 0): npy.read_array_header_1_0, (2, 0): npy.read_array_header_2_0}


class MappedNpz(NamedTuple):
    arrays: dict[str, NDArray[Any]]
    """Read-only. They hold no open file, and the map lasts as long as any view of them."""
    crc32: dict[str, int]
    """What the archive says of each array. It tells two files apart without reading either."""


def map_npz(path: Path) -> MappedNpz:
    """Raises InputError for a file that is not a whole, uncompressed npz of numbers."""
    with _reading(path), path.open("rb") as file, zipfile.ZipFile(file) as archive:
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
        whole = np.asarray(_Map(file))
        return MappedNpz(
            {name: _array(file, whole, member) for name, member in members.items()},
            {name: member.CRC for name, member in members.items()},
        )


def verify_npz(path: Path) -> None:
    """Reads all of the file, and raises InputError unless it matches its own checksums."""
    with _reading(path), zipfile.ZipFile(path) as archive:
        if damaged := archive.testzip():
            raise ValueError(f"{damaged} does not match its checksum")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check that it can be read.") from None
    except Exception as error:  # zipfile and numpy's header parser raise many kinds on damage.
        raise InputError(
            f"{path}: not a whole npz of numbers ({error}). Copy it, or make it, again."
        ) from error


def _array(file: BinaryIO, whole: NDArray[np.uint8], member: zipfile.ZipInfo) -> NDArray[Any]:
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
    if end != start + member.file_size or end > len(whole):
        raise ValueError(f"{member.filename} is not as long as its header says")
    return whole[offset:end].view(dtype).reshape(shape, order="F" if fortran_order else "C")


class _Map:
    """A whole file. Before Python 3.13, `mmap.mmap` would keep a descriptor open for each."""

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
