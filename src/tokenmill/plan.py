"""A checked recipe, as its stages."""

from tokenmill.context import Context
from tokenmill.corpus.stage import CorpusStage
from tokenmill.evaluation.stage import EvaluationStage
from tokenmill.exports.stage import ExportStage
from tokenmill.features.stage import FeatureStage
from tokenmill.tokenizer.freezing import FreezingStage
from tokenmill.tokenizer.stored import StoredTokenizer
from tokenmill.tokens.stage import TokenStage


class Plan:
    """Making one finds and hashes every input, and raises for whatever is plainly wrong."""

    def __init__(self, context: Context) -> None:
        context.store.prepare()
        self.context = context
        self.tokenizer = FreezingStage(context)
        self.evaluation = EvaluationStage(context)
        self.corpus = CorpusStage(context)
        self.tokens = TokenStage(context)
        self.exports = ExportStage(context)
        self.features = FeatureStage(context)

    def check(self, loaded: StoredTokenizer | None) -> None:
        """Refuse a loaded tokenizer that a later stage cannot use, before the corpus is built."""
        self.tokens.check(loaded)
        self.exports.check(loaded)
