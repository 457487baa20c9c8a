"""The only uses of Prefect's private names. A run works without any of them, if one is moved."""

import asyncio
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

from prefect.context import FlowRunContext
from prefect.logging.handlers import APILogWorker
from prefect.transactions import BaseTransaction

QUEUE_LOGGERS = ("prefect._internal.concurrency", "prefect.events.clients", "EventsWorker")
"""The loggers that report each event and each batch of logs that could not be sent."""
_SENDER = "_QueueServiceBase._run"
_PAUSE = "flow_run_suspension_request"


def drop_queues(seconds: float) -> None:
    """Cancel the coroutines that send Prefect's queues of events and logs.

    Without this, a process whose server is lost waits at its exit while Prefect retries each item.
    """

    async def cancel() -> None:
        def senders() -> list[asyncio.Task[Any]]:
            tasks = asyncio.all_tasks()
            return [t for t in tasks if getattr(t.get_coro(), "__qualname__", "") == _SENDER]

        # A cancelled task then closes its connection, which may hang too.
        while [task.cancel() for task in senders()]:
            await asyncio.sleep(0.02)

    if loop := getattr(APILogWorker.instance(), "_loop", None):  # All queues share this loop.
        with suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(cancel(), loop).result(seconds)


def leave_transaction() -> None:
    """Take this thread out of the transaction of the task that started it.

    Without this, one failed shard makes the UI show the finished shards of its stage as RolledBack.
    """
    if variable := getattr(BaseTransaction, "__var__", None):
        variable.set(None)


def is_paused() -> bool:
    """Return whether the Pause button was pressed, even if Resume has been pressed since.

    Prefect ends this process in both cases. Without this, it first waits for the whole stage.
    """
    request = getattr(FlowRunContext.get(), _PAUSE, None)
    return bool(request and request.is_requested())


def ignoring_pause() -> AbstractContextManager[object]:
    """Keep Prefect from raising Pause in the block.

    Without this, it does so at the start of a step's task, and leaves the stage's task Running.
    """
    context = FlowRunContext.get()
    if not (context and (request := getattr(context, _PAUSE, None))):
        return nullcontext()
    return context.model_copy(update={_PAUSE: type(request)()})


def set_form(deployment: object, schema: object) -> None:
    """Give a deployment its form. Without this, the UI shows no fields for its parameters."""
    with suppress(AttributeError, ValueError):
        setattr(deployment, "_parameter_openapi_schema", schema)  # noqa: B010
