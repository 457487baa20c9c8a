"""What a run, or `tokenmill export`, says about an export."""

from tokenmill.core.results import Lines, Result
from tokenmill.core.text import counted
from tokenmill.exports.target import Target
from tokenmill.store import Address
from tokenmill.store.records import Record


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
        """`folder` stands in for the target's own."""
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
        for path in [self.path] if self.format == "shards" else self.files:
            yield "", str(path)


class ExportResult(Exported):
    version: str
