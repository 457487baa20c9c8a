"""One named task for each kind of step. A task holds no work: it hands its step to a worker."""

from collections.abc import Callable
from typing import Any

from prefect import Task, get_run_logger
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.states import Completed

from tokenmill.errors import TransientError
from tokenmill.runner import RETRY_DELAYS
from tokenmill.steps import Done

StageTask = Task[[Callable[[], Done]], Done | State[Done]]


def _attempt(attempt: Callable[[], Done]) -> Done | State[Done]:
    done = attempt()
    if not done.built:
        return Completed(name="Cached", data=done, message=f"Version {done.artifact.version}")
    get_run_logger().info("Built version %s", done.artifact.version)
    return done


def _may_pass(_task: object, _run: object, state: State[Any]) -> bool:
    return isinstance(state.data, TransientError)


def _task(name: str, description: str) -> StageTask:
    return Task(
        _attempt,
        name=name,
        description=description,
        retries=len(RETRY_DELAYS),
        retry_delay_seconds=list(RETRY_DELAYS),
        retry_condition_fn=_may_pass,
        # The store is the only cache. Prefect's own would say Cached after the files were gone.
        cache_policy=NO_CACHE,
        persist_result=False,
    )


load_tokenizer = _task("load-tokenizer", "Copy an existing tokenizer into the store.")
ingest = _task("ingest", "Read a pack of files, or a range of one, into corpus shards.")
ingest_set = _task("ingest-set", "Read an evaluation set.")
concat = _task("concat", "List every source's shards as one corpus.")
train_tokenizer = _task("train-tokenizer", "Train a tokenizer on the train split.")
evaluate = _task("evaluate", "Score one tokenizer on one set.")
report = _task("report", "Record the scores with their settings.")
encode = _task("encode", "Encode one corpus shard to npz.")
index = _task("index", "List the token shards in corpus order.")
