"""Where an export goes. What is there is replaced only when the new one is whole."""

import json
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tokenmill.core.errors import InputError
from tokenmill.core.locks import locked
from tokenmill.core.outputs import check_writable, flush_to_disk, write_json
from tokenmill.core.urls import is_url, without_secrets
from tokenmill.exports.formats import Format
from tokenmill.store.records import Record
from tokenmill.tokens.listing import MANIFEST


@dataclass(frozen=True)
class Target:
    format: Format
    path: Path
    """What a trainer is given: the folder, or the prefix."""

    @classmethod
    def at(cls, format_: Format, out: str, start: Path) -> "Target":
        """A PREFIX that is typed with its suffix does not get it twice."""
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
        return cls(format_, start.absolute() / Path(prefix).expanduser())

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

    def check(self) -> None:
        """Raises if it cannot be written, or if that would lose what is not an export."""
        check_writable(self.main, folder=not self.format.suffix)
        if self.format.name == "parquet" and self.main.exists():
            from tokenmill.exports.parquet import holds_other_columns

            if holds_other_columns(self.main):
                raise InputError(f"{self.main}: holds other data than ids. Choose another prefix.")
        if not self.format.suffix and self.path.exists():
            used = any(not path.name.startswith(".") for path in self.path.iterdir())
            old = self._old_description()
            if used and (not self.description.exists() or (old and "splits" not in old)):
                raise InputError(
                    f"{self.path}: holds files that are not exported shards. "
                    "Name a new or empty folder."
                )

    @contextmanager
    def drafting(self) -> Iterator[Path]:
        """The prefix to write at, in an empty folder. End with `describe`."""
        self.folder.mkdir(parents=True, exist_ok=True)
        # One name, under a lock: what a killed export left is cleared away by the next.
        work = self.folder / f".{self.description.name}.draft"
        with locked(work.with_suffix(".lock")):
            shutil.rmtree(work, ignore_errors=True)
            try:
                (work / "new").mkdir(parents=True)
                (work / "old").mkdir()
                yield work / "new" / self.stem
                self._swap(work / "new", work / "old")
            finally:
                shutil.rmtree(work, ignore_errors=True)

    def describe(self, prefix: Path, description: Record) -> None:
        write_json(prefix.with_name(self.description.name), description)

    def _swap(self, new: Path, old: Path) -> None:
        """All the old files leave before a new one comes, so a new .bin never meets an old .idx."""
        names = sorted(path.name for path in new.iterdir() if path.name != self.description.name)
        for path in new.iterdir():
            flush_to_disk(path)
        leaving = [self.folder / name for name in dict.fromkeys([*names, *self._old_names()])]
        for path in leaving:
            check_writable(path, folder=False)
        moves = [(path, old / path.name) for path in leaving if path.exists()]
        moves += [(new / name, self.folder / name) for name in names]
        made = []
        try:
            for source, destination in moves:
                source.replace(destination)
                made.append((source, destination))
            (new / self.description.name).replace(self.description)
        except BaseException:
            for source, destination in reversed(made):
                destination.replace(source)
            raise

    def _old_names(self) -> list[str]:
        """The files of the export that is there, which may be more than the new one has."""
        own = rf"{re.escape(self.stem)}(_\d+)?\.(bin|idx)" if self.format.suffix else r"[^./][^/]*"
        listed = self._old_description().get("files")
        names = map(str, listed) if isinstance(listed, list) else ()
        return [name for name in names if re.fullmatch(own, name)]

    def _old_description(self) -> Record:
        with suppress(OSError, ValueError, TypeError):
            return dict(json.loads(self.description.read_bytes()))
        return {}
