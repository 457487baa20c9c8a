"""Watches a flow run: shows its progress and its workers' output, and stops it on request."""

import re
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import Self, cast
from uuid import UUID

from httpx import HTTPStatusError
from prefect import get_run_logger
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun, StateType, TaskRun
from prefect.client.schemas.sorting import FlowRunSort
from prefect.context import FlowRunContext
from prefect.exceptions import MissingContextError, ObjectNotFound
from prefect.states import Cancelled
from prefect.utilities.engine import emit_task_run_state_change_event

from tokenmill.core.digests import digest_of_value
from tokenmill.core.errors import StoppedError
from tokenmill.core.progress import Progress, current_progress
from tokenmill.core.urls import without_secrets
from tokenmill.orchestration.private import is_paused

STOPPED = "Its run was stopped or paused."
UNDER_WAY = "Progress of"
"""How the description of the progress begins, until the run ends."""
_POLL_SECONDS = 2.0


def as_key(name: str) -> str:
    """Return a name in the letters that Prefect allows in a key. Different names stay different."""
    plain = "-".join(re.findall("[a-z0-9]+", name.lower()))
    return name if plain == name else f"{plain}-{digest_of_value(name)[:6]}".lstrip("-")


def says_deleted(error: Exception) -> bool:
    """Return whether a request failed since its run is gone. A proxy's 404 has other words."""
    response = error.response if isinstance(error, HTTPStatusError) else None
    return bool(response and response.status_code == 404 and "flow run" in response.text.lower())


def is_cancelled() -> bool:
    """Ask the server whether the current flow run was cancelled, or it or its caller deleted."""
    context = FlowRunContext.get()
    if not (context and context.flow_run):
        return False
    with suppress(Exception):  # A server that is away for a moment must not stop the work.
        try:
            now = cast(SyncPrefectClient, context.client).read_flow_run(context.flow_run.id)
            is_called = context.flow_run.parent_task_run_id and not now.deployment_id
            has_lost_caller = bool(is_called and not now.parent_task_run_id)
            return has_lost_caller or now.state_type in (StateType.CANCELLING, StateType.CANCELLED)
        except ObjectNotFound as error:
            return says_deleted(error.http_exc)
    return False


class RunMonitor(Progress):
    """Shows progress in Prefect's UI, from a thread of its own, and on the current display too."""

    def __init__(self, topic: str | None = None) -> None:
        self._display, context = current_progress(), FlowRunContext.get()
        self.topic = topic or (context.flow.name if context and context.flow else "tokenmill")
        """What the keys of the run's artifacts begin with."""
        self.cancelled = False
        self.latest: dict[str, str] = {}
        """The release that each NAME@latest was found to be."""
        self.stopped_tasks: list[TaskRun] = []
        """The runs of the stages' tasks that were under way when the run was stopped."""
        self._ending = ""
        self._run = context.flow_run if context else None
        self._client = cast(SyncPrefectClient, context and context.client)
        self._lock = threading.Lock()
        self._stage = ""
        self._steps: Counter[str] = Counter()
        self._steps_done: Counter[str] = Counter()
        self._work: Counter[str] = Counter()
        self._work_done: Counter[str] = Counter()
        self._artifact: UUID | None = None
        self._shown: tuple[float, str] | None = None
        self._stops: set[Callable[[], None]] = set()
        self._ended = threading.Event()
        # Without the run's settings, the thread would make Prefect start a server of its own.
        watch = partial(copy_context().run, self._poll)
        self._thread = threading.Thread(target=watch, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        interrupted = error is not None and not issubclass(error, Exception)
        for task_run in self.stopped_tasks:
            _show_as_cancelled(task_run)
        self._ending = "Stopped" if interrupted or self.cancelled else "Failed" if error else ""
        if error and is_paused():
            self._ending = "Paused"
        self._ended.set()
        self._thread.join((2 if interrupted else 5) * _POLL_SECONDS)

    def resolved(self, reference: str, release: str) -> None:
        """Note which release a reference is, if it says `@latest`."""
        if release and reference.endswith("@latest") and reference not in self.latest:
            self.latest[reference] = release
            with suppress(MissingContextError):
                get_run_logger().info("%s is %s", reference, release)

    def check_cancelled(self) -> bool:
        """Return whether the run was cancelled, paused or deleted. A yes is remembered."""
        self.cancelled = self.cancelled or is_paused() or is_cancelled()
        return self.cancelled

    def raise_if_cancelled(self) -> None:
        if self.check_cancelled():
            raise StoppedError

    def on_cancel(self, stop: Callable[[], None]) -> None:
        self._stops.add(stop)

    def expect(self, stage: str, size: int) -> None:
        self._display.expect(stage, size)
        with self._lock:
            self._stage = stage
            self._steps[stage] += 1
            self._work[stage] += size + 1  # A step with no measure counts too.

    def advance(self, stage: str, size: int) -> None:
        self._display.advance(stage, size)
        with self._lock:
            self._work_done[stage] += size

    def finish(self, stage: str, rest: int, *, built: bool) -> None:
        self._display.finish(stage, rest, built=built)
        with self._lock:
            self._steps_done[stage] += 1
            self._work_done[stage] += rest + 1

    def retry(self, stage: str, lost: int, error: Exception) -> None:
        self._display.retry(stage, lost, error)
        with self._lock:
            self._work_done[stage] -= lost

    def log(self, stage: str, line: str) -> None:
        self._display.log(stage, line)
        get_run_logger().info("%s", " ".join(map(without_secrets, line.split(" "))))

    def say(self, message: str) -> None:
        self._display.say(message)

    def warn(self, message: str) -> None:
        get_run_logger().warning("%s", message)

    def _poll(self) -> None:
        while not self._ended.wait(_POLL_SECONDS):
            with self._lock:
                stage = self._stage
                share = self._work_done[stage] / max(self._work[stage], 1)
                steps = f"{self._steps_done[stage]} of {self._steps[stage]} steps"
            if stage:
                self._show(round(100 * min(share, 1), 1), f"{UNDER_WAY} {stage}: {steps}")
            if self._run and self._run.deployment_id:
                with suppress(Exception):
                    _skip_repeats(self._client, self._run)
            if self.check_cancelled():
                for stop in list(self._stops):
                    stop()
        if total := self._steps.total():
            done = self._steps_done.total()
            start = f"{self._ending} in {self._stage}" if self._ending else "Progress"
            percent = round(100 * done / total, 1) if self._ending else 100.0
            self._show(percent, f"{start}: {done} of {total} steps")

    def _show(self, percent: float, description: str) -> None:
        if self._run is None or self._shown == (percent, description):
            return
        with suppress(Exception):
            if self._artifact:
                change = ArtifactUpdate(data=percent, description=description)
                self._client.update_artifact(self._artifact, change)
            else:
                first = ArtifactCreate(
                    key=f"{as_key(self.topic)}-progress",
                    type="progress",
                    data=percent,
                    description=description,
                    flow_run_id=self._run.id,
                )
                self._artifact = self._client.create_artifact(first).id
            self._shown = percent, description


def _show_as_cancelled(task_run: TaskRun) -> None:
    """Report a task as Cancelled. Prefect calls one Failed or Crashed if a stop is raised in it."""
    if task_run.state and task_run.state.is_final():
        emit_task_run_state_change_event(task_run, task_run.state, Cancelled(message=STOPPED))


def _skip_repeats(client: SyncPrefectClient, running: FlowRun) -> None:
    """Cancel each waiting scheduled run that repeats the running one, or one that waits longer.

    Prefect either queues every run that finds its deployment busy, or cancels every one. Ours are
    queued, so that none that a person started is lost, and the run under way thins out the rest.
    """
    waiting = {
        "deployment_id": {"any_": [running.deployment_id]},
        "state": {"name": {"any_": ["AwaitingConcurrencySlot"]}},
    }
    covered = [running.parameters]
    for run in client.read_flow_runs(
        flow_run_filter=FlowRunFilter.model_validate(waiting),
        sort=FlowRunSort.EXPECTED_START_TIME_ASC,
    ):
        if run.auto_scheduled and run.parameters in covered and not _was_retried(client, run):
            message = f"Skipped: it was due while {running.name} still ran."
            client.set_flow_run_state(run.id, Cancelled(name="Skipped", message=message))
        else:
            covered.append(run.parameters)


def _was_retried(client: SyncPrefectClient, run: FlowRun) -> bool:
    return any(state.is_final() for state in client.read_flow_run_states(run.id))
