"""The shards that a reader has mapped."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Generic, TypeVar

from tokenmill.store.cache import local_cache

T = TypeVar("T")

MOST_MAPS = 20_000
"""Linux allows a process 65,530 maps by default."""
_LOOKS_A_CACHE = 20


class Maps(Generic[T]):
    """A file that the local cache has evicted takes up the disk until its last map is dropped."""

    def __init__(self, *, cached: bool) -> None:
        self._cached = cached
        self._shards: dict[int, T] = {}
        self._files: dict[int, tuple[Path, int]] = {}
        self._bytes_since_look = 0
        self.get = self._shards.get

    def add(self, number: int, path: Path, map_: Callable[[Path], T]) -> T:
        if len(self._shards) >= MOST_MAPS:
            self._files.pop(self._shards.popitem()[0], None)
        shard = self._shards[number] = map_(path)
        if self._cached:
            stat = path.stat()
            self._files[number] = path, stat.st_ino
            self._bytes_since_look += stat.st_size
            if self._bytes_since_look * _LOOKS_A_CACHE > local_cache().limit:
                self._drop_evicted()
        return shard

    def _drop_evicted(self) -> None:
        self._bytes_since_look = 0
        for number, (path, inode) in self._files.copy().items():
            with suppress(FileNotFoundError):
                if path.stat().st_ino == inode:
                    continue
            self._shards.pop(number, None)
            self._files.pop(number, None)
