"""One named task for each kind of step. A task holds no work: it hands its steps to workers."""

import sys
from collections.abc import Callable
from typing import Any

from prefect import Task, get_run_logger
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.states import Completed

from tokenmill.attempts import Job
from tokenmill.errors import TransientError
from tokenmill.steps import Done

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
