"""Steps on a Dask cluster. Only a step and a reference to its artifact pass through the driver."""

import logging
import pickle
import threading
import time
import uuid
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar, cast

from tokenmill.core.errors import TokenmillError, TransientError
from tokenmill.core.progress import current_progress
from tokenmill.execution import dask_worker as on_dask
from tokenmill.execution.compatibility import check_cluster_is_fit, check_paths, installation
from tokenmill.execution.pool import WorkerPool, usable_cores
from tokenmill.execution.steps import Done
from tokenmill.execution.worker_options import LOCAL
from tokenmill.execution.workers import Request, Watch
from tokenmill.store import Store

T = TypeVar("T")

_LOOK_EVERY = 1.0


class Cluster:
    """Dask's time-out for connections also bounds the wait for a cluster that has no workers."""

    def __init__(self, address: str, store: Store, limit: int | None) -> None:
        self._address, self._store, self._limit = address, store, limit
        self._run = uuid.uuid4().hex
        self._progress = current_progress()
        self._lock = threading.RLock()
        self._closed = threading.Event()
        self._opened = ExitStack()
        self._here = WorkerPool()
        self._client: Any = None
        self._fault: TokenmillError | None = None
        """What ended the use of the cluster. Each later step fails with it at once."""
        self._paths: list[str] = []
        self._threads = 0
        self._inboxes: dict[str, SimpleQueue[on_dask.Report | None]] = {}

    @property
    def size(self) -> int:
        if self._client is None:
            self._connected()
        return max(1, min(self._threads, self._limit or self._threads))

    def run(self, request: Request, watch: Watch) -> Done:
        if request.step.stays_here:
            return self._here.run(request, watch)
        step = f"{request.step.stage} {request.step.label}".strip()
        return cast(Done, self._ask(step, request.step.kind, request, watch))

    def call(self, function: Callable[[], T]) -> T:
        unwatched = Watch(lambda _: None, lambda _: None, None)
        return cast(T, self._ask("Reading a source", "look", function, unwatched))

    def require(self, paths: Iterable[str]) -> None:
        with self._lock:
            new = [path for path in paths if path not in self._paths]
            self._paths += new
            if new and self._client is not None:
                check_paths(self._connected(), new)

    def close(self) -> None:
        self._closed.set()
        self._here.close()
        for inbox in list(self._inboxes.values()):
            inbox.put(None)
        with self._lock:
            if self._client is not None and self._client.status == "running":
                with suppress(Exception):  # A worker also ends them itself, a little later.
                    self._client.run(on_dask.end_run, self._run, callback_timeout=5)
            self._opened.close()

    def _ask(self, what: str, kind: str, work: object, watch: Watch) -> object:
        client, ticket = self._connected(), f"{kind}-{uuid.uuid4().hex}"
        # As bytes, which neither Dask's client nor its scheduler looks into.
        parcel = on_dask.Parcel(self._run, installation(), pickle.dumps(work), watch.timeout)
        inbox = self._inboxes[ticket] = SimpleQueue()
        seen, future = on_dask.Report(), None
        try:
            future = client.submit(on_dask.carry_out, parcel.packed(), ticket, key=ticket)
            future.add_done_callback(lambda _: inbox.put(None))
            while not future.done():
                self._check_usable()
                with suppress(Empty):
                    seen = _pass_on(inbox.get(timeout=_LOOK_EVERY), seen, watch)
            report, answer = pickle.loads(future.result())
        except TokenmillError:
            raise
        except Exception as error:  # Dask raises many kinds when a worker or the scheduler is lost.
            self._check_usable()
            raise TransientError(
                f"{what}: the cluster lost it ({type(error).__name__}). See the logs of Dask's "
                "scheduler and workers; if memory ran out, lower corpus.shard_mb."
            ) from error
        finally:
            del self._inboxes[ticket]
            if future is not None:
                future.release()
        _pass_on(report, seen, watch)
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _check_usable(self) -> None:
        if self._closed.is_set():
            raise TokenmillError("The run was stopped.")
        if self._fault:
            raise type(self._fault)(str(self._fault))

    def _connected(self) -> Any:
        with self._lock:
            self._check_usable()
            if self._client is None or self._client.status == "closed":
                try:
                    self._connect()
                except TokenmillError as error:
                    self._fault = error
                    raise
            return self._client

    def _connect(self) -> None:
        from distributed import Client

        # What Dask would log of a lost connection is said once, in the fault.
        logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
        try:
            target = self._local_cluster() if self._address == LOCAL else self._address
            client = Client(target, set_as_default=False, name="tokenmill")
            self._opened.callback(_close, client)
            self._wait_for_a_worker(client)
            check_cluster_is_fit(client, self._store, self._paths)
            client.subscribe_topic(on_dask.TOPIC, self._hear)
        except (OSError, TypeError, RuntimeError) as error:  # The last two for TLS's settings.
            cause = str(error).partition("\n")[0]
            raise TokenmillError(
                f"--cluster {self._address}: cannot use Dask's scheduler ({cause}). Check that it "
                "runs there, and Dask's TLS settings if it asks for them. Finished steps are kept."
            ) from error
        self._client = client
        threading.Thread(target=self._keep_count, args=(client,), daemon=True).start()

    def _local_cluster(self) -> Any:
        """In this process, since steps get processes of their own. TLS keeps other users out."""
        from distributed import LocalCluster

        cluster = LocalCluster(
            n_workers=self._limit or usable_cores(),
            threads_per_worker=1,
            processes=False,
            memory_limit=0,
            host="127.0.0.1",
            protocol="tls://",
            security=True,
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
        )
        self._opened.callback(_close, cluster)
        return cluster

    def _wait_for_a_worker(self, client: Any) -> None:
        started = time.monotonic()
        if not self._count(client):
            self._progress.say(f"Waiting for a worker to join {self._address}")
        while not self._threads:
            self._closed.wait(0.2)
            self._check_usable()
            if not self._count(client) and time.monotonic() - started > _patience():
                raise self._no_workers()

    def _keep_count(self, client: Any) -> None:
        manned = time.monotonic()
        while not self._closed.wait(_LOOK_EVERY) and client.status != "closed":
            with suppress(Exception):  # Those who wait on a step learn of a lost scheduler.
                if self._count(client):
                    manned = time.monotonic()
                elif time.monotonic() - manned > _patience():
                    self._fault = self._no_workers()

    def _count(self, client: Any) -> int:
        self._threads = sum(client.nthreads().values())
        return self._threads

    def _no_workers(self) -> TokenmillError:
        return TokenmillError(
            f"--cluster {self._address}: has had no worker for {_patience():g} s. Start one with "
            f"`dask worker {self._address}`, and run again. Finished steps are kept."
        )

    def _hear(self, event: tuple[float, dict[str, Any]]) -> None:
        if inbox := self._inboxes.get(event[1]["ticket"]):
            inbox.put(on_dask.Report(*event[1]["report"]))


def _pass_on(report: on_dask.Report | None, seen: on_dask.Report, watch: Watch) -> on_dask.Report:
    """Each report holds all so far. If Dask moves the step to another worker, they start again."""
    if report is None:
        return seen
    if report.done != seen.done:
        watch.advance(report.done - seen.done)
    new = report.printed - (seen.printed if report.worker == seen.worker else 0)
    for line in report.lines[-new:] if new > 0 else ():
        watch.log(line)
    return report


def _patience() -> float:
    from dask.config import get
    from dask.utils import parse_timedelta

    return float(parse_timedelta(get("distributed.comm.timeouts.connect")))


def _close(thing: Any) -> None:
    with suppress(Exception):  # It may be gone already, and the run's own fault matters more.
        thing.close(timeout=10)
