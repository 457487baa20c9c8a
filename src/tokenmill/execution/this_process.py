"""Builds the steps of a small job without a worker process, which would take longer to start."""

import gc
import threading
from collections.abc import Sequence
from itertools import islice

from tokenmill.core.errors import InputError, StoppedError, TokenmillError
from tokenmill.core.urls import user_path
from tokenmill.execution.pool import WorkerPool
from tokenmill.execution.steps import Done, perform
from tokenmill.execution.worker_process import as_tokenmill_error, block_heavy_imports
from tokenmill.execution.workers import Request, Watch

SMALL_BYTES = 500_000
"""The reference encodes this much text in less time than any fast engine takes to load."""
_MAX_FILES = 100


class ThisProcess(WorkerPool):
    """Builds one step at a time here. From the first large step on, it is an ordinary pool.

    A small file may hold much text, if it is compressed. This is only for a command's own process,
    which cannot import torch afterwards.
    """

    def __init__(self, size: int | None = None) -> None:
        super().__init__(size)
        self._one_at_a_time = threading.Lock()
        self._is_small = True
        gc.disable()  # Each pass over a parsed vocabulary takes a twentieth of the job.
        block_heavy_imports()

    def run(self, request: Request, watch: Watch) -> Done:
        if request.step.size > SMALL_BYTES:
            self._is_small = False
            gc.enable()
        if not self._is_small:
            return super().run(request, watch)

        def advance(size: int) -> None:
            if self._closed:  # A thread cannot be killed.
                raise StoppedError()
            watch.advance(size)

        with self._one_at_a_time:
            try:
                advance(0)
                return perform(
                    request.step, request.store, force=request.force, advance=advance, small=True
                )
            except TokenmillError:
                raise
            except BaseException as error:  # A panic in Rust is not an Exception.
                raise as_tokenmill_error(error, request) from error


def is_small_input(inputs: Sequence[str]) -> bool:
    """Return whether these are a few small local files, or folders of them.

    The answer changes only where steps run. Whatever cannot be read is left for them to report.
    """
    try:
        pending, size = list(map(user_path, inputs)), 0
        for path in pending:
            if path.is_dir():
                pending += islice(path.iterdir(), _MAX_FILES)
            elif path.is_file():
                size += path.stat().st_size
            else:
                return False
            if size > SMALL_BYTES or len(pending) > _MAX_FILES:
                return False
    except (InputError, OSError, ValueError):
        return False
    return True
