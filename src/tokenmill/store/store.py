"""Artifacts under their versions, and the keys that point to them."""

import hashlib
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

from tokenmill.core.digests import digest_of_bytes, digest_of_file, digest_of_value
from tokenmill.core.errors import StoreError
from tokenmill.store.address import SCHEME, Address, S3Address
from tokenmill.store.artifacts import Artifact, StoredFile, version_of
from tokenmill.store.backend import Backend, ReadOnlyError, Stat
from tokenmill.store.cache import local_cache
from tokenmill.store.records import FORMAT, Record, refuse_newer, seal, unseal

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
    "releases",
    "remotes",
    "scratch",
}
MANIFEST = "manifest.json"
_BLOCK = 8 << 20


@dataclass(frozen=True)
class Store:
    backend: Backend

    def __str__(self) -> str:
        return self.backend.location

    def check_format(self) -> None:
        marker = self.backend.read(MARKER)
        with suppress(ValueError, AttributeError):
            refuse_newer(json.loads(marker or b"").get("format"), str(self))

    def prepare(self) -> None:
        """Make the store if it is new, and clear away what killed runs left."""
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
        return unseal(self.backend.read(name), f"{self}/{name}")

    def write_record(self, name: str, fields: Mapping[str, object]) -> None:
        self.backend.write(name, seal(fields))

    def recall(self, topic: object) -> Record:
        """A memo: something that saves work, and that is worked out again if it is lost."""
        return self.read_record(memo_name(topic)) or {}

    def remember(self, topic: object, memo: Mapping[str, object]) -> None:
        with suppress(OSError, StoreError):  # A read-only store still opens, only more slowly.
            self.write_record(memo_name(topic), memo)

    def find(self, key: str) -> Artifact | None:
        """What was built for `key`, if it is still whole."""
        record = self.read_record(f"keys/{key}.json")
        return self._whole(record["version"], record["notes"]) if record else None

    def link(self, key: str, artifact: Artifact, provenance: Mapping[str, object]) -> None:
        fields = {"version": artifact.version, "notes": artifact.notes, **provenance}
        self.write_record(f"keys/{key}.json", fields)

    def artifact(self, version: str) -> Artifact | None:
        """The artifact, if it is whole. A file is hashed only if its stat has changed."""
        return self._whole(version, {})

    def manifest(self, version: str) -> Artifact | None:
        """What the artifact should hold. Its files are not looked at."""
        self.backend.hold(version)
        manifest = self._manifest(version)
        return _described(manifest, {}) if manifest else None

    def add(self, folder: Path, statistics: Record) -> Artifact:
        """Take in the files of a scratch folder. If their version is here but damaged, mend it."""
        digests = {path.name: digest_of_file(path) for path in sorted(folder.iterdir())}
        version = version_of(digests.items())
        self.backend.hold(version)
        listed = {
            name: {"size": (folder / name).stat().st_size, "sha256": digest}
            for name, digest in digests.items()
        }
        manifest = {"version": version, "statistics": statistics, "files": listed}
        artifact, look = _described(manifest, {}), self._looking(version)
        known = self.recall(version).get("stamps", {}) if look(MANIFEST) else {}
        stamps = {
            name: self._stamp_if_whole(file, look(name), known.get(name))
            for name, file in artifact.files.items()
        }
        missing = [name for name, stamp in stamps.items() if stamp is None]
        for name in missing:
            self.backend.adopt(_name(version, name), folder / name)
            if self.is_remote:
                local_cache().take(artifact.files[name], folder / name)
        if not known or self._manifest(version) != manifest:
            self.write_record(_name(version, MANIFEST), manifest)
        look = self._looking(version)
        stamps |= {name: stat.stamp for name in (*missing, MANIFEST) if (stat := look(name))}
        self._remember_whole(manifest, stamps)
        return artifact

    def read(self, file: StoredFile) -> bytes:
        """The bytes of a file, checked against its hash."""
        copy = self.path(file) if self.is_remote else None
        data = copy.read_bytes() if copy else self.backend.read(_name(file.version, file.name))
        if data is None or digest_of_bytes(data) != file.sha256:
            if copy:
                copy.unlink(missing_ok=True)
            raise self.damaged(file)
        return data

    def open(self, file: StoredFile) -> BinaryIO:
        """For parts of a file. Only what is read is fetched, and the caller has to check it."""
        if self.is_remote and (cached := local_cache().open(file)):
            return cached
        try:
            return self.backend.open(_name(file.version, file.name))
        except FileNotFoundError:
            raise self.damaged(file) from None

    def digest(self, file: StoredFile, copy: BinaryIO | None = None) -> str:
        """The SHA-256 of what the store itself has under the file's name."""
        digest = hashlib.sha256()
        with self.backend.open(_name(file.version, file.name)) as source:
            while block := source.read(_BLOCK):
                digest.update(block)
                if copy:
                    copy.write(block)
        return digest.hexdigest()

    def damaged(self, file: StoredFile) -> StoreError:
        # Its stat may look fine: have the next run hash it.
        self.remember(file.version, {"doubted": True})
        return StoreError(f"{self.address(file)}: damaged or missing. Run again to rebuild it.")

    def address(self, what: StoredFile | str) -> Address:
        """What to call a file, or the folder of a version. Nothing is fetched."""
        name = f"artifacts/{what}" if isinstance(what, str) else _name(what.version, what.name)
        return S3Address(f"{self}/{name}") if self.is_remote else self.backend.local_path(name)

    @property
    def is_remote(self) -> bool:
        return self.backend.location.startswith(SCHEME)

    def path(self, file: StoredFile, *, keep: bool = False) -> Path:
        """Where this machine can read the file.

        From S3 it is fetched and checked. That copy lasts until this thread asks for another or,
        with `keep`, until the process ends.
        """
        if self.is_remote:
            return local_cache().fetch(file, partial(self.copy, file), keep=keep)
        return self.backend.local_path(_name(file.version, file.name))

    def folder(self, version: str) -> Path:
        """Where this machine can read all of an artifact's files, until the process ends."""
        if not self.is_remote:
            return self.backend.local_path(f"artifacts/{version}")
        if not (artifact := self.manifest(version)):
            raise StoreError(f"{self.address(version)}: damaged. Run again to rebuild it.")
        for file in artifact.files.values():
            self.path(file, keep=True)
        return local_cache().folder(version)

    def copy(self, file: StoredFile, target: Path) -> None:
        """Straight from the store, and checked against its hash."""
        with target.open("wb") as copy, suppress(FileNotFoundError):
            if self.digest(file, copy) == file.sha256:
                return
        raise self.damaged(file)

    def _manifest(self, version: str) -> Record | None:
        manifest = self.read_record(_name(version, MANIFEST))
        return manifest if manifest and manifest["version"] == version else None

    def _whole(self, version: str, notes: Record) -> Artifact | None:
        self.backend.hold(version)
        look = self._looking(version)
        if (own := look(MANIFEST)) is None:
            return None
        memo = self.recall(version)
        known = memo.get("stamps", {})
        manifest = memo.get("manifest") if known.get(MANIFEST) == own.stamp else None
        if not (manifest := manifest or self._manifest(version)):
            return None
        artifact = _described(manifest, notes)
        # Hashing what was copied to S3 would pull it all through one machine, and every download
        # is hashed anyway. So its sizes are checked, and from then on its ETags.
        copied = self.is_remote and memo.get("place") != self._place and "doubted" not in memo
        stamps: dict[str, str | None] = {MANIFEST: own.stamp}
        for name, file in artifact.files.items():
            stat = look(name)
            trusted = stat.stamp if stat and copied else known.get(name)
            stamps[name] = self._stamp_if_whole(file, stat, trusted)
            if stamps[name] is None:
                return None
        if copied or stamps != known:
            self._remember_whole(manifest, stamps)
        return artifact

    def _remember_whole(self, manifest: Record, stamps: Mapping[str, str | None]) -> None:
        """With the manifest in it, so that a look-up reads one file less."""
        memo = {"stamps": stamps, "manifest": manifest, "place": self._place}
        self.remember(manifest["version"], memo)

    @property
    def _place(self) -> str:
        return digest_of_value(str(self)) if self.is_remote else ""

    def _looking(self, version: str) -> Callable[[str], Stat | None]:
        """Gives the stat of an artifact's file. On S3 one listing has them all."""
        if self.is_remote:
            return self.backend.stats(f"artifacts/{version}").get
        return lambda name: self.backend.stat(_name(version, name))

    def _stamp_if_whole(self, file: StoredFile, stat: Stat | None, known: str | None) -> str | None:
        if stat is None or stat.size != file.size:
            return None
        if stat.stamp != known and self.digest(file) != file.sha256:
            return None
        return stat.stamp


def _described(manifest: Record, notes: Record) -> Artifact:
    version = manifest["version"]
    files = {
        name: StoredFile(version, name, entry["size"], entry["sha256"])
        for name, entry in manifest["files"].items()
    }
    return Artifact(version, files, manifest["statistics"], notes)


def _name(version: str, file: str) -> str:
    return f"artifacts/{version}/{file}"


def memo_name(topic: object) -> str:
    return f"memos/{digest_of_value(topic)}.json"
