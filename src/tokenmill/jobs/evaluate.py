"""Score tokenizers on some sets."""

from tokenmill.evaluation.result import Score
from tokenmill.evaluation.stage import EvaluationStage
from tokenmill.jobs.place import Place
from tokenmill.recipe import Recipe
from tokenmill.summary import Work


class EvaluateResult(Work):
    results: list[Score]


def evaluate(recipe: Recipe, place: Place) -> EvaluateResult:
    """Scores `evaluate.compare` on `evaluate.sets`."""
    with place.working_on(recipe) as (context, runner):
        stage = EvaluationStage(context)
        stage.prepare(runner.build)
        scored = stage.score(runner.build, None, [], trained=False)
        return EvaluateResult(**runner.work(context.warnings), results=[s.score for s in scored])
