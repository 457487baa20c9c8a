"""Releases: `NAME@N` is what one successful run of the recipe NAME produced."""

import re
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from functools import partial

from tokenmill.core.errors import InputError, StoreError
from tokenmill.core.parallel import parallel_map
from tokenmill.store.artifacts import Artifact
from tokenmill.store.records import Record, seal
from tokenmill.store.store import Store

REFERENCE = re.compile(r"(?P<name>[^/@\s]+)@(?P<number>[0-9]{1,9}|latest)")


@dataclass(frozen=True)
class Release:
    name: str
    parts: dict[str, str]
    """The versions of its corpus, tokenizer, evaluation, tokens, exports and features."""
    sources: list[Record]
    """Each source's labels, as the recipe gave them."""
    labels: list[str]
    """What each source is called, whether the recipe named it or not."""
    meaning: str
    """Two releases that agree on this give the same text the same ids."""
    origins: str
    """The version of the artifact that says which file each document came from."""
    artifacts: list[str]
    """Every version that the release needs."""
    steps: dict[str, str]
    """The version that each step of its run gave, by key."""
    documents: list[int] = field(default_factory=list)
    """How many each source has."""
    facts: Record = field(default_factory=dict)
    """Its tokenizer's kind and size, its count of tokens and its headline scores."""
    loads: list[str] = field(default_factory=list)
    """Releases whose tokenizer it loads, or is trained like."""
    commits: dict[str, str] = field(default_factory=dict)
    """The commit of each source that is a Hub dataset."""
    recipe: Record = field(default_factory=dict)
    number: int = 0
    created: str = ""

    def __str__(self) -> str:
        return f"{self.name}@{self.number}"

    @property
    def versions(self) -> list[str]:
        """Every artifact that it, or a cached run of its recipe, uses."""
        return [*self.artifacts, self.origins, *self.steps.values()]

    def same_content(self, other: "Release") -> bool:
        return (self.parts, self.sources) == (other.parts, other.sources)


def publish(store: Store, draft: Release) -> tuple[Release, bool]:
    """Give the draft the next number, unless nothing changed. Also says whether it is new."""
    while True:
        last = max(numbers(store, draft.name), default=0)
        latest = read_release(store, draft.name, last)
        if latest and latest.same_content(draft):
            return latest, False
        now = datetime.now(UTC).isoformat(timespec="seconds")
        release = replace(draft, number=last + 1, created=now)
        # Others might take this number and the next, and gc free it again, while we are slow.
        store.backend.hold(str(release))
        if max(numbers(store, draft.name), default=0) != last:
            continue
        if store.backend.create(record_name(release.name, release.number), seal(asdict(release))):
            return release, True


def numbers(store: Store, name: str) -> list[int]:
    files = store.backend.children(f"releases/{name}")
    return sorted(int(file[:-5]) for file in files if re.fullmatch(r"[0-9]+\.json", file))


def latest_release(store: Store, name: str, *, strict: bool = False) -> Release | None:
    """None if there is none. If its record is damaged: an error when `strict`, else None."""
    known = numbers(store, name)
    if known and strict:
        return find_release(store, f"{name}@{known[-1]}")
    return read_release(store, name, known[-1]) if known else None


def all_releases(store: Store) -> tuple[list[Release], list[str]]:
    """By name and number; then the paths of records that are damaged."""
    releases, damaged = [], []
    for name in store.backend.children("releases"):
        for number in numbers(store, name):
            if release := read_release(store, name, number):
                releases.append(release)
            elif store.backend.stat(record_name(name, number)):
                damaged.append(f"{store}/{record_name(name, number)}")
    return releases, damaged


def pin_name(release: Release) -> str:
    return f"pins/{release}"


def is_pinned(store: Store, release: Release) -> bool:
    return store.backend.stat(pin_name(release)) is not None


def read_release(store: Store, name: str, number: int) -> Release | None:
    record = store.read_record(record_name(name, number))
    return Release(**record) if record else None


def find_release(store: Store, reference: str) -> Release:
    """The record behind `NAME@N` or `NAME@latest`. Its parts are not checked."""
    match = REFERENCE.fullmatch(reference)
    if match is None:
        raise InputError(f"{reference}: not a release. Write NAME@N or NAME@latest.")
    name, known = match["name"], numbers(store, match["name"])
    number = max(known, default=0) if match["number"] == "latest" else int(match["number"])
    if number not in known:
        there = [f"{name}@{n}" for n in known[-8:]] or store.backend.children("releases")
        raise InputError(
            f"{reference}: no such release in {store} (it has {', '.join(there) or 'none'}). "
            "Name one that it has, or another store with --store."
        )
    store.backend.hold(f"{name}@{number}")
    release = read_release(store, name, number)
    if release is None:
        raise StoreError(
            f"{reference}: its record, {store}/{record_name(name, number)}, is damaged. "
            "Restore that file, or run the recipe again to make a new release."
        )
    return release


def open_release(store: Store, reference: str) -> Release:
    """A release, all of whose parts are whole."""
    release = find_release(store, reference)
    check_parts(store, release)
    return release


def check_parts(store: Store, release: Release) -> None:
    store.backend.hold(*release.artifacts)
    parallel_map(partial(whole_part, store, release), release.artifacts)


def whole_part(store: Store, release: Release, version: str) -> Artifact:
    artifact = store.artifact(version)
    if artifact is None:
        raise StoreError(
            f"{release}: its part {store.address(version)} is damaged or missing. "
            "Run its recipe again on the same data, or restore that folder."
        )
    return artifact


def record_name(name: str, number: int) -> str:
    return f"releases/{name}/{number}.json"
