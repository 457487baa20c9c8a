"""File locks that the operating system releases when their holder dies, even by `kill -9`."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tokenmill.core.errors import StoreError

_UNSUPPORTED = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP)


class NoLocksError(StoreError):
    """A folder is on a file system that has no `flock`."""


@contextmanager
def locks_required(folder: Path) -> Iterator[None]:
    """Explain the error of a block that takes a lock in `folder`, where that is not possible."""
    try:
        yield
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
        raise NoLocksError(
            f"{folder}: its file system has no file locks (flock: {error.strerror}), which keep "
            "runs from harming each other's files. Use a folder on another disk, or mount this one "
            "with locks: the option flock on Lustre, or a running lock service on NFS."
        ) from error


@contextmanager
def locked(path: Path, *, wait: bool = True) -> Iterator[None]:
    """Hold the lock at `path`. Raise TimeoutError if it is taken and `wait` is false."""
    from filelock import FileLock

    with locks_required(path.parent):
        lock = FileLock(path, blocking=wait, fallback_to_soft=False).acquire()
    with lock:
        try:
            yield
        finally:
            # filelock leaves its file, which would be one for every key. A waiter notices that
            # the file is gone, and makes a new one.
            path.unlink(missing_ok=True)
