"""A checked recipe, as its stages."""

import os
from pathlib import Path

from tokenmill.corpus.stage import CorpusStage
from tokenmill.evaluation.stage import EvaluationStage
from tokenmill.execution.steps import Step
from tokenmill.execution.workspace import Workspace
from tokenmill.exports.stage import ExportStage
from tokenmill.features.stage import FeatureStage
from tokenmill.recipe import Recipe
from tokenmill.tokenizer.freeze import FreezingStage
from tokenmill.tokenizer.stored import StoredTokenizer
from tokenmill.tokens.stage import TokenStage


class Plan:
    """Making one finds and hashes every input, and raises for whatever is plainly wrong."""

    def __init__(self, context: Workspace) -> None:
        context.store.prepare()
        self.context = context
        self.tokenizer = FreezingStage(context)
        self.evaluation = EvaluationStage(context)
        self.corpus = CorpusStage(context)
        self.tokens = TokenStage(context)
        self.exports = ExportStage(context)
        self.features = FeatureStage(context)
        context.workers.require(_tokenizers_on_disk(context.recipe))

    @property
    def first_steps(self) -> list[Step[object]]:
        """Those that wait for no other."""
        return [*self.tokenizer.first_steps, *self.corpus.first_steps]

    def check(self, loaded: StoredTokenizer | None) -> None:
        """Refuse a loaded tokenizer that a later stage cannot use, before the corpus is built."""
        self.tokens.check(loaded)
        self.exports.check(loaded)


def _tokenizers_on_disk(recipe: Recipe) -> list[str]:
    rivals = recipe.evaluate.compare if recipe.evaluate else ()
    named = filter(None, (recipe.tokenizer.load, recipe.tokenizer.like, *rivals))
    return list(filter(os.path.exists, (str(recipe.folder / Path(n).expanduser()) for n in named)))
