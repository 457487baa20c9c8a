"""What every command does around its work: flags, progress, the result, errors and exit status."""

import atexit
import inspect
import json
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, redirect_stdout
from dataclasses import dataclass
from inspect import Parameter
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar, get_args

import typer

from tokenmill.cli import flags
from tokenmill.core.errors import InputError, TokenmillError
from tokenmill.core.text import printable

if TYPE_CHECKING:
    from tokenmill.core.results import Result
    from tokenmill.execution.pool import WorkerPool

R = TypeVar("R", bound="Result")

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
own_process = threading.Event()
"""Set if the process ends with the command, and not if another program calls the Typer app."""
_at_exit: list[Callable[[], None]] = []
atexit.register(lambda: [call() for call in _at_exit])  # Registered first, so it runs last.


@dataclass(frozen=True)
class Command:
    """A function that returns a `Result`, and how the command of that name ends."""

    function: Callable[..., "Result"]
    show: Callable[[Any], None] | None = None
    """A function that prints the result, in place of the usual summary."""
    failed: Callable[[Any], object] | None = None
    """A test of the result. If it holds, the exit status is 1."""
    quick_exit: bool = False
    """Whether the process ends without freeing its objects, which is a quarter of a small job."""

    def callback(self, *, with_help: bool) -> Callable[..., None]:
        """Return the function for Typer, with the sections' flags, `--json` and `--debug`."""
        keyword = Parameter.KEYWORD_ONLY
        parameters = [Parameter("context", keyword, annotation=typer.Context)]
        own, groups = [], {}
        for name, parameter in inspect.signature(self.function).parameters.items():
            match get_args(parameter.annotation):
                case _, flags.FlagsOf() as group:
                    groups[name] = group
                    parameters += group.parameters(f"{name}_", with_help=with_help)
                case _:
                    own.append(name)
                    parameters.append(parameter.replace(kind=keyword))
        parameters.append(Parameter("as_json", keyword, default=False, annotation=flags.Json))
        parameters.append(Parameter("debug", keyword, default=False, annotation=flags.Debug))

        def call(context: typer.Context, as_json: bool, debug: bool, **values: object) -> None:
            sources = {name: context.get_parameter_source(name) for name in values}
            typed = {n: values[n] for n, s in sources.items() if s and s.name == "COMMANDLINE"}

            def work() -> "Result":
                keys = {name: group.keys(f"{name}_", typed) for name, group in groups.items()}
                return self.function(**{name: values[name] for name in own}, **keys)

            result = run_command(work, as_json=as_json, debug=debug, show=self.show)
            if self.failed and self.failed(result):
                raise typer.Exit(1)
            if self.quick_exit and own_process.is_set():
                _at_exit.append(_exit_at_once)

        vars(call)["__signature__"] = inspect.Signature(parameters)
        call.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return call


Commands = Sequence[Command | Callable[..., None]]
"""The commands of one file. A plain function is a Typer command that prints for itself."""


def run_command(
    work: Callable[[], R], *, as_json: bool, debug: bool, show: Callable[[R], None] | None = None
) -> R:
    """Do the work and print its result. `show` replaces the usual summary."""
    from tokenmill.cli.terminal import ProgressBars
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


@contextmanager
def early_workers(
    count: int | None, inputs: Sequence[str] = (), *, streamed: bool = False, serial: bool = False
) -> Iterator["WorkerPool"]:
    """Yield workers that start while the command imports its stages.

    If `inputs` are not large, or are `streamed`, the command's own process does the work. They
    are large sooner if the command's steps are `serial`, and so use one core each.
    """
    if own_process.is_set():  # numpy's idle threads would spin beside the workers.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from tokenmill.execution import worker_options as options

    size = options.size_of_input(inputs)
    large = options.SERIAL_BYTES if serial else options.THREADED_BYTES
    if own_process.is_set() and (streamed or size <= large):
        _tune_for_threads(streamed=streamed)
        here = options.Threads if streamed else options.ThisProcess
        with closing(here(count, small=size <= options.SMALL_BYTES)) as threads:
            yield threads
    else:
        with options.head_start(count) as pool:
            yield pool


def _tune_for_threads(*, streamed: bool) -> None:
    """Set up this process for threads that pass large buffers, and mostly run without the GIL."""
    import ctypes

    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    sys.setswitchinterval(0.0005)  # A kernel that has ended would wait 5 ms for a thread in Python.
    # A new page costs more than encoding its text, so glibc is told to keep what is freed.
    # Steps in turn differ in the sizes that they need, so for those it keeps far less.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, (32 if streamed else 4) << 20)
        mallopt(_M_TRIM_THRESHOLD, (128 if streamed else 8) << 20)


def _exit_at_once() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)


def _fail(error: BaseException, as_json: bool) -> NoReturn:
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
