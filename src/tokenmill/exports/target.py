"""Where an export goes. Old files are replaced only when the new export is complete."""

import json
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tokenmill.core.errors import InputError
from tokenmill.core.locks import locked
from tokenmill.core.outputs import check_writable, flush_to_disk, full_disk_explained, write_json
from tokenmill.core.urls import is_url, user_path, without_secrets
from tokenmill.exports.formats import FORMATS, ExportFormat
from tokenmill.exports.mix.summary import readme
from tokenmill.store.records import Record
from tokenmill.tokenizer.written_folder import complete_config, refuse_stale_files
from tokenmill.tokens.listing import MANIFEST

README = "README.md"


@dataclass(frozen=True)
class Target:
    """The paths of an export in one format."""

    format: ExportFormat
    path: Path
    """What a trainer is given: the folder, or the prefix."""

    @classmethod
    def at(cls, format_: ExportFormat, out: str, start: Path) -> "Target":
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
        """Only a mix has one."""
        return Path(f"{self.main}.{README}") if self.format.suffix else self.path / README

    def check(self, *, is_mix: bool = False) -> None:
        """Raise InputError if the export cannot be written, or would overwrite other data."""
        check_writable(self.main, folder=not self.format.suffix)
        self._check_replaceable(self.main)
        if not self.format.suffix and self.path.exists():
            used = any(not path.name.startswith(".") for path in self.path.iterdir())
            old = self._old_description()
            if used and (not self.description.exists() or (old and "splits" not in old)):
                raise InputError(
                    f"{self.path}: holds files that are not exported shards. "
                    "Name a new or empty folder."
                )
            refuse_stale_files(self.path)
        if is_mix and self.readme.exists() and self.readme.name not in self._old_names():
            raise InputError(
                f"{self.readme}: is not from an export, and the mix's README would replace it. "
                "Move it away, or export to another place."
            )

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """Yield a prefix in an empty folder, and then move the files there into place.

        Call `describe` before the block ends.
        """
        # The name is fixed, so the next export removes what a killed one left.
        work = self.folder / f".{self.description.name}.draft"
        with ExitStack() as stack, full_disk_explained(self.main):
            self.folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(locked(work.with_suffix(".lock")))
            shutil.rmtree(work, ignore_errors=True)
            stack.callback(shutil.rmtree, work, ignore_errors=True)
            (work / "new").mkdir(parents=True)
            (work / "old").mkdir()
            yield work / "new" / self.stem
            if not self.format.suffix:
                complete_config(work / "new")
            self._swap(work / "new", work / "old")

    def describe(self, prefix: Path, description: Record) -> None:
        """Write the JSON description beside the files at `prefix`, and a mix's README."""
        write_json(prefix.with_name(self.description.name), description)
        if "mix" in description:
            text = readme(description, self.stem).encode(errors="backslashreplace")
            prefix.with_name(self.readme.name).write_bytes(text)

    def _check_replaceable(self, path: Path) -> None:
        with FORMATS.plugin_errors(self.format.name):
            if path.exists() and not self.format.may_replace(path):
                raise InputError(f"{path}: holds other data than ids. Choose another prefix.")

    def _swap(self, new: Path, old: Path) -> None:
        """Move all old files out before any new one in, so a new .bin never has an old .idx."""
        names = sorted(path.name for path in new.iterdir() if path.name != self.description.name)
        for path in new.iterdir():
            flush_to_disk(path)
        old_names = self._old_names()
        replaced = [self.folder / name for name in dict.fromkeys([*names, *old_names])]
        for path in replaced:
            check_writable(path, folder=False)
            if path.name not in old_names:
                self._check_replaceable(path)
        moves = [(path, old / path.name) for path in replaced if path.exists()]
        moves += [(new / name, self.folder / name) for name in names]
        done = []
        try:
            for source, destination in moves:
                source.replace(destination)
                done.append((source, destination))
            (new / self.description.name).replace(self.description)
        except BaseException:
            for source, destination in reversed(done):
                destination.replace(source)
            raise

    def _old_names(self) -> list[str]:
        """Return the files of the existing export, which may have more than the new one."""
        old = self._old_description()
        listed = old.get("files")
        names = map(str, listed) if isinstance(listed, list) else ()
        owned = [name for name in names if self.format.owns(self.stem, name)]
        return [*owned, self.readme.name] if "mix" in old else owned

    def _old_description(self) -> Record:
        with suppress(OSError, ValueError, TypeError):
            return dict(json.loads(self.description.read_bytes()))
        return {}
