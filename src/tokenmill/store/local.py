"""A store in a folder."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tokenmill.locks import locked
from tokenmill.store.backend import Stat

_SCRATCH = "scratch"
_GUARD = ".building"


def stamp_of(stat: os.stat_result) -> str:
    """ctime is in it because a program can set mtime back, but not ctime."""
    return f"{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}:{stat.st_ino}"


def flush_to_disk(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


@dataclass(frozen=True)
class LocalBackend:
    root: Path

    @property
    def location(self) -> str:
        return str(self.root)

    def read(self, name: str) -> bytes | None:
        try:
            return (self.root / name).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def write(self, name: str, data: bytes) -> None:
        with self._draft(data) as draft:
            draft.replace(self._with_parent(name))

    def create(self, name: str, data: bytes) -> bool:
        target = self._with_parent(name)
        with self._draft(data) as draft, self.lock(name.replace("/", "-")[-200:]):
            if target.exists():
                return False
            self.adopt(name, draft)
            return True

    def adopt(self, name: str, file: Path) -> None:
        flush_to_disk(file)
        file.replace(self._with_parent(name))

    def stat(self, name: str) -> Stat | None:
        try:
            stat = (self.root / name).stat()
        except FileNotFoundError:
            return None
        return Stat(stat.st_size, stamp_of(stat))

    def children(self, folder: str) -> list[str]:
        try:
            return sorted(path.name for path in (self.root / folder).iterdir())
        except (FileNotFoundError, NotADirectoryError):
            return []

    def local_path(self, name: str) -> Path:
        return self.root / name

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        with locked(self._with_parent(f"locks/{name}.lock")):
            yield

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        # The guard is locked before the folder exists, so `sweep` never takes a live one.
        folder = self._with_parent(f"{_SCRATCH}/{uuid.uuid4().hex}")
        with locked(folder.with_suffix(_GUARD)):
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
            with suppress(OSError), locked(guard, wait=False):
                shutil.rmtree(guard.with_suffix(""), ignore_errors=True)

    @contextmanager
    def _draft(self, data: bytes) -> Iterator[Path]:
        with self.scratch() as folder:
            (folder / "draft").write_bytes(data)
            yield folder / "draft"

    def _with_parent(self, name: str) -> Path:
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path
