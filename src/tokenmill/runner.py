"""Runs the steps of a stage side by side, with or without Prefect."""

import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from typing import Any, Protocol, Self, TypeVar

from tokenmill.errors import InputError, StoreError, TransientError
from tokenmill.progress import current_progress
from tokenmill.recipe.tasks import TaskGroup, TaskSettings, settings_for
from tokenmill.steps import Done, Step
from tokenmill.store import Store
from tokenmill.summary import Counts
from tokenmill.workers import WorkerPool, usable_cores
from tokenmill.workers.messages import Order
from tokenmill.workers.pool import Watch

T = TypeVar("T")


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

    @property
    def settings(self) -> TaskSettings:
        return settings_for(self.step.stage, self.runner.tasks)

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
                order = Order(step, runner.store, self.force, self.alone)
                log = partial(runner.progress.log, step.stage)
                done = runner.pool.run(order, Watch(advance, log, self.settings.timeout))
            except TransientError as error:
                runner.progress.retry(step.stage, reported, error)
                raise
        runner.progress.finish(step.stage, step.size - reported, built=done.built)
        return done

    def attempt_with_retries(self) -> Done:
        for delay in self.settings.pauses:
            try:
                return self.attempt()
            except TransientError:
                self.runner.pause(delay)
        return self.attempt()


Submit = Callable[[Job], Pending]
_Faults = type[Exception] | tuple[()]


class Runner:
    """One run's store, workers and count of steps. Close it, or use it in `with`."""

    def __init__(
        self,
        store: Store,
        *,
        workers: int | None = None,
        force: Collection[str] = (),
        tasks: Mapping[TaskGroup, TaskSettings] | None = None,
    ) -> None:
        if workers is not None and workers < 1:
            raise InputError(f"workers: {workers} is too few. Ask for 1 or more.")
        self.store = store
        self.tasks = tasks or {}
        self.pool = WorkerPool(workers or usable_cores())
        self.progress = current_progress()
        self.counts: dict[str, Counts] = {}
        self.versions: dict[str, str] = {}
        """The version that each step gave, by key."""
        self._closed = threading.Event()
        self._force = force
        self._threads = ThreadPoolExecutor(self.pool.size)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self.pool.close()
        self._threads.shutdown(cancel_futures=True)
        self.store.backend.sweep()

    def build(self, steps: Sequence[Step[T]], submit: Submit | None = None) -> list[T]:
        """The steps' results, in order. `submit` starts a job; by default, on a thread.

        Bad input stops further steps from starting. Any other fault lets the rest finish first.
        """
        results = []
        for result in self._settle(steps, submit or self._on_thread, stop_on=InputError):
            if isinstance(result, Exception):
                raise result
            results.append(result)
        return results

    def try_each(
        self, steps: Sequence[Step[T]], submit: Submit | None = None
    ) -> list[T | Exception]:
        """Like `build`, but every step is tried, and one that fails gives its fault."""
        return self._settle(steps, submit or self._on_thread, stop_on=())

    def _settle(
        self, steps: Sequence[Step[T]], submit: Submit, stop_on: _Faults
    ) -> list[T | Exception]:
        self._check_space(steps)
        ends = self._run(steps, submit, self._force, stop_on)
        # A step may learn something that rules out what its neighbours built: see Step.trusts.
        doubted = [
            i
            for i, end in enumerate(ends)
            if isinstance(end, Done) and not steps[i].trusts(self.store, end.artifact)
        ]
        redone = self._run([steps[i] for i in doubted], submit, (), ())
        for i, end in zip(doubted, redone, strict=True):
            ends[i] = end
        pairs = zip(steps, ends, strict=False)
        return [self._take(step, end) if isinstance(end, Done) else end for step, end in pairs]

    def _check_space(self, steps: Sequence[Step[T]]) -> None:
        needed = sum(step.space for step in steps)
        if not needed or (free := self.store.backend.free_space()) is None or needed <= free:
            return
        if (needed := sum(step.space for step in steps if not step.find(self.store))) > free:
            raise StoreError(
                f"{self.store}: the run needs at least {needed / 1e6:,.0f} MB more, and the disk "
                f"has {free / 1e6:,.0f} MB free. Free some space, or name another --store."
            )

    def pause(self, seconds: float) -> None:
        """Cut short if the run is stopped."""
        self._closed.wait(seconds)

    def work(self, warnings: list[str]) -> dict[str, Any]:
        """The fields of a `Work`, for the steps so far."""
        counts = self.counts.values()
        steps = Counts(built=sum(c.built for c in counts), cached=sum(c.cached for c in counts))
        return {"steps": steps, "stages": self.counts, "warnings": warnings}

    def _take(self, step: Step[T], done: Done) -> T:
        counts = self.counts.setdefault(step.stage, Counts())
        counts.built += done.built
        counts.cached += not done.built
        self.versions[step.key] = done.artifact.version
        return step.open(self.store, done.artifact)

    def _on_thread(self, job: Job) -> Pending:
        return self._threads.submit(job.attempt_with_retries)

    def _run(
        self, steps: Sequence[Step[T]], submit: Submit, force: Collection[str], stop_on: _Faults
    ) -> list[Done | Exception]:
        for step in steps:
            self.progress.expect(step.stage, step.size)
        started: list[Pending] = []
        ended: SimpleQueue[int] = SimpleQueue()
        for index, step in enumerate(steps):
            if index >= self.pool.size and isinstance(_end_of(started[ended.get()]), stop_on):
                break
            started.append(submit(Job(step, self, step.stage in force, alone=len(steps) == 1)))
            started[-1].add_done_callback(partial(lambda i, _: ended.put(i), index))
        return [_end_of(pending) for pending in started]


class NotBuiltError(Exception):
    """A step is not in the store."""


class Lookup(Runner):
    """Builds nothing: a walk with it ends in NotBuiltError at the first step that is missing."""

    def build(self, steps: Sequence[Step[T]], submit: object = None) -> list[T]:
        results = []
        for step in steps:
            artifact = step.find(self.store)
            if artifact is None:
                raise NotBuiltError(step.stage)
            results.append(self._take(step, Done(artifact, built=False)))
        return results


def _end_of(pending: Pending) -> Done | Exception:
    try:
        return pending.result()
    except Exception as error:
        return error
