"""What every command does around its work: progress, the result, errors and the exit status."""

import atexit
import json
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from contextlib import closing, redirect_stdout
from typing import TYPE_CHECKING, NoReturn, TypeVar

import typer

from tokenmill.core.errors import InputError, TokenmillError

if TYPE_CHECKING:
    from tokenmill.core.results import Result
    from tokenmill.execution.pool import WorkerPool

R = TypeVar("R", bound="Result")

own_process = threading.Event()
"""Set if the process ends with the command, and not if another program calls the Typer app."""
_at_exit: list[Callable[[], None]] = []
atexit.register(lambda: [call() for call in _at_exit])  # Registered first, so it runs last.


def run_command(
    work: Callable[[], R], *, as_json: bool, debug: bool, show: Callable[[R], None] | None = None
) -> R:
    """Do the work and print its result. `show` replaces the usual summary."""
    from tokenmill.cli.progress_bars import ProgressBars
    from tokenmill.core.progress import reporting_to

    if not debug:  # Prefect would print every task's traceback. Its server still gets them.
        os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with redirect_stdout(sys.stderr), ProgressBars() as bars, reporting_to(bars):
            result = work()
    except BaseException as error:  # Prefect turns a signal into an exception of its own.
        if debug:
            traceback.print_exc()
        _fail(error, as_json)
    from tokenmill.cli.summary import print_summary, print_warnings

    if as_json:
        typer.echo(json.dumps(result.model_dump(mode="json"), indent=2))
    else:
        (show or print_summary)(result)
    print_warnings(result)
    return result


def with_workers(
    work: Callable[["WorkerPool"], R], count: int | None, inputs: Sequence[str] = ()
) -> Callable[[], R]:
    """Start workers before the work's imports. For a job whose store is usually empty.

    If `inputs` are given and are small, and the process is the command's own, it needs none.
    """

    def with_pool() -> R:
        if own_process.is_set():  # numpy's idle threads would spin beside the workers.
            os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        from tokenmill.execution.this_process import ThisProcess, is_small_input
        from tokenmill.execution.worker_options import head_start

        small = inputs and own_process.is_set() and is_small_input(inputs)
        with closing(ThisProcess(count)) if small else head_start(count) as pool:
            return work(pool)

    return with_pool


def skip_teardown() -> None:
    """End a successful command's process without freeing its objects one by one.

    That takes a quarter of a small job's time. Call it when all files are closed.
    """

    def leave() -> None:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(0)

    if own_process.is_set():
        _at_exit.append(leave)


def _fail(error: BaseException, as_json: bool) -> NoReturn:
    from tokenmill.cli.terminal import printable

    if isinstance(error, TokenmillError):
        message = str(error)
    elif isinstance(error, OSError) and error.strerror:
        place = f"{error.filename}: " if error.filename else ""
        message = f"{place}{error.strerror}. Check the space and the permissions there."
    elif isinstance(error, Exception):
        message = f"{type(error).__name__}: {error}. --debug shows where."
    else:
        message = "Stopped. What was finished is kept, and the next run continues from there."
    typer.echo(f"Error: {printable(message)}", err=True)
    if as_json:
        typer.echo(json.dumps({"error": message}))
    raise typer.Exit(2 if isinstance(error, InputError) else 1)
