"""The backend of a store under an S3 prefix.

It needs no rename and no lock. An object appears complete or not at all. An artifact's name is a
hash of its files, so all writers of one name write the same bytes. A release is conditional: it is
written only if its number is free.
"""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from tokenmill.core.digests import digest_of_value
from tokenmill.core.errors import StoreError
from tokenmill.store.backend import Stat
from tokenmill.store.bucket import Bucket
from tokenmill.store.cache import local_cache
from tokenmill.store.s3_leases import Heartbeat, Lease, all_held

_PROBE = "holds/probe"
_REMOVED_AT_ONCE = 1000
_PARTIAL_SECONDS = 14 * 86_400


@dataclass
class _State:
    probed: bool = False
    gc: Heartbeat | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return _State, ()


@dataclass(frozen=True)
class S3Backend:
    bucket: Bucket
    _lease: Lease = field(init=False, compare=False, repr=False)
    _state: _State = field(init=False, compare=False, repr=False, default_factory=_State)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_lease", Lease(self.bucket))

    @property
    def location(self) -> str:
        return self.bucket.url

    def read(self, name: str) -> bytes | None:
        return self.bucket.get(name)

    def open(self, name: str) -> BinaryIO:
        if (stat := self.stat(name)) is None:
            raise FileNotFoundError(f"{self.location}/{name}")
        return self.bucket.open(name, stat, ahead=False)

    def write(self, name: str, data: bytes) -> None:
        self.bucket.put(name, data)

    def create(self, name: str, data: bytes) -> bool:
        self._check_conditional_writes()
        if self._lease.expired:
            self.release()
            raise StoreError(
                f"{self.location}: this run lost its connection for so long that gc may have "
                "removed some of its work. Run again: what is still there is not rebuilt."
            )
        return self.bucket.put_new(name, data)

    def adopt(self, name: str, file: Path) -> None:
        self.bucket.upload(name, file)

    def stat(self, name: str) -> Stat | None:
        return self.bucket.head(name)

    def stats(self, folder: str) -> dict[str, Stat]:
        return dict(sorted(self.bucket.list(f"{folder}/").files.items()))

    def children(self, folder: str) -> list[str]:
        files, folders, _ = self.bucket.list(folder and f"{folder}/", deep=False)
        return sorted({*files, *folders})

    def remove(self, *names: str) -> None:
        for first in range(0, len(names), _REMOVED_AT_ONCE):
            if self._state.gc and self._state.gc.expired:
                raise StoreError(
                    f"{self.location}: gc lost its connection for so long that runs may have "
                    "gone on without it, so it stopped. Run it again."
                )
            self.bucket.delete(names[first : first + _REMOVED_AT_ONCE])

    def hold(self, *names: str) -> None:
        self._lease.hold(*names)

    def release(self) -> None:
        self._lease.release()

    @contextmanager
    def all_held(self) -> Iterator[set[str]]:
        with all_held(self.bucket) as (held, self._state.gc):
            try:
                yield held
            finally:
                self._state.gc = None

    def local_path(self, name: str) -> Path:
        return local_cache().root / "stores" / digest_of_value(self.location) / name

    def lock(self, name: str) -> AbstractContextManager[None]:
        """Lock against this machine's processes only."""
        return local_cache().workspace.lock(name)

    def scratch(self) -> AbstractContextManager[Path]:
        return local_cache().workspace.scratch()

    def partial(self, name: str) -> Path:
        return local_cache().workspace.partial(name)

    def free_space(self) -> int | None:
        return None

    def sweep(self) -> None:
        workspace = local_cache().workspace
        workspace.sweep()
        for name, stat in workspace.stats("partial").items():
            if time.time() - stat.modified > _PARTIAL_SECONDS:
                with suppress(StoreError):
                    workspace.remove(f"partial/{name}")

    def _check_conditional_writes(self) -> None:
        if not self._state.probed and all(self.bucket.put_new(_PROBE, b"\n") for _ in range(2)):
            raise StoreError(
                f"{self.location}: the server ignores conditional writes (If-None-Match), so two "
                "runs could take one release number. Upgrade the server, or use another store."
            )
        self._state.probed = True
