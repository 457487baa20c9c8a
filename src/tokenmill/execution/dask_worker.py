"""What runs in a Dask worker: it hands each step to a supervised process of its own.

So a time-out can stop native code, a crash costs one attempt, and a worker's threads are not held
to one core.
"""

import pickle
import threading
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

from tokenmill.core.errors import InputError, TokenmillError
from tokenmill.execution.compatibility import difference, installation
from tokenmill.execution.pool import WorkerPool
from tokenmill.execution.workers import Request, Watch

TOPIC = "tokenmill"
_REPORT_EVERY = 1.0
_LINES_KEPT = 200
_IDLE_LIMIT = 60.0
"""A process whose driver has died is ended after this many seconds."""


class Parcel(NamedTuple):
    run: str
    installation: dict[str, str]
    work: bytes
    """A pickled Order, or function. It is opened only by the same version of the code."""
    timeout: float | None

    def packed(self) -> bytes:
        return pickle.dumps(tuple(self))


class Report(NamedTuple):
    worker: str = ""
    done: int = 0
    printed: int = 0
    lines: Sequence[str] = ()
    """The last of those printed."""


def carry_out(packed: bytes, ticket: str) -> bytes:
    """The last report, with the answer or the fault."""
    from distributed import get_worker

    parcel, worker = Parcel(*pickle.loads(packed)), get_worker()
    relay = _Relay(worker, ticket)
    try:
        # A worker may have joined since the cluster was checked.
        if found := difference(installation(), parcel.installation):
            raise InputError(f"Dask worker {worker.address}: {found}")
        work = pickle.loads(parcel.work)
        answer = _build(work, parcel, relay) if isinstance(work, Request) else work()
    except TokenmillError as error:
        answer = error
    return pickle.dumps((relay.report(), answer))


def end_run(run: str) -> None:
    _pools.end(run)


def _build(request: Request, parcel: Parcel, relay: "_Relay") -> object:
    pool, ended = _pools.take(parcel.run, relay.worker.state.nthreads), threading.Event()

    def keep_in_touch() -> None:
        while not ended.wait(_REPORT_EVERY):
            if relay.is_wanted():
                relay.send()
            else:
                _pools.drop(pool)

    threading.Thread(target=keep_in_touch, daemon=True).start()
    if not request.quiet:
        relay.log(f"On Dask worker {relay.worker.address}")
    try:
        return pool.run(request, Watch(relay.advance, relay.log, parcel.timeout))
    finally:
        ended.set()
        _pools.put_back(pool)


class _Relay:
    def __init__(self, worker: Any, ticket: str) -> None:
        self.worker, self._ticket = worker, ticket
        self._lock = threading.Lock()
        self._done = self._printed = 0
        self._lines: deque[str] = deque(maxlen=_LINES_KEPT)
        self._sent: Report | None = None

    def advance(self, size: int) -> None:
        self._done += size

    def log(self, line: str) -> None:
        with self._lock:
            self._printed += 1
            self._lines.append(line)

    def report(self) -> Report:
        with self._lock:
            return Report(self.worker.address, self._done, self._printed, list(self._lines))

    def send(self) -> None:
        if (report := self.report()) != self._sent:
            self.worker.log_event(TOPIC, {"ticket": self._ticket, "report": list(report)})
            self._sent = report

    def is_wanted(self) -> bool:
        """Dask cannot stop a running task. It only marks one whose client has left."""
        task = self.worker.state.tasks.get(self._ticket)
        return task is not None and task.state != "cancelled"


class _Pools:
    """A pool of one process for each step in flight, kept warm for the next step of its run."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._runs: dict[WorkerPool, str] = {}
        self._idle: dict[WorkerPool, threading.Timer] = {}

    def take(self, run: str, threads: int) -> WorkerPool:
        with self._lock:
            for pool in self._idle:
                if self._runs[pool] == run:
                    self._idle.pop(pool).cancel()
                    return pool
            self._runs[pool := WorkerPool(threads)] = run
            return pool

    def put_back(self, pool: WorkerPool) -> None:
        with self._lock:
            if pool in self._runs:
                timer = self._idle[pool] = threading.Timer(_IDLE_LIMIT, self._expire, (pool,))
                timer.daemon = True
                timer.start()

    def drop(self, pool: WorkerPool) -> None:
        with self._lock:
            self._forget(pool)
        pool.close()

    def end(self, run: str) -> None:
        with self._lock:
            pools = [pool for pool, owner in self._runs.items() if owner == run]
        for pool in pools:
            self.drop(pool)

    def _expire(self, pool: WorkerPool) -> None:
        with self._lock:
            if self._idle.get(pool) is not threading.current_thread():
                return
            self._forget(pool)
        pool.close()

    def _forget(self, pool: WorkerPool) -> None:
        self._runs.pop(pool, None)
        if timer := self._idle.pop(pool, None):
            timer.cancel()


_pools = _Pools()
