"""Chooses where steps run: in worker processes, on a cluster, or for a small job in this one."""

import gc
import math
import os
import re
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import wait
from contextlib import closing, contextmanager
from functools import partial
from importlib.util import find_spec
from itertools import islice

from tokenmill.core.errors import InputError, StoppedError, TokenmillError
from tokenmill.core.urls import user_path, without_secrets
from tokenmill.execution.pool import WorkerPool
from tokenmill.execution.steps import FinishedStep, perform
from tokenmill.execution.subprocesses import block_heavy_imports
from tokenmill.execution.work_queue import in_daemon_thread
from tokenmill.execution.worker_process import as_tokenmill_error, release_memory
from tokenmill.execution.workers import LOCAL, AttemptMonitor, Request, Workers
from tokenmill.store import Store

_ADDRESS = re.compile(r"(tcp|tls)://([\w.-]+|\[[0-9a-fA-F:.]+\]):(?P<port>[0-9]{1,5})/?", re.ASCII)
SMALL_BYTES = 500_000
"""The reference engine encodes this much text in less time than a fast one takes to load."""
THREADED_BYTES, SERIAL_BYTES = 256_000_000, 8_000_000
"""The most text for which workers do not repay their start: if steps use threads, and if not."""
_MAX_FILES = 100
_SECONDS_TO_STOP = 0.5


def choose_workers(
    store: Store, count: int | None, cluster: str | None = None, *, shared: bool = False
) -> Workers:
    _check_count(count)
    if not cluster:
        return WorkerPool(count, shared=shared)
    check_cluster(cluster)
    from tokenmill.execution.dask.cluster import Cluster

    return Cluster(cluster.rstrip("/"), store, count)


@contextmanager
def head_start(count: int | None) -> Iterator[WorkerPool]:
    """Yield local workers, which start up while the caller imports and lists its input."""
    _check_count(count)
    with closing(WorkerPool(count)) as pool:
        pool.warm(2)
        yield pool


def _check_count(count: int | None) -> None:
    if count is not None and count < 1:
        raise InputError(f"workers: {count} is too few. Ask for 1 or more.")


def check_cluster(cluster: str) -> None:
    address = _ADDRESS.fullmatch(cluster)
    if cluster != LOCAL and not (address and 0 < int(address["port"]) < 2**16):
        raise InputError(
            f"--cluster {without_secrets(cluster)}: not the address of a Dask scheduler. "
            f"Give tcp://HOST:PORT, tls://HOST:PORT or {LOCAL}."
        )
    if find_spec("distributed") is None:
        raise InputError(
            "--cluster needs Dask, which is not installed. Install tokenmill with its extra "
            "`dask`: pip install '.[dask]' in its folder."
        )


class Threads(WorkerPool):
    """Builds steps on threads of this process, such as the few around a stream.

    It is only for a command's own process, which cannot import torch afterwards.
    """

    def __init__(self, size: int | None = None, *, small: bool = False) -> None:
        super().__init__(size)
        self.is_small = small
        block_heavy_imports()

    def run(self, request: Request, monitor: AttemptMonitor) -> FinishedStep:
        return self._build(request, monitor, cores=1)

    def warm(self, count: int) -> None:
        """Start no worker, since none may be needed."""

    def _build(self, request: Request, monitor: AttemptMonitor, cores: int) -> FinishedStep:
        def advance(size: int) -> None:
            if self._closed:
                raise StoppedError()
            monitor.advance(size)

        advance(0)
        build = partial(perform, request.step, request.store, force=request.force, advance=advance)
        done = in_daemon_thread(partial(build, small=self.is_small, cores=cores))
        # A thread cannot be killed. One that does not stop by itself ends with the process.
        while not (done.done() or self._closed):
            wait([done], _SECONDS_TO_STOP / 5)
        if not wait([done], _SECONDS_TO_STOP).done:
            raise StoppedError()
        try:
            return done.result()
        except TokenmillError:
            raise
        except BaseException as error:  # A panic in Rust is not an Exception.
            raise as_tokenmill_error(error, request) from error


class ThisProcess(Threads):
    """Builds a short job's steps in this process, one at a time and each on all the cores.

    From the first steps that workers would finish sooner, this is an ordinary pool.
    """

    def __init__(self, size: int | None = None, *, small: bool = False) -> None:
        super().__init__(size, small=small)
        self._one_at_a_time = threading.Lock()
        os.environ.update(TOKENIZERS_PARALLELISM="true", RAYON_NUM_THREADS=str(self.size))
        if small:
            gc.disable()  # Each pass over a parsed vocabulary takes a twentieth of the job.

    def run(self, request: Request, monitor: AttemptMonitor) -> FinishedStep:
        step = request.step
        if step.size > SMALL_BYTES:  # A small file may hold much text if it is compressed.
            self.is_small = False
            gc.enable()
        in_turn = request.alone or step.is_threaded or self.size == 1
        if self._all or request.total_size > (THREADED_BYTES if in_turn else SERIAL_BYTES):
            return WorkerPool.run(self, request, monitor)
        with self._one_at_a_time:
            done = self._build(request, monitor, cores=self.size)
            if not self.is_small:
                release_memory(collect=False)
            return done


def size_of_input(inputs: Sequence[str]) -> float:
    """Return the bytes in a few local files or folders. For any other input it is infinite.

    The answer changes only where steps run. Whatever cannot be read is left for them to report.
    """
    try:
        pending, size = list(map(user_path, inputs)), 0
        for path in pending:
            if path.is_dir():
                pending += islice(path.iterdir(), _MAX_FILES)
            elif path.is_file():
                size += path.stat().st_size
            else:
                return math.inf
            if len(pending) > _MAX_FILES:
                return math.inf
    except (InputError, OSError, ValueError):
        return math.inf
    return size
