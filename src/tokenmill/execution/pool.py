"""A pool of local worker processes, which are started on demand and replaced if they die."""

import atexit
import math
import os
import pickle
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar, cast

from tokenmill.core.errors import StoppedError, TokenmillError, TransientError
from tokenmill.execution.steps import FinishedStep
from tokenmill.execution.subprocesses import ENDED, ChildProcess
from tokenmill.execution.workers import Advanced, AttemptMonitor, Failed, Request

T = TypeVar("T")

_SPARE_SECONDS = 2.0
_LOAD_USER_CODE = "tokenmill.plugins", "tokenmill.corpus.filters.function"
"""Once a program has needed one of these, its workers may hold code that is edited later."""


class WorkerPool:
    """A pool of worker processes on this machine. By default it has one for each usable core.

    With `shared`, it takes the idle workers of such a pool that has just closed, and leaves its own
    for the next. Stages that a program calls one after another then start their workers once.
    """

    def __init__(self, size: int | None = None, *, shared: bool = False) -> None:
        self.size, self._shared = size or usable_cores(), shared
        self._lock = threading.Lock()
        self._idle: list[_Worker] = []
        self._all: set[_Worker] = set()
        self._closed = False

    def warm(self, count: int) -> None:
        """Start up to `count` workers now, so that they are ready when the first step comes."""
        with self._lock:
            while len(self._all) < min(count, self.size):
                self._start_worker()

    def run(self, request: Request, monitor: AttemptMonitor) -> FinishedStep:
        # On a cluster, a step's share is of all the machines.
        request, worker = replace(request, cores=min(request.cores, self.size)), self._acquire()
        try:
            response = worker.run(request, monitor)
        except ENDED:
            raise self._crash_error(worker, request, monitor) from None
        with self._lock:
            self._idle.append(worker)
        if isinstance(response, Failed):
            response.error.add_note(f"In the worker:\n{response.traceback}")
            raise response.error
        return response

    def call(self, function: Callable[[], T]) -> T:
        return function()  # Reading and hashing release the GIL, so a thread is enough.

    def require(self, paths: Iterable[str]) -> None:
        """Do nothing: local workers see every path that this process sees."""

    def close(self) -> None:
        with self._lock:
            self._closed = True
            workers, idle, self._all, self._idle = self._all, self._idle, set(), []
        if self._shared and not any(module in sys.modules for module in _LOAD_USER_CODE):
            _spares.keep(idle)
            workers, idle = workers.difference(idle), []
        for worker in workers:  # Freeing memory takes time, so all are signalled first.
            worker.process.kill()
        for worker in workers:
            worker.kill()
        for worker in idle:  # A busy one is closed by the thread that is waiting on it.
            worker.close()

    def _acquire(self) -> "_Worker":
        with self._lock:
            if self._closed:
                raise StoppedError()
            for dead in [worker for worker in self._idle if not worker.alive]:
                self._idle.remove(dead)
                self._all.discard(dead)
                dead.close()
            if not self._idle:
                self._start_worker()
            return self._idle.pop()

    def _start_worker(self) -> None:
        spare = _spares.take(self.size) if self._shared else None
        self._idle.append(worker := spare or _Worker(threads=self.size))
        self._all.add(worker)

    def _crash_error(
        self, worker: "_Worker", request: Request, monitor: AttemptMonitor
    ) -> TokenmillError:
        status = worker.kill()
        last_output = worker.last_output()
        worker.close()
        with self._lock:
            self._all.discard(worker)
        if self._closed:
            return StoppedError()
        cause = (
            f"was ended by {signal.Signals(-status).name}" if status < 0 else f"exited ({status})"
        )
        if worker.timed_out:
            return TransientError(
                f"{request.title}: took longer than its time-out of {monitor.timeout:g} s. "
                "Raise timeout under the recipe's `tasks`, or lower corpus.shard_mb."
            )
        return TransientError(
            f"{request.title}: its worker {cause}. "
            "If memory ran out, lower --workers or corpus.shard_mb."
            + (f" Its last output: {last_output}" if last_output else "")
        )


class _Worker(ChildProcess):
    """A process that builds one step at a time. What it prints goes to a temporary file."""

    def __init__(self, threads: int) -> None:
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 (see `close`)
        super().__init__(
            "tokenmill.execution.worker_process",
            stderr=self._output,
            start_new_session=True,  # Ctrl-C reaches only the run, which stops its workers.
            env={
                # The command line sets these too, but it does not run on a cluster.
                "HF_HUB_DISABLE_TELEMETRY": "1",
                "HF_HUB_DISABLE_PROGRESS_BARS": "1",
                # Huge pages spare most page faults. Arrow's own allocator would keep what it frees.
                "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
                "ARROW_DEFAULT_MEMORY_POOL": "system",
                **os.environ,
                # Processes times threads stay within the cores. Rayon's pool is used only by a
                # step that runs alone.
                "RAYON_NUM_THREADS": str(threads),
                "OMP_NUM_THREADS": "1",
                "OPENBLAS_NUM_THREADS": "1",
            },
        )
        self.inherited = _inherited(threads)
        self.timed_out = False
        self._logged = 0

    @property
    def alive(self) -> bool:
        return not self.timed_out and self.process.poll() is None

    def run(self, request: Request, monitor: AttemptMonitor) -> FinishedStep | Failed:
        # Killing is the only way to stop native code.
        timer = threading.Timer(monitor.timeout or 0, self._time_out)
        if monitor.timeout:
            timer.start()
        try:
            # Pickled twice, so that the child's reader thread imports nothing.
            self.send(pickle.dumps(request))
            while isinstance(message := self.receive(), Advanced):
                monitor.advance(message.size)
                self._forward_output(monitor)
            return cast(FinishedStep | Failed, message)
        finally:
            timer.cancel()
            self._forward_output(monitor)

    def _time_out(self) -> None:
        self.timed_out = True
        self.process.kill()

    def _forward_output(self, monitor: AttemptMonitor) -> None:
        lines, newline, _ = os.pread(self._output.fileno(), 1 << 20, self._logged).rpartition(b"\n")
        self._logged += len(lines + newline)
        for line in filter(None, lines.decode(errors="replace").split("\n")):
            monitor.log(line)

    def last_output(self) -> str:
        """Return the last line that the process printed."""
        self._output.seek(max(0, self._output.seek(0, os.SEEK_END) - 500))
        return self._output.read().decode(errors="replace").strip().rpartition("\n")[2]

    def close(self) -> None:
        super().close()
        self._output.close()


def _inherited(threads: int) -> object:
    """Return what a worker that started now would take from this process."""
    folder = os.stat(".")  # noqa: PTH116 (it may have been deleted, and then has no path)
    return threads, dict(os.environ), folder.st_dev, folder.st_ino, os.geteuid()


class _Spares:
    """The workers of shared pools that have closed. Each ends soon, unless a pool takes it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._timers: dict[_Worker, threading.Timer] = {}

    def keep(self, workers: Iterable[_Worker]) -> None:
        with self._lock:
            for worker in workers:
                timer = self._timers[worker] = threading.Timer(_SPARE_SECONDS, self.end, [worker])
                timer.daemon = True
                timer.start()

    def take(self, threads: int) -> _Worker | None:
        """Return a worker that is as a new one would be, if there is one."""
        with self._lock:
            for worker in self._timers:
                if worker.alive and worker.inherited == _inherited(threads):
                    self._timers.pop(worker).cancel()
                    return worker
        return None

    def end(self, worker: _Worker | None = None) -> None:
        """End one of them, unless it was taken, or else all."""
        with self._lock:
            for spare in [spare for spare in self._timers if worker in (None, spare)]:
                self._timers.pop(spare).cancel()
                spare.close()


_spares = _Spares()
atexit.register(_spares.end)
os.register_at_fork(after_in_child=partial(_Spares.__init__, _spares))  # They stay the parent's.


def usable_cores(root: Path = Path("/")) -> int:
    """Return the number of cores that this process may run on, within any CPU quota."""
    has_affinity = hasattr(os, "sched_getaffinity")
    visible = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return min([visible, *(math.ceil(quota) for quota in _quotas(root) if quota > 0)])


def _quotas(root: Path) -> Iterator[float]:
    """Yield the quota, in cores, of this process's control group and of each group above it."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        # cgroup v2 names no controllers. A container may see its own group as the top folder.
        files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        relative = Path(group.lstrip("/"))
        for level in (relative, *relative.parents):
            folder = root / "sys/fs/cgroup" / controllers / level
            with suppress(ValueError):  # There is no such file, or it says "max".
                quota, period = map(int, " ".join(_read(folder / name) for name in files).split())
                yield quota / period


def _read(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(errors="surrogateescape")
    return ""
