"""Steps and stages as Prefect task runs. A task does no work itself: workers do."""

import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from prefect import Task, get_run_logger
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.states import Completed
from prefect.transactions import BaseTransaction, TransactionState, get_transaction

from tokenmill.core.errors import TransientError
from tokenmill.core.progress import reporting_to
from tokenmill.evaluation.gates import GateError
from tokenmill.execution.attempts import Job
from tokenmill.execution.runner import current_tracker, tracked_by
from tokenmill.execution.steps import Done
from tokenmill.execution.workspace import StageResult
from tokenmill.orchestration.artifacts import show_result
from tokenmill.orchestration.monitor import RunMonitor
from tokenmill.pipeline.release import RunResult

P = ParamSpec("P")
R = TypeVar("R", bound=StageResult | RunResult)

_TASK_NAMES = {"load": "load-tokenizer", "train": "train-tokenizer"}
# The store is the only cache. Prefect's own would say Cached after the files were gone.
_NO_CACHE: dict[str, Any] = {"cache_policy": NO_CACHE, "persist_result": False}


def stage_task(stage: Callable[P, R]) -> Task[P, R]:
    """Return a task that runs a stage function, with a task run beneath it for each step."""

    @wraps(stage)
    def run_stage(*args: P.args, **kwargs: P.kwargs) -> R:
        with steps_as_task_runs():
            try:
                result = stage(*args, **kwargs)
            except GateError as error:
                show_result(error.evaluation)
                raise
        show_result(result)
        if result.cached and (transaction := get_transaction()):
            transaction.state = TransactionState.COMMITTED  # Prefect then names the state Cached.
        return result

    description = (stage.__doc__ or "").partition("\n")[0]
    name = stage.__name__
    return Task(run_stage, name=name, task_run_name=name, description=description, **_NO_CACHE)


@contextmanager
def steps_as_task_runs() -> Iterator[RunMonitor | None]:
    """Make each step in the block a task run. Yields None inside another such block."""
    if current_tracker.get():
        yield None
        return
    # These threads are our own, since a flow's task runner may have none free, or use processes.
    with (
        RunMonitor() as monitor,
        reporting_to(monitor),
        ThreadPoolExecutor(sys.maxsize, "tokenmill-task") as threads,
        tracked_by(_TaskTracker(threads)),
    ):
        yield monitor


class _TaskTracker:
    def __init__(self, threads: ThreadPoolExecutor) -> None:
        self._threads = threads
        self._producers: dict[str, State[Any]] = {}
        """The task run that gave each version. The UI draws its graph from these."""

    def __call__(self, job: Job) -> Future[Any]:
        return self._threads.submit(copy_context().run, self._run, job)

    def _run(self, job: Job) -> None:
        # In its stage's transaction, one failed shard would mark the finished ones RolledBack.
        BaseTransaction.__var__.set(None)  # type: ignore[arg-type]
        producers = (self._producers.get(version) for step in job.steps for version in step.needs)
        upstream = list({id(state): state for state in producers if state is not None}.values())
        # Prefect does not look inside a bound method, but it would visit every field of a step.
        state = _task_for(job)(job.attempt, return_state=True, wait_for=upstream)
        state.result()
        versions = [result.artifact.version for result in job.results if isinstance(result, Done)]
        self._producers |= dict.fromkeys(versions, state)


def _task_for(job: Job) -> Task[[Callable[[], list[Done]]], str | State[str]]:
    """Return a task named after the job's kind of step. Its run is named after the steps."""
    step, *others = job.steps
    label = f"{step.label} to {others[-1].label}" if others else step.label
    name = _TASK_NAMES.get(step.kind, step.kind)
    return Task(
        _attempt,
        name=name,
        description=sys.modules[type(step).__module__].__doc__,
        # Prefect formats a run's name, so braces in a user's label are doubled.
        task_run_name=f"{name} {label}".strip().replace("{", "{{").replace("}", "}}"),
        retries=job.settings.retries,
        retry_delay_seconds=job.settings.pauses or None,
        retry_condition_fn=_is_transient,
        **_NO_CACHE,
    )


def _attempt(attempt: Callable[[], list[Done]]) -> str | State[str]:
    results = attempt()
    first = results[0].artifact.version
    made = f"version {first}" if len(results) == 1 else f"{len(results):,} steps"
    if not any(done.built for done in results):
        return Completed(name="Cached", data=made, message=made.capitalize())
    get_run_logger().info("Built %s", made)
    return made


def _is_transient(_task: object, _run: object, state: State[Any]) -> bool:
    return isinstance(state.data, TransientError)
