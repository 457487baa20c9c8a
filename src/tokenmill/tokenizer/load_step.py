"""The step that copies an existing tokenizer into the store."""

import shutil
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from tokenmill.execution.steps import BuildContext, Outcome, Step
from tokenmill.execution.workspace import Workspace
from tokenmill.store import Artifact, Store
from tokenmill.store.records import Record
from tokenmill.tokenizer.origin import Hints, Origin, locate
from tokenmill.tokenizer.stored import SKETCH, VOCAB_TXT, StoredTokenizer


@dataclass(frozen=True)
class LoadStep(Step[StoredTokenizer]):
    kind = "load"
    code_version = 2

    origin: Origin
    title: str
    heading: str = "tokenizer"
    hints: Hints = field(default_factory=Hints)

    @property
    def stage(self) -> str:
        return self.heading

    @property
    def label(self) -> str:
        return self.title

    def settings(self) -> Record:
        said = {name: value for name, value in asdict(self.hints).items() if value is not None}
        return said if said.keys() - {"binding"} else {}

    def inputs(self) -> object:
        return self.origin.digests

    def build(self, context: BuildContext) -> Outcome:
        return self.write(context.store, context.folder)

    def write(self, store: Store, folder: Path) -> Outcome:
        from tokenmill.tokenizer.importers.folder import read_folder
        from tokenmill.tokenizer.pretrained import save

        with store.backend.scratch() as given:
            self.origin.copy_to(given)
            found = read_folder(given, self.title, self.hints)
            if (given / SKETCH).exists():
                shutil.copyfile(given / SKETCH, folder / SKETCH)
        notes: Record = {"warnings": found.warnings}
        if commit := self.origin.commit:
            notes["hub"] = {"repo": commit.repo, "commit": commit.sha}
        return Outcome(save(found.tokenizer, folder, found.roles, found.config), notes)

    def open(self, store: Store, artifact: Artifact) -> StoredTokenizer:
        commit = self.origin.commit
        hub = f"{commit.repo}@{commit.sha}" if commit else None
        return replace(StoredTokenizer.of(self.title, artifact), hub=hub)


def load_step(context: Workspace, reference: str, stage: str) -> LoadStep:
    """Raises if the TOKENIZER cannot be found."""
    folder, refresh = context.recipe.folder, "tokenizer" in context.force
    origin = locate(reference, folder, context.store, context.releases, refresh=refresh)
    recipe, own = context.recipe, stage == "tokenizer"
    wanted, rivals = recipe.tokenizer, recipe.evaluate.compare if recipe.evaluate else ()
    # `tokenmill evaluate` lists all its tokenizers as rivals, and --kind speaks of each bare one.
    flagged = wanted.load in rivals and VOCAB_TXT in origin.digests
    if reference != wanted.load and not flagged:
        return LoadStep(origin, reference, stage)
    hints = Hints(wanted.kind, wanted.lowercase, wanted.pattern, binding=own)
    return LoadStep(origin, reference, stage, hints)
