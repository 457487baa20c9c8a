"""The stage that writes the recipe's exports."""

from tokenmill.context import Build, Context
from tokenmill.corpus.stage import BuiltCorpus
from tokenmill.exports.result import ExportResult
from tokenmill.tokenizer.stored import StoredTokenizer
from tokenmill.tokens.index import Tokens


class ExportStage:
    def __init__(self, context: Context) -> None:
        self._context = context

    def write(
        self,
        build: Build,
        corpus: BuiltCorpus | None,
        tokens: Tokens | None,
        tokenizer: StoredTokenizer,
    ) -> list[ExportResult]:
        return []
