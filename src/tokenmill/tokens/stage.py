"""The stage from a corpus and a tokenizer to token shards."""

from collections import Counter

from tokenmill.corpus.stage import BuiltCorpus
from tokenmill.execution.workspace import Build, Workspace
from tokenmill.tokenizer.stored import StoredTokenizer
from tokenmill.tokens.encode import EncodeStep, Framing, check_unknown
from tokenmill.tokens.index import IndexStep, Tokens


class TokenStage:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._wanted = workspace.recipe.encode if workspace.recipe.sources else False

    def check(self, tokenizer: StoredTokenizer | None) -> None:
        """Stops the run before the work if a loaded tokenizer lacks a token that it needs."""
        if tokenizer and self._wanted:
            Framing.of(tokenizer, self._wanted)

    def encode(
        self, build: Build, corpus: BuiltCorpus | None, tokenizer: StoredTokenizer
    ) -> Tokens | None:
        if not (self._wanted and corpus):
            return None
        framing = Framing.of(tokenizer, self._wanted)
        labels = [source.label for source in corpus.sources]
        fixed = tokenizer.definition, framing, corpus.holdout, self._workspace.engine
        numbers: Counter[int] = Counter()
        steps = []
        for member in corpus.members:
            title = f"{labels[member.source]} {numbers[member.source]}"
            numbers[member.source] += 1
            steps.append(EncodeStep(member.shard, *fixed, member.source, title))
        shards = build(steps)
        self._workspace.warn(*check_unknown(shards, labels, self._wanted.max_unknown))
        return build([IndexStep(tuple(shards), tokenizer.definition, framing)])[0]
