"""From questions or dialogues to fine-tuning examples."""

from pathlib import Path

from tokenmill.features.narrowing import features_only
from tokenmill.orchestration.artifacts import show_summary
from tokenmill.orchestration.flow import served_flow
from tokenmill.orchestration.starting import Parameters, started
from tokenmill.orchestration.task_runs import TaskSubmitter
from tokenmill.pipeline.release import Products, RunResult, conclude
from tokenmill.recipe import Recipe, Stage


@served_flow
def build_features(
    recipe: str | Path | Recipe,
    store: str | Path | None = None,
    max_seq_length: int | None = None,
    force: list[Stage] | None = None,
    workers: int | None = None,
    cluster: str | None = None,
) -> RunResult:
    """Build a recipe's features, and no more of the rest than their tokenizer needs.

    Args:
        recipe: A recipe with `features`, or the path of its YAML file. If it asks for more than
            features, the run is released as NAME-features.
        store: A folder or s3:// prefix. Unset: TOKENMILL_STORE, else .tokenmill beside the recipe.
        max_seq_length: Replaces the recipe's. The run is then released as NAME-trial.
        force: Stages to build again even if they are cached.
        workers: Worker processes. Unset: one for each usable core.
        cluster: A Dask scheduler, as tcp://HOST:PORT, or `local`. Unset: this machine.
    """
    given = Parameters(features_only(recipe), store, force, workers, cluster)
    with started(given, {"features.max_seq_length": max_seq_length}) as (plan, runner):
        tasks = TaskSubmitter(runner)
        loaded = plan.tokenizer.load(tasks)
        plan.features.prepare(tasks, loaded)  # Tasks: add the markers, and read each file.
        plan.evaluation.prepare(tasks)
        corpus = plan.corpus.build(tasks)  # Only for a tokenizer that has to be trained.
        tokenizer = loaded or plan.tokenizer.train(tasks, corpus)
        # It has no text to score. It runs so that `pipeline` and this flow make the same release.
        evaluation = plan.evaluation.evaluate(tasks, corpus, tokenizer)
        described = plan.tokenizer.describe(tasks, tokenizer, corpus, evaluation)
        features = plan.features.build(tasks, tokenizer)  # Per shard.
    products = Products(corpus, tokenizer, described, evaluation, None, [], features)
    result = conclude(plan.context, products, runner)
    show_summary(result)
    return result
