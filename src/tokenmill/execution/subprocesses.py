"""A `map` over processes of a step's own, for a large step that has several cores to itself.

multiprocessing's workers would outlive a step that is killed. These end when their pipe closes.
"""

import os
import pickle
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from queue import SimpleQueue
from typing import IO, TypeVar, cast

from tokenmill.core.errors import TransientError

T = TypeVar("T")
R = TypeVar("R")


def map_in_processes(
    function: Callable[[T], R], items: Iterable[T], processes: int
) -> Generator[R, None, None]:
    """Yield each item's result in order, or raise its error. Few items are held at a time."""
    idle: SimpleQueue[subprocess.Popen[bytes]] = SimpleQueue()

    def call(item: T) -> R:
        process = idle.get()
        try:
            pickle.dump((function, item), requests := cast(IO[bytes], process.stdin))
            requests.flush()
            result: R | Exception = pickle.load(cast(IO[bytes], process.stdout))
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            raise TransientError(
                f"A process that reads for a worker ended (status {process.wait()}). "
                "If memory ran out, lower --workers."
            ) from None
        finally:
            idle.put(process)
        if isinstance(result, Exception):
            raise result
        return result

    with ExitStack() as stack:
        command, pipe = [sys.executable, "-P", "-m", __name__], subprocess.PIPE
        for _ in range(processes):
            idle.put(process := subprocess.Popen(command, stdin=pipe, stdout=pipe))
            stack.callback(_stop, process)
        stack.callback((threads := ThreadPoolExecutor(processes)).shutdown, cancel_futures=True)
        pending: deque[Future[R]] = deque()
        for future in _submitted(threads, call, items):
            pending.append(future)
            if len(pending) > 2 * processes + 4:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _submitted(
    threads: ThreadPoolExecutor, call: Callable[[T], R], items: Iterable[T]
) -> Iterator[Future[R]]:
    """An error of `items` takes its turn, so that an earlier item's error is raised first."""
    try:
        for item in items:
            yield threads.submit(call, item)
    except Exception as error:
        failed: Future[R] = Future()
        failed.set_exception(error)
        yield failed


def _stop(process: subprocess.Popen[bytes]) -> None:
    with suppress(BrokenPipeError), process:
        process.kill()


def _serve() -> None:
    responses = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    sys.modules["pandas"] = None  # type: ignore[assignment]  # Or pyarrow would import it.
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        while True:
            function, item = pickle.load(sys.stdin.buffer)
            try:
                result = function(item)
            except Exception as error:
                result = error
            pickle.dump(result, responses)
            responses.flush()
    os._exit(0)


if __name__ == "__main__":
    _serve()
