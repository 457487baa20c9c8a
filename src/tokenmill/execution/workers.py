"""All that a run asks of the place where its steps run."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeVar

from tokenmill.core.errors import TokenmillError
from tokenmill.execution.steps import Done, Step
from tokenmill.store import Store

T = TypeVar("T")


@dataclass(frozen=True)
class Request:
    step: Step[object]
    store: Store
    force: bool
    alone: bool
    """No other step runs beside it, so it may use a thread for each worker."""
    quiet: bool = False
    """It is one of a large group, whose log need not say where each step ran."""


class Watch(NamedTuple):
    advance: Callable[[int], None]
    log: Callable[[str], None]
    """Takes each line that the worker prints."""
    timeout: float | None


class Workers(Protocol):
    """Thread-safe. Nothing is started, and no cluster is called, until there is work."""

    @property
    def size(self) -> int:
        """How many orders the caller may keep in flight. It may change."""

    def run(self, request: Request, watch: Watch) -> Done: ...

    def call(self, function: Callable[[], T]) -> T:
        """Have a picklable function read a file, near its bytes. It gives a small answer."""

    def require(self, paths: Iterable[str]) -> None:
        """Steps will read these files of this machine, so every worker has to see them."""

    def close(self) -> None:
        """Stop whatever is still running."""


@dataclass(frozen=True)
class Advanced:
    size: int


@dataclass(frozen=True)
class Failed:
    error: TokenmillError
    traceback: str
