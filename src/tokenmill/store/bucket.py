"""Objects under one S3 prefix: single requests through s3fs, retried, with their faults explained.

s3fs's own file operations are not used. Its listings are cached, a large read is several requests
that may each see another object, and a retried conditional write can lose to its own first try.
"""

import io
import math
import os
import re
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeVar, cast

from tokenmill.core.errors import InputError, StoreError, TokenmillError, TransientError
from tokenmill.core.urls import without_secrets
from tokenmill.store.address import SCHEME
from tokenmill.store.backend import ReadOnlyError, Stat

T = TypeVar("T")

PAUSES = (0.2, 0.5, 1.0, 2.0, 4.0, 8.0)
"""Seconds between attempts. A server that has never answered gets only the first three."""
CONNECTIONS = 32
PART_BYTES = 64 << 20
_MOST_PARTS = 10_000
_MOST_DELETES = 1000
_FIRST_RANGE, _LARGEST_RANGE = 1 << 18, 16 << 20

_BUCKET = re.compile(r"[A-Za-z0-9._-]{1,255}")
_WRONG_KEYS = {"InvalidAccessKeyId", "SignatureDoesNotMatch", "InvalidToken", "ExpiredToken"}
_PASSING = {"RequestTimeout", "ConditionalRequestConflict", "OperationAborted", "BadDigest"}
_READS = {"get_object", "head_object", "list_objects_v2"}
_SETTINGS = "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"


class _AbsentError(Exception):
    """There is no such object or upload."""


class _ConditionError(Exception):
    """A request's condition does not hold."""


class Listing(NamedTuple):
    files: dict[str, Stat]
    folders: list[str]
    now: float
    """By the server's clock, which also dates the files."""


def split(url: str) -> tuple[str, str]:
    """The bucket and the key."""
    bucket, _, key = url[len(SCHEME) :].partition("/")
    if not _BUCKET.fullmatch(bucket):
        # A secret key may hold a slash, so all before the last @ is left out.
        shown = without_secrets(SCHEME + url[len(SCHEME) :].rpartition("@")[2])
        raise InputError(
            f"{shown}: not a usable S3 address. Write s3://BUCKET/PREFIX, and give the "
            f"credentials in {_SETTINGS}."
        )
    return bucket, key


@dataclass(frozen=True)
class Bucket:
    """It holds only its URL. Each process connects with its own AWS settings."""

    url: str
    _fixed: "_Connection | None" = field(default=None, compare=False, repr=False)

    def as_now(self) -> "Bucket":
        """One for this process alone, which keeps to the AWS settings of this moment."""
        return Bucket(self.url, _connection(self.url))

    def get(self, name: str) -> bytes | None:
        try:
            return self._retried("get_object", partial(self._body, self._object(name)))
        except _AbsentError:
            return None

    def open(self, name: str, stat: Stat, *, ahead: bool) -> BinaryIO:
        """A seekable file, which raises if the object is no longer the one of `stat`.

        Unless it reads `ahead`, each read is one request for just those bytes.
        """
        ranges = _Ranges(partial(self._range, name, stat.stamp), stat.size, ahead)
        return io.BufferedReader(ranges) if ahead else cast(BinaryIO, ranges)

    def head(self, name: str) -> Stat | None:
        try:
            answer = self._call("head_object", **self._object(name))
        except _AbsentError:
            return None
        return _stat(answer["ContentLength"], answer)

    def put(self, name: str, data: bytes) -> None:
        self._call("put_object", **self._object(name), Body=data)

    def put_new(self, name: str, data: bytes) -> bool:
        """False if there was an object already."""
        target, mark = self._object(name), {"writer": uuid.uuid4().hex}
        try:
            self._call("put_object", **target, Body=data, IfNoneMatch="*", Metadata=mark)
        except _ConditionError:
            # If an answer was lost, what is in the way may be our own first try.
            with suppress(_AbsentError):
                found = self._call("head_object", **target)["Metadata"]
                return mark["writer"] in found.values()
            return False
        return True

    def upload(self, name: str, path: Path) -> None:
        """An object in parts appears only when its last part is in, as one in a piece does."""
        size = path.stat().st_size
        if size <= PART_BYTES:
            self.put(name, path.read_bytes())
            return
        target = self._object(name)
        target["UploadId"] = self._call("create_multipart_upload", **target)["UploadId"]
        parts: list[dict[str, object]] = []
        try:
            with path.open("rb") as file:
                while data := file.read(max(PART_BYTES, math.ceil(size / _MOST_PARTS))):
                    number = len(parts) + 1
                    answer = self._call("upload_part", **target, PartNumber=number, Body=data)
                    parts.append({"PartNumber": number, "ETag": answer["ETag"]})
            self._call("complete_multipart_upload", **target, MultipartUpload={"Parts": parts})
        except _AbsentError:
            raise TransientError(f"{self.url}/{name}: the server lost the upload.") from None
        except BaseException:
            with suppress(Exception):
                _connection(self.url).system.call_s3("abort_multipart_upload", **target)
            raise

    def list(self, start: str, *, deep: bool = True) -> Listing:
        """What begins with `start`, by the rest of its name."""
        bucket, prefix = self._object(start).values()
        request = {"Bucket": bucket, "Prefix": prefix, **({} if deep else {"Delimiter": "/"})}
        files, folders = {}, []
        while True:
            page = self._call("list_objects_v2", **request)
            for entry in page.get("Contents", ()):
                if not entry["Key"].endswith("/"):  # Some tools mark a folder with an empty object.
                    files[entry["Key"][len(prefix) :]] = _stat(entry["Size"], entry)
            folders += [one["Prefix"][len(prefix) : -1] for one in page.get("CommonPrefixes", ())]
            if not page.get("IsTruncated"):
                date = page["ResponseMetadata"]["HTTPHeaders"].get("date")
                now = parsedate_to_datetime(date).timestamp() if date else time.time()
                return Listing(files, folders, now)
            request["ContinuationToken"] = page["NextContinuationToken"]

    def delete(self, names: Sequence[str]) -> None:
        for first in range(0, len(names), _MOST_DELETES):
            keys = [{"Key": self._object(n)["Key"]} for n in names[first : first + _MOST_DELETES]]
            batch = {"Bucket": split(self.url)[0], "Delete": {"Objects": keys, "Quiet": True}}
            # The request succeeds even if every deletion fails.
            for fault in self._call("delete_objects", **batch).get("Errors", ()):
                if (code := fault.get("Code", "")) != "NoSuchKey":
                    raise self._refusal("delete_objects", code, 403 if "Denied" in code else 500)

    def _object(self, name: str) -> dict[str, str]:
        bucket, prefix = split(self.url)
        return {"Bucket": bucket, "Key": f"{prefix}/{name}" if prefix else name}

    def _range(self, name: str, etag: str, start: int, end: int) -> bytes:
        request = {**self._object(name), "Range": f"bytes={start}-{end - 1}"}
        place = f"{self.url}/{name}"
        try:
            body = partial(self._body, {**request, "IfMatch": f'"{etag}"'})
            data = self._retried("get_object", body)
        except (_AbsentError, _ConditionError):
            raise TokenmillError(f"{place}: changed while it was being read. Run again.") from None
        if len(data) != end - start:
            raise TransientError(f"{place}: the server sent the wrong range of it. Run again.")
        return data

    def _body(self, request: dict[str, str], system: Any) -> bytes:
        from fsspec.asyn import sync

        async def read(body: Any) -> bytes:
            try:
                return bytes(await body.read())
            finally:
                body.close()

        data: bytes = sync(system.loop, read, system.call_s3("get_object", **request)["Body"])
        return data

    def _call(self, operation: str, **request: object) -> Any:
        return self._retried(operation, lambda system: system.call_s3(operation, **request))

    def _retried(self, operation: str, attempt: Callable[[Any], T]) -> T:
        connection = self._fixed or _connection(self.url)
        pauses = iter(PAUSES if connection.has_answered else PAUSES[:3])
        while True:
            try:
                result = attempt(connection.system)
            except Exception as error:
                fault = self._explained(operation, error)
            else:
                connection.has_answered = True
                return result
            if not isinstance(fault, TransientError):
                connection.has_answered = True
                raise fault
            if (pause := next(pauses, None)) is None:
                raise fault
            time.sleep(pause)

    def _explained(self, operation: str, error: Exception) -> Exception:
        """Only codes and type names are quoted: a fault's own text may hold a key."""
        from botocore import exceptions as boto

        cause = error.__cause__ if isinstance(error.__cause__, boto.ClientError) else error
        kind = type(cause).__name__
        if isinstance(cause, boto.ClientError):
            status = cause.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
            return self._refusal(operation, cause.response["Error"].get("Code") or "", status)
        if isinstance(cause, boto.NoCredentialsError | boto.PartialCredentialsError):
            return InputError(f"{self.url}: there are no AWS credentials. Set {_SETTINGS}.")
        passing = boto.ConnectionError, boto.HTTPClientError, boto.IncompleteReadError
        unusable = isinstance(cause, boto.BotoCoreError | ValueError)
        if unusable and not isinstance(cause, (*passing, boto.FlexibleChecksumError)):
            return InputError(
                f"{self.url}: the AWS settings cannot be used ({kind}). "
                "Check AWS_PROFILE, AWS_ENDPOINT_URL and the files in ~/.aws."
            )
        return TransientError(
            f"{self.url}: cannot be reached ({kind}). "
            "Check the network and AWS_ENDPOINT_URL, and run again."
        )

    def _refusal(self, operation: str, code: str, status: int) -> Exception:
        said = f"{status} {code}" if code.isalpha() else str(status)
        if code == "NoSuchBucket":
            return InputError(
                f"{self.url}: there is no such bucket. Make it, or check its name and "
                "AWS_ENDPOINT_URL."
            )
        if code in _WRONG_KEYS:
            return InputError(
                f"{self.url}: the credentials are refused ({code}). Check {_SETTINGS}."
            )
        if status == 404 and operation not in ("list_objects_v2", "put_object", "delete_objects"):
            return _AbsentError()
        if status == 412:
            return _ConditionError()
        if code in _PASSING or status in (408, 429) or (status >= 500 and status != 501):
            return TransientError(f"{self.url}: the server answered {said}. Run again later.")
        if status == 403 and code != "RequestTimeTooSkewed":
            if operation in _READS:
                return InputError(
                    f"{self.url}: access is refused ({said}). Check {_SETTINGS}, and that they "
                    "may list and get objects there."
                )
            return ReadOnlyError(
                f"{self.url}: the store is read-only for these credentials ({said}). Allow them "
                "to put and delete objects, or name another store with --store."
            )
        return StoreError(
            f"{self.url}: the server answered {operation} with {said}. Check AWS_ENDPOINT_URL, "
            "AWS_DEFAULT_REGION, this machine's clock, and that the server has conditional writes."
        )


def _stat(size: int, entry: dict[str, Any]) -> Stat:
    """An ETag is not always an MD5, so it is only ever compared with itself."""
    return Stat(size, entry["ETag"].strip('"'), entry["LastModified"].timestamp())


@dataclass
class _Connection:
    system: Any
    has_answered: bool = False


_connections: dict[object, _Connection] = {}
"""A forked child makes its own, and never drops its parent's, whose sockets it shares."""
_connecting: dict[int, threading.Lock] = {}


def _connection(url: str) -> _Connection:
    settings = os.getpid(), *((name, os.environ[name]) for name in os.environ if name[:4] == "AWS_")
    with _connecting.setdefault(os.getpid(), threading.Lock()):
        if settings not in _connections:
            try:
                from s3fs import S3FileSystem
            except ImportError:
                raise InputError(
                    f"{url}: S3 needs the package s3fs. Install tokenmill with its extra `s3`: "
                    "pip install '.[s3]'"
                ) from None
            config = {"max_pool_connections": CONNECTIONS, "retries": {"total_max_attempts": 1}}
            system = S3FileSystem(skip_instance_cache=True, config_kwargs=config)
            system.retries, system.read_timeout = 1, 120
            _connections[settings] = _Connection(system)
        return _connections[settings]


class _Ranges(io.RawIOBase):
    """Asks for more at a time the longer it is read straight on."""

    def __init__(self, fetch: Callable[[int, int], bytes], size: int, ahead: bool) -> None:
        self._fetch, self._size = fetch, size
        self._position = 0
        self._span = self._first_span = _FIRST_RANGE if ahead else 0
        self._held = memoryview(b"")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position != self._position:
            self._position, self._span, self._held = position, self._first_span, memoryview(b"")
        return position

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self.read(max(0, self._size - self._position)) or b"", b""))

    def readinto(self, buffer: Any) -> int:
        if len(buffer) and not self._held and self._position < self._size:
            end = min(self._size, self._position + max(self._span, len(buffer)))
            self._held = memoryview(self._fetch(self._position, end))
            self._span = min(8 * self._span, _LARGEST_RANGE)
        count = min(len(buffer), len(self._held))
        buffer[:count], self._held = self._held[:count], self._held[count:]
        self._position += count
        return count
