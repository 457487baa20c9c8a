"""Artifacts under their versions, and the keys that point to them."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from tokenmill.digests import digest_of_bytes, digest_of_file, digest_of_value
from tokenmill.errors import StoreError
from tokenmill.store.address import SCHEME, Address, S3Address
from tokenmill.store.artifacts import Artifact, StoredFile, version_of
from tokenmill.store.backend import Backend
from tokenmill.store.records import FORMAT, Record, refuse_newer, seal, unseal

MARKER = "tokenmill-store.json"
FOLDERS = {
    "artifacts",
    "bans",
    "corpora",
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


@dataclass(frozen=True)
class Store:
    backend: Backend

    def __str__(self) -> str:
        return self.backend.location

    def check_format(self) -> None:
        with suppress(ValueError, AttributeError):
            refuse_newer(json.loads(self.backend.read(MARKER) or b"").get("format"), str(self))

    def prepare(self) -> None:
        """Make the store if it is new, and clear away what killed runs left."""
        if self.backend.stat(MARKER) is None:
            if not self.backend.children(""):
                self.backend.write(".gitignore", b"*\n")
            self.backend.write(MARKER, json.dumps({"format": FORMAT}).encode() + b"\n")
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
        artifact = record and self.artifact(record["version"])
        return replace(artifact, notes=record["notes"]) if record and artifact else None

    def link(self, key: str, artifact: Artifact, provenance: Mapping[str, object]) -> None:
        fields = {"version": artifact.version, "notes": artifact.notes, **provenance}
        self.write_record(f"keys/{key}.json", fields)

    def artifact(self, version: str) -> Artifact | None:
        """The artifact, if it is whole. A file is hashed only if its stat has changed."""
        artifact = self.manifest(version)
        if artifact is None:
            return None
        files = artifact.files
        known = self.recall(version).get("stamps", {})
        stamps = {name: self._stamp_if_whole(file, known.get(name)) for name, file in files.items()}
        if not all(stamps.values()):
            return None
        if stamps != known:
            self.remember(version, {"stamps": stamps})
        return artifact

    def manifest(self, version: str) -> Artifact | None:
        """What the artifact should hold. Its files are not looked at."""
        self.backend.hold(version)
        manifest = self.read_record(_name(version, MANIFEST))
        if manifest is None or manifest["version"] != version:
            return None
        files = {
            name: StoredFile(version, name, entry["size"], entry["sha256"])
            for name, entry in manifest["files"].items()
        }
        return Artifact(version, files, manifest["statistics"])

    def add(self, folder: Path, statistics: Record) -> Artifact:
        """Take in the files of a scratch folder. If their version is here but damaged, mend it."""
        digests = {path.name: digest_of_file(path) for path in sorted(folder.iterdir())}
        version = version_of(digests.items())
        self.backend.hold(version)
        files = {
            name: StoredFile(version, name, (folder / name).stat().st_size, digest)
            for name, digest in digests.items()
        }
        known = self.recall(version).get("stamps", {})
        stamps = {}
        for name, file in files.items():
            stamps[name] = self._stamp_if_whole(file, known.get(name))
            if stamps[name] is None:
                self.backend.adopt(_name(version, name), folder / name)
                stat = self.backend.stat(_name(version, name))
                stamps[name] = stat.stamp if stat else None
        self.remember(version, {"stamps": stamps})
        listed = {name: {"size": file.size, "sha256": file.sha256} for name, file in files.items()}
        manifest = {"version": version, "statistics": statistics, "files": listed}
        if self.read_record(_name(version, MANIFEST)) != manifest:
            self.write_record(_name(version, MANIFEST), manifest)
        return Artifact(version, files, statistics)

    def read(self, file: StoredFile) -> bytes:
        """The bytes of a file, checked against its hash."""
        data = self.backend.read(_name(file.version, file.name))
        if data is None or digest_of_bytes(data) != file.sha256:
            raise self.damaged(file)
        return data

    def damaged(self, file: StoredFile) -> StoreError:
        self.remember(file.version, {})  # Its stat may look fine: have the next run hash it.
        return StoreError(f"{self.path(file)}: damaged or missing. Run again to rebuild it.")

    def address(self, what: StoredFile | str) -> Address:
        """What to call a file, or the folder of a version. Nothing is fetched."""
        name = f"artifacts/{what}" if isinstance(what, str) else _name(what.version, what.name)
        return S3Address(f"{self}/{name}") if self.is_remote else self.backend.local_path(name)

    @property
    def is_remote(self) -> bool:
        return self.backend.location.startswith(SCHEME)

    def path(self, file: StoredFile) -> Path:
        return self.backend.local_path(_name(file.version, file.name))

    def folder(self, version: str) -> Path:
        return self.backend.local_path(f"artifacts/{version}")

    def _stamp_if_whole(self, file: StoredFile, known: str | None) -> str | None:
        stat = self.backend.stat(_name(file.version, file.name))
        if stat is None or stat.size != file.size:
            return None
        if stat.stamp != known and digest_of_file(self.path(file)) != file.sha256:
            return None
        return stat.stamp


def _name(version: str, file: str) -> str:
    return f"artifacts/{version}/{file}"


def memo_name(topic: object) -> str:
    return f"memos/{digest_of_value(topic)}.json"
