"""Files at any URL that fsspec knows, other than http."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import fsspec

from tokenmill.core.digests import digest_of_value
from tokenmill.core.errors import InputError
from tokenmill.core.urls import without_secrets
from tokenmill.io.remote import s3
from tokenmill.io.remote.files import RemoteFile, UnreachableError
from tokenmill.store.address import SCHEME


@contextmanager
def _explained(place: str) -> Iterator[None]:
    """Each file system has exception types of its own, whose text may quote credentials."""
    try:
        yield
    except ImportError as error:
        raise InputError(f"{place}: its file system is not installed. {error}.") from None
    except (FileNotFoundError, PermissionError, ValueError) as error:
        causes: dict[type, str] = {
            FileNotFoundError: "there is no such file",
            PermissionError: "access is refused",
        }
        cause = causes.get(type(error), "not a URL that fsspec can open")
        raise InputError(f"{place}: {cause}. Check the address and the credentials.") from None
    except Exception as error:
        raise UnreachableError(
            f"{place}: cannot be reached ({type(error).__name__}). Check the network."
        ) from None


def list_files(url: str, sha256: str | None) -> list[RemoteFile]:
    """A file, a folder or a glob, sorted by name, without hidden files."""
    if url.startswith(SCHEME) and "::" not in url:
        return s3.list_files(url, sha256)
    place = without_secrets(url)
    first, chained, rest = url.partition("::")
    with _explained(place):
        system, path = fsspec.core.url_to_fs(url, skip_instance_cache=True)
        magic = re.search(r"[*?[]", path)
        root = path[: magic.start()].rpartition("/")[0] if magic else path.rstrip("/")
        found = system.glob(path, detail=True) if magic else system.find(path, detail=True)
        infos = {p: info for p, info in sorted(found.items()) if info["type"] == "file"}
        if not infos:
            raise FileNotFoundError
        keys = {p: system.ukey(p) for p in infos}
    typed_root = first.removesuffix(path[len(root) :]).rstrip("/")
    typed_root += "//" if typed_root.endswith(":") else "/"
    files = []
    for found_path, info in infos.items():
        inside = found_path.removeprefix(root).lstrip("/")
        if not any(part.startswith(".") for part in inside.split("/")):
            one = f"{typed_root}{inside}{chained}{rest}" if inside else url
            identity = sha256 or digest_of_value([without_secrets(one), keys[found_path]])
            name = inside or found_path.rpartition("/")[2]
            facts = info["size"], identity, sha256, keys[found_path]
            files.append(RemoteFile(one, without_secrets(one), name, "fsspec", *facts))
    return files


def open_file(remote: RemoteFile) -> BinaryIO:
    with _explained(remote.place):
        system, path = fsspec.core.url_to_fs(remote.url, skip_instance_cache=True)
        return io.BufferedReader(_Explaining(system, path, remote.place))


class _Explaining(io.RawIOBase):
    def __init__(self, system: Any, path: str, place: str) -> None:
        self._system = system  # An archive closes when its file system is dropped.
        self._file, self._place = system.open(path, "rb"), place

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        with _explained(self._place):
            self._file.seek(offset, whence)
            return int(self._file.tell())

    def readinto(self, buffer: Any) -> int:
        with _explained(self._place):
            data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()
        super().close()
