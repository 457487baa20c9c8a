"""File locks that the operating system releases when their holder dies, even by `kill -9`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def locked(path: Path, *, wait: bool = True) -> Iterator[None]:
    """Hold the lock at `path`. Raise TimeoutError if it is taken and `wait` is false."""
    from filelock import FileLock

    with FileLock(path, blocking=wait, fallback_to_soft=False):
        try:
            yield
        finally:
            # filelock leaves its file, which would be one for every key. A waiter notices that
            # the file is gone, and makes a new one.
            path.unlink(missing_ok=True)
