"""Gives a run its steps. `Runner` builds those that the store lacks, and `Lookup` builds none."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from functools import partial
from queue import SimpleQueue
from typing import Any, NamedTuple, Self

from tokenmill.core.errors import StoreError, TransientError
from tokenmill.core.network import parallel_map
from tokenmill.core.progress import current_progress
from tokenmill.core.results import Counts
from tokenmill.core.stages import STEP_GROUPS
from tokenmill.execution.jobs import ErrorTypes, Job, StepResult, Tracker, in_tasks
from tokenmill.execution.steps import FinishedStep, Step
from tokenmill.execution.work_queue import WorkQueue
from tokenmill.execution.workers import AttemptMonitor, Request, Workers
from tokenmill.recipe.tasks import TaskGroup, TaskSettings, settings_for
from tokenmill.store import Store

_CACHED_AT_ONCE = 4

IsForced = Callable[[Step[object]], bool]


class StepId(NamedTuple):
    """What identifies a step in a log. A step that is requested twice in a run counts once."""

    group: str
    label: str
    key: str

    @classmethod
    def of(cls, step: Step[object]) -> "StepId":
        return cls(step.group, step.label, step.key)


class StepRecord(NamedTuple):
    """A step, the version that it gave, and whether this run built it."""

    version: str
    built: bool
    step: Step[object]


@dataclass
class RunLog:
    """The steps and the warnings of a run, or of one stage of it."""

    steps: dict[StepId, StepRecord] = field(default_factory=dict)
    warnings: dict[str, None] = field(default_factory=dict)
    """The warnings, as an ordered set."""
    started: float = field(default_factory=time.time)

    def add(self, step: Step[object], done: FinishedStep) -> None:
        self.steps[StepId.of(step)] = StepRecord(done.artifact.version, done.built, step)

    @classmethod
    def merged(cls, *logs: "RunLog") -> "RunLog":
        """Return one log for several. A step counts as built if any of them built it."""
        merged = cls(started=min(log.started for log in logs))
        for log in logs:
            merged.warnings |= log.warnings
            for step, record in log.steps.items():
                if record.built or step not in merged.steps:
                    merged.steps[step] = record
        return merged

    @property
    def counts(self) -> dict[str, Counts]:
        """The steps built and cached, by group of steps."""
        counts = {stage: Counts() for stage in dict.fromkeys(step.group for step in self.steps)}
        for step, record in self.steps.items():
            if record.built:
                counts[step.group].built += 1
            else:
                counts[step.group].cached += 1
        return counts

    @property
    def versions(self) -> dict[str, str]:
        """The version that each step gave, by its key."""
        return {step.key: record.version for step, record in self.steps.items()}

    def summary(self) -> dict[str, Any]:
        """Return the fields of a `JobResult`."""
        built = sum(record.built for record in self.steps.values())
        steps = Counts(built=built, cached=len(self.steps) - built)
        counts = self.counts
        stages = {group: counts[group] for group in STEP_GROUPS if group in counts}
        return {"steps": steps, "stages": stages, "warnings": list(self.warnings)}


class NotBuiltError(Exception):
    """A `Lookup` was asked for steps, and some of them are not in the store."""

    def __init__(self, steps: Sequence[Step[object]], missing: Sequence[Step[object]]) -> None:
        super().__init__(missing[0].group)
        self.steps, self.missing = steps, missing


class Builder(ABC):
    """The store, the workers and the log that all stages of one run share."""

    def __init__(self, store: Store, workers: Workers) -> None:
        self.store, self.workers, self.log = store, workers, RunLog()

    @abstractmethod
    def run(
        self,
        steps: Sequence[Step[object]],
        is_forced: IsForced,
        stop_on: ErrorTypes,
        tracker: Tracker | None,
    ) -> Sequence[StepResult | None]:
        """Return each step's artifact or error, in order, and log those that have an artifact.

        After an error of the type `stop_on` no more steps start, and those give None.
        """

    def optional(self) -> AbstractContextManager[None, bool]:
        """Return the context of `Run.optional`."""
        return suppress()  # noqa: B022 (a missing step is an error here)

    def close(self) -> None:
        """Stop whatever is still running."""
        self.workers.close()

    def _find(
        self, steps: Sequence[Step[object]], is_forced: IsForced
    ) -> list[FinishedStep | None]:
        """Return the steps that need no building. A step is forced only once in a run."""

        def find(step: Step[object]) -> FinishedStep | None:
            earlier = self.log.steps.get(StepId.of(step))
            artifact = step.find(self.store) if earlier or not is_forced(step) else None
            return (
                FinishedStep(artifact, built=bool(earlier and earlier.built)) if artifact else None
            )

        return parallel_map(find, steps)


class Lookup(Builder):
    """Finds steps in the store, and raises NotBuiltError where one would have to be built."""

    def run(
        self,
        steps: Sequence[Step[object]],
        is_forced: IsForced,
        stop_on: ErrorTypes,
        tracker: Tracker | None,
    ) -> Sequence[StepResult | None]:
        found = self._find(steps, is_forced)
        if missing := [step for step, done in zip(steps, found, strict=True) if not done]:
            raise NotBuiltError(steps, missing)
        for step, done in zip(steps, filter(None, found), strict=True):
            self.log.add(step, done)
        return found


class Runner(Builder):
    """Builds missing steps in parallel, with retries. A `with` block closes it at its end."""

    def __init__(
        self, store: Store, workers: Workers, tasks: Mapping[TaskGroup, TaskSettings] | None = None
    ) -> None:
        super().__init__(store, workers)
        self._tasks = tasks or {}
        self._closed = threading.Event()
        self._attempts, self._jobs = WorkQueue(workers), WorkQueue(workers)
        self._batches: dict[int, threading.Lock] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._closed.is_set():
            return
        self._closed.set()
        self._jobs.cancel()
        self._attempts.cancel()
        self.workers.close()
        self._jobs.join()
        self._attempts.join()
        self.store.backend.sweep()

    def run(
        self,
        steps: Sequence[Step[object]],
        is_forced: IsForced,
        stop_on: ErrorTypes,
        tracker: Tracker | None,
    ) -> Sequence[StepResult | None]:
        # Of two threads that ask for the same steps, the second waits and then finds them.
        with self._batches.setdefault(hash(tuple(step.key for step in steps)), threading.Lock()):
            results = self._run(steps, is_forced, stop_on, tracker)
            # One step may ban the engine that built the others: see Step.is_valid.
            done = [
                (i, result) for i, result in enumerate(results) if isinstance(result, FinishedStep)
            ]
            if any(result.built for _, result in done):
                valid = parallel_map(
                    lambda p: steps[p[0]].is_valid(self.store, p[1].artifact), done
                )
                invalid = [i for (i, _), is_valid in zip(done, valid, strict=True) if not is_valid]
                rebuilt = self._run([steps[i] for i in invalid], lambda _: False, (), tracker)
                for index, result in zip(invalid, rebuilt, strict=True):
                    results[index] = result
            for step, result in zip(steps, results, strict=True):
                if isinstance(result, FinishedStep):
                    self.log.add(step, result)
        return results

    def pause(self, seconds: float) -> None:
        """Sleep, unless the run is stopped."""
        self._closed.wait(seconds)

    def _run(
        self,
        steps: Sequence[Step[object]],
        is_forced: IsForced,
        stop_on: ErrorTypes,
        tracker: Tracker | None,
    ) -> list[StepResult | None]:
        results: list[StepResult | None] = [*self._find(steps, is_forced)]
        # A step that this run has done already gets no second task.
        new = [
            i for i, s in enumerate(steps) if not (results[i] and StepId.of(s) in self.log.steps)
        ]
        if new:
            own_steps, own_results = [steps[i] for i in new], [results[i] for i in new]
            self._run_jobs(own_steps, own_results, is_forced, stop_on, tracker)
            for index, result in zip(new, own_results, strict=True):
                results[index] = result
        return results

    def _run_jobs(
        self,
        steps: Sequence[Step[object]],
        results: list[StepResult | None],
        is_forced: IsForced,
        stop_on: ErrorTypes,
        tracker: Tracker | None,
    ) -> None:
        """Fill in the missing results. With a tracker, the cached steps get jobs too."""
        progress = current_progress()
        progress.on_cancel(self.workers.close)
        missing = [index for index, result in enumerate(results) if not result]
        self._check_space([steps[index] for index in missing])
        for step in steps:
            progress.expect(step.group, step.size)
        for step in (step for step, result in zip(steps, results, strict=True) if result):
            progress.finish(step.group, step.size, built=False)
        total = max(1, sum(steps[index].size for index in missing))

        def start(quiet: bool, step: Step[object], watch: AttemptMonitor) -> Future[FinishedStep]:
            cores = max(1, round(self.workers.size * step.size / total))
            alone = len(steps) == 1
            request = Request(step, self.store, is_forced(step), alone, quiet, cores, total)
            return self._attempts.start(partial(self.workers.run, request, watch))

        groups = in_tasks(steps, results) if tracker is not None else [[i] for i in missing]
        largest = max((len(group) for group in groups if not results[group[0]]), default=0)
        started: list[tuple[Job, Future[Any]]] = []
        finished: SimpleQueue[Future[Any]] = SimpleQueue()
        running = 0
        for group in groups:
            stop = False
            while running >= self._jobs_at_once(largest):
                running -= 1
                stop |= isinstance(_error_of(finished.get()), stop_on)
            if stop:
                break
            own_steps, own_results = [steps[i] for i in group], [results[i] for i in group]
            settings = settings_for(own_steps[0].group, self._tasks)
            own_start = partial(start, len(group) > 1)
            job = Job(own_steps, own_results, settings, own_start, progress, stop_on)
            future = self._run_on_thread(job) if tracker is None else tracker(job)
            future.add_done_callback(finished.put)
            started.append((job, future))
            running += 1
        for group, (job, future) in zip(groups, started, strict=False):
            error = _error_of(future)
            # An error that no step raised is the tracker's own, and fails all of the job's steps.
            from_steps = error is None or any(isinstance(r, Exception) for r in job.results)
            for index, result in zip(group, job.results, strict=True):
                results[index] = result if from_steps else error

    def _jobs_at_once(self, steps_per_job: int) -> int:
        if steps_per_job <= 1:
            return self.workers.size if steps_per_job else _CACHED_AT_ONCE
        return self.workers.size // steps_per_job + 2  # The next group starts as one runs out.

    def _run_on_thread(self, job: Job) -> Future[Any]:
        def with_retries() -> object:
            for delay in job.settings.pauses:
                try:
                    return job.attempt()
                except TransientError:
                    self.pause(delay)
            return job.attempt()

        return self._jobs.start(with_retries)

    def _check_space(self, missing: Sequence[Step[object]]) -> None:
        needed = sum(step.space for step in missing)
        if needed and (free := self.store.backend.free_space()) is not None and needed > free:
            raise StoreError(
                f"{self.store}: the run needs at least {needed / 1e6:,.0f} MB more, and the disk "
                f"has {free / 1e6:,.0f} MB free. Free some space, or name another --store."
            )


def _error_of(future: Future[Any]) -> Exception | None:
    try:
        future.result()
    except Exception as error:
        return error
    return None
