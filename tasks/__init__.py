"""The stage functions of `tokenmill` as Prefect tasks, with the same arguments.

Each step of a stage, such as one shard, is a task run beneath it, and is cached and retried alone.
"""

import tokenmill
from tokenmill.orchestration.task_runs import stage_task

__all__ = [
    "build_corpus",
    "build_features",
    "download_sources",
    "encode_corpus",
    "evaluate_tokenizer",
    "export_tokens",
    "publish_release",
    "train_tokenizer",
]

download_sources = stage_task(tokenmill.download_sources)
build_corpus = stage_task(tokenmill.build_corpus)
train_tokenizer = stage_task(tokenmill.train_tokenizer)
evaluate_tokenizer = stage_task(tokenmill.evaluate_tokenizer)
encode_corpus = stage_task(tokenmill.encode_corpus)
export_tokens = stage_task(tokenmill.export_tokens)
build_features = stage_task(tokenmill.build_features)
publish_release = stage_task(tokenmill.publish_release)
