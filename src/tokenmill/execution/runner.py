"""Runs the steps of a stage side by side, with or without Prefect."""

import math
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from queue import SimpleQueue
from typing import Any, Protocol, Self, TypeVar

from tokenmill.core.errors import InputError, StoreError, TransientError
from tokenmill.core.parallel import parallel_map
from tokenmill.core.progress import current_progress
from tokenmill.core.results import Counts
from tokenmill.execution.attempts import Attempt, End, Faults, Job
from tokenmill.execution.pool import WorkerPool
from tokenmill.execution.steps import Done, Step
from tokenmill.execution.work_queue import WorkQueue
from tokenmill.execution.workers import Request, Workers
from tokenmill.execution.workspace import Workspace
from tokenmill.recipe.tasks import TaskGroup, TaskSettings, settings_for
from tokenmill.store import Artifact, Store

T = TypeVar("T")

MOST_TASKS = 2000
"""A stage with more steps is tracked in groups, since Prefect's server takes some 20 ms a task."""
_GROUPS = 100
_CACHED_AT_ONCE = 4
_EARLY = 256


class Pending(Protocol):
    """What a future of the standard library and one of Prefect have in common."""

    def add_done_callback(self, fn: Callable[[Any], None], /) -> None: ...

    def result(self) -> object: ...


Submit = Callable[[Job], Pending]


class Runner:
    """One run's store, workers and count of steps. Use it in `with`, which closes the workers."""

    def __init__(
        self,
        store: Store,
        *,
        workers: Workers | int | None = None,
        force: Collection[str] = (),
        tasks: Mapping[TaskGroup, TaskSettings] | None = None,
    ) -> None:
        self.store = store
        self.pool = WorkerPool(workers) if isinstance(workers, int | None) else workers
        self.progress = current_progress()
        self.counts: dict[str, Counts] = {}
        self.versions: dict[str, str] = {}
        """The version that each step gave, by key."""
        self._force, self._tasks = force, tasks or {}
        self._closed = threading.Event()
        self._attempts, self._jobs = WorkQueue(self.pool), WorkQueue(self.pool)
        self._early: dict[str, Attempt] = {}
        self._seen: dict[str, Artifact | None] = {}
        """What `begin` found in the store."""

    @classmethod
    def of(cls, context: Workspace) -> Self:
        tasks = context.recipe.tasks
        return cls(context.store, workers=context.workers, force=context.force, tasks=tasks)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._closed.is_set():
            return
        self._closed.set()
        self._jobs.cancel()
        self._attempts.cancel()
        self.pool.close()
        self._jobs.join()
        self._attempts.join()
        self.store.backend.sweep()

    def begin(self, steps: Sequence[Step[object]]) -> None:
        """Give idle workers steps that will be asked for later.

        Whoever then asks for one takes over its attempt, with its log and its fault if it has one.
        """
        found = self._look_up(steps, self._force)
        self._seen = {step.key: artifact for step, artifact in zip(steps, found, strict=True)}
        missing = {step.key: step for step in steps if not self._seen[step.key]}
        self._check_space(list(missing.values()))
        for key, step in list(missing.items())[:_EARLY]:
            request = Request(step, self.store, step.stage in self._force, alone=len(missing) == 1)
            timeout = settings_for(step.stage, self._tasks).timeout
            self._early[key] = Attempt(request, timeout, self.pool, self._attempts, early=True)

    def build(self, steps: Sequence[Step[T]], submit: Submit | None = None) -> list[T]:
        """The steps' results, in order. `submit` starts a job; by default, on a thread.

        Bad input stops further steps from starting. Any other fault lets the rest finish first.
        """
        results = []
        for result in self._settle(steps, submit, stop_on=InputError):
            if isinstance(result, Exception):
                raise result
            results.append(result)
        return results

    def try_each(
        self, steps: Sequence[Step[T]], submit: Submit | None = None
    ) -> list[T | Exception]:
        """Like `build`, but every step is tried, and one that fails gives its fault."""
        return self._settle(steps, submit, stop_on=())

    def pause(self, seconds: float) -> None:
        """Cut short if the run is stopped."""
        self._closed.wait(seconds)

    def work(self, warnings: list[str]) -> dict[str, Any]:
        """The fields of a `Work`, for the steps so far."""
        counts = self.counts.values()
        steps = Counts(built=sum(c.built for c in counts), cached=sum(c.cached for c in counts))
        return {"steps": steps, "stages": self.counts, "warnings": warnings}

    def _settle(
        self, steps: Sequence[Step[T]], submit: Submit | None, stop_on: Faults
    ) -> list[T | Exception]:
        """Steps that were never started, for another's bad input, are left out."""
        ends = self._run(steps, submit, self._force, stop_on)
        # A step may learn something that rules out what its neighbours built: see Step.trusts.
        if any(isinstance(end, Done) and end.built for end in ends):
            done = [(i, end) for i, end in enumerate(ends) if isinstance(end, Done)]
            trusted = parallel_map(
                lambda one: steps[one[0]].trusts(self.store, one[1].artifact), done
            )
            doubted = [i for (i, _), trust in zip(done, trusted, strict=True) if not trust]
            redone = self._run([steps[i] for i in doubted], submit, (), ())
            for i, end in zip(doubted, redone, strict=True):
                ends[i] = end
        pairs = [(step, end) for step, end in zip(steps, ends, strict=True) if end]
        return [self._take(step, end) if isinstance(end, Done) else end for step, end in pairs]

    def _run(
        self,
        steps: Sequence[Step[object]],
        submit: Submit | None,
        force: Collection[str],
        stop_on: Faults,
    ) -> list[End | None]:
        found = self._look_up(steps, force)
        ends: list[End | None] = [Done(one, built=False) if one else None for one in found]
        missing = [i for i, end in enumerate(ends) if not end]
        self._check_space([steps[i] for i in missing])
        for step in steps:
            self.progress.expect(step.stage, step.size)
            if step.key in self._early and self._early[step.key].withdraw():
                del self._early[step.key]
        for step in (step for step, end in zip(steps, ends, strict=True) if end):
            self.progress.finish(step.stage, step.size, built=False)

        groups = list(_grouped(steps, ends)) if submit is not None else [[i] for i in missing]
        largest = max((len(group) for group in groups if not ends[group[0]]), default=0)
        started: list[tuple[Job, Pending]] = []
        ended: SimpleQueue[int] = SimpleQueue()
        in_flight = 0
        for group in groups:
            stop = False
            while in_flight >= self._jobs_at_once(largest):
                in_flight -= 1
                stop |= isinstance(_fault_of(started[ended.get()][1]), stop_on)
            if stop:
                break
            stage = steps[group[0]].stage
            settings = settings_for(stage, self._tasks)
            start = partial(self._start, settings, stage in force, len(steps) == 1, len(group) > 1)
            own = [steps[i] for i in group], [ends[i] for i in group]
            job = Job(*own, settings, start, self.progress, stop_on)
            started.append((job, self._on_thread(job) if submit is None else submit(job)))
            started[-1][1].add_done_callback(partial(lambda n, _: ended.put(n), len(started) - 1))
            in_flight += 1
        for group, (job, pending) in zip(groups, started, strict=False):
            fault = _fault_of(pending)
            # If no step failed, the fault is the tracker's own.
            tracked = fault is None or any(isinstance(end, Exception) for end in job.ends)
            for index, end in zip(group, job.ends, strict=True):
                ends[index] = end if tracked else fault
        return ends

    def _jobs_at_once(self, steps_a_job: int) -> int:
        if steps_a_job <= 1:
            return self.pool.size if steps_a_job else _CACHED_AT_ONCE
        return self.pool.size // steps_a_job + 2  # The next group fills in as one runs out.

    def _start(
        self, settings: TaskSettings, force: bool, alone: bool, quiet: bool, step: Step[object]
    ) -> Attempt:
        request = Request(step, self.store, force, alone, quiet)
        early = self._early.pop(step.key, None)
        return early or Attempt(request, settings.timeout, self.pool, self._attempts)

    def _on_thread(self, job: Job) -> Pending:
        def with_retries() -> object:
            for delay in job.settings.pauses:
                try:
                    return job.attempt()
                except TransientError:
                    self.pause(delay)
            return job.attempt()

        return self._jobs.start(with_retries)

    def _look_up(
        self, steps: Sequence[Step[object]], force: Collection[str]
    ) -> list[Artifact | None]:
        def find(step: Step[object]) -> Artifact | None:
            if step.key in self._seen:
                return self._seen.pop(step.key, None)
            return None if step.stage in force else step.find(self.store)

        return parallel_map(find, steps)

    def _check_space(self, missing: Sequence[Step[object]]) -> None:
        needed = sum(step.space for step in missing if step.key not in self._early)
        if needed and (free := self.store.backend.free_space()) is not None and needed > free:
            raise StoreError(
                f"{self.store}: the run needs at least {needed / 1e6:,.0f} MB more, and the disk "
                f"has {free / 1e6:,.0f} MB free. Free some space, or name another --store."
            )

    def _take(self, step: Step[T], done: Done) -> T:
        if step.stage not in self.counts:
            self.counts[step.stage] = Counts()
        if done.built:
            self.counts[step.stage].built += 1
        else:
            self.counts[step.stage].cached += 1
        self.versions[step.key] = done.artifact.version
        return step.open(self.store, done.artifact)


class NotBuiltError(Exception):
    """A step is not in the store."""


class Lookup(Runner):
    """Builds nothing: a walk with it ends in NotBuiltError at the first step that is missing."""

    def build(self, steps: Sequence[Step[T]], submit: object = None) -> list[T]:
        def find(step: Step[T]) -> Artifact:
            if artifact := step.find(self.store):
                return artifact
            raise NotBuiltError(step.stage)

        pairs = zip(steps, parallel_map(find, steps), strict=True)
        return [self._take(step, Done(artifact, built=False)) for step, artifact in pairs]


def _grouped(steps: Sequence[Step[object]], ends: Sequence[End | None]) -> Iterator[list[int]]:
    """Where each task's steps are. A few new steps among many cached ones get a task each."""
    if len(steps) <= MOST_TASKS:
        yield from ([index] for index in range(len(steps)))
        return
    kinds: dict[tuple[str, str, bool], list[int]] = {}
    for index, (step, end) in enumerate(zip(steps, ends, strict=True)):
        kinds.setdefault((step.stage, step.kind, bool(end)), []).append(index)
    for (*_, cached), places in kinds.items():
        size = len(places) if cached else math.ceil(len(places) / _GROUPS)
        yield from (places[at : at + size] for at in range(0, len(places), size))


def _fault_of(pending: Pending) -> Exception | None:
    try:
        pending.result()
    except Exception as error:
        return error
    return None
