"""Turn some questions or dialogues into a folder of features."""

from pathlib import Path

from tokenmill.core.results import Work
from tokenmill.features.folder import check_target, copy_features
from tokenmill.features.result import FeaturesResult
from tokenmill.pipeline.checks import Plan
from tokenmill.pipeline.place import Place
from tokenmill.pipeline.run import walk
from tokenmill.recipe import EngineChoice, Recipe


class FeaturesJobResult(Work):
    features: FeaturesResult


def features(recipe: Recipe, out: Path, place: Place, engine: EngineChoice) -> FeaturesJobResult:
    check_target(out)
    with place.working_on(recipe, engine) as (context, runner):
        built = walk(Plan(context), runner.build).features
        if built is None:
            raise ValueError("The recipe must have features.")
        shards = copy_features(context.store, built.result.version, out)
        copied = built.result.model_copy(update={"path": out.absolute(), "shards": shards})
        return FeaturesJobResult(**runner.work(context.warnings), features=copied)
