"""What `export_tokens` and `tokenmill export` return."""

from typing import NamedTuple, cast

from tokenmill.core.results import Lines, Result
from tokenmill.core.text import counted
from tokenmill.execution.workspace import StageResult
from tokenmill.exports.target import Target
from tokenmill.recipe import ExportSettings
from tokenmill.store import Address
from tokenmill.store.records import Record
from tokenmill.tokens.result import TokensResult


class Exported(Result):
    format: str
    split: str
    shuffle: int | None
    documents: int
    tokens: int
    dtype: str
    path: Address
    """The folder of shards, or else the prefix of the files."""
    files: list[Address]
    description: Address

    @staticmethod
    def fields_of(target: Target, description: Record, folder: Address | None = None) -> Record:
        """Return the fields for an export at `target`, or in `folder` if that is given."""
        folder = folder or target.folder
        copied = ("split", "shuffle", "documents", "tokens", "dtype")
        return {
            **{name: description[name] for name in copied},
            "format": target.format.name,
            "path": folder / target.stem if target.format.suffix else folder,
            "files": [folder / name for name in description["files"]],
            "description": folder / target.description.name,
        }

    def lines(self) -> Lines:
        order = "corpus order" if self.shuffle is None else f"shuffled by seed {self.shuffle}"
        size = f"{counted(self.documents, 'document')}, {counted(self.tokens, 'token')}"
        yield "Export", f"{self.format} of {self.split}: {size}, {order}"
        for path in [self.path] if self.path == self.description.parent else self.files:
            yield "", str(path)


class ExportDetails(NamedTuple):
    settings: ExportSettings
    tokens: TokensResult


class ExportResult(Exported, StageResult):
    @property
    def details(self) -> ExportDetails:
        return cast(ExportDetails, self._details)
