"""How a run or a reader keeps `gc` from what it is using, in a store on S3, which has no locks.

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
"""How long after its last sign of life each is taken for dead."""

_HOLDS = "holds/"
_GC = "gc-"
_BEATS = 8
_POLL_SECONDS = 0.5
_SECONDS_TO_CLEAR = 3


class Heartbeat:
    """Renews one object until it is stopped, and then removes all that its owner wrote."""

    def __init__(self, bucket: Bucket, owner: str, lifetime: float, held: set[str]) -> None:
        self._bucket, self._lifetime, self._held = bucket.as_now(), lifetime, held
        self._start, self._pid = f"{_HOLDS}{owner}.", os.getpid()
        self._last, self._lapsed = time.time(), False
        self._stopped = threading.Event()
        self._beat()
        self._thread = threading.Thread(target=self._run, name="tokenmill-lease", daemon=True)
        self._thread.start()
        _beating.add(self)
        atexit.unregister(_end_all)  # The last to be registered runs first, before s3fs closes.
        atexit.register(_end_all)

    @property
    def lapsed(self) -> bool:
        """It was once silent for so long that others may have taken it for dead."""
        self._lapsed |= time.time() - self._last > self._lifetime * 0.75
        return self._lapsed

    def stop(self) -> None:
        if os.getpid() == self._pid:  # A forked child must leave its parent's lease alone.
            self._stopped.set()

    def end(self, seconds: float = _SECONDS_TO_CLEAR) -> None:
        self.stop()
        self._thread.join(seconds)

    def _beat(self) -> None:
        sent = time.time()
        names = "\n".join(self._held.copy()) if self.lapsed else ""
        self._bucket.put(f"{self._start}alive", names.encode())
        self._lapsed, self._last = self.lapsed, sent

    def _run(self) -> None:
        while not self._stopped.wait(self._lifetime / _BEATS):
            with suppress(TokenmillError):
                self._beat()
        with suppress(TokenmillError):  # What is left expires.
            self._bucket.delete([self._start + end for end in self._bucket.list(self._start).files])
        _beating.discard(self)


_beating: set[Heartbeat] = set()


def _end_all() -> None:
    heartbeats, deadline = _beating.copy(), time.monotonic() + _SECONDS_TO_CLEAR
    for heartbeat in heartbeats:
        heartbeat.stop()
    for heartbeat in heartbeats:
        heartbeat.end(max(0, deadline - time.monotonic()))


class Lease:
    """It ends when it is released or dropped. A pickled copy, in a worker, adds to the original."""

    def __init__(self, bucket: Bucket, owner: str | None = None) -> None:
        self._bucket, self._owner = bucket, owner
        self._held: set[str] = set()
        self._wanted: set[str] = set()
        self._locks: dict[int, threading.Lock] = {}
        self._heartbeat: Heartbeat | None = None
        self._read_only = False

    def __reduce__(self) -> tuple[object, ...]:
        if self._owner is None:
            self.hold("")
        return Lease, (self._bucket, self._owner)

    @property
    def lapsed(self) -> bool:
        return self._heartbeat is not None and self._heartbeat.lapsed

    def hold(self, *names: str) -> None:
        """Threads that wait for their turn have their names written by the first of them."""
        if self._read_only or self._held.issuperset(names):
            return
        self._wanted.update(names)
        with self._lock():
            if self._held.issuperset(names):
                return
            batch = self._wanted.union(names)
            try:
                name = f"{_HOLDS}{self._owner or self._begin()}.{uuid.uuid4().hex}"
                self._bucket.put(name, "\n".join(batch).encode())
            except ReadOnlyError:
                self._read_only = True
                return
            while _gc_is_running(self._bucket):
                time.sleep(_POLL_SECONDS)
            self._held |= batch
            self._wanted -= batch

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
        """One for each process: a fork may come while a thread has it."""
        return self._locks.setdefault(os.getpid(), threading.Lock())


def _gc_is_running(bucket: Bucket) -> bool:
    files, _, now = bucket.list(_HOLDS + _GC)
    return any(now - stat.modified <= GC_SECONDS for stat in files.values())


@contextmanager
def all_held(bucket: Bucket) -> Iterator[tuple[set[str], Heartbeat]]:
    """What live holders hold. Nothing is added while the heartbeat has not lapsed."""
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
