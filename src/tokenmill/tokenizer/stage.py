"""The stage that gives a run its tokenizer, trained or loaded."""

from tokenmill.context import Build, Context
from tokenmill.corpus.sampling import draw_sample
from tokenmill.corpus.stage import BuiltCorpus
from tokenmill.evaluation.result import EvaluationResult
from tokenmill.tokenizer.families import FAMILIES
from tokenmill.tokenizer.loading import load_step
from tokenmill.tokenizer.result import TokenizerResult
from tokenmill.tokenizer.stored import StoredTokenizer
from tokenmill.tokenizer.training import TrainStep, training_settings
from tokenmill.tokens.framing import marker_tokens


class TokenizerStage:
    def __init__(self, context: Context) -> None:
        self._context, recipe = context, context.recipe
        self._wanted = wanted = recipe.tokenizer
        self._loads = [load_step(context, wanted.load, "tokenizer")] if wanted.load else []
        if recipe.encode and not wanted.load:
            roles = FAMILIES[wanted.kind].roles
            marker_tokens(recipe.encode, recipe.name, roles, set(roles.values()))

    def load(self, build: Build) -> StoredTokenizer | None:
        """The recipe's tokenizer, if it needs no corpus."""
        for loaded in build(self._loads):
            self._context.warn(*loaded.warnings)
            return loaded
        return None

    def train(self, build: Build, corpus: BuiltCorpus | None) -> StoredTokenizer:
        if corpus is None:
            raise ValueError("A recipe with no sources loads its tokenizer.")
        sample = draw_sample(corpus, self._wanted)
        [trained] = build([TrainStep(sample.shards, self._wanted, self._context.recipe.name)])
        self._context.warn(*trained.warnings)
        return trained

    def describe(
        self,
        build: Build,
        tokenizer: StoredTokenizer,
        corpus: BuiltCorpus | None,
        evaluation: EvaluationResult | None,
    ) -> TokenizerResult:
        wanted = self._wanted
        return TokenizerResult(
            version=tokenizer.version,
            path=self._context.store.folder(tokenizer.version),
            vocab_size=tokenizer.vocab_size,
            settings={"load": wanted.load} if wanted.load else training_settings(wanted),
            sample=draw_sample(corpus, wanted).result if corpus and not wanted.load else None,
        )
