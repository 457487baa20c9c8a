"""Runs a stage's steps as Prefect tasks."""

from collections.abc import Sequence
from typing import Any, TypeVar, cast

from prefect.futures import PrefectFuture

from tokenmill.runner import Job, Pending, Runner
from tokenmill.steps import Step
from tokenmill.tasks.stages import task_for
from tokenmill.tasks.watching import RunWatch

T = TypeVar("T")


class TaskSubmitter:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._unsettled: dict[str, PrefectFuture[Any]] = {}
        self._makers: dict[str, PrefectFuture[Any]] = {}
        """The task run that gave each version, from which the UI's graph is drawn."""
        if isinstance(runner.progress, RunWatch):
            runner.progress.on_cancel(runner.pool.close)

    def __call__(self, steps: Sequence[Step[T]], /) -> list[T]:
        return self._runner.build(steps, self._submit)

    def try_each(self, steps: Sequence[Step[T]], /) -> list[T | Exception]:
        return self._runner.try_each(steps, self._submit)

    def _submit(self, job: Job) -> Pending:
        versions = self._runner.versions
        for key in [key for key in self._unsettled if key in versions]:
            self._makers[versions[key]] = self._unsettled.pop(key)
        needs = [self._makers[v] for v in dict.fromkeys(job.step.needs) if v in self._makers]
        # A bound method is opaque to Prefect, which would walk all through a step.
        future = task_for(job).submit(job.attempt, return_state=False, wait_for=needs)
        self._unsettled[job.step.key] = future
        return cast(Pending, future)
