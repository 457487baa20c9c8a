"""Tasks that score and check tokenizers.

Their cache is the store, and each of their steps is retried alone.
"""

from pathlib import Path
from typing import Any, cast

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.states import Cancelled

from tokenmill import api
from tokenmill.api import TokenizerLike
from tokenmill.checks import parity
from tokenmill.checks.findings import ParityResult
from tokenmill.core.errors import StoppedError
from tokenmill.corpus.stage import CorpusResult
from tokenmill.evaluation.stage import EvaluationResult
from tokenmill.orchestration.monitor import STOPPED
from tokenmill.orchestration.task_runs import call_in_run, call_tracked
from tokenmill.pipeline import comparison, sweep
from tokenmill.pipeline.variations import Grid
from tokenmill.recipe import ModelSettings, Recipe


@task(task_run_name="evaluate_tokenizer", retries=0, cache_policy=NO_CACHE, persist_result=False)
def evaluate_tokenizer(
    tokenizer: TokenizerLike, corpus: CorpusResult | None = None, **keys: Any
) -> EvaluationResult:
    """Score a tokenizer on a corpus's validation split and on some sets, and write a report."""
    return call_tracked(api.evaluate_tokenizer, tokenizer, corpus, **keys)


@task(task_run_name="score_tokenizers", retries=0, cache_policy=NO_CACHE, persist_result=False)
def score_tokenizers(
    recipe: Recipe, corpus: CorpusResult | None, report: Path | None
) -> comparison.ComparisonResult:
    """Score the existing tokenizers that a recipe names, and copy their report to `report`."""
    return call_in_run(comparison.compare, recipe, corpus, report)


@task(
    task_run_name="score {trial.candidate.label}",
    retries=0,
    cache_policy=NO_CACHE,
    persist_result=False,
)
def score_candidate(trial: sweep.Trial, recipe: Recipe, corpus: CorpusResult) -> sweep.Trial:
    """Score one candidate of a sweep. If that fails, the result holds the error."""
    try:
        return call_in_run(sweep.score_candidate, recipe, trial, corpus)
    except StoppedError:  # The flow ends with the first of these tasks, and cannot mark the others.
        return cast(sweep.Trial, Cancelled(message=STOPPED))


@task(task_run_name="report_sweep", retries=0, cache_policy=NO_CACHE, persist_result=False)
def report_sweep(
    recipe: Recipe,
    grid: Grid,
    trials: list[sweep.Trial],
    corpus: CorpusResult,
    model: ModelSettings,
) -> sweep.SweepResult:
    """Advise one of a sweep's candidates, and write their report."""
    return call_in_run(sweep.report_sweep, recipe, grid, trials, corpus, model)


@task(task_run_name="check_parity", retries=0, cache_policy=NO_CACHE, persist_result=False)
def check_parity(recipe: Recipe, show: int) -> ParityResult:
    """Encode some text with each implementation of a tokenizer, and list `show` differences."""
    return call_in_run(parity.check_parity, recipe, show)
