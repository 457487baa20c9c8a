"""The steps that write an export into the store, and copy it to the recipe's `out`."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tokenmill.core.errors import StoreError
from tokenmill.corpus.origins import ShardOrigin
from tokenmill.corpus.shards import SPLITS
from tokenmill.execution.steps import BuildContext, Outcome, Step
from tokenmill.exports.formats import FORMATS
from tokenmill.exports.mix.plan import MixPlan, SourceName, with_names
from tokenmill.exports.target import ExportTarget, with_checksum, with_origins
from tokenmill.store import Address, Artifact, Store
from tokenmill.store.records import Record
from tokenmill.tokenizer.stored import SKETCH, StoredTokenizer
from tokenmill.tokens.listing import ORDER, ShardFile, ShardVocabulary, TokenListing
from tokenmill.tokens.steps import Tokens


@dataclass(frozen=True)
class StoredExport:
    """An export in the store."""

    artifact: Artifact
    target: ExportTarget
    description: Record
    folder: Address
    """The folder of its files in the store. `target` gives only their names."""

    @property
    def version(self) -> str:
        return self.artifact.version


@dataclass(frozen=True)
class ExportStep(Step[StoredExport]):
    """Writes one split of the token shards in one format."""

    kind = "export"
    code_version = 1

    tokens: Tokens
    tokenizer: StoredTokenizer
    format: str
    split: str
    shuffle: int | None
    pack: int | None
    plugin: str | None = field(init=False)
    """The version of the format's plug-in, on the machine that started the run."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "plugin", FORMATS.plugin_version(self.format))

    @property
    def label(self) -> str:
        return f"{self.format} {self.split}"

    @property
    def size(self) -> int:
        return self._bytes_per_id * sum(
            f.tokens for s in self._splits for f in self.tokens.files(s)
        )

    def settings(self) -> Record:
        plugin = {"plugin": self.plugin} if self.plugin else {}
        more = {**plugin, "pack": self.pack} if self.pack else plugin
        return {"format": self.format, "split": self.split, "shuffle": self.shuffle, **more}

    def inputs(self) -> object:
        return {"tokens": self.tokens.version, "tokenizer": self.tokenizer.version}

    def build(self, context: BuildContext) -> Outcome:
        from tokenmill.exports.writer import write_export

        FORMATS.check_version(self.format, self.plugin)
        if not context.store.is_remote:  # A remote file is checked when it is fetched.
            for shard in self.tokens.shards:
                for split, token_file in shard.splits.items():
                    if self._reads(split, shard.source):
                        context.store.read(token_file.file)  # Checks its hash before it is mapped.
        target = self._target(context.folder)
        prefix = context.folder / target.stem
        description, draws = write_export(
            self._listing(context.store),
            target.format,
            self.split,
            self.shuffle,
            prefix,
            lambda tokens: context.advance(tokens * self._bytes_per_id),
            self._plan,
            self.pack,
        )
        target.describe(prefix, description)
        counts = {name: description[name] for name in ("documents", "tokens")}
        return Outcome(counts, {"draws": draws} if draws else {})

    def open(self, store: Store, artifact: Artifact) -> StoredExport:
        target = self._target(Path())
        description = json.loads(store.read(artifact.files[target.description.name]))
        return StoredExport(artifact, target, description, store.address(artifact.version))

    def _reads(self, split: str, source: int) -> bool:
        return split in self._splits

    @property
    def _plan(self) -> MixPlan | None:
        return None

    @property
    def _splits(self) -> Sequence[str]:
        return SPLITS if self.split == "all" else (self.split,)

    @property
    def _bytes_per_id(self) -> int:
        return 2 if self.tokenizer.dtype == "uint16" else 4

    def _target(self, folder: Path) -> ExportTarget:
        format_ = FORMATS[self.format]
        return ExportTarget(format_, folder / self.split if format_.suffix else folder)

    def _listing(self, store: Store) -> TokenListing:
        """List the shards without names, which are not in the key. `CopyStep` adds them."""
        splits = {
            split: [
                ShardFile(
                    store.address(token_file.file),
                    token_file.documents,
                    token_file.tokens,
                    shard.source,
                    stored=(store, token_file.file),
                )
                for shard in self.tokens.shards
                if (token_file := shard.splits.get(split))
            ]
            for split in SPLITS
        }
        tokenizer, framing = replace(self.tokenizer, label=""), self.tokens.framing
        artifact = store.artifact(tokenizer.version)
        if artifact is None:
            raise StoreError(
                f"{store.address(tokenizer.version)}: damaged. Run again to rebuild it."
            )
        return TokenListing(
            f"export {self.format}",
            self.tokens.version,
            ShardVocabulary.of(tokenizer, framing.eod, framing.bos),
            splits,
            tokenizer_files=[store.path(file, keep=True) for file in artifact.files.values()],
        )


@dataclass(frozen=True)
class MixStep(ExportStep):
    """Writes a mix in place of the train split. Its README has only the names of the weights."""

    kind = "mix"
    group = "export"
    code_version = 2

    plan: MixPlan

    @property
    def size(self) -> int:
        unmixed = self.tokens.files("validation") if self.split == "all" else []
        return self._bytes_per_id * (self.plan.budget + sum(file.tokens for file in unmixed))

    @property
    def space(self) -> int:
        return self.plan.budget  # No format gets a token into much less than a byte.

    def settings(self) -> Record:
        versions = {"export_code": ExportStep.code_version}
        return {**super().settings(), **versions, "mix": self.plan.settings()}

    def _reads(self, split: str, source: int) -> bool:
        if split == "train":
            return any(source in part.sources for part in self.plan.parts)
        return super()._reads(split, source)

    @property
    def _plan(self) -> MixPlan:
        return self.plan


@dataclass(frozen=True)
class CopyStep(Step[None]):
    """Keeps a copy of an export where the recipe's `out` says.

    Its artifact is empty. Its notes have the sources' languages, the corpus's version, and the size
    and time of each copied file, so the step runs again when one of them changes. The description
    is not among those files, since the release puts its name there.
    """

    kind = "copy-export"
    group = "export"
    code_version = 2
    writes_outside_store = True

    export: StoredExport
    target: ExportTarget
    out: str
    tokenizer: str
    names: tuple[SourceName, ...]
    corpus: str
    tokens: str
    origins: tuple[ShardOrigin, ...]

    @property
    def label(self) -> str:
        return self.out

    @property
    def size(self) -> int:
        return sum(self.export.artifact.files[name].size for name in self._new_names)

    @property
    def description(self) -> Record:
        stored = with_names(self.export.description, self.names)
        named = {
            **stored,
            "tokenizer": {**stored["tokenizer"], "name": self.tokenizer},
            "sources": [name.label for name in self.names],
            **({"languages": self._languages} if any(self._languages) else {}),
            "files": list(self._new_names.values()),
        }
        return with_checksum(named, Path(), self._hashes(Path()))

    def settings(self) -> Record:
        labels = [name.label for name in self.names]
        return {"out": self.out, "tokenizer": self.tokenizer, "sources": labels}

    def inputs(self) -> object:
        return {"export": self.export.version}

    def is_valid(self, store: Store, artifact: Artifact) -> bool:
        if [artifact.notes.get(n) for n in ("languages", "corpus")] != [
            self._languages,
            self.corpus,
        ]:
            return False
        try:
            unchanged = artifact.notes["stamps"] == self._file_stats()
            return unchanged and self.target.output.is_complete()
        except OSError:
            return False

    def build(self, context: BuildContext) -> Outcome:
        from tokenmill.tokens.origins import Origins

        store, target, files = context.store, self.target, self.export.artifact.files
        target.check(is_mix=self._is_mix)
        target.check_ids(store, self.description["tokenizer"])
        hashes: dict[Path, str] = {}
        with target.staging(hashes) as prefix:
            for name, new_name in self._new_names.items():
                store.copy(files[name], prefix.with_name(new_name))
                context.advance(files[name].size)
            hashes |= self._hashes(prefix.parent)
            order = (
                store.path(files[ORDER])
                if ORDER in files
                else self.export.artifact.notes.get("draws")
            )
            origins = Origins.in_store(store, self.corpus, self.tokens, self.origins)
            path = prefix.with_name(target.description.name)
            target.describe(prefix, with_origins(self.description, path, origins, order))
        notes = {"languages": self._languages, "corpus": self.corpus}
        return Outcome({}, {"stamps": self._file_stats(), **notes})

    def open(self, store: Store, artifact: Artifact) -> None:
        return None

    @property
    def _is_mix(self) -> bool:
        return "mix" in self.export.description

    @property
    def _languages(self) -> list[str | None]:
        return [name.language for name in self.names]

    @property
    def _new_names(self) -> dict[str, str]:
        names, stem = self.export.description["files"], self.export.target.stem
        if not self.target.format.suffix:
            return {name: name for name in names if name != SKETCH}
        return {name: self.target.stem + name.removeprefix(stem) for name in names}

    def _hashes(self, folder: Path) -> dict[Path, str]:
        """Return the hash of each copy in a folder. A tokenizer's config is completed later."""
        files, pairs = self.export.artifact.files, self._new_names.items()
        return {folder / new: files[old].sha256 for old, new in pairs if not new.endswith(".json")}

    def _file_stats(self) -> list[list[int]]:
        """Return sizes and mtimes. With inodes or ctimes, moving the project would copy again."""
        paths = [self.target.folder / name for name in self._new_names.values()]
        stats = [path.stat() for path in (*paths, self.target.origins)]
        return [[stat.st_size, stat.st_mtime_ns] for stat in stats]
