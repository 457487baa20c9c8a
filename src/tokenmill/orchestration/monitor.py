"""A run's progress and its workers' output, in Prefect's UI, and the UI's Cancel button."""

import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import Self, cast
from uuid import UUID

from prefect import get_run_logger
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate
from prefect.client.schemas.objects import FlowRun
from prefect.context import FlowRunContext

from tokenmill.core.progress import Progress, current_progress
from tokenmill.core.urls import without_secrets
from tokenmill.orchestration.watchdog import current_watchdog

_POLL_SECONDS = 2.0


class RunMonitor(Progress):
    """Also passes progress on to the current display. Its own thread talks to the server."""

    def __init__(self) -> None:
        self.cancelled = False
        self._display, context = current_progress(), FlowRunContext.get()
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
        self._ended.set()
        if error is None or issubclass(error, Exception):
            self._thread.join(5 * _POLL_SECONDS)
        elif watchdog := current_watchdog.get():
            watchdog.interrupted = True
        if error is None and (steps := self._steps.total()):
            self._show(100.0, f"Progress: {steps} of {steps} steps")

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
                self._show(round(100 * min(share, 1), 1), f"Progress of {stage}: {steps}")
            # Prefect ends a deployment's process itself, but nothing watches a local run.
            if self._run and self._run.deployment_id is None and self._is_cancelled(self._run):
                self.cancelled = True
                for stop in list(self._stops):
                    stop()

    def _is_cancelled(self, run: FlowRun) -> bool:
        with suppress(Exception):  # A server that is away for a moment must not stop the work.
            state = self._client.read_flow_run(run.id).state
            return state is not None and (state.is_cancelling() or state.is_cancelled())
        return False

    def _show(self, percent: float, description: str) -> None:
        if self._run is None or self._shown == (percent, description):
            return
        with suppress(Exception):
            if self._artifact:
                change = ArtifactUpdate(data=percent, description=description)
                self._client.update_artifact(self._artifact, change)
            else:
                first = ArtifactCreate(
                    type="progress", data=percent, description=description, flow_run_id=self._run.id
                )
                self._artifact = self._client.create_artifact(first).id
            self._shown = percent, description
