"""From questions or dialogues to fine-tuning examples."""

from pathlib import Path

from tokenmill.flows.pipeline import pipeline
from tokenmill.orchestration.flow import served_flow
from tokenmill.pipeline.release import RunResult
from tokenmill.pipeline.run import load_recipe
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
    recipe = load_recipe(recipe).features_only()
    if max_seq_length is not None:
        recipe = recipe.with_overrides({"features.max_seq_length": max_seq_length})
    return pipeline.fn(recipe, store, force=force, workers=workers, cluster=cluster)
