"""The backend of a store in a folder."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from tokenmill.core.errors import StoreError
from tokenmill.core.locks import NoLocksError, locked
from tokenmill.core.outputs import flush_to_disk
from tokenmill.store.backend import Stat
from tokenmill.store.leases import Lease, all_held

_SCRATCH = "scratch"
_GUARD = ".building"
_FULL = "the disk is full. Free some space, for example with `tokenmill gc`, and run again."
_READ_ONLY = "the store is read-only. Make it writable, or name another with --store."
_CANNOT_WRITE = {
    errno.ENOSPC: _FULL,
    errno.EDQUOT: _FULL,
    errno.EROFS: _READ_ONLY,
    errno.EACCES: _READ_ONLY,
}


def stamp_of(stat: os.stat_result) -> str:
    """Return a file's change marker. A program can set mtime back, but not ctime."""
    return f"{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}:{stat.st_ino}"


@dataclass(frozen=True)
class LocalBackend:
    root: Path
    temporary: bool = False
    """The store is deleted after its job, so nothing has to be flushed to disk."""
    _lease: Lease = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_lease", Lease(self.root / "leases"))

    @property
    def location(self) -> str:
        return str(self.root)

    def open(self, name: str) -> BinaryIO:
        return (self.root / name).open("rb")

    def read(self, name: str) -> bytes | None:
        try:
            with open(f"{self.root}/{name}", "rb", 0) as file:  # noqa: PTH123 (a Path is slow)
                return file.readall()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def write(self, name: str, data: bytes) -> None:
        with self._temporary_file(data) as file:
            file.replace(self._with_parent(name))

    def create(self, name: str, data: bytes) -> bool:
        target = self._with_parent(name)
        with self._temporary_file(data) as file, self.lock(name.replace("/", "-")[-200:]):
            if target.exists():
                return False
            self.adopt(name, file)
            return True

    def adopt(self, name: str, file: Path) -> None:
        if not self.temporary:
            flush_to_disk(file)
        file.replace(self._with_parent(name))

    def stat(self, name: str) -> Stat | None:
        try:
            stat = os.stat(f"{self.root}/{name}")  # noqa: PTH116
        except (FileNotFoundError, NotADirectoryError):
            return None
        return Stat(stat.st_size, stamp_of(stat), stat.st_mtime)

    def stats(self, folder: str) -> dict[str, Stat]:
        start = len(f"{self.root}/{folder}/")
        walked = os.walk(f"{self.root}/{folder}")
        names = (f"{parent}/{name}"[start:] for parent, _, files in walked for name in files)
        return {name: stat for name in sorted(names) if (stat := self.stat(f"{folder}/{name}"))}

    def children(self, folder: str) -> list[str]:
        try:
            return sorted(path.name for path in (self.root / folder).iterdir())
        except (FileNotFoundError, NotADirectoryError):
            return []

    def remove(self, *names: str) -> None:
        with self._writing():
            for path in (self.root / name for name in names):
                shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)

    def hold(self, *names: str) -> None:
        self._lease.hold(*names)

    def release(self) -> None:
        self._lease.release()

    @contextmanager
    def all_held(self) -> Iterator[set[str]]:
        with self._writing(), all_held(self.root / "leases") as held:
            yield held

    def local_path(self, name: str) -> Path:
        return self.root / name

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        with self._writing(), locked(self._with_parent(f"locks/{name}.lock")):
            yield

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        # The guard is locked before the folder exists, so `sweep` never removes one in use.
        folder = self._with_parent(f"{_SCRATCH}/{uuid.uuid4().hex}")
        with self._writing(), locked(folder.with_suffix(_GUARD)):
            folder.mkdir()
            try:
                yield folder
            finally:
                shutil.rmtree(folder, ignore_errors=True)

    def partial(self, name: str) -> Path:
        return self._with_parent(f"partial/{name}")

    def free_space(self) -> int | None:
        return shutil.disk_usage(self.root).free

    def sweep(self) -> None:
        for guard in (self.root / _SCRATCH).glob(f"*{_GUARD}"):
            with suppress(OSError, NoLocksError), locked(guard, wait=False):
                shutil.rmtree(guard.with_suffix(""), ignore_errors=True)
        for lock in (self.root / "locks").glob("*.lock"):
            with suppress(OSError, NoLocksError), locked(lock, wait=False):
                pass
        with suppress(OSError, NoLocksError), all_held(self.root / "leases"):
            pass

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            path = str(error.filename or self.root)
            if error.errno not in _CANNOT_WRITE or not path.startswith(str(self.root)):
                raise
            raise StoreError(f"{self.root}: {_CANNOT_WRITE[error.errno]}") from error

    @contextmanager
    def _temporary_file(self, data: bytes) -> Iterator[Path]:
        """Yield a file to rename into place. `gc` removes one that a killed process left."""
        path = self.partial(f"{uuid.uuid4().hex}.tmp")
        with self._writing():
            try:
                path.write_bytes(data)
                yield path
            finally:
                with suppress(OSError):
                    path.unlink()

    def _with_parent(self, name: str) -> Path:
        path = self.root / name
        if not os.path.isdir(os.path.dirname(path)):  # noqa: PTH112, PTH120
            with self._writing():
                path.parent.mkdir(parents=True, exist_ok=True)
        return path
