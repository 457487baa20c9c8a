"""Attempts at steps, and the jobs that track and retry them."""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from typing import TypeAlias

from tokenmill.core.errors import TokenmillError, TransientError
from tokenmill.core.progress import Progress
from tokenmill.execution.steps import Done, Step
from tokenmill.execution.work_queue import WorkQueue
from tokenmill.execution.workers import Request, Watch, Workers
from tokenmill.recipe.tasks import TaskSettings

End: TypeAlias = Done | Exception
Event: TypeAlias = int | str | End
"""Bytes done, a line that the worker printed, or the end."""
Faults: TypeAlias = type[Exception] | tuple[()]


class Attempt:
    """One try at one step. It keeps its news until there is a listener."""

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
        self._kept: list[Event] = ["Started ahead of its task"] * early
        self._listener: Callable[[Event], None] = self._kept.append
        run = partial(workers.run, request, Watch(self._tell, self._tell, timeout))
        self._future = queue.start(run, spare=early)
        self._future.add_done_callback(self._end)

    def listen(self, listener: Callable[[Event], None]) -> None:
        with self._lock:
            for event in self._kept:
                listener(event)
            self._listener = listener

    def withdraw(self) -> bool:
        """False if a worker has already taken it up."""
        return self._future.cancel()

    def _tell(self, event: Event) -> None:
        with self._lock:
            self._listener(event)

    def _end(self, future: Future[Done]) -> None:
        try:
            self._tell(future.result())
        except BaseException as error:
            stopped = future.cancelled() or not isinstance(error, Exception)
            self._tell(TokenmillError("The run was stopped.") if stopped else error)  # type: ignore[arg-type]


@dataclass
class Job:
    """What one task stands for: a step, or a group of them in a stage that has thousands."""

    steps: Sequence[Step[object]]
    ends: list[End | None]
    """At first, what the store already had."""
    settings: TaskSettings
    start: Callable[[Step[object]], Attempt]
    progress: Progress
    stop_on: Faults

    def attempt(self) -> list[Done]:
        """Try each step that is missing, or whose last fault may pass, once."""
        due = [i for i, end in enumerate(self.ends) if isinstance(end, TransientError | None)]
        inbox: SimpleQueue[tuple[int, Event]] = SimpleQueue()
        attempts = {index: self.start(self.steps[index]) for index in due}
        for index, attempt in attempts.items():
            attempt.listen(partial(lambda i, event: inbox.put((i, event)), index))
        reported: Counter[int] = Counter()
        while attempts:
            index, event = inbox.get()
            step = self.steps[index]
            if isinstance(event, int):
                reported[index] += event
                self.progress.advance(step.stage, event)
            elif isinstance(event, str):
                self.progress.log(step.stage, event)
            elif attempts.pop(index, None):
                self._note(index, event, reported[index])
                if isinstance(event, self.stop_on):
                    attempts = {i: one for i, one in attempts.items() if not one.withdraw()}
        faults = [end for end in self.ends if isinstance(end, Exception)]
        if faults:
            raise min(faults, key=self._urgency)
        return [end for end in self.ends if isinstance(end, Done)]

    def _note(self, index: int, end: End, reported: int) -> None:
        step, self.ends[index] = self.steps[index], end
        if isinstance(end, Done):
            self.progress.finish(step.stage, step.size - reported, built=end.built)
        elif isinstance(end, TransientError):
            self.progress.retry(step.stage, reported, end)

    def _urgency(self, fault: Exception) -> int:
        """The fault that is raised decides whether the job is tried again."""
        return 0 if isinstance(fault, self.stop_on) else 2 - isinstance(fault, TransientError)
