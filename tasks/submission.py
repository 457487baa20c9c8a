"""Runs a stage's steps as Prefect tasks."""

from collections.abc import Sequence
from typing import Any, TypeVar, cast

from prefect.futures import PrefectFuture

from tokenmill.attempts import Job
from tokenmill.runner import Pending, Runner
from tokenmill.steps import Done, Step
from tokenmill.tasks.stages import task_for
from tokenmill.tasks.watching import RunWatch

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
