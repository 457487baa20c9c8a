"""The stage that scores a run's tokenizer, and those that it is compared with."""

from collections.abc import Mapping, Sequence

from tokenmill.context import Build, Context
from tokenmill.corpus.reading import Reading
from tokenmill.corpus.stage import BuiltCorpus
from tokenmill.evaluation.report import ReportStep
from tokenmill.evaluation.result import EvaluationResult
from tokenmill.evaluation.scoring import EvaluationSet, Scored, ScoreStep
from tokenmill.evaluation.sets import given_sets, validation_sets
from tokenmill.tokenizer.loading import load_step
from tokenmill.tokenizer.stored import StoredTokenizer
from tokenmill.tokenizer.training import training_settings


class EvaluationStage:
    def __init__(self, context: Context) -> None:
        self._context = context
        wanted = context.recipe.evaluate
        self._loads = [load_step(context, t, "compare") for t in (wanted.compare if wanted else ())]
        self._reading = Reading(context, wanted.sets if wanted else ())
        self._rivals: list[StoredTokenizer] = []
        self._sets: list[EvaluationSet] = []

    def prepare(self, build: Build) -> None:
        """Load the rivals and read the sets, so that a fault in one shows before training."""
        self._rivals = build(self._loads)
        self._context.warn(*(warning for one in self._rivals for warning in one.warnings))
        self._sets = given_sets(self._reading.read(build))

    def evaluate(
        self, build: Build, corpus: BuiltCorpus | None, tokenizer: StoredTokenizer
    ) -> EvaluationResult | None:
        """The scores of a recipe's own tokenizer."""
        if not self._context.recipe.evaluate:
            return None
        trained = not self._context.recipe.tokenizer.load
        return self.report(build, self.score(build, corpus, [tokenizer], trained=trained), corpus)

    def score(
        self,
        build: Build,
        corpus: BuiltCorpus | None,
        tokenizers: Sequence[StoredTokenizer],
        *,
        trained: bool,
    ) -> list[Scored]:
        """These and the rivals, on every set. `trained`: these were trained on this corpus."""
        held = validation_sets(corpus) if corpus else []
        for text in held:
            if not text.shards:
                self._context.warn(
                    f"{text.name}: no document is held out, so it has no score. "
                    "Raise corpus.holdout."
                )
        scored = build(
            [
                ScoreStep(one, text, held_out=own and trained and text.holdout is not None)
                for text in held + self._sets
                for own, group in ((True, tokenizers), (False, self._rivals))
                for one in group
                if text.shards
            ]
        )
        for score in (one.score for one in scored if one.score.trained_on_set):
            self._context.warn(
                f"{score.tokenizer} was trained on the text it is scored on: at least "
                f"{score.seen_in_training:,} of the {score.documents:,} documents of {score.set}. "
                "Its score there is better than it would be on new text."
            )
        return scored

    def report(
        self,
        build: Build,
        scored: Sequence[Scored],
        corpus: BuiltCorpus | None = None,
        sweep: Mapping[str, str] | None = None,
    ) -> EvaluationResult:
        """`sweep` gives the kind of each swept tokenizer, by its label."""
        recipe = self._context.recipe
        cleaning = recipe.corpus.model_dump(mode="json", exclude={"shard_mb"})
        trained = {} if recipe.tokenizer.load else training_settings(recipe.tokenizer)
        return build([ReportStep(tuple(scored), {"corpus": cleaning, "tokenizer": trained})])[0]
