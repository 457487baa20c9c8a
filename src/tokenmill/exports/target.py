"""Where the files of an export are. Old files are replaced only when the new ones are complete."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tokenmill.core.digests import digest_of_file, digest_of_value
from tokenmill.core.errors import InputError
from tokenmill.core.output_folder import OutputFolder
from tokenmill.core.outputs import check_writable, write_json
from tokenmill.core.results import Lines, Result
from tokenmill.core.table import percent
from tokenmill.core.text import counted
from tokenmill.core.urls import is_url, user_path, without_secrets
from tokenmill.exports.formats import FORMATS, ExportFormat
from tokenmill.exports.mix.plan import MixSummary, write_mix_readme
from tokenmill.store import Address, Store
from tokenmill.store.records import Record
from tokenmill.tokenizer.output_folder import (
    check_same_ids,
    complete_config,
    known_versions,
    refuse_stale_files,
)
from tokenmill.tokenizer.stored import CONFIG, DEFINITION
from tokenmill.tokens.listing import MANIFEST

if TYPE_CHECKING:
    from tokenmill.tokens.origins import Origins, RecordedOrder

README = "README.md"


@dataclass(frozen=True)
class ExportTarget:
    """The paths of an export in one format."""

    format: ExportFormat
    path: Path
    """The folder, or the prefix of the files, that a trainer is given."""

    @classmethod
    def at(cls, format_: ExportFormat, out: str, start: Path) -> "ExportTarget":
        """Resolve `out` against `start`. If it ends with the format's suffix, that is removed."""
        if is_url(out):
            raise InputError(
                f"{without_secrets(out)}: an export is written to a disk. Give a local path, or "
                "leave `out` out of the recipe to keep the export in the store."
            )
        prefix = out.removesuffix(format_.suffix or "")
        if format_.suffix and prefix.rpartition("/")[2] in ("", ".", "..", "~"):
            raise InputError(
                f"{out}: names a folder, and {format_.name} takes the start of a file's name. "
                f"Give a prefix such as {Path(prefix, 'train')}."
            )
        return cls(format_, start.absolute() / user_path(prefix))

    @property
    def folder(self) -> Path:
        return self.path.parent if self.format.suffix else self.path

    @property
    def stem(self) -> str:
        return self.path.name if self.format.suffix else "shards"

    @property
    def main(self) -> Path:
        return Path(f"{self.path}{self.format.suffix or ''}")

    @property
    def description(self) -> Path:
        return Path(f"{self.main}.json") if self.format.suffix else self.path / MANIFEST

    @property
    def readme(self) -> Path:
        """The path of the README, which only a mix has."""
        return Path(f"{self.main}.{README}") if self.format.suffix else self.path / README

    @property
    def origins(self) -> Path:
        """The path of the file that says where each document came from."""
        return origins_beside(self.description)

    @property
    def output(self) -> OutputFolder:
        return OutputFolder(self.folder, self.main.name if self.format.suffix else "shards")

    def check(self, *, is_mix: bool = False) -> None:
        """Raise InputError if the export cannot be written, or would replace someone's files."""
        check_writable(self.main, folder=not self.format.suffix)
        output = self.output
        names = [self.description.name, self.origins.name, *[self.readme.name] * is_mix]
        present = [name for name in output.entries() if self.format.owns(self.stem, name)]
        if self.format.suffix:
            # A numbered file is usually another export, whose prefix ends with that number.
            present = [name for name in present if not re.search(r"_\d+\.bin$", name)]
            output.check([*names, self.main.name, *present])
            with FORMATS.plugin_errors(self.format.name):
                if self.main.exists() and not self.format.may_replace(self.main):
                    raise InputError(f"{self.main}: may not be replaced. Choose another prefix.")
            return
        if present and not output.written().notes:
            raise InputError(
                f"{self.path}: holds files that are not exported shards. "
                "Name a new or empty folder."
            )
        output.check([*names, DEFINITION, CONFIG])
        refuse_stale_files(self.path)

    def check_ids(self, store: Store | None, tokenizer: Record) -> None:
        """Raise InputError if ids of this tokenizer, from this store, may not replace the old."""
        if store:
            check_same_ids(store, self.output, tokenizer["sha256"])
            known_versions(store, tokenizer["sha256"], written=tokenizer["version"])

    @contextmanager
    def staging(self, hashes: Mapping[Path, str] | None = None) -> Iterator[Path]:
        """Yield a prefix in an empty folder, and then move the files there into place.

        Call `describe` before the block ends.
        """
        notes: Record = {}
        with self.output.replacing(notes, hashes) as draft:
            yield draft / self.stem
            if not self.format.suffix:
                complete_config(draft)
            description = json.loads((draft / self.description.name).read_bytes())
            notes["tokenizer"] = description["tokenizer"].get("sha256")

    def describe(self, prefix: Path, description: Record) -> None:
        """Write the JSON description beside the files at `prefix`, and a mix's README."""
        write_json(prefix.with_name(self.description.name), description)
        if "mix" in description:
            write_mix_readme(prefix.with_name(self.readme.name), description, self.stem)

    def name_release(self, release: str, checksum: str) -> None:
        """Put a release's name into the description, if the export still has this checksum."""

        def unnamed() -> Record | None:
            with suppress(OSError, ValueError):
                found: Record = json.loads(self.description.read_bytes())
                if found.get("checksum") == checksum and found.get("release") != release:
                    return found
            return None

        if unnamed():
            with self.output.amending() as draft:
                if description := unnamed():  # Another run may have written in the meantime.
                    self.describe(draft / self.stem, {**description, "release": release})


def origins_beside(description: Path) -> Path:
    return description.with_suffix(".origins")


def with_checksum(description: Record, folder: Path, hashes: dict[Path, str]) -> Record:
    """Return a description with the `checksum` of its data. `hashes` gets those that it lacked."""
    paths = [folder / name for name in description["files"] if not name.endswith(".json")]
    hashes |= {path: digest_of_file(path) for path in paths if path not in hashes}
    return {**description, "checksum": digest_of_value([hashes[path] for path in paths])}


def with_origins(
    description: Record, path: Path, origins: "Origins | None", order: "RecordedOrder"
) -> Record:
    """Write an export's origins beside its description at `path`, and return that with them.

    `origins` are those of the tokens that were exported.
    """
    own = origins and origins.exported(description, order, path.parent)
    return {**description, "origins": own.save(origins_beside(path))} if own else description


class Exported(Result):
    """The files and the counts of one export."""

    format: str
    split: str
    shuffle: int | None
    """The seed of the documents' order. None for the corpus's order."""
    documents: int
    tokens: int
    dtype: str
    path: Address
    """The folder of shards, or else the prefix of the files."""
    files: list[Address]
    description: Address
    """The JSON file that describes the export."""
    pack: int | None = None
    """The length of a packed sequence."""
    sequences: int | None = None
    """The number of packed sequences."""
    mix: MixSummary | None = None
    """What the mix holds of each source, if the export is a mix."""
    readme: Address | None = None
    """The README of a mix."""
    data_path: str | None = None
    """The weighted `--data-path` argument of a mix in Megatron's format."""

    @staticmethod
    def fields_of(
        target: ExportTarget, description: Record, folder: Address | None = None
    ) -> Record:
        """Return the fields for an export at `target`, or in `folder` if that is given."""
        folder = folder or target.folder
        copied = ("split", "shuffle", "documents", "tokens", "dtype", "pack", "sequences")
        fields = {
            **{name: description.get(name) for name in copied},
            "format": target.format.name,
            "path": folder / target.stem if target.format.suffix else folder,
            "files": [folder / name for name in description["files"]],
            "description": folder / target.description.name,
        }
        if "mix" in description:
            mix = MixSummary.model_validate(description["mix"])
            fields |= {"mix": mix, "readme": folder / target.readme.name}
            if target.format.name == "megatron":
                fields["data_path"] = mix.data_path(str(fields["path"]))
        return fields

    def lines(self) -> Lines:
        order = "corpus order" if self.shuffle is None else f"shuffled by seed {self.shuffle}"
        size = f"{counted(self.documents, 'document')}, {counted(self.tokens, 'token')}"
        yield "Export", f"{self.format} of {self.split}: {size}, {order}"
        if self.pack and self.sequences:
            sequences = f"{counted(self.sequences, 'sequence')} of {self.pack:,} tokens"
            yield "", f"{sequences}, {percent(self.tokens / self.pack / self.sequences)} full"
        for path in [self.path] if self.path == self.description.parent else self.files:
            yield "", str(path)
        if self.mix:
            yield "", str(self.readme)
            yield from self.mix.lines()
        if self.data_path:
            yield "Megatron", self.data_path
