"""Train a tokenizer into a folder."""

from pathlib import Path

from tokenmill.core.results import Work
from tokenmill.corpus.result import CorpusResult
from tokenmill.pipeline.checks import Plan
from tokenmill.pipeline.place import Place
from tokenmill.pipeline.run import walk
from tokenmill.recipe import Recipe
from tokenmill.tokenizer.output_folder import check_target, copy_tokenizer
from tokenmill.tokenizer.result import TokenizerResult


class TrainResult(Work):
    corpus: CorpusResult | None
    tokenizer: TokenizerResult


def train(recipe: Recipe, out: Path, place: Place) -> TrainResult:
    check_target(out)
    with place.working_on(recipe) as (context, runner):
        products = walk(Plan(context), runner.build)
        copy_tokenizer(context.store, products.tokenizer, products.described, out)
        return TrainResult(
            **runner.work(context.warnings),
            corpus=products.corpus.result() if products.corpus else None,
            tokenizer=products.described.model_copy(update={"path": out.absolute()}),
        )
