"""Locks that the operating system releases when their holder dies, even by `kill -9`."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def locked(path: Path, *, wait: bool = True) -> Iterator[None]:
    """Hold the lock at `path`, whose file lasts only as long as it is held.

    Raises BlockingIOError if it is taken and `wait` is false.
    """
    while True:
        with path.open("ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            try:
                current = os.path.samestat(os.fstat(file.fileno()), path.stat())
            except FileNotFoundError:
                current = False
            if not current:  # The last holder removed the file that we were waiting on.
                continue
            try:
                yield
            finally:
                path.unlink(missing_ok=True)
            return
