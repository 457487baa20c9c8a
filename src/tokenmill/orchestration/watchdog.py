"""Keeps a run from waiting for a Prefect server that has died or frozen.

Prefect retries each request for minutes, and each queued event for seconds, also at exit. It has
no public way to cancel either, so this file alone uses its private names.
"""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import ExitStack, suppress
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any, Self, TypeVar

import httpx
from prefect._internal.concurrency.threads import get_global_loop
from prefect.context import SyncClientContext
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker

from tokenmill.core.progress import current_progress
from tokenmill.execution.work_queue import in_daemon_thread

T = TypeVar("T")

_PING_SECONDS = 1.0
# How many seconds a server may go without answering, if it:
_SILENT_LIMIT = 15.0  # says nothing, as a busy one may too,
_FAILING_LIMIT = 4.0  # refuses connections, or a proxy answers with an error for it,
_INTERRUPTED_LIMIT = 2.0  # or if the user has pressed Ctrl-C.
_QUEUE_LOGGERS = ("prefect._internal.concurrency", "prefect.events.clients", "EventsWorker")

current_watchdog: ContextVar["Watchdog | None"] = ContextVar("watchdog", default=None)


class ServerDownError(httpx.TransportError):
    """A request was given up, because the server fails its health checks."""


class Watchdog:
    """Checks the server's health during a `with` block, and gives up requests while it is down.

    A server that comes back is used again. When the block ends, Prefect's queues of events and logs
    are sent, or dropped if the server is down.
    """

    def __init__(self) -> None:
        self.has_answered = False
        self.history_is_lost = False
        """Something that the run reported did not reach the server."""
        self.untracked = False
        """The flow runs without Prefect, whose server was lost before it could start."""
        self.interrupted = False
        """The user wants the run to end, so the server gets little time."""
        self._silent_since: float | None = None
        self._failing = False
        self._ended = threading.Event()
        self._progress = current_progress()
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        context = SyncClientContext()
        self._http = context.client._client
        self._http.send = partial(self._send, self._http.send)  # type: ignore[method-assign]
        with ExitStack() as stack:
            stack.callback(current_watchdog.reset, current_watchdog.set(self))
            # One warning replaces an error for every event and every batch of logs.
            for logger in map(logging.getLogger, _QUEUE_LOGGERS):
                logger.addFilter(self._is_answering)
                stack.callback(logger.removeFilter, self._is_answering)
            stack.callback(setattr, logging, "raiseExceptions", logging.raiseExceptions)
            logging.raiseExceptions = False
            stack.callback(self._ended.set)
            # The first ping comes a second later, when the client is open.
            threading.Thread(target=self._ping, daemon=True).start()
            stack.enter_context(context)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        with self._stack:
            sent = False
            try:
                sent = self._finishes(in_daemon_thread(_drain_queues)) and not self.is_down()
            finally:
                if not sent:
                    self.history_is_lost = True
                    _drop_queues()

    def is_down(self) -> bool:
        limit = _FAILING_LIMIT if self._failing else _SILENT_LIMIT
        limit = _INTERRUPTED_LIMIT if self.interrupted else limit
        since = self._silent_since
        return since is not None and time.monotonic() - since > limit

    def _send(
        self, send: Callable[..., httpx.Response], request: httpx.Request, **options: Any
    ) -> httpx.Response:
        """Stands in for the `send` of Prefect's client, which includes its retries."""
        if not self.is_down():
            response = in_daemon_thread(partial(copy_context().run, send, request, **options))
            if self._finishes(response):
                result = response.result()
                self._record_answer()
                return result
        raise ServerDownError("the server does not answer", request=request)

    def _finishes(self, future: Future[T]) -> bool:
        """Wait for the future. Return False if the server is found to be down first."""
        try:
            while not wait([future], 0.1).done:
                if self.is_down():
                    return False
        except BaseException:
            self.interrupted = True
            raise
        return True

    def _ping(self) -> None:
        announced = False
        while not self._ended.wait(_PING_SECONDS):
            self._silent_since = self._silent_since or time.monotonic()
            request = self._http.build_request("GET", "/health", timeout=_SILENT_LIMIT)
            try:  # The base class's `send` has the client's TLS and proxy, and does not retry.
                self._failing = httpx.Client.send(self._http, request).is_server_error
            except (httpx.HTTPError, RuntimeError):  # The latter if the client is closed.
                self._failing = True
            if not self._failing:
                self._record_answer()
            elif self.has_answered and self.is_down() and not (announced or self._ended.is_set()):
                self._progress.say("Prefect's server does not answer. The run goes on without it.")
                announced = True

    def _record_answer(self) -> None:
        self.has_answered, self._silent_since, self._failing = True, None, False

    def _is_answering(self, _: logging.LogRecord) -> bool:
        return self._silent_since is None and not self.history_is_lost


def _drain_queues() -> None:
    APILogWorker.drain_all()
    EventsWorker.drain_all()


def _drop_queues() -> None:
    """Cancel the tasks that send Prefect's queues. The interpreter would wait for them at exit."""

    async def cancel() -> None:
        def senders() -> list[asyncio.Task[Any]]:
            names = {
                task: getattr(task.get_coro(), "__qualname__", "") for task in asyncio.all_tasks()
            }
            return [task for task, name in names.items() if name == "_QueueServiceBase._run"]

        # A cancelled task then closes its connection, which may hang too.
        while [task.cancel() for task in senders()]:
            await asyncio.sleep(0.02)

    if loop := get_global_loop()._loop:
        with suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(cancel(), loop).result(_FAILING_LIMIT)
