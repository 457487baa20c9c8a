"""Flows that judge tokenizers, and release nothing."""

from pathlib import Path
from typing import Literal

from tokenmill.evaluation.parity.result import ParityError, ParityResult
from tokenmill.execution.runner import Runner
from tokenmill.orchestration.artifacts import show_parity, show_summary
from tokenmill.orchestration.flow import served_flow
from tokenmill.orchestration.starting import Parameters
from tokenmill.orchestration.task_runs import TaskSubmitter
from tokenmill.pipeline.comparison import ComparisonResult, compare
from tokenmill.pipeline.parity import check_parity, parity_recipe
from tokenmill.pipeline.place import Place
from tokenmill.recipe import Recipe, Stage, Unit


@served_flow
def compare_tokenizers(
    recipe: str | Path | Recipe,
    store: str | Path | None = None,
    tokenizers: list[str] | None = None,
    report: str | Path | None = None,
    force: list[Stage] | None = None,
    workers: int | None = None,
    cluster: str | None = None,
) -> ComparisonResult:
    """Score existing tokenizers on a recipe's sets and validation split. Nothing is trained.

    Args:
        recipe: A recipe, or the path of its YAML file.
        store: A folder or s3:// prefix. Unset: TOKENMILL_STORE, else .tokenmill beside the recipe.
        tokenizers: More to score, beside the recipe's `tokenizer.load` and `evaluate.compare`.
        report: Where to put a copy of the HTML report.
        force: Stages to build again even if they are cached.
        workers: Worker processes. Unset: one for each usable core.
        cluster: A Dask scheduler, as tcp://HOST:PORT, or `local`. Unset: this machine.
    """
    context = Parameters(recipe, store, force, workers, cluster).context()
    with Runner.of(context) as runner:
        page = Path(report) if report else None
        result = compare(context, runner, TaskSubmitter(runner), tokenizers or [], page)
    show_summary(result)
    return result


@served_flow
def parity(
    tokenizer: str | Path,
    inputs: list[str | Path] | None = None,
    against: str | Path | None = None,
    show: int = 5,
    kind: Literal["wordpiece", "word"] | None = None,
    lowercase: bool | None = None,
    unit: Unit | None = None,
    text_field: str = "text",
    store: str | Path | None = None,
    workers: int | None = None,
    cluster: str | None = None,
) -> ParityResult:
    """Run a tokenizer through several implementations, and fail where ids differ.

    Args:
        tokenizer: A Hub id, a folder, a tokenizer.json, or a release such as hi-en@3.
        inputs: Files, folders or globs. Unset: a built-in set of hard strings.
        against: Another tokenizer, to compare with instead.
        show: How many differences to list.
        kind: What a bare vocab.txt is.
        lowercase: Whether text is lower-cased for a bare vocab.txt.
        unit: What one document of plain text is.
        text_field: The field of a record that holds the text.
        store: A folder or s3:// prefix. Unset: TOKENMILL_STORE, else a temporary one.
        workers: Worker processes. Unset: one for each usable core.
        cluster: A Dask scheduler, as tcp://HOST:PORT, or `local`. Unset: this machine.
    """
    text = {"path": inputs, "unit": unit, "text_field": text_field}
    bare = {"kind": kind, "lowercase": lowercase}
    recipe = parity_recipe(str(tokenizer), str(against) if against else None, text, bare)
    place = Place(str(store) if store else None, workers, cluster)
    with place.working_on(recipe) as (context, runner):
        result = check_parity(context, runner, TaskSubmitter(runner), show)
    show_summary(result)
    show_parity(result)
    if result.ids_differ:
        raise ParityError(result)
    return result
