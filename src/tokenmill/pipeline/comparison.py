"""Scores for tokenizers that exist already: `tokenmill evaluate`, and `compare_tokenizers`."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from tokenmill.core.errors import InputError
from tokenmill.core.output_folder import OutputFolder, write_file
from tokenmill.core.outputs import check_writable
from tokenmill.core.results import JobResult, Lines
from tokenmill.core.table import Table
from tokenmill.corpus.stage import CorpusResult
from tokenmill.evaluation.metrics import Score
from tokenmill.evaluation.stage import EvaluationResult, Evaluator
from tokenmill.evaluation.tables import summary_table
from tokenmill.evaluation.verdict import verdict_lines, verdict_of
from tokenmill.execution.run import Run
from tokenmill.recipe import EvaluateSettings, Recipe
from tokenmill.tokenizer.stage import train_tokenizer
from tokenmill.tokenizer.stored import StoredTokenizer


class EvaluateResult(JobResult):
    """What `tokenmill evaluate` gives."""

    verdict: list[str]
    """Sentences on how the first tokenizer compares with each of the others."""
    results: list[Score]
    """The score of each tokenizer on each set."""
    report: Path | None
    """The HTML report, if one was asked for."""

    def tables(self) -> Iterator[Table]:
        yield summary_table(self.results)

    def lines(self) -> Lines:
        yield from verdict_lines(self.verdict)
        if self.report:
            yield "Report", str(self.report)


def score_on_sets(run: Run, recipe: Recipe, report: Path | None) -> EvaluateResult:
    """Score `evaluate.compare` on `evaluate.sets`. A report is drawn only if it is asked for."""
    _check_report_target(report)
    evaluator = Evaluator.of(run, recipe)
    evaluator.prepare()
    scored = evaluator.score(None, [], trained=False)
    copy = report and _copy_report(evaluator.standalone_report(scored, None), report)
    results = [item.score for item in scored]
    summary = run.runner.log.summary()
    return EvaluateResult(**summary, verdict=verdict_of(results), results=results, report=copy)


class ComparisonResult(JobResult):
    """What the flow `compare_tokenizers` returns."""

    evaluation: EvaluationResult
    copy_of_report: Path | None

    def lines(self) -> Lines:
        yield from super().lines()
        if self.copy_of_report:
            yield "", str(self.copy_of_report)


def plan_comparison(run: Run, recipe: Recipe, more: Sequence[str], report: Path | None) -> Recipe:
    """Return the recipe with `more` first in its `compare`, once all its inputs are loaded."""
    settings = recipe.evaluate or EvaluateSettings()
    if not (others := (*more, *settings.compare)) and not recipe.tokenizer.load:
        raise InputError(
            f"{recipe.name}: there is no tokenizer to score, and this flow trains none. Give "
            f"tokenizers, such as {recipe.name}@latest, or list some in evaluate.compare."
        )
    _check_report_target(report)
    settings = settings.model_copy(update={"compare": others})
    recipe = recipe.model_copy(update={"evaluate": settings})
    _load(run, recipe)
    return recipe


def compare(
    run: Run, recipe: Recipe, corpus: CorpusResult | None, report: Path | None
) -> ComparisonResult:
    """Score the recipe's `load` and its `compare`, on its sets and the validation split."""
    evaluator, own = _load(run, recipe)
    text = corpus.details if corpus else None
    evaluation = evaluator.standalone_report(evaluator.score(text, own, trained=False), text)
    copy = report and _copy_report(evaluation, report)
    summary = run.runner.log.summary()
    return ComparisonResult(**summary, evaluation=evaluation, copy_of_report=copy)


def _load(run: Run, recipe: Recipe) -> tuple[Evaluator, list[StoredTokenizer]]:
    """Return the recipe's evaluator, ready to score, and the tokenizer that it loads, if any."""
    evaluator, own = Evaluator.of(run, recipe), []
    if recipe.tokenizer.load:
        own.append(train_tokenizer(run, None, recipe.tokenizer).details.stored)
    evaluator.prepare()
    return evaluator, own


def _check_report_target(target: Path | None) -> None:
    if target:
        check_writable(target, folder=False, flag="--report")
        OutputFolder(target.parent, target.name).check([target.name])


def _copy_report(evaluation: EvaluationResult, target: Path) -> Path:
    write_file(target, evaluation.report.read_bytes())
    return target.absolute()
