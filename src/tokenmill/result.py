"""What a run gives back. `run --json` prints it."""

from tokenmill.corpus.result import CorpusResult
from tokenmill.evaluation.result import EvaluationResult
from tokenmill.exports.result import ExportResult
from tokenmill.features.result import FeaturesResult
from tokenmill.summary import Work
from tokenmill.tokenizer.result import TokenizerResult
from tokenmill.tokens.result import TokensResult


class RunResult(Work):
    """A stage that the recipe skips is None."""

    release: str
    new_release: bool
    tokenizer_changed: bool
    """This release's ids do not mean what the last one's did. The first warning says so."""
    store: str
    seconds: float
    corpus: CorpusResult | None
    tokenizer: TokenizerResult
    evaluation: EvaluationResult | None
    tokens: TokensResult | None
    exports: list[ExportResult]
    features: FeaturesResult | None
