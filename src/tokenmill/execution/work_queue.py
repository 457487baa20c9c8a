"""Starts pieces of work in turn, as many at once as there are workers."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from tokenmill.execution.workers import Workers

T = TypeVar("T")


class WorkQueue:
    """Unlike a ThreadPoolExecutor, it follows a cluster that grows, and never holds up an exit."""

    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._changed = threading.Condition()
        self._wanted: deque[tuple[Future[Any], Callable[[], Any]]] = deque()
        self._spare: deque[tuple[Future[Any], Callable[[], Any]]] = deque()
        self._threads = 0

    def start(self, work: Callable[[], T], *, spare: bool = False) -> Future[T]:
        """`spare` work is taken up only when no other is waiting."""
        future: Future[T] = Future()
        size = self._workers.size
        with self._changed:
            (self._spare if spare else self._wanted).append((future, work))
            for _ in range(min(size - self._threads, len(self._wanted) + len(self._spare))):
                self._threads += 1
                threading.Thread(target=self._work, daemon=True).start()
        return future

    def cancel(self) -> None:
        """Drop all that has not started."""
        with self._changed:
            for line in (self._wanted, self._spare):
                while line:
                    line.pop()[0].cancel()

    def join(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._threads)

    def _work(self) -> None:
        while True:
            with self._changed:
                if not (line := self._wanted or self._spare):
                    self._threads -= 1
                    self._changed.notify_all()
                    return
                future, work = line.popleft()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(work())
                except BaseException as error:
                    future.set_exception(error)
