"""The first part of the pipeline, alone."""

from pathlib import Path

from tokenmill.execution.runner import Runner
from tokenmill.orchestration.artifacts import show_summary
from tokenmill.orchestration.flow import served_flow
from tokenmill.orchestration.starting import Parameters
from tokenmill.orchestration.task_runs import TaskSubmitter
from tokenmill.pipeline import corpus
from tokenmill.recipe import Recipe, Stage


@served_flow
def build_corpus(
    recipe: str | Path | Recipe,
    store: str | Path | None = None,
    force: list[Stage] | None = None,
    workers: int | None = None,
    cluster: str | None = None,
) -> corpus.CorpusRun:
    """Download, read, clean and concatenate a recipe's sources.

    Args:
        recipe: A recipe, or the path of its YAML file.
        store: A folder or s3:// prefix. Unset: TOKENMILL_STORE, else .tokenmill beside the recipe.
        force: Stages to build again even if they are cached.
        workers: Worker processes. Unset: one for each usable core.
        cluster: A Dask scheduler, as tcp://HOST:PORT, or `local`. Unset: this machine.
    """
    context = Parameters(recipe, store, force, workers, cluster).context()
    with Runner.of(context) as runner:
        result = corpus.build_corpus(context, runner, TaskSubmitter(runner))
    show_summary(result)
    return result
