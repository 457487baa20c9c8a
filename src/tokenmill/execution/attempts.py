"""An attempt runs one step once. A job is the steps that one task tracks and retries."""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from typing import TypeAlias

from tokenmill.core.errors import StoppedError, TransientError
from tokenmill.core.progress import Progress
from tokenmill.execution.steps import Done, Step
from tokenmill.execution.work_queue import WorkQueue
from tokenmill.execution.workers import Request, Watch, Workers
from tokenmill.recipe.tasks import TaskSettings

StepResult: TypeAlias = Done | Exception
Event: TypeAlias = int | str | StepResult
"""Bytes done, a line that the worker printed, or the result."""
ErrorTypes: TypeAlias = type[Exception] | tuple[()]


class Attempt:
    """One attempt at one step. It buffers its events until it has a listener."""

    def __init__(
        self,
        request: Request,
        timeout: float | None,
        workers: Workers,
        queue: WorkQueue,
        *,
        early: bool = False,
    ) -> None:
        self._lock = threading.Lock()
        self._buffer: list[Event] = ["Started ahead of its task"] * early
        self._listener: Callable[[Event], None] = self._buffer.append
        run = partial(workers.run, request, Watch(self._emit, self._emit, timeout))
        self.future = queue.start(run, spare=early)
        self.future.add_done_callback(self._emit_result)

    def listen(self, listener: Callable[[Event], None]) -> None:
        with self._lock:
            for event in self._buffer:
                listener(event)
            self._listener = listener

    def cancel(self) -> bool:
        """Return False if a worker has already started it."""
        return self.future.cancel()

    def _emit(self, event: Event) -> None:
        with self._lock:
            self._listener(event)

    def _emit_result(self, future: Future[Done]) -> None:
        try:
            self._emit(future.result())
        except BaseException as error:
            if isinstance(error, Exception) and not future.cancelled():
                self._emit(error)
            else:
                self._emit(StoppedError())


@dataclass
class Job:
    """The work of one task: a step, or a group of cached steps or of thousands of new ones."""

    steps: Sequence[Step[object]]
    results: list[StepResult | None]
    """One for each step. At first, those that the store already had."""
    settings: TaskSettings
    start: Callable[[Step[object]], Attempt]
    progress: Progress
    stop_on: ErrorTypes

    def attempt(self) -> list[Done]:
        """Try once each step that is missing, or that failed with a transient error."""
        due = [i for i, last in enumerate(self.results) if isinstance(last, TransientError | None)]
        events: SimpleQueue[tuple[int, Event]] = SimpleQueue()
        running = {index: self.start(self.steps[index]) for index in due}
        for index, attempt in running.items():
            attempt.listen(partial(lambda i, event: events.put((i, event)), index))
        reported: Counter[int] = Counter()
        while running:
            index, event = events.get()
            step = self.steps[index]
            if isinstance(event, int):
                reported[index] += event
                self.progress.advance(step.stage, event)
            elif isinstance(event, str):
                self.progress.log(step.stage, event)
            elif running.pop(index, None):
                self._record(index, event, reported[index])
                if isinstance(event, self.stop_on):
                    running = {i: other for i, other in running.items() if not other.cancel()}
        if errors := [result for result in self.results if isinstance(result, Exception)]:
            raise min(errors, key=self._priority)
        return [result for result in self.results if isinstance(result, Done)]

    def _record(self, index: int, result: StepResult, reported: int) -> None:
        step, self.results[index] = self.steps[index], result
        if isinstance(result, Done):
            self.progress.finish(step.stage, step.size - reported, built=result.built)
        elif isinstance(result, TransientError):
            self.progress.retry(step.stage, reported, result)

    def _priority(self, error: Exception) -> int:
        """The lowest is raised, and its type decides whether the job is retried."""
        return 0 if isinstance(error, self.stop_on) else 2 - isinstance(error, TransientError)
