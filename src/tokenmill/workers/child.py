"""The worker process: takes orders on standard input and answers on standard output."""

import errno
import os
import pickle
import queue
import sys
import threading
import traceback

from tokenmill.errors import StoreError, TokenmillError, TransientError
from tokenmill.steps import perform
from tokenmill.workers.lean import give_back_memory
from tokenmill.workers.messages import Advanced, Failed, Order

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
        order = _next(orders)
        if kind != order.step.kind and not order.step.light:
            if kind:
                give_back_memory()
            kind = order.step.kind
        os.environ["TOKENIZERS_PARALLELISM"] = str(order.alone).lower()
        if not order.quiet:
            print(f"Worker {os.getpid()} has started the step")
        try:
            done = perform(
                order.step, order.store, force=order.force, advance=lambda n: say(Advanced(n))
            )
        except BaseException as error:  # A panic in Rust is no Exception.
            say(Failed(_explained(error, order), traceback.format_exc()))
        else:
            say(done)


def _next(orders: queue.SimpleQueue[bytes]) -> Order:
    try:
        data = orders.get(timeout=_IDLE)
    except queue.Empty:
        give_back_memory()
        data = orders.get()
    order: Order = pickle.loads(data)
    return order


def _listen(orders: queue.SimpleQueue[bytes]) -> None:
    """The pipe closes when the run ends, however it ends. The worker then ends too, in mid-step."""
    try:
        while True:
            orders.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)


def _explained(error: BaseException, order: Order) -> TokenmillError:
    step = f"{order.step.stage} {order.step.label}".strip()
    if isinstance(error, TokenmillError):
        return error
    if isinstance(error, MemoryError):
        return TransientError(f"{step}: out of memory. Lower --workers or corpus.shard_mb.")
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return StoreError(f"{order.store}: the disk is full. Free some space and run again.")
    return TokenmillError(f"{step}: {type(error).__name__}: {error}. --debug shows where.")
