"""A `map` for many small requests to a store."""

import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_THREADS = 32
_SLOW_CALL_SECONDS = 0.004
_GRACE_SECONDS = 0.05


def parallel_map(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Return the function's result for each item, in order.

    Calls run one by one while they are fast, as on a local disk, where threads only slow them down.
    Once they take some milliseconds each, as on S3, the rest run in threads.
    """
    pending = list(items)
    results: list[R] = []
    started = time.monotonic()
    for item in pending:
        if time.monotonic() - started > _GRACE_SECONDS + _SLOW_CALL_SECONDS * len(results):
            break
        results.append(function(item))
    else:
        return results
    threads = ThreadPoolExecutor(_THREADS)
    try:
        return results + list(threads.map(function, pending[len(results) :]))
    finally:
        threads.shutdown(cancel_futures=True)
