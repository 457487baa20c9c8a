"""Score tokenizers on some sets."""

from pathlib import Path

from tokenmill.core.errors import InputError
from tokenmill.core.outputs import check_writable, drafts_for
from tokenmill.core.results import Lines, Work
from tokenmill.evaluation.score import Score
from tokenmill.evaluation.stage import EvaluationStage
from tokenmill.pipeline.place import Place
from tokenmill.recipe import Recipe
from tokenmill.store import Address


class EvaluateResult(Work):
    results: list[Score]
    report: Path | None

    def lines(self) -> Lines:
        yield from super().lines()
        if self.report:
            yield "Report", str(self.report)


def evaluate(recipe: Recipe, place: Place, report: Path | None = None) -> EvaluateResult:
    """Scores `evaluate.compare` on `evaluate.sets`."""
    if report:
        check_report_target(report)
    with place.working_on(recipe) as (context, runner):
        stage = EvaluationStage(context)
        stage.prepare(runner.build)
        scored = stage.score(runner.build, None, [], trained=False)
        if report:
            report = copy_report(stage.report_alone(runner.build, scored, None).report, report)
        results = [one.score for one in scored]
        return EvaluateResult(**runner.work(context.warnings), results=results, report=report)


def check_report_target(target: Path) -> None:
    check_writable(target, folder=False, flag="--report")
    if target.exists() and target.stat().st_size and target.suffix.lower() not in (".html", ".htm"):
        raise InputError(
            f"{target}: exists, and is not a page. Give --report a name that ends in .html."
        )


def copy_report(page: Address, target: Path) -> Path:
    with drafts_for(target.parent) as drafts:
        (drafts / target.name).write_bytes(page.read_bytes())
    return target.absolute()
