"""Many small questions to a store."""

import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Q = TypeVar("Q")
A = TypeVar("A")

_THREADS = 32
_SLOW = 0.004
_PATIENCE = 0.05


def parallel_map(ask: Callable[[Q], A], about: Iterable[Q]) -> list[A]:
    """In turn while answers come at once, as from a local disk, where threads only slow it down.

    Once they take some milliseconds each, as from S3 or where files must be hashed again, the rest
    are asked side by side.
    """
    questions = list(about)
    answers: list[A] = []
    started = time.monotonic()
    for question in questions:
        if time.monotonic() - started > _PATIENCE + _SLOW * len(answers):
            break
        answers.append(ask(question))
    else:
        return answers
    threads = ThreadPoolExecutor(_THREADS)
    try:
        return answers + list(threads.map(ask, questions[len(answers) :]))
    finally:
        threads.shutdown(cancel_futures=True)
