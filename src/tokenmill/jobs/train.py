"""Train a tokenizer into a folder."""

from pathlib import Path

from tokenmill.corpus.result import CorpusResult
from tokenmill.jobs.place import Place
from tokenmill.plan import Plan
from tokenmill.recipe import Recipe
from tokenmill.summary import Work
from tokenmill.tokenizer.copying import check_target, copy_tokenizer
from tokenmill.tokenizer.result import TokenizerResult
from tokenmill.walk import walk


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
