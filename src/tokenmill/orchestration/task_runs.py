"""Makes a Prefect task run of each step. A task does no work itself: workers do."""

import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from typing import Any, Concatenate, ParamSpec, TypeVar, cast
from uuid import UUID

from prefect import Task, get_client, get_run_logger
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import FlowRun, State
from prefect.context import FlowRunContext, TaskRunContext
from prefect.exceptions import TerminationSignal
from prefect.runtime import flow_run
from prefect.states import Cancelled, Completed
from prefect.transactions import Transaction, get_transaction

from tokenmill.core.errors import StoppedError, TransientError
from tokenmill.core.progress import current_progress, reporting_to
from tokenmill.core.results import Result
from tokenmill.core.text import some
from tokenmill.core.urls import without_secrets
from tokenmill.evaluation.stage import GateError
from tokenmill.execution.jobs import Job
from tokenmill.execution.run import Run, current_run, running
from tokenmill.execution.steps import FinishedStep
from tokenmill.execution.workspace import RunOptions, open_run
from tokenmill.orchestration.artifacts import show_result
from tokenmill.orchestration.monitor import STOPPED, RunMonitor
from tokenmill.orchestration.private import ignoring_pause, leave_transaction
from tokenmill.store import Store
from tokenmill.tokenizer.load.step import LoadStep

P = ParamSpec("P")
R = TypeVar("R")

_TASK_NAMES = {"load": "load-tokenizer", "train": "train-tokenizer"}
_FILES_SHOWN = 10


def call_tracked(function: Callable[..., R], /, *args: Any, **keys: Any) -> R:
    """Call a function of tokenmill's Python API in a task, with a task run for each of its steps.

    It joins the run of tokenmill's flow. In a user's own flow, it has a run to itself.
    """
    options = {name: keys[name] for name in RunOptions.__annotations__ if name in keys}
    given = [*args, *keys.values()]
    exports = keys.get("exports")
    inputs = [*given, *(exports if isinstance(exports, list | tuple) else ())]
    enclosing = current_run.get()
    with open_run(function.__name__, options, *inputs) as opened, tracking(opened) as run:
        result = _shown(run, partial(function, *args, **keys))
        if not enclosing or run.runner is not enclosing.runner:
            for warning in run.runner.log.warnings:
                current_progress().warn(warning)
    return result


def call_in_run(stage: Callable[Concatenate[Run, P], R], /, *args: P.args, **keys: P.kwargs) -> R:
    """Call a stage in a task, with the run of the enclosing flow as its first argument."""
    with open_run(stage.__name__, {}) as opened, tracking(opened) as run:
        return _shown(run, partial(stage, run, *args, **keys))


@contextmanager
def tracking(run: Run, topic: str | None = None) -> Iterator[Run]:
    """Yield the run with a tracker, which makes each of its steps a task run.

    Args:
        topic: What the keys of its artifacts begin with. Unset: the name of the flow.
    """
    if run.tracker:
        yield run
        return
    record = context.flow_run if (context := FlowRunContext.get()) else None
    first_attempt = record.start_time if record and record.run_count > 1 else None
    scheduled = bool(record and _is_scheduled(record))
    # These threads are our own, since a flow's task runner may have none free, or use processes.
    threads = ThreadPoolExecutor(sys.maxsize, "tokenmill-task")
    tracker = _TaskTracker(topic, threads, run.store)
    tracked = replace(run, tracker=tracker, scheduled=scheduled, first_attempt=first_attempt)
    with tracker, reporting_to(tracker), threads, running(tracked):
        try:
            yield tracked
        except BaseException as error:
            run.runner.close()  # The threads wait for their steps.
            if isinstance(error, Exception):
                tracker.raise_if_cancelled()
            raise


def _shown(run: Run, stage: Callable[[], R]) -> R:
    """Call a stage and show its result in the UI. Its task ends as Cached if it built nothing."""
    monitor = cast(RunMonitor, run.tracker)
    try:
        monitor.raise_if_cancelled()  # A stage may replace files outside the store.
        result = stage()
    except GateError as error:
        show_result(monitor, error.evaluation)
        raise
    except (StoppedError, TerminationSignal, KeyboardInterrupt):
        if context := TaskRunContext.get():
            monitor.stopped_tasks.append(context.task_run)
        raise
    if isinstance(result, Result):
        show_result(monitor, result)
    built_nothing = not any(step.built for step in run.log.steps.values())
    transaction = get_transaction()
    if getattr(result, "cached", built_nothing) and isinstance(transaction, Transaction):
        transaction.commit()  # Prefect names a task Cached if its transaction is committed already.
    return result


def _is_scheduled(record: FlowRun) -> bool:
    """Return whether a schedule or an automation started a flow run, or the flow that called it."""
    if record.parent_task_run_id:
        with get_client(sync_client=True) as client:
            record = client.read_flow_run(UUID(flow_run.root_flow_run_id))
    by_automation = record.created_by and record.created_by.type == "AUTOMATION"
    return record.auto_scheduled or bool(by_automation)


class _TaskTracker(RunMonitor):
    """A run's monitor that also starts each of its jobs as a task run."""

    def __init__(self, topic: str | None, threads: ThreadPoolExecutor, store: Store) -> None:
        super().__init__(topic)
        self._threads, self._store = threads, store
        self._producers: dict[str, State[Any]] = {}
        """The task run that gave each version. The UI draws its graph from these."""

    def __call__(self, job: Job) -> Future[Any]:
        for step in job.steps:
            if isinstance(step, LoadStep):
                self.resolved(step.label, step.origin.release)
        return self._threads.submit(copy_context().run, self._run_task, job)

    def _run_task(self, job: Job) -> None:
        leave_transaction()
        producers = (self._producers.get(version) for step in job.steps for version in step.needs)
        upstream = list({id(state): state for state in producers if state is not None}.values())
        # Prefect does not look inside a partial, but it would visit every field of a step.
        attempt = partial(_attempt_with_log, job, self._store)
        with ignoring_pause():  # The monitor stops the workers, as it does for Cancel.
            state = _task_for(job, self.latest)(attempt, return_state=True, wait_for=upstream)
        if state.is_cancelled():
            raise StoppedError
        state.result()
        versions = [
            result.artifact.version for result in job.results if isinstance(result, FinishedStep)
        ]
        self._producers |= dict.fromkeys(versions, state)


def _task_for(
    job: Job, latest: dict[str, str]
) -> Task[[Callable[[], list[FinishedStep]]], str | State[str]]:
    """Return a task named after the job's kind of step. Its run is named after the steps."""
    step, *others = job.steps
    label = f"{step.label} to {others[-1].label}" if others else step.label
    label = latest.get(label, label)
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
        cache_policy=NO_CACHE,
        persist_result=False,
    )


def _attempt(attempt: Callable[[], list[FinishedStep]]) -> str | State[str]:
    try:
        results = attempt()
    except StoppedError:
        return Cancelled(message=STOPPED)
    first = results[0].artifact.version
    made = f"version {first}" if len(results) == 1 else f"{len(results):,} steps"
    if not any(done.built for done in results):
        return Completed(name="Cached", data=made, message=made.capitalize())
    return made


def _attempt_with_log(job: Job, store: Store) -> list[FinishedStep]:
    """Try the job once, and log the files that it reads and writes."""
    due = [
        step
        for step, old in zip(job.steps, job.results, strict=True)
        if not isinstance(old, FinishedStep)
    ]
    if reads := [without_secrets(file) for step in due for file in step.reads]:
        get_run_logger().info("Reading %s", some(reads, _FILES_SHOWN))
    results = job.attempt()
    if built := [done.artifact for done in results if done.built]:
        files = [str(store.address(f)) for artifact in built for f in artifact.files.values()]
        get_run_logger().info("Wrote %s", some(files, _FILES_SHOWN) or "no file to the store")
    return results


def _is_transient(_task: object, _run: object, state: State[Any]) -> bool:
    return isinstance(state.data, TransientError)
