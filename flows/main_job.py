"""From raw text to a tokenizer, its scores and token shards."""

from pathlib import Path

from tokenmill.orchestration.artifacts import scores_shown_if_a_gate_fails, show_summary
from tokenmill.orchestration.flow import served_flow
from tokenmill.orchestration.starting import Parameters, started
from tokenmill.orchestration.task_runs import TaskSubmitter
from tokenmill.pipeline.release import Products, RunResult, conclude
from tokenmill.recipe import EngineChoice, Recipe, Stage, TokenizerKind


@served_flow
def pipeline(
    recipe: str | Path | Recipe,
    store: str | Path | None = None,
    vocab_size: int | None = None,
    kind: TokenizerKind | None = None,
    force: list[Stage] | None = None,
    workers: int | None = None,
    engine: EngineChoice = "auto",
    cluster: str | None = None,
) -> RunResult:
    """Build what a recipe asks for, redoing only what changed, and release it.

    Args:
        recipe: A recipe, or the path of its YAML file.
        store: A folder or s3:// prefix. Unset: TOKENMILL_STORE, else .tokenmill beside the recipe.
        vocab_size: Replaces the recipe's. The run is then released as NAME-trial.
        kind: Replaces the recipe's kind of tokenizer. The run is then released as NAME-trial.
        force: Stages to build again even if they are cached.
        workers: Worker processes. Unset: one for each usable core.
        engine: What encodes. `reference` is Hugging Face tokenizers; all give the same ids.
        cluster: A Dask scheduler, as tcp://HOST:PORT, or `local`. Unset: this machine.
    """
    overrides = {"tokenizer.vocab_size": vocab_size, "tokenizer.kind": kind}
    given = Parameters(recipe, store, force, workers, cluster, engine)
    with started(given, overrides) as (plan, runner), scores_shown_if_a_gate_fails():
        tasks = TaskSubmitter(runner)
        loaded = plan.tokenizer.load(tasks)
        plan.check(loaded)
        plan.features.prepare(tasks, loaded)
        plan.evaluation.prepare(tasks)
        corpus = plan.corpus.build(tasks)  # Tasks: download, ingest and dedup per shard, concat.
        tokenizer = loaded or plan.tokenizer.train(tasks, corpus)  # Counts each shard first.
        evaluation = plan.evaluation.evaluate(tasks, corpus, tokenizer)  # Per tokenizer and set.
        described = plan.tokenizer.describe(tasks, tokenizer, corpus, evaluation)
        tokens = plan.tokens.encode(tasks, corpus, tokenizer)  # Per shard.
        exports = plan.exports.write(tasks, corpus, tokens, tokenizer)
        features = plan.features.build(tasks, tokenizer)  # Per shard.
    products = Products(corpus, tokenizer, described, evaluation, tokens, exports, features)
    result = conclude(plan.context, products, runner)
    show_summary(result)
    return result
