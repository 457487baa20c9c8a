"""The scores and report of a recipe, for tokenizers that exist already."""

from collections.abc import Sequence
from pathlib import Path

from tokenmill.core.errors import InputError
from tokenmill.core.results import Lines, Work
from tokenmill.corpus.stage import CorpusStage
from tokenmill.evaluation.result import EvaluationResult
from tokenmill.evaluation.stage import EvaluationStage
from tokenmill.execution.runner import Runner
from tokenmill.execution.workspace import Build, Workspace
from tokenmill.pipeline.evaluate import check_report_target, copy_report
from tokenmill.recipe import EvaluateSettings
from tokenmill.tokenizer.stage import TokenizerStage


class ComparisonResult(Work):
    evaluation: EvaluationResult
    copy_of_report: Path | None

    def lines(self) -> Lines:
        yield from super().lines()
        if self.copy_of_report:
            yield "", str(self.copy_of_report)


def compare(
    context: Workspace, runner: Runner, build: Build, more: Sequence[str], report: Path | None
) -> ComparisonResult:
    recipe = context.recipe
    wanted = recipe.evaluate or EvaluateSettings()
    if not (rivals := (*wanted.compare, *more)) and not recipe.tokenizer.load:
        raise InputError(
            f"{recipe.name}: there is no tokenizer to score, and this flow trains none. Give "
            f"tokenizers, such as {recipe.name}@latest, or list some in evaluate.compare."
        )
    if report:
        check_report_target(report)
    wanted = wanted.model_copy(update={"compare": rivals})
    context.recipe = recipe.model_copy(update={"evaluate": wanted})
    context.store.prepare()
    stage, sources = EvaluationStage(context), CorpusStage(context)
    own = TokenizerStage(context).load(build) if recipe.tokenizer.load else None
    stage.prepare(build)
    corpus = sources.build(build)
    scored = stage.score(build, corpus, [own] if own else [], trained=False)
    evaluation = stage.report_alone(build, scored, corpus)
    copy = copy_report(evaluation.report, report) if report else None
    return ComparisonResult(
        **runner.work(context.warnings), evaluation=evaluation, copy_of_report=copy
    )
