"""A run's progress and its workers' output, in Prefect's UI, and the UI's Cancel button."""

import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import Self
from uuid import UUID

from prefect import get_run_logger
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate
from prefect.client.schemas.objects import FlowRun

from tokenmill.core.progress import Progress
from tokenmill.core.urls import without_secrets

_EVERY = 2.0


class RunWatch(Progress):
    """Passes everything on to `display`. A thread of its own talks to the server."""

    def __init__(self, display: Progress, run: FlowRun, client: SyncPrefectClient) -> None:
        self.cancelled = False
        self._display, self._run, self._client = display, run, client
        self._lock = threading.Lock()
        self._stage = ""
        self._steps: Counter[str] = Counter()
        self._steps_done: Counter[str] = Counter()
        self._work: Counter[str] = Counter()
        self._work_done: Counter[str] = Counter()
        self._artifact: UUID | None = None
        self._shown: tuple[float, str] | None = None
        self._stops: list[Callable[[], None]] = []
        self._ended = threading.Event()
        # Without the run's settings, the thread would make Prefect start a server of its own.
        watch = partial(copy_context().run, self._keep_watch)
        self._thread = threading.Thread(target=watch, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, fault: object, *_: object) -> None:
        self._ended.set()
        self._thread.join(5 * _EVERY)
        if fault is None:
            steps = self._steps.total()
            self._show(100.0, f"Progress: {steps} of {steps} steps")

    def on_cancel(self, stop: Callable[[], None]) -> None:
        self._stops.append(stop)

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

    def _keep_watch(self) -> None:
        while not self._ended.wait(_EVERY):
            with self._lock:
                stage = self._stage
                share = self._work_done[stage] / max(self._work[stage], 1)
                steps = f"{self._steps_done[stage]} of {self._steps[stage]} steps"
            if stage:
                self._show(round(100 * min(share, 1), 1), f"Progress of {stage}: {steps}")
            # Prefect ends a deployment's process itself, but nothing watches a local run.
            if self._run.deployment_id is None and self._is_cancelled():
                self.cancelled = True
                for stop in self._stops:
                    stop()

    def _is_cancelled(self) -> bool:
        with suppress(Exception):  # A server that is away for a moment must not stop the work.
            state = self._client.read_flow_run(self._run.id).state
            return state is not None and (state.is_cancelling() or state.is_cancelled())
        return False

    def _show(self, percent: float, words: str) -> None:
        if self._shown == (percent, words):
            return
        with suppress(Exception):
            if self._artifact:
                change = ArtifactUpdate(data=percent, description=words)
                self._client.update_artifact(self._artifact, change)
            else:
                first = ArtifactCreate(
                    type="progress", data=percent, description=words, flow_run_id=self._run.id
                )
                self._artifact = self._client.create_artifact(first).id
            self._shown = percent, words
