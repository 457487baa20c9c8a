"""The interface between a run and its workers, which are local processes or a cluster."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeVar

from tokenmill.core.errors import TokenmillError
from tokenmill.execution.steps import FinishedStep, Step
from tokenmill.store import Store

LOCAL = "local"


T = TypeVar("T")


@dataclass(frozen=True)
class Request:
    """One attempt at one step, as a worker receives it."""

    step: Step[object]
    store: Store
    force: bool
    alone: bool
    """Whether no other step runs beside this one, which may then use a thread for each worker."""
    quiet: bool = False
    """Whether the step is one of a large group, whose log need not say where each step ran."""
    cores: int = 1
    """The step's share of the workers, by its size among the steps that are built with it."""
    total_size: int = 0
    """The size of all those steps, with this one."""

    @property
    def title(self) -> str:
        """The step's name in error messages."""
        return f"{self.step.group} {self.step.label}".strip()


class AttemptMonitor(NamedTuple):
    """The progress callbacks and the time limit of one attempt."""

    advance: Callable[[int], None]
    """The callback for progress. It takes the number of bytes done since the last call."""
    log: Callable[[str], None]
    """The callback for each line that the worker prints."""
    timeout: float | None


class Workers(Protocol):
    """Runs steps. It is thread-safe, and starts or connects to nothing until there is work."""

    @property
    def size(self) -> int:
        """How many requests may run at once. It can change during a run."""

    def run(self, request: Request, monitor: AttemptMonitor) -> FinishedStep:
        """Build one step, and return a reference to its artifact."""

    def call(self, function: Callable[[], T]) -> T:
        """Run a picklable function that reads a file, and return its result, which is small."""

    def require(self, paths: Iterable[str]) -> None:
        """Check that every worker sees these local paths, which steps will read."""

    def close(self) -> None:
        """Stop whatever is still running."""


@dataclass(frozen=True)
class Advanced:
    """A worker process's message that `size` more bytes are done."""

    size: int


@dataclass(frozen=True)
class Failed:
    """A worker process's message that its step raised an error."""

    error: TokenmillError
    traceback: str
