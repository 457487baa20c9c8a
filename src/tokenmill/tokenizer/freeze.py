"""`tokenizer.freeze`: keep the last release's tokenizer while the corpus grows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from tokenmill.core.errors import StoreError
from tokenmill.corpus.result import BuiltCorpus
from tokenmill.execution.steps import BuildContext, Outcome, Step
from tokenmill.execution.workspace import Workspace
from tokenmill.recipe import TokenizerSettings
from tokenmill.store import Artifact, Store
from tokenmill.store.records import Record
from tokenmill.store.releases import Release, latest_release, read_release
from tokenmill.tokenizer.added_tokens import additions
from tokenmill.tokenizer.train_step import training_settings


@dataclass(frozen=True)
class KeepStep(Step[Artifact]):
    """Stands for a part of an earlier release, so it is always cached."""

    kind = "keep-tokenizer"
    code_version = 1

    version: str
    release: str
    stage_name: str

    @property
    def stage(self) -> str:
        return self.stage_name

    @property
    def label(self) -> str:
        return f"of {self.release}" if self.stage_name == "tokenizer" else f"card of {self.release}"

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


def frozen_release(
    workspace: Workspace, settings: TokenizerSettings, corpus: BuiltCorpus | None
) -> Release | None:
    """Return the release whose tokenizer is kept, or None if one must be trained."""
    if not settings.freeze or "tokenizer" in workspace.force:
        return None
    name, store = workspace.require_name("tokenizer.freeze"), workspace.store
    # A trial or a part of a recipe must have the ids of the recipe itself, if that has a release.
    names = [*filter(None, [workspace.parent_name]), name]
    for candidate in dict.fromkeys(n for own in names for n in (own.removesuffix("-trial"), own)):
        for last in _releases_with_the_current_ids(store, candidate):
            if _identity(TokenizerSettings(**last.recipe["tokenizer"])) == _identity(settings):
                store.backend.hold(str(last))
                return None if corpus and _can_be_repaired(store, last, corpus) else last
    return None


def keep_step(release: Release, part: Literal["tokenizer", "card"]) -> KeepStep:
    return KeepStep(release.parts[part], str(release), part)


def was_trained_on(release: Release, corpus: BuiltCorpus) -> bool:
    """Whether the run of this release trained its tokenizer, and on this corpus."""
    was_kept = keep_step(release, "tokenizer").key in release.steps
    return not was_kept and corpus.version == release.parts.get("corpus")


def _can_be_repaired(store: Store, release: Release, corpus: BuiltCorpus) -> bool:
    """Whether the tokenizer is damaged, and training on this corpus gives the same one again."""
    return was_trained_on(release, corpus) and keep_step(release, "tokenizer").find(store) is None


def _identity(settings: TokenizerSettings) -> object:
    """Return all the settings that shape the tokenizer."""
    names = {"load", "like", "extend", "prune", "sample_mb", "temperature"}
    shaping = settings.adaptation or training_settings(settings)
    return shaping, additions(settings), settings.model_dump(include=names)


def _releases_with_the_current_ids(store: Store, name: str) -> Iterator[Release]:
    """Yield the last release, and then those before it for as long as they have its tokenizer.

    The last one may have loaded its tokenizer from the release that trained it.
    """
    release = latest = latest_release(store, name, strict=True)
    while release and latest and release.meaning == latest.meaning:
        yield release
        release = read_release(store, name, release.number - 1)
