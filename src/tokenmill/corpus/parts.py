"""A part: a file, or a range of a large one, known by the hash of its bytes."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

from tokenmill.corpus import compression
from tokenmill.corpus.decoding import BLOCK
from tokenmill.corpus.readers import FORMATS
from tokenmill.corpus.readers.rows import Fault, Input, ReadOptions, Rows
from tokenmill.digests import digest_of_bytes, digest_of_range
from tokenmill.errors import InputError, TokenmillError
from tokenmill.store.local import stamp_of

_IN_MEMORY = 8 << 20


class Part(NamedTuple):
    path: str
    name: str
    format: str
    start: int
    end: int
    sha256: str
    compressed: bool
    whole: bool

    @property
    def size(self) -> int:
        return self.end - self.start

    def refusal(self, row: int, fault: Fault) -> InputError:
        """`row` counts from the part's start, and the message from the file's."""
        return InputError(f"{self.path}, line {row + self.lines_before()}: {fault.message}")

    def lines_before(self) -> int:
        with Path(self.path).open("rb") as file:
            sizes = (min(BLOCK, self.start - at) for at in range(0, self.start, BLOCK))
            return sum(file.read(size).count(b"\n") for size in sizes)


def unreadable(path: str, error: OSError) -> InputError:
    return InputError(f"{path}: {error.strerror}. Make it readable, or leave it out of the source.")


def rows_of(part: Part, file: BinaryIO, options: ReadOptions) -> Rows:
    try:
        yield from FORMATS[part.format].read(Input(file, options, from_start=part.start == 0))
    except compression.FAULTS as error:
        if not part.compressed:
            raise
        raise damaged(part.path, error) from None


def damaged(path: str, cause: object) -> InputError:
    return InputError(
        f"{path}: the compressed data is cut off or damaged ({cause}). Download or copy it again."
    )


@contextmanager
def opened(part: Part) -> Iterator[BinaryIO]:
    """The part's bytes. Raises if they are not the ones that its hash promises."""
    try:
        file = open(part.path, "rb")  # noqa: SIM115, PTH123 (a Path costs more than a small read)
    except OSError as error:
        raise unreadable(part.path, error) from None
    with file:
        if not part.whole or part.size <= _IN_MEMORY:
            file.seek(part.start)
            data = file.read(part.size)
            _expect(part, digest_of_bytes(data) == part.sha256)
            yield io.BytesIO(data)
            return
        before = os.fstat(file.fileno())
        _expect(part, before.st_size == part.end)
        _expect(part, digest_of_range(file, 0, part.end) == part.sha256)
        yield file
        if stamp_of(after := os.fstat(file.fileno())) != stamp_of(before):
            _expect(part, after.st_size == part.end)
            _expect(part, digest_of_range(file, 0, part.end) == part.sha256)


def _expect(part: Part, unchanged: bool) -> None:
    if not unchanged:
        raise TokenmillError(
            f"{part.path}: changed while it was being read. Run again once it is fully written."
        )
