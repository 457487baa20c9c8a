"""Attempts at steps, and the jobs that track and retry them."""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from typing import TypeAlias

from tokenmill.errors import TokenmillError, TransientError
from tokenmill.progress import Progress
from tokenmill.recipe.tasks import TaskSettings
from tokenmill.steps import Done, Step
from tokenmill.workers import Watch, Workers
from tokenmill.workers.messages import Order
from tokenmill.workers.queueing import WorkQueue

End: TypeAlias = Done | Exception
News: TypeAlias = int | str | End
"""Bytes done, a line that the worker printed, or the end."""
Faults: TypeAlias = type[Exception] | tuple[()]


class Attempt:
    """One try at one step. It keeps its news until there is a listener."""

    def __init__(
        self,
        order: Order,
        timeout: float | None,
        workers: Workers,
        queue: WorkQueue,
        *,
        early: bool = False,
    ) -> None:
        self._lock = threading.Lock()
        self._kept: list[News] = ["Started ahead of its task"] * early
        self._listener: Callable[[News], None] = self._kept.append
        run = partial(workers.run, order, Watch(self._tell, self._tell, timeout))
        self._future = queue.start(run, spare=early)
        self._future.add_done_callback(self._end)

    def listen(self, listener: Callable[[News], None]) -> None:
        with self._lock:
            for news in self._kept:
                listener(news)
            self._listener = listener

    def withdraw(self) -> bool:
        """False if a worker has already taken it up."""
        return self._future.cancel()

    def _tell(self, news: News) -> None:
        with self._lock:
            self._listener(news)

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
        inbox: SimpleQueue[tuple[int, News]] = SimpleQueue()
        attempts = {index: self.start(self.steps[index]) for index in due}
        for index, attempt in attempts.items():
            attempt.listen(partial(lambda i, news: inbox.put((i, news)), index))
        reported: Counter[int] = Counter()
        while attempts:
            index, news = inbox.get()
            step = self.steps[index]
            if isinstance(news, int):
                reported[index] += news
                self.progress.advance(step.stage, news)
            elif isinstance(news, str):
                self.progress.log(step.stage, news)
            elif attempts.pop(index, None):
                self._note(index, news, reported[index])
                if isinstance(news, self.stop_on):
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
