"""Python processes that answer pickled messages, and a `map` over those or over threads.

multiprocessing is not used: it imports the user's main script again, and its workers would outlive
a run that is killed. A process here ends when its pipe closes.
"""

import os
import pickle
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from queue import SimpleQueue
from typing import IO, Any, TypeVar, cast

from tokenmill.core.errors import TransientError

T = TypeVar("T")
R = TypeVar("R")


ENDED = (EOFError, BrokenPipeError, pickle.UnpicklingError)
"""What sending or receiving a message raises if the process at the other end has ended."""


class ChildProcess:
    """A process that runs a module, reads messages from standard input and answers on its output.

    `options` are passed to `subprocess.Popen`.
    """

    def __init__(self, module: str, **options: Any) -> None:
        command, pipe = [sys.executable, "-P", "-m", module], subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, **options)
        self._requests = cast(IO[bytes], self.process.stdin)
        self._responses = cast(IO[bytes], self.process.stdout)

    def send(self, message: object) -> None:
        pickle.dump(message, self._requests)
        self._requests.flush()

    def receive(self) -> Any:
        return pickle.load(self._responses)

    def kill(self) -> int:
        """End the process unless it has ended, and return its exit status."""
        self.process.kill()
        return self.process.wait()

    def close(self) -> None:
        """End the process and close its pipes. No other thread may be using them."""
        self.kill()
        with suppress(BrokenPipeError):
            self._requests.close()
        self._responses.close()


def map_in_processes(
    function: Callable[[T], R], items: Iterable[T], processes: int
) -> Generator[R, None, None]:
    """Yield each item's result in order, or raise its error. Few items are held at a time."""
    idle: SimpleQueue[ChildProcess] = SimpleQueue()

    def call(item: T) -> R:
        child = idle.get()
        try:
            child.send((function, item))
            result: R | Exception = child.receive()
        except ENDED:
            raise TransientError(
                f"A process that reads for a worker ended (status {child.process.wait()}). "
                "If memory ran out, lower --workers."
            ) from None
        finally:
            idle.put(child)
        if isinstance(result, Exception):
            raise result
        return result

    with ExitStack() as stack:
        for _ in range(processes):
            idle.put(stack.enter_context(closing(ChildProcess(__name__))))
        yield from map_in_threads(call, items, processes, ahead=2 * processes + 4)


def map_in_threads(
    function: Callable[[T], R], items: Iterable[T], count: int, *, ahead: int | None = None
) -> Generator[R, None, None]:
    """Yield each item's result in order, or raise its error. At most `ahead` items wait."""
    threads = ThreadPoolExecutor(count)
    pending: deque[Future[R]] = deque()
    try:
        for future in _submitted(threads, function, items):
            pending.append(future)
            if len(pending) > (ahead or count + 4):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        threads.shutdown(cancel_futures=True)


def _submitted(
    threads: ThreadPoolExecutor, call: Callable[[T], R], items: Iterable[T]
) -> Iterator[Future[R]]:
    """Yield each item's future. An error of `items` comes last, so an earlier item's is first."""
    try:
        for item in items:
            yield threads.submit(call, item)
    except Exception as error:
        failed: Future[R] = Future()
        failed.set_exception(error)
        yield failed


def block_heavy_imports() -> None:
    """Keep libraries from importing torch and pandas just because they are installed."""
    # No step needs torch, and transformers imports it wherever it is installed, which makes loading
    # a tokenizer four times slower. None here is how Python marks a module as not to be found.
    sys.modules["torch"] = None  # type: ignore[assignment]
    block_pandas()


def block_pandas() -> None:
    """Keep pyarrow from importing pandas, which takes as long as ingesting a shard."""
    import pyarrow

    sys.meta_path.insert(0, blocker := _PandasBlocker())
    pyarrow.array([0])
    sys.meta_path.remove(blocker)


class _PandasBlocker:
    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name, name=name)


def _serve() -> None:
    responses = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    block_heavy_imports()
    with suppress(*ENDED):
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
