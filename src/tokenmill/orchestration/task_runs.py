"""One named task for each kind of step. A task holds no work: it hands its steps to workers."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from prefect import Task, get_run_logger
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.futures import PrefectFuture
from prefect.states import Completed

from tokenmill.core.errors import TransientError
from tokenmill.execution.attempts import Job
from tokenmill.execution.runner import Pending, Runner
from tokenmill.execution.steps import Done, Step
from tokenmill.orchestration.monitor import RunWatch

StageTask = Task[[Callable[[], list[Done]]], str | State[str]]


_NAMES = {"load": "load-tokenizer", "train": "train-tokenizer"}


def _attempt(attempt: Callable[[], list[Done]]) -> str | State[str]:
    ends = attempt()
    made = f"version {ends[0].artifact.version}" if len(ends) == 1 else f"{len(ends):,} steps"
    if not any(done.built for done in ends):
        return Completed(name="Cached", data=made, message=made.capitalize())
    get_run_logger().info("Built %s", made)
    return made


def _may_pass(_task: object, _run: object, state: State[Any]) -> bool:
    return isinstance(state.data, TransientError)


def task_for(job: Job) -> StageTask:
    """A task is named after its step's kind, and each of its runs after its steps."""
    step, *others = job.steps
    label = f"{step.label} to {others[-1].label}" if others else step.label
    name = _NAMES.get(step.kind, step.kind)
    return Task(
        _attempt,
        name=name,
        description=sys.modules[type(step).__module__].__doc__,
        # Prefect formats a run's name, so braces in a user's label are doubled.
        task_run_name=f"{name} {label}".strip().replace("{", "{{").replace("}", "}}"),
        retries=job.settings.retries,
        retry_delay_seconds=job.settings.pauses or None,
        retry_condition_fn=_may_pass,
        # The store is the only cache. Prefect's own would say Cached after the files were gone.
        cache_policy=NO_CACHE,
        persist_result=False,
    )


T = TypeVar("T")


class TaskSubmitter:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._submitted: list[tuple[Job, PrefectFuture[Any]]] = []
        self._makers: dict[str, PrefectFuture[Any]] = {}
        """The task run that gave each version, from which the UI's graph is drawn."""
        if isinstance(runner.progress, RunWatch):
            runner.progress.on_cancel(runner.pool.close)

    def __call__(self, steps: Sequence[Step[T]], /) -> list[T]:
        self._note_makers()
        return self._runner.build(steps, self._submit)

    def try_each(self, steps: Sequence[Step[T]], /) -> list[T | Exception]:
        self._note_makers()
        return self._runner.try_each(steps, self._submit)

    def _note_makers(self) -> None:
        for job, future in self._submitted:
            versions = [end.artifact.version for end in job.ends if isinstance(end, Done)]
            if len(versions) == len(job.ends):  # Prefect would start nothing after a failed task.
                self._makers |= dict.fromkeys(versions, future)
        self._submitted.clear()

    def _submit(self, job: Job) -> Pending:
        makers = (self._makers.get(version) for step in job.steps for version in step.needs)
        needs = {id(maker): maker for maker in makers if maker is not None}
        # A bound method is opaque to Prefect, which would walk all through a step.
        future = task_for(job).submit(job.attempt, return_state=False, wait_for=[*needs.values()])
        self._submitted.append((job, future))
        return cast(Pending, future)
