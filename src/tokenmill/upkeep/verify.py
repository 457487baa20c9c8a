"""Checks every hash in a store."""

from collections.abc import Iterator

from pydantic import BaseModel
from rich import filesize

from tokenmill.digests import digest_of_file
from tokenmill.progress import current_progress
from tokenmill.store import Store
from tokenmill.store.releases import all_releases, find_release
from tokenmill.store.store import MANIFEST
from tokenmill.summary import Lines, Result, counted


class Damage(BaseModel):
    path: str
    problem: str
    releases: list[str]
    """Those that will not open until it is mended."""


class Verified(Result):
    ok: bool
    files: int
    bytes: int
    damaged: list[Damage]

    def lines(self) -> Lines:
        yield "Checked", f"{counted(self.files, 'file')}, {filesize.decimal(self.bytes)}"
        for one in self.damaged:
            needed = f" (in {', '.join(one.releases)})" if one.releases else ""
            yield "Damaged", f"{one.path}: {one.problem}{needed}"
        advice = "Run the recipe again to rebuild what it still makes, or restore these files."
        yield "", "All is whole." if self.ok else advice


def verify(store: Store, reference: str | None) -> Verified:
    """Of one release, or of the whole store. What is found damaged, the next run rebuilds."""
    releases, records = ([find_release(store, reference)], []) if reference else all_releases(store)
    users: dict[str, list[str]] = {}
    for release in releases:
        for version in dict.fromkeys([*release.artifacts, release.origins]):
            users.setdefault(version, []).append(str(release))
    versions = sorted({*users, *([] if reference else store.backend.children("artifacts"))})
    for name in [] if reference else store.backend.children("keys"):
        if store.read_record(f"keys/{name}") is None and store.backend.stat(f"keys/{name}"):
            records.append(f"{store}/keys/{name}")
    damaged = [Damage(path=path, problem="its checksum is wrong", releases=[]) for path in records]

    progress, sizes = current_progress(), []
    artifacts = {version: store.manifest(version) for version in versions}
    for artifact in filter(None, artifacts.values()):
        sizes += [file.size for file in artifact.files.values()]
        progress.expect("verify", sum(file.size for file in artifact.files.values()))
    for version in versions:
        needed = users.get(version, [])
        damaged += [
            Damage(path=path, problem=problem, releases=needed)
            for path, problem in _faults(store, version, needed)
        ]
    return Verified(ok=not damaged, files=len(sizes), bytes=sum(sizes), damaged=damaged)


def _faults(store: Store, version: str, needed_by: list[str]) -> Iterator[tuple[str, str]]:
    artifact, manifest = store.manifest(version), f"artifacts/{version}/{MANIFEST}"
    if artifact is None:
        if store.backend.stat(manifest):
            yield f"{store}/{manifest}", "its checksum is wrong"
        # A folder with no manifest is one that a run did not finish, and gc may have run meanwhile.
        elif any(store.backend.stat(f"releases/{r.replace('@', '/')}.json") for r in needed_by):
            yield f"{store}/{manifest}", "it is missing"
        return
    for file in artifact.files.values():
        try:
            whole = digest_of_file(store.path(file)) == file.sha256
            problem = None if whole else "its SHA-256 is wrong"
        except OSError as error:
            problem = "it is missing" if isinstance(error, FileNotFoundError) else error.strerror
        if problem:
            store.damaged(file)
            yield str(store.path(file)), problem
    size = sum(file.size for file in artifact.files.values())
    current_progress().finish("verify", size, built=False)
