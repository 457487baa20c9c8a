"""A part: a file, or a range of a large one, known by the hash of its bytes."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, NamedTuple, cast

from tokenmill.core.digests import digest_of_bytes, digest_of_range
from tokenmill.core.errors import InputError, TokenmillError
from tokenmill.io import compression
from tokenmill.io.decoding import BLOCK, marked_encoding
from tokenmill.io.files import File
from tokenmill.io.readers import FORMATS, format_by_name, format_of
from tokenmill.io.readers.rows import Failure, Input, ReadOptions, Rows
from tokenmill.io.remote.files import RemoteFile
from tokenmill.store import Store, StoredFile
from tokenmill.store.local import stamp_of

HEAD = 1 << 13
"""How much of a file is looked at to tell what it is."""
_NO_ZEROS_AT_FIRST = (b"%PDF-", b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"PK\x03\x04")
_IN_MEMORY = 8 << 20
_A_REQUEST = 4 << 20

Span = tuple[int, int, str]
"""The start, end and SHA-256 of some of a file's bytes."""


class Part(NamedTuple):
    path: str
    name: str
    format: str
    """Empty for a remote file whose first bytes must tell."""
    start: int
    end: int
    sha256: str
    compressed: bool
    whole: bool
    origin: str = ""
    remote: RemoteFile | None = None
    """If set, the part is read where it is, and `sha256` is that file's identity."""
    stored: StoredFile | None = None
    """If set, the file is this download in `store`, and `path` only names it."""
    store: Store | None = None

    @classmethod
    def of(
        cls, file: File, store: Store, form: str, span: Span, *, compressed: bool, whole: bool
    ) -> "Part":
        kept = file.stored, store if file.stored else None
        return cls(file.path, file.name, form, *span, compressed, whole, file.origin, None, *kept)

    @property
    def size(self) -> int:
        return self.end - self.start

    @property
    def place(self) -> str:
        return self.origin or self.path

    def refusal(self, row: int, fault: Failure) -> InputError:
        """`row` counts from the part's start, and the message from the file's."""
        row_name = FORMATS[self.format].row_name if self.format else "row"
        way_out = "" if fault.fatal else " To pass over such rows, set on_error: skip."
        number = row + (self.lines_before() if self.start else 0)
        return InputError(f"{self.place}, {row_name} {number}: {fault.message}{way_out}")

    def lines_before(self) -> int:
        with open_raw(self.path, self.stored, self.store) as file:
            sizes = (min(BLOCK, self.start - at) for at in range(0, self.start, BLOCK))
            return sum(file.read(size).count(b"\n") for size in sizes)


def unreadable(path: str, error: OSError) -> InputError:
    return InputError(f"{path}: {error.strerror}. Make it readable, or leave it out of the source.")


def open_raw(
    path: str, stored: StoredFile | None, store: Store | None, *, whole: bool = False
) -> BinaryIO:
    """Of a download on S3, only what is read is fetched, unless it is wanted `whole`."""
    if store and stored and not whole:
        return io.BufferedReader(cast(io.RawIOBase, store.open(stored)), _A_REQUEST)
    try:
        # A Path costs more than a small read.
        return open(store.path(stored) if store and stored else path, "rb")  # noqa: PTH123
    except OSError as error:
        raise unreadable(path, error) from None


def remote_part(remote: RemoteFile, given_format: str | None) -> Part:
    named = given_format or format_by_name(remote.name)
    form = "" if named in (None, "json", "jsonl") else str(named)
    compressed = remote.name.lower().endswith(compression.SUFFIXES)
    span = 0, remote.size or 0, remote.identity
    return Part("", remote.name, form, *span, compressed, True, remote.place, remote)


def rows_of(part: Part, file: BinaryIO, options: ReadOptions) -> Rows:
    try:
        form = part.format or _remote_format(part, file)
        yield from FORMATS[form].read(Input(file, options, from_start=part.start == 0))
    except compression.FAULTS as error:
        if not part.compressed:
            raise
        raise damaged(part.place, error) from None


def _remote_format(part: Part, file: BinaryIO) -> str:
    head = compression.decompressed(file).read(HEAD)
    form = format_of(format_by_name(part.name), head)
    if form == "text" and is_binary(head):
        raise InputError(f"{part.place}: a binary file, not text. Leave it out of the source.")
    return form


def is_binary(head: bytes) -> bool:
    return not marked_encoding(head) and (b"\0" in head or head.startswith(_NO_ZEROS_AT_FIRST))


def damaged(path: str, cause: object) -> InputError:
    return InputError(
        f"{path}: the compressed data is cut off or damaged ({cause}). Download or copy it again."
    )


@contextmanager
def opened(part: Part) -> Iterator[BinaryIO]:
    """The part's bytes. Raises if they are not the ones that its hash promises."""
    if part.remote:
        with part.remote.open(whole=False) as remote:
            yield remote
        return
    with open_raw(part.path, part.stored, part.store, whole=part.whole) as file:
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
