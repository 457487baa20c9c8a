"""Parts of files: how one is opened and read, and how small ones are packed into one step."""

import hashlib
import io
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, groupby, pairwise
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, SupportsBytes, cast

from tokenmill.core.digests import digest_of_bytes, digest_of_range
from tokenmill.core.errors import InputError, TokenmillError
from tokenmill.core.urls import is_url
from tokenmill.io.files import File
from tokenmill.io.readers import (
    Failure,
    Input,
    Reader,
    ReadOptions,
    Records,
    Rows,
    crawl_format,
    detect_format,
    format_by_name,
    get_reader,
)
from tokenmill.io.remote.files import RemoteFile
from tokenmill.io.signatures import binary_error, check_content, is_binary, is_web_page
from tokenmill.io.streams import (
    BLOCK_SIZE,
    COMPRESSED_SUFFIXES,
    DECOMPRESSION_ERRORS,
    MAGIC_LENGTH,
    decompressed,
    detect_compression,
    peek,
)
from tokenmill.store import Store, StoredFile
from tokenmill.store.local import stamp_of

HEAD_SIZE = 1 << 13
"""How many bytes of a file are read to detect its format."""
COMPRESSION_RATIO = 4
"""About how much larger text is than its compressed file."""
_MAX_IN_MEMORY = 8 << 20
_REQUEST_SIZE = 4 << 20
_MIN_WEIGHT = 256
"""The least size that a file counts for in a pack, since opening it takes time too."""

Span = tuple[int, int, str]
"""The start, end and SHA-256 of some of a file's bytes."""
_STAMPED = "stamp "


def stamp_of_range(file: BinaryIO, start: int, end: int) -> str:
    """Return what stands for a range's SHA-256 in a stream, of which nothing is cached."""
    stat = os.fstat(file.fileno())
    return f"{_STAMPED}{stat.st_dev}:{stamp_of(stat)} {start} {end}"


class Part(NamedTuple):
    """A file, or a range of a large one, identified by the hash of its bytes."""

    path: str
    name: str
    format: str
    """The reader's name. It is empty for a remote file whose format is not known yet."""
    start: int
    end: int
    sha256: str
    compressed: bool
    whole_file: bool
    origin: str = ""
    remote: RemoteFile | None = None
    """If set, the part is read without a download, and `sha256` is that file's identity."""
    stored: StoredFile | None = None
    """If set, the file is this download in `store`, and `path` only names it."""
    store: Store | None = None
    given_format: str | None = None
    """For a remote part, the source's `format`."""
    content: SupportsBytes | None = None
    """If set, the bytes that were hashed. The file is then not opened again."""

    @classmethod
    def of(
        cls,
        file: File,
        store: Store,
        format: str,
        span: Span,
        *,
        compressed: bool,
        whole_file: bool,
    ) -> "Part":
        """Return the part for one span of a local or downloaded file."""
        download = file.stored, store if file.stored else None
        return cls(
            file.path,
            file.name,
            format,
            *span,
            compressed,
            whole_file,
            file.origin,
            None,
            *download,
        )

    @property
    def size(self) -> int:
        return self.end - self.start

    @property
    def location(self) -> str:
        """The path or URL that messages show."""
        return self.origin or self.path

    def row_error(self, row: int, failure: Failure) -> InputError:
        """Return the error for a row. `row` counts from the part's start, not the file's."""
        row_name = get_reader(self.format).row_name if self.format else "row"
        hint = "" if failure.fatal else " To skip such rows, set on_error: skip."
        number = row + (self._lines_before() if self.start else 0)
        return InputError(f"{self.location}, {row_name} {number}: {failure.message}{hint}")

    def _lines_before(self) -> int:
        with open_raw(self.path, self.stored, self.store) as file:
            starts = range(0, self.start, BLOCK_SIZE)
            sizes = (min(BLOCK_SIZE, self.start - start) for start in starts)
            return sum(file.read(size).count(b"\n") for size in sizes)


def remote_part(remote: RemoteFile, given_format: str | None) -> Part:
    """Return the part for a remote file whose head is read without a download."""
    by_name = format_by_name(remote.name)
    format = given_format or by_name or ""
    if format == by_name and format in ("json", "jsonl"):  # Each name is used for both formats.
        format = ""
    compressed = remote.name.lower().endswith(COMPRESSED_SUFFIXES)
    span = 0, remote.size or 0, remote.identity
    part = Part("", remote.name, format, *span, compressed, True, remote.place, remote)
    return part._replace(given_format=given_format)


def open_raw(
    path: str, stored: StoredFile | None, store: Store | None, *, whole_file: bool = False
) -> BinaryIO:
    """Open a file's bytes. From S3, only those that are read are fetched, unless `whole_file`."""
    if store and stored and not whole_file:
        return io.BufferedReader(cast(io.RawIOBase, store.open(stored)), _REQUEST_SIZE)
    try:
        # A Path costs more than a small read.
        return open(store.path(stored) if store and stored else path, "rb")  # noqa: PTH123
    except OSError as error:
        raise unreadable_error(path, error) from None


@contextmanager
def open_part(part: Part) -> Iterator[BinaryIO]:
    """Open the part's bytes. Raise if they no longer match its hash."""
    if part.content is not None:
        yield io.BytesIO(bytes(part.content))
        return
    if part.remote:
        with part.remote.open(whole_file=False) as remote:
            yield remote
        return
    with open_raw(part.path, part.stored, part.store, whole_file=part.whole_file) as file:
        is_stamped = part.sha256.startswith(_STAMPED)
        identity = stamp_of_range if is_stamped else digest_of_range
        if is_stamped and not part.whole_file:
            try:
                yield io.BufferedReader(_Range(file, part.start, part.size))
            finally:
                _check_unchanged(part, identity(file, part.start, part.end) == part.sha256)
            return
        if not part.whole_file or part.size <= _MAX_IN_MEMORY:
            file.seek(part.start)
            data = file.read(part.size)
            found = identity(file, part.start, part.end) if is_stamped else digest_of_bytes(data)
            _check_unchanged(part, found == part.sha256)
            yield io.BytesIO(data)
            return
        before = os.fstat(file.fileno())
        _check_unchanged(part, before.st_size == part.end)
        _check_unchanged(part, identity(file, 0, part.end) == part.sha256)
        file.seek(0)
        yield file
        if stamp_of(after := os.fstat(file.fileno())) != stamp_of(before):
            _check_unchanged(part, after.st_size == part.end)
            _check_unchanged(part, identity(file, 0, part.end) == part.sha256)


class _Range(io.RawIOBase):
    """Some of a file's bytes, as a file."""

    def __init__(self, file: BinaryIO, start: int, size: int) -> None:
        self._file, self._start, self._size, self._position = file, start, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        room = memoryview(buffer)[: max(0, self._size - self._position)]
        count = os.preadv(self._file.fileno(), [room], self._start + self._position)
        self._position += count
        return count


def _check_unchanged(part: Part, unchanged: bool) -> None:
    if not unchanged:
        raise TokenmillError(
            f"{part.path}: changed while it was being read. Run again once it is fully written."
        )


def read_rows(part: Part, file: BinaryIO, options: ReadOptions) -> Rows:
    """Yield the text of each row of an open part."""
    format, compressed = part.format, part.compressed
    if part.remote:  # It was not scanned.
        unread = File("", part.name, False, part.location)
        format, compressed, head = detect_content(unread, file, part.given_format, options.field)
        if format == "text" and not part.format and is_binary(head):
            raise binary_error(part.location, head)
    with explain_damage(part.location, compressed=compressed):
        content = file if part.start else decompressed(file)
        yield from get_reader(format).read(Input(content, options, from_start=not part.start))


def record_rows(part: Part, file: BinaryIO, options: ReadOptions) -> Records:
    """Yield each record of an open file, or its Failure, with the number of its row."""
    with explain_damage(part.location, compressed=part.compressed):
        content, reader = _record_reader(part, file, options)
        assert reader.records
        yield from reader.records(Input(content, options))


def read_records(part: Part, file: BinaryIO, options: ReadOptions) -> Iterator[tuple[str, object]]:
    """Yield each record of an open file with its location, and raise at the first bad one."""
    with explain_damage(part.location, compressed=part.compressed):
        content, reader = _record_reader(part, file, options)
        assert reader.records
        for number, record in reader.records(Input(content, options)):
            location = f"{part.location}, {reader.row_name} {number}"
            if isinstance(record, Failure):
                raise InputError(f"{location}: {record.message}")
            yield location, record


def _record_reader(part: Part, file: BinaryIO, options: ReadOptions) -> tuple[BinaryIO, Reader]:
    content, format = decompressed(file), part.format
    if format == "jsonl":  # The JSON reader takes either kind, but this one does not.
        format = detect_format(format, peek(content, HEAD_SIZE), options.field)
    if (reader := get_reader(format)).records is None:
        raise InputError(f"{part.location}: the {format} format has no records with fields.")
    return content, reader


class DetectedContent(NamedTuple):
    format: str
    compressed: bool
    head: bytes
    """The file's first bytes, decompressed."""


def detect_content(
    file: File, raw: BinaryIO, given_format: str | None, field: str | None
) -> DetectedContent:
    """Return what a file holds. Raise if that is not what its name says."""
    head = peek(raw, HEAD_SIZE)
    if len(head) < MAGIC_LENGTH and file.name.lower().endswith(COMPRESSED_SUFFIXES):
        raise damaged_error(file.location, f"it has only {len(head)} bytes")
    if compressed := detect_compression(head) is not None:
        with explain_damage(file.location, compressed=True):
            head = decompressed(raw).read(HEAD_SIZE)
    named = given_format or format_by_name(file.name)
    if not (given_format or field) and named in (None, "text", "json", "jsonl"):
        named = crawl_format(head) or named
        # A saved site has pages under any name, but a URL that gives one is an error page.
        if named is None and (file.listed or not is_url(file.origin)) and is_web_page(head):
            named = "html"
    format = detect_format(named, head, field)
    check_content(file, head, format, given=bool(given_format), compressed=compressed)
    return DetectedContent(format, compressed, head)


@contextmanager
def explain_damage(location: str, *, compressed: bool) -> Iterator[None]:
    """Turn a decompressor's errors into an InputError that names the file."""
    try:
        yield
    except DECOMPRESSION_ERRORS as error:
        if not compressed:
            raise
        raise damaged_error(location, error) from None


def damaged_error(location: str, cause: object) -> InputError:
    """Return the error for a compressed file that cannot be read to its end."""
    return InputError(
        f"{location}: the compressed data is cut off or damaged ({cause}). "
        "Download or copy it again."
    )


def unreadable_error(path: str, error: OSError) -> InputError:
    """Return the error for a file that the system cannot open or read."""
    if Path(path).is_symlink() and "annex/objects" in Path(path).readlink().as_posix():
        return InputError(f"{path}: is a git-annex link with no content. Run `git annex get`.")
    return InputError(f"{path}: {error.strerror}. Make it readable, or leave it out of the source.")


def pack_parts(parts: Sequence[Part], shard_bytes: int) -> Iterator[Sequence[Part]]:
    """Yield consecutive groups of about `shard_bytes`. A range or a large file is its own group.

    Adding or editing a small file leaves the other groups as they were.
    """
    radius = shard_bytes / 2
    for small, group in groupby(
        parts, lambda part: part.whole_file and not part.remote and _weight(part) < radius
    ):
        run = list(group)
        cuts = _cuts(run, radius) if small else range(1, len(run))
        yield from (run[a:b] for a, b in pairwise([0, *cuts, len(run)]))


def _weight(part: Part) -> float:
    """Return the size, rounded to a power of two so that most edits do not change it."""
    size = max(_MIN_WEIGHT, part.size * (COMPRESSION_RATIO if part.compressed else 1))
    return 0.75 * (1 << size.bit_length())


def _cuts(run: Sequence[Part], radius: float) -> Iterator[int]:
    """Yield the index of each file whose name has the lowest hash within `radius` bytes of it.

    Cuts are then at least `radius` apart and twice that on average, and each depends only on the
    files near it.
    """
    hashes = [hashlib.blake2b(os.fsencode(part.name), digest_size=8).digest() for part in run]
    offsets = list(accumulate(map(_weight, run), initial=0.0))
    # The positions of the nearest lower hash before and after each file, else of the run's ends.
    before, after = [0.0] * len(run), [offsets[-1]] * len(run)
    stack: list[int] = []
    for index, name_hash in enumerate(hashes):
        while stack and hashes[stack[-1]] > name_hash:
            after[stack.pop()] = offsets[index]
        if stack:
            before[index] = offsets[stack[-1]]
        stack.append(index)
    # A file too near an end to be a cut still prevents cuts near it. That is harmless: the
    # packs at the ends are a little larger.
    return (
        i for i in range(len(run)) if min(offsets[i] - before[i], after[i] - offsets[i]) >= radius
    )
