"""Check that implementations of a tokenizer agree, or that two tokenizers do."""

from collections.abc import Mapping
from pathlib import Path

from tokenmill.core.errors import InputError
from tokenmill.corpus.sources import Reading
from tokenmill.evaluation.parity.result import ParityResult
from tokenmill.evaluation.parity.step import ParityStep
from tokenmill.execution.runner import Runner
from tokenmill.execution.workspace import Build, Workspace
from tokenmill.pipeline.place import recipe_from_flags
from tokenmill.recipe import EvaluateSettings, Recipe
from tokenmill.tokenizer import hub
from tokenmill.tokenizer.load_step import load_step
from tokenmill.tokenizer.origin import SENTENCEPIECE, Origin
from tokenmill.tokenizer.stored import DEFINITION


def parity_recipe(
    tokenizer: str,
    against: str | None,
    source: Mapping[str, object],
    bare: Mapping[str, object],
) -> Recipe:
    """`source` may have no path. `bare` says what a bare vocab.txt is."""
    sets = [source] if source["path"] else []
    return recipe_from_flags(
        {
            "sources": sets or "unread",  # A recipe must name some.
            "tokenizer": {"load": tokenizer, **bare},
            "evaluate": {"sets": sets, "compare": [tokenizer, *filter(None, [against])]},
        }
    )


def check_parity(context: Workspace, runner: Runner, build: Build, show: int) -> ParityResult:
    """Runs `evaluate.compare`, which is one tokenizer or two, on the set, if there is one."""
    if show < 0:
        raise InputError(f"show: {show} is too few. Ask for 0 or more.")
    wanted = context.recipe.evaluate or EvaluateSettings()
    loads = [load_step(context, one, "compare") for one in wanted.compare]
    reading = Reading(context, wanted.sets)
    tokenizer, *others = loaded = build(loads)
    against = others[0] if others else None
    shards, origins = next(((one.shards, one.origins) for one in reading.read(build)), ((), ()))
    model = None if against else _sentencepiece_model(loads[0].origin)
    [findings] = build([ParityStep(tokenizer, against, model, shards, origins, show)])
    context.warn(*(warning for one in loaded for warning in one.warnings))
    return ParityResult(
        **runner.work(context.warnings),
        **dict(findings),
        tokenizer=tokenizer.label,
        against=against.label if against else None,
    )


def _sentencepiece_model(origin: Origin) -> Path | None:
    """The store keeps only tokenizer.json, so the model is looked for where that came from."""
    if commit := origin.commit:
        try:
            names = hub.resolve(commit.repo, commit.sha)[1]
        except hub.NotOnHubError:
            return None
        return next((commit.download(n) for n in SENTENCEPIECE if n in names), None)
    paths = origin.paths
    if DEFINITION in paths and paths[DEFINITION].name == DEFINITION:
        paths = {name: paths[DEFINITION].with_name(name) for name in SENTENCEPIECE}
    return next((paths[n] for n in SENTENCEPIECE if n in paths and paths[n].is_file()), None)
