"""The step that writes one export into the store."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tokenmill.core.errors import StoreError
from tokenmill.corpus.shards import SPLITS
from tokenmill.execution.steps import BuildContext, Outcome, Step
from tokenmill.exports.formats import FORMATS
from tokenmill.exports.target import Target
from tokenmill.store import Address, Artifact, Store
from tokenmill.store.records import Record
from tokenmill.tokenizer.stored import StoredTokenizer
from tokenmill.tokens.index import Tokens
from tokenmill.tokens.listing import Listing, ShardFile, Vocabulary


@dataclass(frozen=True)
class StoredExport:
    artifact: Artifact
    target: Target
    description: Record
    folder: Address
    """Where its files are. `target` only names them."""


@dataclass(frozen=True)
class ExportStep(Step[StoredExport]):
    kind = "export"
    code_version = 1

    tokens: Tokens
    tokenizer: StoredTokenizer
    format: str
    split: str
    shuffle: int | None

    @property
    def label(self) -> str:
        return f"{self.format} {self.split}"

    @property
    def size(self) -> int:
        return self._width * sum(one.tokens for s in self._splits for one in self.tokens.files(s))

    @property
    def needs(self) -> Sequence[str]:
        return self.tokens.version, self.tokenizer.version

    def settings(self) -> Record:
        return {"format": self.format, "split": self.split, "shuffle": self.shuffle}

    def inputs(self) -> object:
        return {"tokens": self.tokens.version, "tokenizer": self.tokenizer.version}

    def build(self, context: BuildContext) -> Outcome:
        from tokenmill.exports.writing import write_export

        for split in self._splits:
            for one in self.tokens.files(split):
                if not context.store.is_remote:  # There, fetching it does the same.
                    context.store.read(one.file)  # Holds it to its hash, before it is mapped.
        target = self._target(context.folder)
        prefix = context.folder / target.stem
        description = write_export(
            self._listing(context.store),
            target.format,
            self.split,
            self.shuffle,
            prefix,
            lambda tokens: context.advance(tokens * self._width),
        )
        target.describe(prefix, description)
        return Outcome({name: description[name] for name in ("documents", "tokens")})

    def open(self, store: Store, artifact: Artifact) -> StoredExport:
        target = self._target(Path())
        description = json.loads(store.read(artifact.files[target.description.name]))
        return StoredExport(artifact, target, description, store.address(artifact.version))

    @property
    def _splits(self) -> Sequence[str]:
        return SPLITS if self.split == "all" else (self.split,)

    @property
    def _width(self) -> int:
        return 2 if self.tokenizer.dtype == "uint16" else 4

    def _target(self, folder: Path) -> Target:
        format_ = FORMATS[self.format]
        return Target(format_, folder / self.split if format_.suffix else folder)

    def _listing(self, store: Store) -> Listing:
        """Without labels, which are not in the key. The copy outside the store gets them."""
        splits = {
            split: [
                ShardFile(
                    store.address(one.file),
                    one.documents,
                    one.tokens,
                    shard.source,
                    stored=(store, one.file),
                )
                for shard in self.tokens.shards
                if (one := shard.splits.get(split))
            ]
            for split in SPLITS
        }
        tokenizer, framing = replace(self.tokenizer, label=""), self.tokens.framing
        artifact = store.artifact(tokenizer.version)
        if artifact is None:
            raise StoreError(f"{store.address(tokenizer.version)}: damaged. Run again to mend it.")
        return Listing(
            f"export {self.format}",
            self.tokens.version,
            Vocabulary.of(tokenizer, framing.eod, framing.bos),
            splits,
            tokenizer_files=[store.path(file, keep=True) for file in artifact.files.values()],
        )
