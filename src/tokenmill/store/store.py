"""The store: artifacts under their versions, the keys that point to them, and memos."""

import hashlib
import json
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, Self, TypeVar

from tokenmill.core.digests import digest_of_bytes, digest_of_file, digest_of_value
from tokenmill.core.errors import StoreError
from tokenmill.core.urls import S3_SCHEME
from tokenmill.store.backend import Backend, ReadOnlyError, Stat
from tokenmill.store.local import stamp_of
from tokenmill.store.records import (
    FORMAT,
    Artifact,
    Record,
    StoredFile,
    refuse_newer,
    seal,
    unseal,
    version_of,
)
from tokenmill.store.s3.cache import local_cache

MARKER = "tokenmill-store.json"
FOLDERS = {
    "artifacts",
    "bans",
    "corpora",
    "holds",
    "hub",
    "keys",
    "leases",
    "locks",
    "memos",
    "partial",
    "pins",
    "recipes",
    "releases",
    "remotes",
    "scheduled",
    "scratch",
}
MANIFEST = "manifest.json"
_BLOCK = 8 << 20
T = TypeVar("T")

_SECOND = 1_000_000_000


class S3Address(str):
    """An s3:// URL, with the few methods of a Path that users of a result need."""

    __slots__ = ()

    def __truediv__(self, name: str) -> Self:
        return type(self)(f"{self}/{name}")

    @property
    def name(self) -> str:
        return self.rpartition("/")[2]

    @property
    def parent(self) -> Self:
        return type(self)(self.rpartition("/")[0])

    def with_name(self, name: str) -> Self:
        return self.parent / name

    def read_bytes(self) -> bytes:
        from tokenmill.store.s3.bucket import Bucket

        data = Bucket(self.parent).get(self.name)
        if data is None:
            raise FileNotFoundError(self)
        return data

    def read_text(self) -> str:
        return self.read_bytes().decode()

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> Any:
        from pydantic_core import core_schema

        url = core_schema.str_schema(pattern=f"^{S3_SCHEME}")
        return core_schema.no_info_after_validator_function(cls, url)


Address = S3Address | Path


@dataclass(frozen=True)
class Store:
    """A cache of immutable artifacts, in a folder or on S3."""

    backend: Backend

    def __str__(self) -> str:
        return self.backend.location

    def check_format(self) -> None:
        """Raise StoreError if a newer tokenmill made this store."""
        marker = self.backend.read(MARKER)
        with suppress(ValueError, AttributeError):
            refuse_newer(json.loads(marker or b"").get("format"), str(self))

    def prepare(self) -> None:
        """Create the store if it is new, and remove what killed runs left."""
        marker = json.dumps({"format": FORMAT}).encode() + b"\n"
        if self.is_remote:
            local_cache()
            with suppress(ReadOnlyError):  # This also tries the server's conditional writes.
                self.backend.create(MARKER, marker)
        elif self.backend.stat(MARKER) is None:
            if not self.backend.children(""):
                self.backend.write(".gitignore", b"*\n")
            self.backend.write(MARKER, marker)
        self.backend.sweep()

    def read_record(self, name: str) -> Record | None:
        """Return a JSON record's fields, or None if it is missing or damaged."""
        return unseal(self.backend.read(name), f"{self}/{name}")

    def write_record(self, name: str, fields: Mapping[str, object]) -> None:
        """Write a JSON record, replacing any of that name."""
        self.backend.write(name, seal(fields))

    def read_memo(self, topic: object) -> Record:
        """Return the memo that was saved for a topic, or {}. A lost memo is only computed again."""
        return self.read_record(memo_name(topic)) or {}

    def write_memo(self, topic: object, memo: Mapping[str, object]) -> None:
        """Save a memo for `read_memo`. A failure to write is ignored."""
        with suppress(OSError, StoreError):  # A read-only store still opens, only more slowly.
            self.write_record(memo_name(topic), memo)

    def find(self, key: str) -> Artifact | None:
        """Return the artifact that was built for `key`, if it is still intact."""
        record = self.read_record(f"keys/{key}.json")
        return self._intact_artifact(record["version"], record["notes"]) if record else None

    def link(self, key: str, artifact: Artifact, provenance: Mapping[str, object]) -> None:
        """Record that `key` gives `artifact`, and how it was built."""
        fields = {"version": artifact.version, "notes": artifact.notes, **provenance}
        self.write_record(f"keys/{key}.json", fields)

    def artifact(self, version: str) -> Artifact | None:
        """Return the artifact if it is intact. A file is hashed only if its stat has changed."""
        return self._intact_artifact(version, {})

    def manifest(self, version: str) -> Artifact | None:
        """Return the artifact as its manifest describes it, without checking its files."""
        self.backend.hold(version)
        manifest = self._manifest(version)
        return _artifact_from(manifest, {}) if manifest else None

    def add(self, folder: Path, statistics: Record) -> Artifact:
        """Store a scratch folder's files as an artifact. A damaged copy of it is repaired."""
        digests = {path.name: digest_of_file(path) for path in sorted(folder.iterdir())}
        version = version_of(digests.items())
        self.backend.hold(version)
        listed = {
            name: {"size": (folder / name).stat().st_size, "sha256": digest}
            for name, digest in digests.items()
        }
        manifest = {"version": version, "statistics": statistics, "files": listed}
        artifact, stat_of = _artifact_from(manifest, {}), self._stat_function(version)
        known = self.read_memo(version).get("stamps", {}) if stat_of(MANIFEST) else {}
        stamps = {
            name: self._stamp_if_intact(file, stat_of(name), known.get(name))
            for name, file in artifact.files.items()
        }
        missing = [name for name, stamp in stamps.items() if stamp is None]
        for name in missing:
            self.backend.adopt(_file_name(version, name), folder / name)
            if self.is_remote:
                local_cache().take(artifact.files[name], folder / name)
        if not known or self._manifest(version) != manifest:
            self.write_record(_file_name(version, MANIFEST), manifest)
        stat_of = self._stat_function(version)
        stamps |= {name: stat.stamp for name in (*missing, MANIFEST) if (stat := stat_of(name))}
        self._remember_intact(manifest, stamps)
        return artifact

    def read(self, file: StoredFile) -> bytes:
        """Return a file's bytes, checked against its hash."""
        copy = self.path(file) if self.is_remote else None
        data = copy.read_bytes() if copy else self.backend.read(_file_name(file.version, file.name))
        if data is None or digest_of_bytes(data) != file.sha256:
            if copy:
                copy.unlink(missing_ok=True)
            raise self.damaged(file)
        return data

    def open(self, file: StoredFile) -> BinaryIO:
        """Open a file to read parts of it. Only those are fetched, and nothing is checked."""
        if self.is_remote and (cached := local_cache().open(file)):
            return cached
        try:
            return self.backend.open(_file_name(file.version, file.name))
        except FileNotFoundError:
            raise self.damaged(file) from None

    def digest(self, file: StoredFile, copy: BinaryIO | None = None) -> str:
        """Return the SHA-256 of the stored bytes, and write them to `copy` if it is given."""
        digest = hashlib.sha256()
        with self.backend.open(_file_name(file.version, file.name)) as source:
            while block := source.read(_BLOCK):
                digest.update(block)
                if copy:
                    copy.write(block)
        return digest.hexdigest()

    def damaged(self, file: StoredFile) -> StoreError:
        """Mark a file's artifact for checking, and return the error to raise."""
        # Its stat may be unchanged, so this makes the next run hash it.
        self.write_memo(file.version, {"doubted": True})
        return StoreError(f"{self.address(file)}: damaged or missing. Run again to rebuild it.")

    def address(self, target: StoredFile | str) -> Address:
        """Return the address of a file, or of a version's folder. Nothing is fetched."""
        name = (
            f"artifacts/{target}"
            if isinstance(target, str)
            else _file_name(target.version, target.name)
        )
        return S3Address(f"{self}/{name}") if self.is_remote else self.backend.local_path(name)

    @property
    def is_remote(self) -> bool:
        """Whether the store is on S3."""
        return self.backend.location.startswith(S3_SCHEME)

    @property
    def is_temporary(self) -> bool:
        """Whether it is one command's private store, whose files nothing else can have touched."""
        return getattr(self.backend, "temporary", False)

    def path(self, file: StoredFile, *, keep: bool = False) -> Path:
        """Return a local path from which the file can be read.

        From S3 it is fetched and checked. That copy is kept until this thread asks for another or,
        with `keep`, until the process ends.
        """
        if self.is_remote:
            return local_cache().fetch(file, partial(self.copy, file), keep=keep)
        return self.backend.local_path(_file_name(file.version, file.name))

    def folder(self, version: str) -> Path:
        """Return a local folder with all of an artifact's files, kept until the process ends."""
        if not self.is_remote:
            return self.backend.local_path(f"artifacts/{version}")
        if not (artifact := self.manifest(version)):
            raise StoreError(f"{self.address(version)}: damaged. Run again to rebuild it.")
        for file in artifact.files.values():
            self.path(file, keep=True)
        return local_cache().folder(version)

    def copy(self, file: StoredFile, target: Path) -> None:
        """Copy a file to `target` without the local cache, and check it against its hash."""
        with target.open("wb") as copy, suppress(FileNotFoundError):
            if self.digest(file, copy) == file.sha256:
                return
        raise self.damaged(file)

    def _manifest(self, version: str) -> Record | None:
        manifest = self.read_record(_file_name(version, MANIFEST))
        return manifest if manifest and manifest["version"] == version else None

    def _intact_artifact(self, version: str, notes: Record) -> Artifact | None:
        self.backend.hold(version)
        stat_of = self._stat_function(version)
        if (manifest_stat := stat_of(MANIFEST)) is None:
            return None
        memo = self.read_memo(version)
        known = memo.get("stamps", {})
        manifest = memo.get("manifest") if known.get(MANIFEST) == manifest_stat.stamp else None
        if not (manifest := manifest or self._manifest(version)):
            return None
        artifact = _artifact_from(manifest, notes)
        # Hashing what was copied to S3 would pull it all through one machine, and every download
        # is hashed anyway. So its sizes are checked, and from then on its ETags.
        copied = (
            self.is_remote and memo.get("place") != self._location_digest and "doubted" not in memo
        )
        stamps: dict[str, str | None] = {MANIFEST: manifest_stat.stamp}
        for name, file in artifact.files.items():
            stat = stat_of(name)
            trusted = stat.stamp if stat and copied else known.get(name)
            stamps[name] = self._stamp_if_intact(file, stat, trusted)
            if stamps[name] is None:
                return None
        if copied or stamps != known:
            self._remember_intact(manifest, stamps)
        return artifact

    def _remember_intact(self, manifest: Record, stamps: Mapping[str, str | None]) -> None:
        """Save an intact artifact's stamps, with its manifest so that a lookup reads less."""
        memo = {"stamps": stamps, "manifest": manifest, "place": self._location_digest}
        self.write_memo(manifest["version"], memo)

    @property
    def _location_digest(self) -> str:
        return digest_of_value(str(self)) if self.is_remote else ""

    def _stat_function(self, version: str) -> Callable[[str], Stat | None]:
        """Return a function from a file's name to its stat. On S3 it needs one listing."""
        if self.is_remote:
            return self.backend.stats(f"artifacts/{version}").get
        return lambda name: self.backend.stat(_file_name(version, name))

    def _stamp_if_intact(
        self, file: StoredFile, stat: Stat | None, known: str | None
    ) -> str | None:
        if stat is None or stat.size != file.size:
            return None
        if stat.stamp != known and self.digest(file) != file.sha256:
            return None
        return stat.stamp


def _artifact_from(manifest: Record, notes: Record) -> Artifact:
    version = manifest["version"]
    files = {
        name: StoredFile(version, name, entry["size"], entry["sha256"])
        for name, entry in manifest["files"].items()
    }
    return Artifact(version, files, manifest["statistics"], notes)


def _file_name(version: str, file: str) -> str:
    return f"artifacts/{version}/{file}"


def memo_name(topic: object) -> str:
    """Return the name of the record that holds a topic's memo."""
    return f"memos/{digest_of_value(topic)}.json"


class FileMemo:
    """Values computed from users' files, saved so that a run with nothing to do reads none.

    A value is valid while its file's size, mtime, ctime and inode are unchanged.
    """

    def __init__(self, store: Store, topic: object) -> None:
        import orjson  # The reader imports this module, and needs only numpy.

        self._store, self._topic = store, topic
        # As one string, the values of many files are read and written several times as fast.
        self._known = orjson.loads(store.read_memo(topic).get("packed", "{}"))
        self._used: dict[str, object] = {}

    def get(self, stat: os.stat_result, name: str, compute: Callable[[], T]) -> T:
        """Return the saved value for a file, or compute it."""
        entry = f"{stamp_of(stat)}:{name}"
        if entry in self._known:
            value: T = self._known[entry]
            self._used[entry] = value
            return value
        settled = _has_settled(stat)
        value = compute()
        if settled:
            self._used[entry] = value
        return value

    def save(self) -> None:
        """Write the values that were used to the store, and drop the others."""
        import orjson

        if self._used != self._known:
            self._store.write_memo(self._topic, {"packed": orjson.dumps(self._used).decode()})


def _has_settled(stat: os.stat_result) -> bool:
    """Return whether the file is old enough that another write would change its stat."""
    tick = 2 * _SECOND if stat.st_ctime_ns % (_SECOND // 100) == 0 else _SECOND // 20
    return time.time_ns() - stat.st_ctime_ns > tick


def try_link(source: Path, target: Path) -> bool:
    """Make `target` a read-only hard link. Return False if that is not possible, as across disks.

    Both names share their permissions and their bytes, so a write to one would damage the other.
    """
    try:
        target.hardlink_to(source)
        if (mode := target.stat().st_mode) & 0o222:
            target.chmod(mode & ~0o222)
    except OSError:
        target.unlink(missing_ok=True)
        return False
    return True


@contextmanager
def relinking(store: Store, versions: Iterable[str]) -> Iterator[None]:
    """Let the block add and remove hard links to these artifacts' files, at no later cost.

    A link changes a file's ctime, so the next run would otherwise hash every shard again.
    """
    before = {} if store.is_remote else {v: _stamps(store, v) for v in dict.fromkeys(versions)}
    yield
    for version, old in before.items():
        if (new := _stamps(store, version)) == old:
            continue
        memo = store.read_memo(version)
        same_files = _without_ctimes(new) == _without_ctimes(old)
        if same_files and memo.get("stamps") == old:
            store.write_memo(version, {**memo, "stamps": new})


def _stamps(store: Store, version: str) -> dict[str, str]:
    return {name: stat.stamp for name, stat in store.backend.stats(f"artifacts/{version}").items()}


def _without_ctimes(stamps: dict[str, str]) -> dict[str, tuple[str, ...]]:
    parts = {name: stamp.split(":") for name, stamp in stamps.items()}
    return {name: (size, mtime, inode) for name, (size, mtime, _, inode) in parts.items()}
