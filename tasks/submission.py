"""Runs a stage's steps as Prefect tasks."""

from collections.abc import Sequence
from typing import Any, TypeVar, cast

from prefect.futures import PrefectFuture
from tokenmill.tasks.stages import StageTask

from tokenmill.runner import Job, Pending, Runner
from tokenmill.steps import Done, Step

T = TypeVar("T")


class TaskSubmitter:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._makers: dict[str, PrefectFuture[Any]] = {}
        """The task run that gave each version, from which the UI's graph is drawn."""

    def __call__(self, task: StageTask, steps: Sequence[Step[T]]) -> list[T]:
        futures: list[PrefectFuture[Any]] = []

        def submit(job: Job) -> Pending:
            # Prefect formats a run's name, so braces in a user's label are doubled.
            name = f"{task.name} {job.step.label}".strip().replace("{", "{{").replace("}", "}}")
            needs = [self._makers[v] for v in dict.fromkeys(job.step.needs) if v in self._makers]
            # A bound method is opaque to Prefect, which would walk all through a step.
            futures.append(
                task.with_options(task_run_name=name).submit(
                    job.attempt, return_state=False, wait_for=needs
                )
            )
            return cast(Pending, futures[-1])

        results = self._runner.build(steps, submit)
        for future in futures:
            self._makers[cast(Done, future.result()).artifact.version] = future
        return results
