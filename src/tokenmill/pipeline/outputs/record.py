"""The record of what tokenmill wrote in an output folder, and the paths that results give."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from tokenmill.core.digests import digest_of_file
from tokenmill.core.errors import InputError
from tokenmill.core.outputs import OUT_RECORD
from tokenmill.core.results import Lines, Result
from tokenmill.core.text import some
from tokenmill.store import Store
from tokenmill.store.releases import Release

README, REPORT = "README.md", "report.html"
TOKENIZER, SHARDS, FEATURES, EXPORTS = "tokenizer", "shards", "features", "exports"
NAMES = (README, REPORT, TOKENIZER, SHARDS, FEATURES, EXPORTS)

_LEFT_BY_FILE_MANAGERS = (".DS_Store", "Thumbs.db")
_FOLDERS_REMEMBERED = 20


class Outputs(Result):
    """A release's files under plain names. A part that the release lacks is None."""

    release: str
    path: Path
    readme: Path
    tokenizer: Path
    report: Path | None
    shards: Path | None
    features: Path | None
    exports: list[Path]
    """A folder for each of the release's exports, in order."""

    def lines(self) -> Lines:
        yield "Release", self.release
        yield "Tokenizer", str(self.tokenizer)
        parts = [("Report", self.report), ("Shards", self.shards), ("Features", self.features)]
        parts += [("Export", path) for path in self.exports]
        yield from ((heading, str(path)) for heading, path in parts if path)
        yield "README", str(self.readme)


class WrittenFile(BaseModel):
    size: int
    mtime_ns: int
    sha256: str
    version: str | None = None
    """The artifact that it may be a link to."""

    def is_at(self, path: Path) -> bool:
        """Whether the path holds these bytes. Only a file with another time is hashed."""
        stat = path.lstat()
        if stat.st_size != self.size or path.is_symlink():
            return False
        return stat.st_mtime_ns == self.mtime_ns or digest_of_file(path) == self.sha256


class Written(BaseModel):
    """What a folder holds. It is how tokenmill tells its own files from the user's."""

    release: str = ""
    parts: dict[str, str] = {}
    exports: list[str] = []
    files: dict[str, WrittenFile] = {}
    """By path within the folder."""

    @classmethod
    def read(cls, folder: Path) -> "Written":
        """Return a folder's record. Without one that can be read, all files are the user's."""
        with suppress(OSError, ValidationError):
            return cls.model_validate_json((folder / OUT_RECORD).read_bytes())
        return cls()

    @property
    def names(self) -> list[str]:
        """Its entries at the top of the folder."""
        tops = {name.partition("/")[0] for name in self.files}
        return [name for name in NAMES if name in tops]

    def holds(self, release: Release) -> bool:
        return (self.release, self.parts) == (str(release), release.parts)

    def outputs(self, folder: Path) -> Outputs:
        paths = {name: folder / name for name in self.names}
        return Outputs(
            release=self.release,
            path=folder,
            readme=folder / README,
            tokenizer=folder / TOKENIZER,
            report=paths.get(REPORT),
            shards=paths.get(SHARDS),
            features=paths.get(FEATURES),
            exports=[folder / name for name in self.exports],
        )

    def check_replaceable(self, folder: Path, new_names: list[str]) -> None:
        """Raise InputError if writing `new_names` would replace or remove a file of the user's."""
        present = [
            path
            for name in dict.fromkeys([*self.names, *new_names])
            for path in _files_under(folder / name)
            if path.name not in _LEFT_BY_FILE_MANAGERS
        ]
        names = {path.relative_to(folder).as_posix(): path for path in present}
        if foreign := [name for name in names if name not in self.files]:
            problem = f"holds {some(foreign)}, which tokenmill did not write and would replace"
        elif edited := [name for name, path in names.items() if not self.files[name].is_at(path)]:
            problem = f"{some(edited)} changed after tokenmill wrote {self.release} there"
        else:
            return
        them = "that file" if len(foreign or edited) == 1 else "those files"
        raise InputError(f"{folder}: {problem}. Move or delete {them}, or choose another folder.")


def names_of(evaluation: object, tokens: object, features: object, exports: object) -> list[str]:
    """Return the entries at the top of the folder of a release that has these parts."""
    parts = {REPORT: evaluation, SHARDS: tokens, FEATURES: features, EXPORTS: exports}
    return [README, TOKENIZER, *(name for name, part in parts.items() if part)]


def _files_under(path: Path) -> Iterator[Path]:
    """Yield everything but folders. A symbolic link is not followed."""
    if path.is_dir() and not path.is_symlink():
        for child in sorted(path.iterdir()):
            yield from _files_under(child)
    elif os.path.lexists(path):
        yield path


def remember_folder(store: Store, release: Release, folder: Path) -> None:
    """Note in the store where a release was written, for `find_outputs`."""
    known = _known_folders(store, release)
    folders = list(dict.fromkeys([str(folder), *known]))[:_FOLDERS_REMEMBERED]
    if folders != known:
        store.remember(["out", release.name], {"folders": folders})


def find_outputs(store: Store, release: Release) -> Outputs | None:
    """Return the folder on this machine that was last given this release and still holds it."""
    for folder in map(Path, _known_folders(store, release)):
        written = Written.read(folder)
        if written.holds(release) and all((folder / name).exists() for name in written.names):
            return written.outputs(folder)
    return None


def _known_folders(store: Store, release: Release) -> list[str]:
    return list(store.recall(["out", release.name]).get("folders", []))
