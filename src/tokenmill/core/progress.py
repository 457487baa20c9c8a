"""How a run reports its progress to a display."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class Progress:
    """Shows nothing but warnings. A display overrides what it shows. Any thread may call it."""

    def expect(self, stage: str, size: int) -> None:
        """The stage has one more step, of `size` bytes."""

    def advance(self, stage: str, size: int) -> None:
        """A running step has done `size` more bytes."""

    def finish(self, stage: str, rest: int, *, built: bool) -> None:
        """A step is done, with `rest` bytes that it had not reported."""

    def retry(self, stage: str, lost: int, error: Exception) -> None:
        """An attempt failed after `lost` bytes."""

    def log(self, stage: str, line: str) -> None:
        """The worker of a running step has printed a line."""

    def say(self, message: str) -> None:
        """Something slow that is not a step has started."""

    def warn(self, message: str) -> None:
        """Show a warning of a function that was called from Python, and so has no summary."""
        logging.getLogger("tokenmill").warning("%s", message)

    def on_cancel(self, stop: Callable[[], None]) -> None:
        """Call `stop` if the user cancels the run from this display."""

    def raise_if_cancelled(self) -> None:
        """Raise StoppedError if the user has cancelled. Called before what cannot be undone."""


_current: ContextVar[Progress] = ContextVar("progress")


def current_progress() -> Progress:
    return _current.get(Progress())


@contextmanager
def reporting_to(progress: Progress) -> Iterator[None]:
    """Send all progress inside the block to this display."""
    token = _current.set(progress)
    try:
        yield
    finally:
        _current.reset(token)
