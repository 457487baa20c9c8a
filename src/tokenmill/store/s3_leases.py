"""Leases, which protect what a run or a reader is using from `gc`, on S3, which has no locks.

A holder writes names and then looks for a `gc`; a `gc` announces itself and then reads the names.
S3 shows a write to every later read, so at least one sees the other, and a holder that sees a `gc`
waits for its end. Each side renews an object while it lives, and is judged by the server's clock.
"""

import atexit
import os
import threading
import time
import uuid
import weakref
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from tokenmill.core.errors import TokenmillError
from tokenmill.store.backend import ReadOnlyError
from tokenmill.store.bucket import CONNECTIONS, Bucket

LEASE_SECONDS = 900.0
GC_SECONDS = 120.0
"""How long after its last heartbeat a holder, or a `gc`, counts as dead."""

_HOLDS = "holds/"
_GC = "gc-"
_BEATS_PER_LIFETIME = 8
_POLL_SECONDS = 0.5
_CLEANUP_SECONDS = 3


class Heartbeat:
    """Renews one object until it is stopped, and then removes all that its owner wrote."""

    def __init__(self, bucket: Bucket, owner: str, lifetime: float, held: set[str]) -> None:
        self._bucket, self._lifetime, self._held = bucket.with_current_settings(), lifetime, held
        self._prefix, self._pid = f"{_HOLDS}{owner}.", os.getpid()
        self._last, self._expired = time.time(), False
        self._stopped = threading.Event()
        self._beat()
        self._thread = threading.Thread(target=self._run, name="tokenmill-lease", daemon=True)
        self._thread.start()
        _heartbeats.add(self)
        atexit.unregister(_end_all)  # The last to be registered runs first, before s3fs closes.
        atexit.register(_end_all)

    @property
    def expired(self) -> bool:
        """Whether it was ever silent for so long that others may have counted it as dead."""
        self._expired |= time.time() - self._last > self._lifetime * 0.75
        return self._expired

    def stop(self) -> None:
        if os.getpid() == self._pid:  # A forked child must leave its parent's lease alone.
            self._stopped.set()

    def end(self, seconds: float = _CLEANUP_SECONDS) -> None:
        self.stop()
        self._thread.join(seconds)

    def _beat(self) -> None:
        sent = time.time()
        names = "\n".join(self._held.copy()) if self.expired else ""
        self._bucket.put(f"{self._prefix}alive", names.encode())
        self._expired, self._last = self.expired, sent

    def _run(self) -> None:
        while not self._stopped.wait(self._lifetime / _BEATS_PER_LIFETIME):
            with suppress(TokenmillError):
                self._beat()
        with suppress(TokenmillError):  # What is left expires.
            self._bucket.delete(
                [self._prefix + name for name in self._bucket.list(self._prefix).files]
            )
        _heartbeats.discard(self)


_heartbeats: set[Heartbeat] = set()


def _end_all() -> None:
    heartbeats, deadline = _heartbeats.copy(), time.monotonic() + _CLEANUP_SECONDS
    for heartbeat in heartbeats:
        heartbeat.stop()
    for heartbeat in heartbeats:
        heartbeat.end(max(0, deadline - time.monotonic()))


class Lease:
    """Names held until it is released or dropped. A worker's pickled copy adds to the original."""

    def __init__(self, bucket: Bucket, owner: str | None = None) -> None:
        self._bucket, self._owner = bucket, owner
        self._held: set[str] = set()
        self._pending: set[str] = set()
        self._locks: dict[int, threading.Lock] = {}
        self._heartbeat: Heartbeat | None = None
        self._read_only = False

    def __reduce__(self) -> tuple[object, ...]:
        if self._owner is None:
            self.hold("")
        return Lease, (self._bucket, self._owner)

    @property
    def expired(self) -> bool:
        """Whether it was ever silent for so long that others may have counted it as dead."""
        return self._heartbeat is not None and self._heartbeat.expired

    def hold(self, *names: str) -> None:
        """Add names. Those of threads that are waiting meanwhile are written in one object."""
        if self._read_only or self._held.issuperset(names):
            return
        self._pending.update(names)
        with self._lock():
            if self._held.issuperset(names):
                return
            batch = self._pending.union(names)
            try:
                name = f"{_HOLDS}{self._owner or self._begin()}.{uuid.uuid4().hex}"
                self._bucket.put(name, "\n".join(batch).encode())
            except ReadOnlyError:
                self._read_only = True
                return
            while _gc_is_running(self._bucket):
                time.sleep(_POLL_SECONDS)
            self._held |= batch
            self._pending -= batch

    def release(self) -> None:
        with self._lock():
            if self._heartbeat:
                self._heartbeat.end()
            self._owner, self._heartbeat, self._held = None, None, set()

    def _begin(self) -> str:
        owner = uuid.uuid4().hex
        self._heartbeat = Heartbeat(self._bucket, owner, LEASE_SECONDS, self._held)
        weakref.finalize(self, self._heartbeat.stop).atexit = False
        self._owner = owner
        return owner

    def _lock(self) -> threading.Lock:
        """Return this process's own lock, since a fork may happen while a thread holds it."""
        return self._locks.setdefault(os.getpid(), threading.Lock())


def _gc_is_running(bucket: Bucket) -> bool:
    files, _, now = bucket.list(_HOLDS + _GC)
    return any(now - stat.modified <= GC_SECONDS for stat in files.values())


@contextmanager
def all_held(bucket: Bucket) -> Iterator[tuple[set[str], Heartbeat]]:
    """Yield the names in live leases. None is added unless the heartbeat expires."""
    heartbeat = Heartbeat(bucket, _GC + uuid.uuid4().hex, GC_SECONDS, set())
    try:
        files, _, now = bucket.list(_HOLDS)
        owners = {_HOLDS + name: name.partition(".")[0] for name in files if "." in name}
        live = {
            name.partition(".")[0]
            for name, stat in files.items()
            if now - stat.modified <= LEASE_SECONDS
        }
        bucket.delete([name for name, owner in owners.items() if owner not in live])
        with ThreadPoolExecutor(CONNECTIONS) as threads:
            lists = threads.map(bucket.get, (n for n, owner in owners.items() if owner in live))
            held = {name for data in lists if data for name in data.decode().split("\n")}
        yield held, heartbeat
    finally:
        heartbeat.end()
