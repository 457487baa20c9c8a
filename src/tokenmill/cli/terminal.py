"""The console that commands print to, and their progress on standard error."""

import sys
import threading
import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

from rich import filesize

from tokenmill.core.progress import Progress
from tokenmill.core.text import printable

if TYPE_CHECKING:
    from rich import progress as bars
    from rich.console import Console

_LOG_EVERY = 10


def console(*, stderr: bool = False) -> "Console":
    """Return a console that treats users' text as text, and never as markup."""
    from rich.console import Console

    made = Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)
    if not made.is_terminal:
        made.width = 200
    return made


@dataclass
class _StageProgress:
    """The steps and the bytes of one stage. A step adds one byte, so a bar ends with its last."""

    expected: int = 0
    finished: int = 0
    built: int = 0
    total: int = 0
    done: int = 0
    started: float = field(default_factory=time.monotonic)
    bar: "bars.TaskID | None" = None

    @property
    def steps(self) -> str:
        return f"{self.finished}/{self.expected} steps"


def _terminal_bars() -> "bars.Progress":
    from rich import progress as bars
    from rich.console import Console

    return bars.Progress(
        bars.SpinnerColumn(),
        bars.TextColumn("{task.description:<9}", markup=False),
        bars.BarColumn(bar_width=20),
        bars.TextColumn("{task.fields[steps]}", markup=False),
        bars.DownloadColumn(),
        bars.TransferSpeedColumn(),
        bars.TimeRemainingColumn(elapsed_when_finished=True),
        console=Console(stderr=True, markup=False, highlight=False, emoji=False),
        transient=True,
        redirect_stdout=False,
    )


class ProgressBars(Progress):
    """Progress as bars in a terminal, and as a line now and then in a log."""

    def __init__(self) -> None:
        self._bars = _terminal_bars() if sys.stderr.isatty() else None
        self._lock = threading.Lock()
        self._stages: dict[str, _StageProgress] = {}
        self._logged = time.monotonic()

    def __enter__(self) -> Self:
        if self._bars:
            self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bars:
            self._bars.stop()

    def expect(self, stage: str, size: int) -> None:
        with self._lock:
            own = self._stages.setdefault(stage, _StageProgress())
            own.expected, own.total = own.expected + 1, own.total + size + 1
            self._show(stage, 0, is_due=False)

    def advance(self, stage: str, size: int) -> None:
        with self._lock:
            self._show(stage, size, is_due=time.monotonic() - self._logged > _LOG_EVERY)

    def finish(self, stage: str, rest: int, *, built: bool) -> None:
        with self._lock:
            own = self._stages[stage]
            own.finished, own.built = own.finished + 1, own.built + built
            self._show(stage, rest + 1, is_due=own.built > 0 and own.finished == own.expected)

    def retry(self, stage: str, lost: int, error: Exception) -> None:
        with self._lock:
            self._show(stage, -lost, is_due=False)
        self.say(f"An attempt failed: {error}")

    def say(self, message: str) -> None:
        if self._bars:
            self._bars.console.print(printable(message), style="dim", soft_wrap=True)
        else:
            print(printable(message), file=sys.stderr, flush=True)

    def warn(self, message: str) -> None:
        """Do nothing, since a command prints its warnings after its summary."""

    def _show(self, stage: str, size: int, *, is_due: bool) -> None:
        """Count `size` more bytes as done. Move the stage's bar, or log a line if one is due."""
        own = self._stages[stage]
        own.done += size
        if self._bars:
            own.bar = self._bars.add_task(stage, total=0, steps="") if own.bar is None else own.bar
            self._bars.update(own.bar, total=own.total, advance=size, steps=own.steps)
        elif is_due:
            self._logged = time.monotonic()
            line, done, total = f"{stage}: {own.steps}", own.done, own.total
            if total > own.expected:
                rate = done / max(self._logged - own.started, 1e-3)
                line += f", {filesize.decimal(done)} of {filesize.decimal(total)}"
                line += f", {filesize.decimal(int(rate))}/s"
                line += f", {(total - done) / rate:.0f} s left" if 0 < done < total else ""
            self.say(line)
