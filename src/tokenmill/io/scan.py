"""The first pass over a source's files: their formats, where to split them, and their hashes."""

import io
import os
import re
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, BinaryIO, NoReturn, Self, TypeAlias, TypeVar

from tokenmill.core.digests import digest_of_bytes, digest_of_range
from tokenmill.core.errors import InputError
from tokenmill.core.text import some
from tokenmill.execution.pool import WorkerPool
from tokenmill.execution.run import Run
from tokenmill.execution.work_queue import WorkQueue
from tokenmill.io.files import File
from tokenmill.io.parts import (
    HEAD_SIZE,
    Part,
    Span,
    detect_content,
    open_raw,
    stamp_of_range,
    unreadable_error,
)
from tokenmill.io.readers import (
    DOCUMENT_TOO_LARGE,
    MAX_DOCUMENT_BYTES,
    ReadOptions,
    columnar_format,
    detect_format,
    format_by_name,
    get_reader,
)
from tokenmill.io.signatures import is_binary
from tokenmill.io.streams import BLOCK_SIZE, has_wide_bom
from tokenmill.recipe import Source
from tokenmill.store import Store
from tokenmill.store.store import FileMemo

T = TypeVar("T")

Query: TypeAlias = Callable[[File, int], tuple[str, Callable[[BinaryIO], T]]]
"""A function from a file and its size to a cache key, and a picklable function that reads it."""
_Scan = tuple[str, bool, list[Span]]
"""A file's format, whether it is compressed, and its spans."""

_VERSION = 5
"""The version of scans. Raise it with each new check, so that cached files are scanned again."""
_ZERO_TAIL = 512
_MANY_FILES = 20_000
_MAX_SIZE_IN_DRIVER = 1 << 20
_SPOOL_BYTES, _SPOOL_SHARE = 2 << 30, 0.1
"""A spool takes at most this many bytes, and this share of the free disk."""
_LINE_END = re.compile(rb"\n")
_PARAGRAPH_END = re.compile(rb"\n[ \t\r]{0,80}\n")
_LONGEST_END = 82
_MIN_TAIL = 0.25
"""The end of a file joins the range before it, if it is less than this share of a shard."""


class _NeedsWorkerError(Exception):
    pass


class _LastRead(threading.local):
    number, data = 0, b""


class Spool:
    """Keeps the bytes of small files from their scan to their ingest, so each is opened once.

    It is a temporary file with no name, which goes when nothing refers to it any more.
    """

    def __init__(self) -> None:
        self._file: io.FileIO | None = None
        self._used, self._capacity = 0, _SPOOL_BYTES
        self._last_read = _LastRead()
        self._bounds = [0]
        """Where each block starts in the file, and where the last one ends."""
        self._newest = bytearray()
        """The block that is not in the file yet. If the disk is full, it stays here."""

    def add(self, data: bytes) -> "Spooled | None":
        """Keep the bytes. Return None if there is no room, since their file can be read again."""
        if len(self._newest) >= BLOCK_SIZE and self._capacity:
            self._write()
        if self._used + len(data) >= self._capacity:
            return None
        start = len(self._newest)
        self._newest += data
        self._used += len(data)
        return Spooled(self, len(self._bounds), start, start + len(data))

    def read(self, block: int, start: int, end: int) -> bytes:
        """Return some bytes of a block, counted from 1. Each thread keeps the last that it read."""
        if block == len(self._bounds):
            return bytes(self._newest[start:end])
        if (last := self._last_read).number != block:
            assert self._file
            first, stop = self._bounds[block - 1 : block + 1]
            last.number, last.data = block, os.pread(self._file.fileno(), stop - first, first)
        return last.data[start:end]

    def _write(self) -> None:
        with suppress(OSError):
            if (self._file or self._open()).write(self._newest) == len(self._newest):
                self._bounds.append(self._used)
                self._newest.clear()
        self._capacity = 0 if self._newest else self._capacity

    def _open(self) -> io.FileIO:
        free = shutil.disk_usage(tempfile.gettempdir()).free
        self._capacity = min(self._capacity, int(free * _SPOOL_SHARE))
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (see the next line)
        weakref.finalize(self, self._file.close)
        return self._file


@dataclass(slots=True, eq=False)
class Spooled:
    """Some bytes in a spool. A worker that is sent this value receives the bytes themselves."""

    spool: Spool
    block: int
    start: int
    end: int

    def __bytes__(self) -> bytes:
        return self.spool.read(self.block, self.start, self.end)

    def __reduce__(self) -> tuple[type[bytes], tuple[bytes]]:
        return bytes, (self.spool.read(self.block, self.start, self.end),)


class ScanCache:
    """Caches JSON values that are computed from files. A large file is read by a worker.

    Use it in a `with` block, which saves the values that were used.
    """

    def __init__(self, run: Run, topic: object) -> None:
        self._store, self._workers = run.store, run.workers
        self._local = FileMemo(self._store, topic)
        self._topic = ["downloads", topic]
        self._cached: dict[str, Any] | None = None
        self._used: dict[str, Any] = {}
        self._spool: Spool | None = None
        self.contents: dict[str, Spooled | None] = {}
        """The bytes of the small files that were read since `keep_contents`, by path."""

    def keep_contents(self) -> None:
        """Keep the bytes of each small file that is read, unless workers are on a cluster."""
        self._spool = Spool() if isinstance(self._workers, WorkerPool) else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._local.save()
        if self._cached is not None and self._used != self._cached:
            self._store.write_memo(self._topic, {"files": self._used})

    def get_all(self, files: Sequence[File], query: Query[T]) -> list[T]:
        """Return the query's value for each file. Large files are read in parallel."""
        self._workers.require(file.path for file in (*files[:1], *files[-1:]) if not file.stored)
        values: list[Any] = [None] * len(files)
        large = []
        for index, file in enumerate(files):
            try:
                values[index] = self._get(file, query, _defer)
            except _NeedsWorkerError:
                large.append(index)
        queue, call = WorkQueue(self._workers), self._workers.call
        try:
            futures = [queue.start(partial(self._get, files[i], query, call)) for i in large]
            for index, future in zip(large, futures, strict=True):
                values[index] = future.result()
        finally:
            queue.cancel()
        return values

    def get(self, file: File, query: Query[T]) -> T:
        """Return the value of a query that reads only a file's head, and so needs no worker."""
        return self._get(file, query, self._workers.call if file.stored else _call_here)

    def _get(self, file: File, query: Query[T], call: Callable[[Callable[[], T]], T]) -> T:
        if file.stored:
            key, compute = query(file, file.stored.size)
            if self._cached is None:
                self._cached = self._store.read_memo(self._topic).get("files", {})
            if (entry := f"{file.stored.sha256}:{key}") in self._cached:
                value: T = self._cached[entry]
            else:
                value = call(partial(_compute_from, file, self._store, compute))
            self._used[entry] = value
            return value
        try:
            stat = os.stat(file.path)  # noqa: PTH116 (strings are much faster than Paths)
        except OSError as error:
            raise unreadable_error(file.path, error) from None
        key, compute = query(file, stat.st_size)
        if stat.st_size <= _MAX_SIZE_IN_DRIVER:
            return self._local.get(stat, key, lambda: self._from_small(file, stat.st_size, compute))
        return self._local.get(stat, key, lambda: call(partial(_compute_from, file, None, compute)))

    def _from_small(self, file: File, size: int, compute: Callable[[BinaryIO], T]) -> T:
        if self._spool is None:
            return _compute_from(file, None, compute)
        if content := self.contents.get(file.path):
            return compute(io.BytesIO(bytes(content)))
        data = _read_small(file.path, size)
        self.contents[file.path] = self._spool.add(data)
        if len(self.contents) == _MANY_FILES and isinstance(self._workers, WorkerPool):
            self._workers.warm(2)  # They start while this process reads the rest.
        return compute(io.BytesIO(data))


def _read_small(path: str, size: int) -> bytes:
    """Return up to `size` bytes of a file, with half the system calls that `open` makes."""
    try:
        descriptor, data = os.open(path, os.O_RDONLY), b""
        try:
            while len(data) < size and (more := os.read(descriptor, size - len(data))):
                data += more
        finally:
            os.close(descriptor)
    except OSError as error:
        raise unreadable_error(path, error) from None
    return data


def _compute_from(file: File, store: Store | None, compute: Callable[[BinaryIO], T]) -> T:
    with open_raw(file.path, file.stored, store) as raw:
        try:
            return compute(raw)
        except OSError as error:
            raise unreadable_error(file.location, error) from None


def _call_here(function: Callable[[], T]) -> T:
    return function()


def _defer(_: object) -> NoReturn:
    raise _NeedsWorkerError


def scan_text_files(
    cache: ScanCache,
    store: Store,
    files: Sequence[File],
    given_format: str | None,
    options: ReadOptions,
    shard_bytes: int,
) -> list[list[Part]]:
    """Return each file's parts, in order. A binary file has none."""

    def query(file: File, size: int) -> tuple[str, Callable[[BinaryIO], _Scan]]:
        named = given_format or format_by_name(file.name)
        cuts = f"{options.unit}:{shard_bytes}:{_MIN_TAIL}" if size > shard_bytes else ""
        identity = stamp_of_range if options.streamed and not file.stored else digest_of_range
        scan = partial(_scan_text_file, file, given_format, size, options, shard_bytes, identity)
        return f"{_VERSION}:{named}:{cuts}", scan

    def parts(file: File, format: str, compressed: bool, spans: list[Span]) -> list[Part]:
        if len(spans) == 1 and (content := cache.contents.get(file.path)):
            place = file.path, file.name, format, *spans[0]
            return [Part(*place, compressed, True, file.origin, content=content)]
        return [
            Part.of(file, store, format, span, compressed=compressed, whole_file=len(spans) == 1)
            for span in spans
        ]

    if len(files) > 1:
        cache.keep_contents()
    scans = cache.get_all(files, query)
    return [parts(file, *scan) for file, scan in zip(files, scans, strict=True)]


def scan_record_files(run: Run, source: Source, label: str, files: Sequence[File]) -> list[Part]:
    """Return one part for each file of records.

    A file whose format has no records is left out, with a warning, unless the path names it alone.
    """
    names = {file: source.format or format_by_name(file.name) for file in files}
    formats = {file: name for file, name in names.items() if name and get_reader(name).records}
    ignored = [file.name for file in files if file.listed and file not in formats]
    chosen = [file for file in files if file in formats or not file.listed]
    with ScanCache(run, ["features", str(run.folder), source.model_dump()]) as cache:
        scans = cache.get_all(
            chosen,
            lambda file, size: (
                f"{_VERSION}:span",
                partial(_scan_record_file, file, source.format, size),
            ),
        )
    parts = []
    for file, (detected, compressed, span) in zip(chosen, scans, strict=True):
        check_sha256(file, span[2], source.sha256)
        format = formats.get(file, detected)
        parts.append(Part.of(file, run.store, format, span, compressed=compressed, whole_file=True))
    if ignored:
        run.warn(
            f"{label}: left out files whose names are not those of a format with records, such as "
            f"JSON, JSON Lines, Parquet, Arrow or CSV: {some(ignored)}."
        )
    return parts


def digests_of(cache: ScanCache, files: Sequence[File]) -> list[str]:
    """Return the SHA-256 of each file."""
    return cache.get_all(
        files, lambda _, size: ("sha256", partial(digest_of_range, start=0, end=size))
    )


def check_sha256(file: File, actual: str, expected: str | None) -> None:
    """Raise if the source gives a hash, and the file has another."""
    if expected not in (None, actual):
        raise InputError(
            f"{file.location}: its sha256 is {actual}, not {expected}. Correct one of them."
        )


def _scan_record_file(
    file: File, given_format: str | None, size: int, raw: BinaryIO
) -> tuple[str, bool, Span]:
    _, compressed, head = detect_content(file, raw, given_format, None)
    return columnar_format(head) or "json", compressed, (0, size, digest_of_range(raw, 0, size))


def _scan_text_file(
    file: File,
    given_format: str | None,
    size: int,
    options: ReadOptions,
    shard_bytes: int,
    identity: Callable[[BinaryIO, int, int], str],
    raw: BinaryIO,
) -> _Scan:
    format, compressed, content = detect_content(file, raw, given_format, options.field)
    if is_binary(content) and "encoding" in get_reader(format).options:
        named = given_format or format_by_name(file.name)
        if named is None and not (options.encoding or "").startswith("utf-"):
            return format, compressed, []
        _check_zero_bytes(file, content, options)
    if not compressed and size <= min(len(content), shard_bytes):
        return format, compressed, [(0, size, digest_of_bytes(content[:size]))]
    # In UTF-32 a file is at most four times as large as its text.
    one_document = (format, options.unit, options.on_error) == ("text", "file", "stop")
    if one_document and size > 4 * MAX_DOCUMENT_BYTES + 4:
        raise InputError(f"{file.location}, line 1: {DOCUMENT_TOO_LARGE.message}")
    if format == "text" and not compressed:
        _check_tail(file, raw, size)
    row_end = None
    if not (compressed or has_wide_bom(content) or options.encoding):
        by_unit = {"line": _LINE_END, "paragraph": _PARAGRAPH_END, "file": None}
        row_end = {"jsonl": _LINE_END, "text": by_unit[options.unit]}.get(format)
        if format == "wikiextractor" and detect_format("jsonl", content) == "jsonl":
            row_end = _LINE_END if content.startswith(b"{") else None
    if file.stored and not (row_end and size > shard_bytes):
        return format, compressed, [(0, size, file.stored.sha256)]
    identity = digest_of_range if isinstance(raw, io.BytesIO) else identity
    spans, start = [], 0
    while start < size:
        end = _next_row_end(raw, row_end, start + shard_bytes, size) if row_end else size
        end = size if size - end < shard_bytes * _MIN_TAIL else end
        spans.append((start, end, identity(raw, start, end)))
        start = end
    return format, compressed, spans


def _check_zero_bytes(file: File, head: bytes, options: ReadOptions) -> None:
    """Raise if a file that is named as text has more than a few zero bytes."""
    wide = (options.encoding or "").startswith(("utf-16", "utf-32"))
    if not wide and head.count(b"\0") > max(1, len(head) // 20):
        raise InputError(
            f"{file.location}: full of zero bytes, so it is binary, or UTF-16 without a byte-order "
            "mark. Set encoding: utf-16-le, or leave the file out of the source."
        )


def _check_tail(file: File, raw: BinaryIO, size: int) -> None:
    """Raise if a text file ends in zero bytes, as after a crash or an unfinished download."""
    raw.seek(max(0, size - _ZERO_TAIL))
    if raw.read(_ZERO_TAIL) == bytes(_ZERO_TAIL):
        raise InputError(
            f"{file.location}: ends in zero bytes, so it was not written to its end. "
            "Download or copy it again."
        )


def _next_row_end(raw: BinaryIO, row_end: re.Pattern[bytes], position: int, size: int) -> int:
    """Return where the first row ends from `position` on. Appending to the file cannot move it."""
    block_size = HEAD_SIZE
    while position < size:
        raw.seek(position)
        if match := row_end.search(raw.read(block_size + _LONGEST_END)):
            return min(size, position + match.end())
        position += block_size
        block_size = BLOCK_SIZE
    return size
