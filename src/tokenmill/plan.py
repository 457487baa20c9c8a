"""A checked recipe, and the steps of each stage. All of the wiring between stages is here."""

import time
from collections import Counter
from collections.abc import Collection, Sequence

from tokenmill.corpus.concat import ConcatStep, Corpus
from tokenmill.corpus.ingest import Ingested, IngestStep
from tokenmill.corpus.sources import SourcePlan, plan_source
from tokenmill.errors import InputError
from tokenmill.evaluation.report import ReportStep
from tokenmill.evaluation.scoring import Scored, ScoreStep
from tokenmill.evaluation.sets import given_sets, validation_sets
from tokenmill.recipe import CorpusSettings, EngineChoice, Recipe, Source, labels_of
from tokenmill.store import Store
from tokenmill.tokenizer.families import FAMILIES
from tokenmill.tokenizer.loading import LoadStep
from tokenmill.tokenizer.origin import locate
from tokenmill.tokenizer.stored import StoredTokenizer
from tokenmill.tokenizer.training import TrainStep, training_settings
from tokenmill.tokens.encode import EncodeStep, TokenShard
from tokenmill.tokens.framing import Framing, marker_tokens
from tokenmill.tokens.index import IndexStep
from tokenmill.tokens.unknown import check_unknown


class Plan:
    """Making one finds and hashes every input, and raises for whatever is plainly wrong.

    Each stage is a method from upstream results to steps. A stage that the recipe skips has none.
    """

    def __init__(
        self,
        recipe: Recipe,
        store: Store,
        *,
        engine: EngineChoice = "auto",
        force: Collection[str] = (),
        releases: Store | None = None,
    ) -> None:
        """`releases` is where a release such as hi-en@3 is looked up, if not in `store`."""
        self.recipe, self.store, self.engine = recipe, store, engine
        self.started = time.monotonic()
        self.warnings: list[str] = []
        store.prepare()
        wanted, evaluate = recipe.tokenizer, recipe.evaluate
        if recipe.encode and not wanted.load:
            roles = FAMILIES[wanted.kind].roles
            marker_tokens(recipe.encode, recipe.name, roles, set(roles.values()))

        def load(reference: str, title: str, stage: str) -> LoadStep:
            origin = locate(reference, recipe.folder, store, releases, refresh="tokenizer" in force)
            return LoadStep(origin, title, stage)

        self._loads = [load(wanted.load, wanted.load, "tokenizer")] if wanted.load else []
        self._loads += [load(t, t, "compare") for t in (evaluate.compare if evaluate else ())]
        self.sources = self._check(recipe.sources, recipe.corpus)
        self.sets = self._check(evaluate.sets if evaluate else (), CorpusSettings())
        _need_text(self.sources, "the corpus")
        self.need_text_in_each(self.sets)

    @staticmethod
    def need_text_in_each(sets: Sequence[SourcePlan]) -> None:
        for one in sets:
            _need_text([one], f"the set {one.label}")

    def load(self) -> list[LoadStep]:
        """The recipe's tokenizer if it is loaded, then those that it is compared with."""
        return self._loads

    def ingest(self, loaded: Sequence[StoredTokenizer]) -> list[IngestStep]:
        if self.recipe.tokenizer.load and self.recipe.encode:
            Framing.of(
                loaded[0], self.recipe.encode
            )  # A missing EOD stops the run before the work.
        return _ingest_steps(self.sources, self.recipe.corpus, "ingest")

    def ingest_sets(self) -> list[IngestStep]:
        """Sets are never cleaned, so that their scores can be compared between recipes."""
        return _ingest_steps(self.sets, CorpusSettings(), "sets")

    def concat(self, ingested: Sequence[Ingested]) -> list[ConcatStep]:
        shards = tuple((one.source, shard) for one in ingested for shard in one.shards)
        return [ConcatStep(shards, self.recipe.corpus.holdout)]

    def train(self, corpus: Corpus) -> list[TrainStep]:
        if self.recipe.tokenizer.load:
            return []
        shards = tuple(member.shard for member in corpus.members if member.documents["train"])
        if not shards:
            raise InputError(
                f"corpus.holdout: all {corpus.documents('validation')} documents fell into the "
                "validation split, so there is nothing to train on. Lower it, or add documents."
            )
        return [TrainStep(shards, corpus.holdout, self.recipe.tokenizer, self.recipe.name)]

    def evaluate(
        self, corpus: Corpus, sets: Sequence[Ingested], tokenizers: Sequence[StoredTokenizer]
    ) -> list[ScoreStep]:
        if not self.recipe.evaluate:
            return []
        held = validation_sets(corpus, self.sources)
        self.warnings += [
            f"{text.name}: no document is held out, so it has no score. Raise corpus.holdout."
            for text in held
            if not text.shards
        ]
        trained = None if self.recipe.tokenizer.load else tokenizers[0]
        return [
            ScoreStep(tokenizer, text, held_out=tokenizer is trained and text.holdout is not None)
            for text in held + given_sets(sets, self.sets)
            for tokenizer in tokenizers
            if text.shards
        ]

    def report(self, scored: Sequence[Scored]) -> list[ReportStep]:
        if not self.recipe.evaluate:
            return []
        corpus = self.recipe.corpus.model_dump(mode="json", exclude={"shard_mb"})
        wanted = self.recipe.tokenizer
        trained = {} if wanted.load else training_settings(wanted)
        return [ReportStep(tuple(scored), {"corpus": corpus, "tokenizer": trained})]

    def encode(self, corpus: Corpus, tokenizer: StoredTokenizer) -> list[EncodeStep]:
        if not self.recipe.encode:
            return []
        framing = Framing.of(tokenizer, self.recipe.encode)
        steps = []
        numbers: Counter[int] = Counter()
        for member in corpus.members:
            title = f"{self.sources[member.source].label} {numbers[member.source]}"
            numbers[member.source] += 1
            fixed = tokenizer.definition, framing, corpus.holdout, self.engine
            steps.append(EncodeStep(member.shard, *fixed, member.source, title))
        return steps

    def index(self, shards: Sequence[TokenShard], tokenizer: StoredTokenizer) -> list[IndexStep]:
        if not self.recipe.encode:
            return []
        labels = [plan.label for plan in self.sources]
        self.warnings += check_unknown(shards, labels, self.recipe.encode.max_unknown)
        framing = Framing.of(tokenizer, self.recipe.encode)
        return [IndexStep(tuple(shards), tokenizer.definition, framing)]

    def _check(self, sources: tuple[Source, ...], settings: CorpusSettings) -> list[SourcePlan]:
        plans = [
            plan_source(source, label, self.recipe.folder, settings, self.store)
            for source, label in zip(sources, labels_of(sources), strict=True)
        ]
        self.warnings += [warning for plan in plans for warning in plan.warnings]
        return plans


def _ingest_steps(
    plans: Sequence[SourcePlan], settings: CorpusSettings, stage: str
) -> list[IngestStep]:
    return [step for i, plan in enumerate(plans) for step in plan.steps(i, settings, stage)]


def _need_text(plans: Sequence[SourcePlan], what: str) -> None:
    if not any(plan.has_text for plan in plans):
        paths = ", ".join([path for plan in plans for path in plan.source.path][:5])
        raise InputError(
            f"{paths}: no text here, so {what} is empty: every file is blank or binary. "
            "Check the path, and text_field."
        )
