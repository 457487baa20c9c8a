"""From raw text to a tokenizer, its scores and token shards."""

from pathlib import Path

from tokenmill.flows.served import served_flow
from tokenmill.flows.starting import start
from tokenmill.tasks import stages as task
from tokenmill.tasks.artifacts import show_summary
from tokenmill.tasks.submission import TaskSubmitter

from tokenmill.conclusion import Products, conclude
from tokenmill.recipe import EngineChoice, Recipe, Stage, TokenizerKind
from tokenmill.result import RunResult


@served_flow
def pipeline(
    recipe: str | Path | Recipe,
    store: str | Path | None = None,
    vocab_size: int | None = None,
    kind: TokenizerKind | None = None,
    force: list[Stage] | None = None,
    workers: int | None = None,
    engine: EngineChoice = "auto",
) -> RunResult:
    """Build what a recipe asks for, redoing only what changed, and release it.

    Args:
        recipe: A recipe, or the path of its YAML file.
        store: The store. Unset: TOKENMILL_STORE, else .tokenmill beside the recipe.
        vocab_size: Replaces the recipe's. The run is then released as NAME-trial.
        kind: Replaces the recipe's kind of tokenizer. The run is then released as NAME-trial.
        force: Stages to build again even if they are cached.
        workers: Worker processes. Unset: one for each usable core.
        engine: What encodes. `reference` is Hugging Face tokenizers; all give the same ids.
    """
    overrides = {"tokenizer.vocab_size": vocab_size, "tokenizer.kind": kind}
    plan, runner = start(recipe, store, overrides, force or [], workers, engine)
    with runner:
        run = TaskSubmitter(runner)
        loaded = run(task.load_tokenizer, plan.load())
        ingested = run(task.ingest, plan.ingest(loaded))
        sets = run(task.ingest_set, plan.ingest_sets())
        [corpus] = run(task.concat, plan.concat(ingested))
        tokenizer, *rivals = run(task.train_tokenizer, plan.train(corpus)) + loaded
        scored = run(task.evaluate, plan.evaluate(corpus, sets, [tokenizer, *rivals]))
        report = run(task.report, plan.report(scored))
        shards = run(task.encode, plan.encode(corpus, tokenizer))
        tokens = run(task.index, plan.index(shards, tokenizer))
    products = Products(ingested, corpus, [tokenizer, *rivals], report, tokens)
    result = conclude(plan, products, runner.counts)
    show_summary(result)
    return result
