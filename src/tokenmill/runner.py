"""Runs the steps of a stage side by side, with or without Prefect."""

import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from typing import Any, Protocol, Self, TypeVar

from tokenmill.errors import InputError, TransientError
from tokenmill.progress import current_progress
from tokenmill.result import Counts
from tokenmill.steps import Done, Step
from tokenmill.store import Store
from tokenmill.workers import WorkerPool, usable_cores
from tokenmill.workers.messages import Order

T = TypeVar("T")

RETRY_DELAYS = (1.0, 4.0, 16.0)
"""Seconds before each further attempt at a step that met a fault that may pass."""


class Pending(Protocol):
    """What a future of the standard library and one of Prefect have in common."""

    def add_done_callback(self, fn: Callable[[Any], None], /) -> None: ...

    def result(self) -> Done: ...


@dataclass(frozen=True)
class Job:
    """A step, as one run has to do it."""

    step: Step[object]
    runner: "Runner"
    force: bool
    alone: bool

    def attempt(self) -> Done:
        """Take the artifact from the store, or have a worker try once to build it."""
        step, runner = self.step, self.runner
        reported = 0

        def advance(size: int) -> None:
            nonlocal reported
            reported += size
            runner.progress.advance(step.stage, size)

        if not self.force and (artifact := step.find(runner.store)):
            done = Done(artifact, built=False)
        else:
            try:
                done = runner.pool.run(Order(step, runner.store, self.force, self.alone), advance)
            except TransientError as error:
                runner.progress.retry(step.stage, reported, error)
                raise
        runner.progress.finish(step.stage, step.size - reported, built=done.built)
        return done

    def attempt_with_retries(self) -> Done:
        for delay in RETRY_DELAYS:
            try:
                return self.attempt()
            except TransientError:
                time.sleep(delay)
        return self.attempt()


class Runner:
    """One run's store, workers and count of steps. Close it, or use it in `with`."""

    def __init__(
        self, store: Store, *, workers: int | None = None, force: Collection[str] = ()
    ) -> None:
        if workers is not None and workers < 1:
            raise InputError(f"workers: {workers} is too few. Ask for 1 or more.")
        self.store = store
        self.pool = WorkerPool(workers or usable_cores())
        self.progress = current_progress()
        self.counts: dict[str, Counts] = {}
        self._force = force
        self._threads = ThreadPoolExecutor(self.pool.size)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.pool.close()
        self._threads.shutdown(cancel_futures=True)
        self.store.backend.sweep()

    def build(
        self, steps: Sequence[Step[T]], submit: Callable[[Job], Pending] | None = None
    ) -> list[T]:
        """The steps' results, in order. `submit` starts a job; by default, on a thread."""
        dones = self._run(steps, submit or self._on_thread, self._force)
        # A step may learn something that rules out what its neighbours built: see Step.trusts.
        pairs = enumerate(zip(steps, dones, strict=True))
        doubted = [i for i, (step, done) in pairs if not step.trusts(self.store, done.artifact)]
        redone = self._run([steps[i] for i in doubted], submit or self._on_thread, ())
        for i, done in zip(doubted, redone, strict=True):
            dones[i] = done
        for step, done in zip(steps, dones, strict=True):
            self.count(step, built=done.built)
        return [step.open(self.store, d.artifact) for step, d in zip(steps, dones, strict=True)]

    def count(self, step: Step[object], *, built: bool) -> None:
        self.counts.setdefault(step.stage, Counts()).add(built=built)

    def _on_thread(self, job: Job) -> Pending:
        return self._threads.submit(job.attempt_with_retries)

    def _run(
        self, steps: Sequence[Step[T]], submit: Callable[[Job], Pending], force: Collection[str]
    ) -> list[Done]:
        """Bad input stops further steps from starting. Any other fault lets the rest finish."""
        for step in steps:
            self.progress.expect(step.stage, step.size)
        started: list[Pending] = []
        ended: SimpleQueue[int] = SimpleQueue()
        for index, step in enumerate(steps):
            if index >= self.pool.size and isinstance(_fault(started[ended.get()]), InputError):
                break
            started.append(submit(Job(step, self, step.stage in force, alone=len(steps) == 1)))
            started[-1].add_done_callback(partial(lambda i, _: ended.put(i), index))
        faults = [fault for pending in started if (fault := _fault(pending))]
        if faults:
            raise faults[0]
        return [pending.result() for pending in started]


def _fault(pending: Pending) -> Exception | None:
    try:
        pending.result()
    except Exception as error:
        return error
    return None
