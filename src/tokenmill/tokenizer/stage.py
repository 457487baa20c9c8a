"""The stage that gives a run its tokenizer, trained or loaded."""

from collections.abc import Sequence

from tokenmill.core.errors import InputError
from tokenmill.corpus.sampling import draw_sample
from tokenmill.corpus.stage import BuiltCorpus
from tokenmill.evaluation.result import EvaluationResult
from tokenmill.execution.workspace import Build, Workspace
from tokenmill.recipe import Recipe, TokenizerSettings
from tokenmill.recipe.encode import marker_tokens
from tokenmill.recipe.kinds import LIKE_OPTIONS, LOAD_OPTIONS, get_kind
from tokenmill.recipe.sources import SampleSettings
from tokenmill.recipe.special_tokens import SpecialTokenSet
from tokenmill.store.records import Record
from tokenmill.tokenizer.added_tokens import ExtendStep, additions
from tokenmill.tokenizer.card import CardStep
from tokenmill.tokenizer.count_step import Counted, CountStep
from tokenmill.tokenizer.load_step import LoadStep, load_step
from tokenmill.tokenizer.result import TokenizerResult
from tokenmill.tokenizer.stored import StoredTokenizer
from tokenmill.tokenizer.train_step import TrainStep, specials_for, training_settings

_ON_THE_CARD = {
    "set",
    "fertility",
    "word_metrics_apply",
    "bytes_per_token",
    "unknown_rate",
    "round_trip",
    "trained_on_set",
}


class TokenizerStage:
    def __init__(self, context: Workspace) -> None:
        self._context = context
        self._wanted = wanted = context.recipe.tokenizer
        self._loads = [load_step(context, wanted.load, "tokenizer")] if wanted.load else []
        self._designs = [load_step(context, wanted.like, "like")] if wanted.like else []
        self._like: StoredTokenizer | None = None
        if not (wanted.load or wanted.like):
            self._check_markers()

    @property
    def first_steps(self) -> list[LoadStep]:
        return [*self._designs, *self._loads]

    def load(self, build: Build) -> StoredTokenizer | None:
        """The recipe's tokenizer, if it needs no corpus. Also loads the one that it is `like`."""
        for like in build(self._designs):
            self._like = like
            self._context.warn(*like.warnings)
            self._check_options(like)
            self._check_markers()
        for loaded in build(self._loads):
            return self._extended(build, loaded)
        return None

    def train(self, build: Build, corpus: BuiltCorpus | None) -> StoredTokenizer:
        if corpus is None:
            raise ValueError("A recipe with no sources loads its tokenizer.")
        counted = build(self.count_steps(corpus, self._wanted))
        step = self.train_step(corpus, self._wanted, self._context.recipe.name, counted)
        return self._extended(build, build([step])[0])

    def count_steps(self, corpus: BuiltCorpus, wanted: TokenizerSettings) -> list[CountStep]:
        like = self._like if wanted.like else None
        shards = draw_sample(corpus, self._wanted).shards
        return [CountStep(shard, wanted, str(n), like) for n, shard in enumerate(shards)]

    def train_step(
        self, corpus: BuiltCorpus, wanted: TokenizerSettings, label: str, counted: Sequence[Counted]
    ) -> TrainStep:
        like = self._like if wanted.like else None
        shards = draw_sample(corpus, self._wanted).shards
        return TrainStep(shards, tuple(counted), wanted, label, like)

    def describe(
        self,
        build: Build,
        tokenizer: StoredTokenizer,
        corpus: BuiltCorpus | None,
        evaluation: EvaluationResult | None,
    ) -> TokenizerResult:
        wanted, given = self._wanted, set(self._wanted.given())
        trained_on = None if wanted.load else corpus
        if wanted.load:
            settings = wanted.model_dump(mode="json", include=given.intersection(LOAD_OPTIONS))
        else:
            sampling = given.intersection(SampleSettings.model_fields)
            settings = training_settings(wanted) | wanted.model_dump(mode="json", include=sampling)
        settings |= additions(wanted)
        scores = _scores(self._context.recipe, tokenizer, evaluation) if evaluation else []
        data = _data(trained_on) if trained_on else []
        [card] = build([CardStep(tokenizer, settings, self._origin(tokenizer), data, scores)])
        return TokenizerResult(
            version=tokenizer.version,
            card_version=card,
            path=self._context.store.address(card),
            kind=tokenizer.kind,
            vocab_size=tokenizer.vocab_size,
            special_tokens=tokenizer.roles,
            settings=wanted.model_dump(include=given & {"load", "like"}) | settings,
            sample=draw_sample(trained_on, wanted).result if trained_on else None,
        )

    def _extended(self, build: Build, tokenizer: StoredTokenizer) -> StoredTokenizer:
        if additions(self._wanted):
            [tokenizer] = build([ExtendStep(tokenizer, self._wanted)])
        self._context.warn(*tokenizer.warnings)
        return tokenizer

    def _origin(self, tokenizer: StoredTokenizer) -> str | None:
        if not (self._like or self._wanted.load):
            return None
        hub = (self._like or tokenizer).hub
        source = f"`{hub}` on the Hub" if hub else "an existing tokenizer"
        return f"Retrained in the design of {source}." if self._like else f"Loaded from {source}."

    def _check_options(self, like: StoredTokenizer) -> None:
        for key in self._wanted.given():
            if key in LIKE_OPTIONS and key not in get_kind(like.kind).options:
                raise InputError(
                    f"tokenizer.{key}: does not apply to {like.label}, whose kind is {like.kind}. "
                    "Remove it."
                )

    def _check_markers(self) -> None:
        """Stops the run before training if the tokenizer will lack a token that encoding needs."""
        recipe, like = self._context.recipe, self._like
        trained = specials_for(self._wanted, like)
        added = SpecialTokenSet.of(self._wanted.add_special_tokens, trained.roles)
        tokens = [*(like.added if like else ()), *trained.tokens, *added.tokens]
        if recipe.encode:
            marker_tokens(
                recipe.encode, recipe.name, added.roles, [*tokens, *self._wanted.add_tokens]
            )


def _scores(recipe: Recipe, tokenizer: StoredTokenizer, of: EvaluationResult) -> list[Record]:
    """A set with no name goes by its number, since a path is no part of a key."""
    own = [score for score in of.results if score.tokenizer == tokenizer.label]
    rows = [score.model_dump(mode="json", include=_ON_THE_CARD) for score in own]
    sets = recipe.evaluate.sets if recipe.evaluate else ()
    # The validation split comes before the recipe's sets.
    for number, row, given in zip(range(len(sets), 0, -1), rows[::-1], sets[::-1], strict=False):
        language = f" ({given.language})" if given.language else ""
        row["set"] = given.name or f"set {number}{language}"
    return rows


def _data(corpus: BuiltCorpus) -> list[Record]:
    """A source with no name goes by its number, since a path is no part of a key."""
    rows = []
    for index, read in enumerate(corpus.sources):
        members = [member for member in corpus.members if member.source == index]
        rows.append(
            {
                "name": read.source.name or f"source {index + 1}",
                "language": read.source.language,
                "documents": sum(member.documents["train"] for member in members),
                "bytes": sum(member.shard.bytes for member in members),
            }
        )
    return rows
