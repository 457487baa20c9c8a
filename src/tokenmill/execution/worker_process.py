"""The worker process: reads requests from standard input, and responds on standard output."""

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
from typing import BinaryIO

from tokenmill.core.errors import StoreError, TokenmillError, TransientError
from tokenmill.execution.steps import perform
from tokenmill.execution.subprocesses import block_heavy_imports
from tokenmill.execution.workers import Advanced, Failed, Request

_IDLE_SECONDS = 0.5
_LARGE_STEP = 16_000_000


def main() -> None:
    """Build one step after another, until standard input is closed."""
    responses = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Keep printed text out of the responses.
    sys.stdout = sys.stderr  # Not buffered, so a line reaches the log of the task that printed it.
    # A step that reads standard input must not take the requests, or wait for them.
    pipe = os.fdopen(os.dup(sys.stdin.fileno()), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())
    send_lock = threading.Lock()

    def send(message: object) -> None:
        with send_lock:
            pickle.dump(message, responses)
            responses.flush()

    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_read_requests, args=(pipe, requests), daemon=True).start()
    kind = None
    while True:
        request = _next_request(requests)
        if kind != request.step.kind and not request.step.is_small:
            if kind:
                release_memory()
            kind = request.step.kind
        os.environ["TOKENIZERS_PARALLELISM"] = str(request.alone).lower()
        if not request.quiet:
            print(f"Worker {os.getpid()} has started the step")
        try:
            done = perform(
                request.step,
                request.store,
                force=request.force,
                advance=lambda n: send(Advanced(n)),
                cores=request.cores,
            )
        except BaseException as error:  # A panic in Rust is not an Exception.
            send(Failed(as_tokenmill_error(error, request), traceback.format_exc()))
        else:
            send(done)
        if request.step.size > _LARGE_STEP:
            release_memory()


def _next_request(requests: queue.SimpleQueue[bytes]) -> Request:
    try:
        data = requests.get(timeout=_IDLE_SECONDS)
    except queue.Empty:
        release_memory()
        data = requests.get()
    request: Request = pickle.loads(data)
    return request


def _read_requests(pipe: BinaryIO, requests: queue.SimpleQueue[bytes]) -> None:
    """Queue each request, and end the process when the pipe closes, even in mid-step."""
    try:
        while True:
            requests.put(pickle.load(pipe))
    finally:
        os._exit(0)


def as_tokenmill_error(error: BaseException, request: Request) -> TokenmillError:
    """Return what a step raised, as an error for the user."""
    step = request.title
    if isinstance(error, TokenmillError):
        return error
    if isinstance(error, MemoryError):
        return TransientError(f"{step}: out of memory. Lower --workers or corpus.shard_mb.")
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return StoreError(f"{request.store}: the disk is full. Free some space and run again.")
    return TokenmillError(f"{step}: {type(error).__name__}: {error}. --debug shows where.")


def release_memory(*, collect: bool = True) -> None:
    """Return freed memory to the system, so that a stage does not start at the last one's peak."""
    import pyarrow

    if collect:
        gc.collect(1)  # The oldest generation holds the libraries, and takes 0.2 s to go through.
    pyarrow.default_memory_pool().release_unused()
    with suppress(AttributeError):  # Only glibc has it.
        ctypes.CDLL(None).malloc_trim(0)


if __name__ == "__main__":
    gc.set_threshold(100_000)  # As in the command.
    sys.setswitchinterval(0.0005)  # A kernel that has ended would wait 5 ms for a thread in Python.
    block_heavy_imports()
    import_module("tokenmill.recipe")  # Nearly every step needs it: import it while idle.
    main()
