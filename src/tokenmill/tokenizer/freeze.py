"""`tokenizer.freeze`: keep the last release's tokenizer while the corpus grows."""

from dataclasses import dataclass

from tokenmill.core.errors import StoreError
from tokenmill.corpus.stage import BuiltCorpus
from tokenmill.evaluation.result import EvaluationResult
from tokenmill.execution.steps import BuildContext, Outcome, Step
from tokenmill.execution.workspace import Build, Workspace
from tokenmill.recipe import TokenizerSettings
from tokenmill.store import Artifact, Store
from tokenmill.store.records import Record
from tokenmill.store.releases import Release, latest_release
from tokenmill.tokenizer.added_tokens import additions
from tokenmill.tokenizer.result import TokenizerResult
from tokenmill.tokenizer.stage import TokenizerStage
from tokenmill.tokenizer.stored import StoredTokenizer
from tokenmill.tokenizer.train_step import training_settings


@dataclass(frozen=True)
class KeepStep(Step[Artifact]):
    """Stands for a part of an earlier release, so it is always cached."""

    kind = "keep-tokenizer"
    code_version = 1

    version: str
    release: str
    heading: str

    @property
    def stage(self) -> str:
        return self.heading

    @property
    def label(self) -> str:
        return f"of {self.release}" if self.heading == "tokenizer" else f"card of {self.release}"

    def settings(self) -> Record:
        return {}

    def inputs(self) -> object:
        return self.version

    def find(self, store: Store) -> Artifact | None:
        return store.artifact(self.version)

    def build(self, context: BuildContext) -> Outcome:
        raise StoreError(
            f"{self.release}: its tokenizer, {context.store.address(self.version)}, is frozen but "
            "damaged. Restore that folder, or train a new one with --force tokenizer."
        )

    def open(self, store: Store, artifact: Artifact) -> Artifact:
        return artifact


class FreezingStage(TokenizerStage):
    def __init__(self, context: Workspace) -> None:
        super().__init__(context)
        self._frozen = _frozen_release(context)

    def train(self, build: Build, corpus: BuiltCorpus | None) -> StoredTokenizer:
        frozen = self._frozen
        if frozen is None:
            return super().train(build, corpus)
        keep = KeepStep(frozen.parts["tokenizer"], str(frozen), "tokenizer")
        trained_here = (
            keep.key not in frozen.steps and corpus and corpus.version == frozen.parts["corpus"]
        )
        if trained_here and keep.find(self._context.store) is None:
            self._frozen = None  # It is damaged, and the same training mends it.
            return super().train(build, corpus)
        [kept] = build([keep])
        return StoredTokenizer.of(self._context.recipe.name, kept)

    def describe(
        self,
        build: Build,
        tokenizer: StoredTokenizer,
        corpus: BuiltCorpus | None,
        evaluation: EvaluationResult | None,
    ) -> TokenizerResult:
        """A frozen tokenizer keeps its card, which tells of the text that it was trained on."""
        frozen, store = self._frozen, self._context.store
        if frozen is None:
            return super().describe(build, tokenizer, corpus, evaluation)
        if store.artifact(card := frozen.parts["card"]):
            build([KeepStep(card, str(frozen), "card")])
        else:
            card = super().describe(build, tokenizer, None, evaluation).card_version
        return TokenizerResult(
            version=tokenizer.version,
            card_version=card,
            path=store.address(card),
            kind=tokenizer.kind,
            vocab_size=tokenizer.vocab_size,
            special_tokens=tokenizer.roles,
            settings=training_settings(self._wanted) | {"kept from": str(frozen)},
            sample=None,
        )


def _frozen_release(context: Workspace) -> Release | None:
    """The release whose tokenizer is kept. NAME-trial looks at NAME's first."""
    wanted, name = context.recipe.tokenizer, context.recipe.name
    if not wanted.freeze or "tokenizer" in context.force:
        return None
    for candidate in dict.fromkeys([name.removesuffix("-trial"), name]):
        last = latest_release(context.store, candidate, strict=True)
        if last and _own(TokenizerSettings(**last.recipe["tokenizer"])) == _own(wanted):
            context.store.backend.hold(str(last))
            return last
    return None


def _own(wanted: TokenizerSettings) -> object:
    others = wanted.model_dump(include={"load", "like", "sample_mb", "temperature"})
    return training_settings(wanted), additions(wanted), others
