"""The step that keeps a copy of an export where the recipe's `out` says."""

from collections.abc import Sequence
from dataclasses import dataclass

from tokenmill.execution.steps import BuildContext, Outcome, Step
from tokenmill.exports.step import StoredExport
from tokenmill.exports.target import Target
from tokenmill.store import Artifact, Store
from tokenmill.store.records import Record


@dataclass(frozen=True)
class CopyStep(Step[None]):
    """Its artifact is empty. Its notes say how it left the copy, so a change there redoes it."""

    kind = "copy-export"
    code_version = 1
    stays_here = True

    export: StoredExport
    target: Target
    out: str
    tokenizer: str
    labels: tuple[str, ...]

    @property
    def stage(self) -> str:
        return "export"

    @property
    def label(self) -> str:
        return self.out

    @property
    def size(self) -> int:
        return sum(self.export.artifact.files[name].size for name in self._new_names)

    @property
    def needs(self) -> Sequence[str]:
        return (self.export.artifact.version,)

    @property
    def description(self) -> Record:
        stored = self.export.description
        return {
            **stored,
            "tokenizer": {**stored["tokenizer"], "name": self.tokenizer},
            "sources": list(self.labels),
            "files": list(self._new_names.values()),
        }

    def settings(self) -> Record:
        return {"out": self.out, "tokenizer": self.tokenizer, "sources": list(self.labels)}

    def inputs(self) -> object:
        return {"export": self.export.artifact.version}

    def trusts(self, store: Store, artifact: Artifact) -> bool:
        try:
            return bool(artifact.notes["stamps"] == self._stamps())
        except OSError:
            return False

    def build(self, context: BuildContext) -> Outcome:
        self.target.check()
        with self.target.drafting() as prefix:
            for name, new_name in self._new_names.items():
                file, copy = self.export.artifact.files[name], prefix.with_name(new_name)
                context.store.copy(file, copy)
                context.advance(file.size)
            self.target.describe(prefix, self.description)
        return Outcome({}, {"stamps": self._stamps()})

    def open(self, store: Store, artifact: Artifact) -> None:
        return None

    @property
    def _new_names(self) -> dict[str, str]:
        names, stem = self.export.description["files"], self.export.target.stem
        if not self.target.format.suffix:
            return {name: name for name in names}
        return {name: self.target.stem + name.removeprefix(stem) for name in names}

    def _stamps(self) -> list[list[int]]:
        """Without the inode and ctime, so that moving the project's folder copies nothing."""
        paths = [self.target.folder / name for name in self._new_names.values()]
        stats = [path.stat() for path in (*paths, self.target.description)]
        return [[stat.st_size, stat.st_mtime_ns] for stat in stats]
