"""One named task for each kind of step. A task holds no work: it hands its step to a worker."""

import sys
from collections.abc import Callable
from typing import Any

from prefect import Task, get_run_logger
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.states import Completed

from tokenmill.errors import TransientError
from tokenmill.runner import Job
from tokenmill.steps import Done

StageTask = Task[[Callable[[], Done]], Done | State[Done]]


_NAMES = {"load": "load-tokenizer", "train": "train-tokenizer"}


def _attempt(attempt: Callable[[], Done]) -> Done | State[Done]:
    done = attempt()
    if not done.built:
        return Completed(name="Cached", data=done, message=f"Version {done.artifact.version}")
    get_run_logger().info("Built version %s", done.artifact.version)
    return done


def _may_pass(_task: object, _run: object, state: State[Any]) -> bool:
    return isinstance(state.data, TransientError)


def task_for(job: Job) -> StageTask:
    """A task is named after its step's kind, and each of its runs after the step."""
    step = job.step
    name = _NAMES.get(step.kind, step.kind)
    return Task(
        _attempt,
        name=name,
        description=sys.modules[type(step).__module__].__doc__,
        # Prefect formats a run's name, so braces in a user's label are doubled.
        task_run_name=f"{name} {step.label}".strip().replace("{", "{{").replace("}", "}}"),
        retries=job.settings.retries,
        retry_delay_seconds=job.settings.pauses or None,
        retry_condition_fn=_may_pass,
        # The store is the only cache. Prefect's own would say Cached after the files were gone.
        cache_policy=NO_CACHE,
        persist_result=False,
    )
