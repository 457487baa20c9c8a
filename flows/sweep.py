"""Kinds of tokenizer times vocabulary sizes times other settings, over one corpus."""

from pathlib import Path
from typing import Any

from prefect import flow, unmapped
from prefect.task_runners import ThreadPoolTaskRunner

from tokenmill import tasks
from tokenmill.core.errors import SweepError
from tokenmill.orchestration.flow import run_name, served, start_flow_run
from tokenmill.pipeline.run import load_recipe
from tokenmill.pipeline.sweep import SweepResult, plan_sweep
from tokenmill.pipeline.variations import check_grid, sizes_around
from tokenmill.recipe import ModelSettings, Recipe, TokenizerKind
from tokenmill.tasks.evaluation import report_sweep, score_candidate
from tokenmill.tasks.tokenizer import train_candidates


@served
@flow(flow_run_name=run_name, persist_result=False, task_runner=ThreadPoolTaskRunner(max_workers=8))
def sweep(
    recipe: str | Path | Recipe,
    kinds: list[TokenizerKind] | None = None,
    vocab_sizes: list[int] | None = None,
    store: str | Path | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    new_tokens: list[int] | None = None,
    vary: list[str] | dict[str, list[Any]] | None = None,
    model_size: str | int | None = None,
    train_tokens: str | int | None = None,
    model_width: int | None = None,
) -> SweepResult:
    """Train and score every kind, size and setting. One that fails does not stop the others.

    Args:
        recipe: A recipe, or the path of its YAML file.
        kinds: Unset: the recipe's kind, or the tokenizer that it is `like`.
        vocab_sizes: Unset: the recipe's, and with nothing else to vary, also half and twice that.
        store: A folder or s3:// prefix. Unset: TOKENMILL_STORE, else .tokenmill beside the recipe.
        workers: Worker processes. Unset: one for each usable core.
        cluster: A Dask scheduler, as tcp://HOST:PORT, or `local`. Unset: this machine.
        new_tokens: Numbers of tokens to add, for a recipe with `extend`. Unset: as for the sizes.
        vary: Other keys to vary, each as KEY=A,B,C, such as temperature=1,2,4.
        model_size: The model's parameters besides embeddings, such as 1B. Unset: rank by tokens.
        train_tokens: How many tokens it is trained on, such as 20B. Unset: count no rare tokens.
        model_width: Its hidden size. Unset: the usual one for its size.
    """
    recipe = load_recipe(recipe)
    model = ModelSettings.of(
        {"model_size": model_size, "train_tokens": train_tokens, "model_width": model_width}
    )
    given: tuple[Any, ...] = kinds or [], vocab_sizes or [], new_tokens or [], vary or []
    grid = check_grid(recipe, *(given if any(given) else sizes_around(recipe.tokenizer)))
    with start_flow_run(recipe, "sweep", store=store, workers=workers, cluster=cluster) as run:
        candidates = plan_sweep(run, recipe, grid)
        corpus = tasks.build_corpus(recipe.sources, settings=recipe.corpus)
        trials = train_candidates(recipe, candidates, corpus)
        trained = [trial for trial in trials if trial.tokenizer]
        scored = score_candidate.map(trained, unmapped(recipe), unmapped(corpus)).result()
        result = report_sweep(recipe, grid, [*trials, *scored], corpus, model)
    if all(candidate.error for candidate in result.candidates):
        raise SweepError(result)
    return result
