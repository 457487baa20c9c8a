"""How a run tells whoever is watching what it is doing."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class Progress:
    """Ignores everything: a display overrides what it shows. Calls come from several threads."""

    def expect(self, stage: str, size: int) -> None:
        """The stage has one more step, of `size` bytes."""

    def advance(self, stage: str, size: int) -> None:
        """A step that is building has done `size` more bytes."""

    def finish(self, stage: str, rest: int, *, built: bool) -> None:
        """A step is done, with `rest` bytes that it had not reported."""

    def retry(self, stage: str, lost: int, error: Exception) -> None:
        """An attempt failed after `lost` bytes."""

    def log(self, stage: str, line: str) -> None:
        """The worker of a step that is building has printed a line."""

    def say(self, message: str) -> None:
        """Something slow is under way that is not a step."""


_current: ContextVar[Progress] = ContextVar("progress")


def current_progress() -> Progress:
    return _current.get(Progress())


@contextmanager
def reporting_to(progress: Progress) -> Iterator[None]:
    """A flow's parameters must fit a form, so the display reaches it through the context."""
    token = _current.set(progress)
    try:
        yield
    finally:
        _current.reset(token)
