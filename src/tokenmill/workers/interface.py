"""All that a run asks of the place where its steps run."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol, TypeVar

from tokenmill.steps import Done
from tokenmill.workers.messages import Order

T = TypeVar("T")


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

    def run(self, order: Order, watch: Watch) -> Done: ...

    def call(self, errand: Callable[[], T]) -> T:
        """Have a picklable function read a file, near its bytes. It gives a small answer."""

    def require(self, paths: Iterable[str]) -> None:
        """Steps will read these files of this machine, so every worker has to see them."""

    def close(self) -> None:
        """Stop whatever is still running."""
