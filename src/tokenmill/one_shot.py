"""The single jobs behind `train`, `encode` and `evaluate`: a run's steps, with no release."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tokenmill.conclusion import (
    describe_corpus,
    describe_tokenizer,
    describe_tokens,
    total,
    training_warnings,
)
from tokenmill.corpus.files import find_files
from tokenmill.errors import InputError
from tokenmill.evaluation.scoring import ScoreStep
from tokenmill.evaluation.sets import given_sets
from tokenmill.outputs import check_writable
from tokenmill.plan import Plan
from tokenmill.recipe import EngineChoice, Recipe
from tokenmill.recipe_file import checked
from tokenmill.result import EncodeResult, EvaluateResult, TrainResult
from tokenmill.runner import Runner
from tokenmill.store.location import named_store, nearest_store, store_at
from tokenmill.store.releases import REFERENCE
from tokenmill.tokenizer.copying import check_target, copy_tokenizer
from tokenmill.walk import walk


@dataclass(frozen=True)
class Place:
    """Where a job runs. With no store named, it gets a temporary one."""

    store: str | None = None
    workers: int | None = None

    @contextmanager
    def working_on(
        self, recipe: Recipe, engine: EngineChoice = "auto"
    ) -> Iterator[tuple[Plan, Runner]]:
        rivals = recipe.evaluate.compare if recipe.evaluate else ()
        names = [name for name in (recipe.tokenizer.load, *rivals) if name]
        wanted = [name for name in names if REFERENCE.fullmatch(name) and not Path(name).exists()]
        releases = nearest_store(self.store, wanted[0]) if wanted else None
        with tempfile.TemporaryDirectory(prefix="tokenmill-") as folder:
            store = named_store(self.store) or store_at(folder)
            plan = Plan(recipe, store, engine=engine, releases=releases)
            with Runner(store, workers=self.workers) as runner:
                yield plan, runner


def recipe_from_flags(sections: Mapping[str, object]) -> Recipe:
    fields = {"name": "tokenizer", "evaluate": False, "encode": False, **sections}
    return checked(fields, lambda _: "command line")


def train(recipe: Recipe, out: Path, place: Place) -> TrainResult:
    check_target(out)
    with place.working_on(recipe) as (plan, runner):
        products = walk(plan, runner)
        described = describe_tokenizer(plan, products.tokenizers[0])
        copy_tokenizer(plan.store, products.tokenizers[0], out, described.settings)
        return TrainResult(
            steps=total(runner.counts),
            stages=runner.counts,
            corpus=describe_corpus(products),
            tokenizer=described.model_copy(update={"path": out.absolute()}),
            warnings=products.warnings(plan),
        )


def encode(recipe: Recipe, out: Path | None, place: Place, engine: EngineChoice) -> EncodeResult:
    from tokenmill.tokens.merging import write_merged

    out = out or _beside(recipe.sources[0].path[0], recipe.folder)
    check_writable(out, folder=False)
    if out.exists() and out.suffix != ".npz":
        raise InputError(f"{out}: exists, and is not an npz. Give --out a name that ends in .npz.")
    with place.working_on(recipe, engine) as (plan, runner):
        products = walk(plan, runner)
        [tokens], [tokenizer] = products.tokens, products.tokenizers
        runner.progress.say(f"Writing {out}")
        write_merged(plan.store, tokens, tokenizer, out)
        where = {"path": out.absolute(), "shards": {"train": [out.absolute()], "validation": []}}
        return EncodeResult(
            steps=total(runner.counts),
            stages=runner.counts,
            corpus=describe_corpus(products),
            tokens=describe_tokens(plan.store, tokens).model_copy(update=where),
            warnings=products.warnings(plan),
        )


def evaluate(recipe: Recipe, place: Place) -> EvaluateResult:
    """Each of the recipe's sources is a set."""
    with place.working_on(recipe) as (plan, runner):
        plan.need_text_in_each(plan.sources)
        tokenizers = runner.build(plan.load())
        sets = given_sets(runner.build(plan.ingest(tokenizers)), plan.sources)
        steps = [ScoreStep(one, text, held_out=False) for text in sets for one in tokenizers]
        scores = [scored.score for scored in runner.build(steps)]
        loading = [warning for one in tokenizers for warning in one.warnings]
        return EvaluateResult(
            results=scores, warnings=plan.warnings + loading + training_warnings(scores)
        )


def _beside(pattern: str, folder: Path) -> Path:
    """<INPUT>_ids.npz. For a glob, INPUT is the folder that the glob starts in."""
    first = find_files(pattern, folder)[0]
    path = Path(first.path.removesuffix(first.name) if first.listed else first.path)
    path = path.resolve() if path.name in ("", "..") else path
    return path.with_name(f"{path.name}_ids.npz")
