"""Kinds of tokenizer times vocabulary sizes, over one corpus."""

from pathlib import Path

from tokenmill.execution.runner import Runner
from tokenmill.orchestration.artifacts import show_summary, show_sweep
from tokenmill.orchestration.flow import served_flow
from tokenmill.orchestration.task_runs import TaskSubmitter
from tokenmill.pipeline.sweep import Sweep
from tokenmill.pipeline.sweep_result import SweepResult
from tokenmill.recipe import Recipe, TokenizerKind


@served_flow
def sweep(
    recipe: str | Path | Recipe,
    kinds: list[TokenizerKind] | None = None,
    vocab_sizes: list[int] | None = None,
    store: str | Path | None = None,
    workers: int | None = None,
    cluster: str | None = None,
) -> SweepResult:
    """Train and score every kind at every size. One that fails does not stop the others.

    Args:
        recipe: A recipe, or the path of its YAML file.
        kinds: Unset: the recipe's kind, or the design that it is `like`.
        vocab_sizes: Unset: the recipe's.
        store: A folder or s3:// prefix. Unset: TOKENMILL_STORE, else .tokenmill beside the recipe.
        workers: Worker processes. Unset: one for each usable core.
        cluster: A Dask scheduler, as tcp://HOST:PORT, or `local`. Unset: this machine.
    """
    read = recipe if isinstance(recipe, Recipe) else Recipe.from_file(recipe)
    plan = Sweep.of(read, store, kinds or [], vocab_sizes or [], workers, cluster)
    with Runner.of(plan.context) as runner:
        tasks = TaskSubmitter(runner)
        corpus = plan.prepare(tasks)
        trained = plan.train(tasks, tasks.try_each, corpus)  # A task for each kind and size.
        evaluation = plan.score(tasks, corpus, trained)  # Per tokenizer and set.
    result = plan.result(runner, corpus, trained, evaluation)
    show_summary(result)
    show_sweep(result)
    return result
