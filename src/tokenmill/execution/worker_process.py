"""The worker process: takes orders on standard input and answers on standard output."""

import ctypes
import errno
import gc
import os
import pickle
import queue
import sys
import threading
import traceback
from contextlib import suppress
from importlib import import_module

from tokenmill.core.errors import StoreError, TokenmillError, TransientError
from tokenmill.execution.steps import perform
from tokenmill.execution.workers import Advanced, Failed, Request

_IDLE = 0.5


def main() -> None:
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # A library's print must not join an answer.
    sys.stdout = sys.stderr  # Not buffered, so a line reaches the log of the task that printed it.
    speaking = threading.Lock()

    def say(message: object) -> None:
        with speaking:
            pickle.dump(message, answers)
            answers.flush()

    orders: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(orders,), daemon=True).start()
    kind = None
    while True:
        request = _next(orders)
        if kind != request.step.kind and not request.step.light:
            if kind:
                give_back_memory()
            kind = request.step.kind
        os.environ["TOKENIZERS_PARALLELISM"] = str(request.alone).lower()
        if not request.quiet:
            print(f"Worker {os.getpid()} has started the step")
        try:
            done = perform(
                request.step, request.store, force=request.force, advance=lambda n: say(Advanced(n))
            )
        except BaseException as error:  # A panic in Rust is no Exception.
            say(Failed(_explained(error, request), traceback.format_exc()))
        else:
            say(done)


def _next(orders: queue.SimpleQueue[bytes]) -> Request:
    try:
        data = orders.get(timeout=_IDLE)
    except queue.Empty:
        give_back_memory()
        data = orders.get()
    request: Request = pickle.loads(data)
    return request


def _listen(orders: queue.SimpleQueue[bytes]) -> None:
    """The pipe closes when the run ends, however it ends. The worker then ends too, in mid-step."""
    try:
        while True:
            orders.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)


def _explained(error: BaseException, request: Request) -> TokenmillError:
    step = f"{request.step.stage} {request.step.label}".strip()
    if isinstance(error, TokenmillError):
        return error
    if isinstance(error, MemoryError):
        return TransientError(f"{step}: out of memory. Lower --workers or corpus.shard_mb.")
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return StoreError(f"{request.store}: the disk is full. Free some space and run again.")
    return TokenmillError(f"{step}: {type(error).__name__}: {error}. --debug shows where.")


def keep_out_heavy_imports() -> None:
    # No step needs torch, and transformers imports it wherever it is installed, which makes loading
    # a tokenizer four times slower. None here is how Python marks a module as not to be found.
    sys.modules["torch"] = None  # type: ignore[assignment]

    # pyarrow looks for pandas once, and importing it takes as long as ingesting a shard.
    import pyarrow

    sys.meta_path.insert(0, hider := _PandasHider())
    pyarrow.array([0])
    sys.meta_path.remove(hider)


class _PandasHider:
    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name, name=name)


def give_back_memory() -> None:
    """Allocators keep what was freed, so a stage would start at the peak of the last one."""
    import pyarrow

    gc.collect()
    pyarrow.default_memory_pool().release_unused()
    with suppress(AttributeError):  # Only glibc has it.
        ctypes.CDLL(None).malloc_trim(0)


if __name__ == "__main__":
    gc.set_threshold(100_000)  # As in the command.
    keep_out_heavy_imports()
    import_module("tokenmill.recipe")  # Nearly every step needs it: import it while idle.
    main()
