"""Releases: `NAME@N` is what one successful run of the recipe NAME produced."""

import re
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from functools import partial

from tokenmill.core.errors import InputError, StoreError
from tokenmill.core.labels import distinct_labels
from tokenmill.core.network import parallel_map
from tokenmill.store.records import Artifact, Record, seal
from tokenmill.store.store import Store

REFERENCE = re.compile(r"(?P<name>[^/@\s]+)@(?P<number>[0-9]{1,9}|latest)")


@dataclass(frozen=True)
class Release:
    """The stored record of a release. Its field names are part of the store's format."""

    name: str
    parts: dict[str, str]
    """The versions of its corpus, tokenizer, evaluation, tokens, exports and features."""
    sources: list[Record]
    """Each source's name and language, as the recipe gave them."""
    labels: list[str]
    """What each source is called, whether the recipe named it or not."""
    meaning: str
    """A hash that two releases share only if they give the same text the same ids."""
    origins: str
    """The version of the artifact that says which file each document came from."""
    artifacts: list[str]
    """Every version that the release needs."""
    steps: dict[str, str]
    """The version that each step of its run gave, by key."""
    documents: list[int] = field(default_factory=list)
    """The number of documents in each source."""
    facts: Record = field(default_factory=dict)
    """Its tokenizer's kind and size, its tokens, its main scores, its rows and its drops."""
    loads: list[str] = field(default_factory=list)
    """The releases whose tokenizer this one loads, or is trained like."""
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
        """Return whether two releases have the same parts, source labels and dropped documents."""
        own, others = ((r.parts, r.sources, r.facts.get("dropped")) for r in (self, other))
        return own == others


@dataclass(frozen=True)
class DamagedRecord:
    """A release whose record cannot be read. `str` gives the message that every command shows."""

    release: str
    path: str
    is_latest: bool

    @classmethod
    def of(cls, store: Store, name: str, number: int) -> "DamagedRecord":
        is_latest = number >= max(numbers(store, name), default=0)
        return cls(f"{name}@{number}", f"{store}/{record_name(name, number)}", is_latest)

    @property
    def advice(self) -> str:
        # Deleting the latest record first would give its number to another release.
        steps = (
            "first run the recipe to make a newer release (a frozen tokenizer then needs --force "
            "tokenizer, which may change its ids), and then delete the file"
            if self.is_latest
            else "delete the file"
        )
        return (
            f"No run repairs the record of {self.release}: restore it from a backup. "
            f"To give that release up instead, {steps}."
        )

    def __str__(self) -> str:
        return f"{self.path}: is damaged. {self.advice}"


def publish(store: Store, draft: Release) -> tuple[Release, bool]:
    """Store a release under the next number, unless nothing changed. Return (release, is_new)."""
    while True:
        last = max(numbers(store, draft.name), default=0)
        latest = read_release(store, draft.name, last)
        if latest and latest.same_content(draft):
            return latest, False
        now = datetime.now(UTC).isoformat(timespec="seconds")
        release = replace(draft, number=last + 1, created=now)
        # Without the hold, other runs could take this number and the next, and gc free it again.
        store.backend.hold(str(release))
        if max(numbers(store, draft.name), default=0) != last:
            continue
        if store.backend.create(record_name(release.name, release.number), seal(asdict(release))):
            return release, True


def numbers(store: Store, name: str) -> list[int]:
    """Return the release numbers of a name, in order."""
    files = store.backend.children(f"releases/{name}")
    return sorted(int(file[:-5]) for file in files if re.fullmatch(r"[0-9]+\.json", file))


def latest_release(store: Store, name: str, *, strict: bool = False) -> Release | None:
    """Return a name's newest release, or None. A damaged record raises only if `strict`."""
    existing = numbers(store, name)
    if existing and strict:
        return find_release(store, f"{name}@{existing[-1]}")
    return read_release(store, name, existing[-1]) if existing else None


def all_releases(
    store: Store, only: str | None = None
) -> tuple[list[Release], list[DamagedRecord]]:
    """Return the releases by name and number, and the damaged records. `only` is one name."""
    releases, damaged = [], []
    for name in [only] if only else store.backend.children("releases"):
        for number in numbers(store, name):
            if release := read_release(store, name, number):
                releases.append(release)
            elif store.backend.stat(record_name(name, number)):
                damaged.append(DamagedRecord.of(store, name, number))
    return releases, damaged


def pin_name(release: Release) -> str:
    """Return the name of the file that pins a release."""
    return f"pins/{release}"


def recipe_record(release: Release) -> str:
    """Return the name of the record that holds the recipe which builds a release again."""
    return f"recipes/{release}.json"


def is_pinned(store: Store, release: Release) -> bool:
    """Return whether `tokenmill pin` protects a release from `gc`."""
    return store.backend.stat(pin_name(release)) is not None


def read_release(store: Store, name: str, number: int) -> Release | None:
    """Return a release's record, or None if it is missing or damaged."""
    record = store.read_record(record_name(name, number))
    return _with_distinct_labels(Release(**record)) if record else None


def _with_distinct_labels(release: Release) -> Release:
    """Return the release with a distinct label for each source, which an old record may lack."""
    if len(set(release.labels)) == len(release.labels):
        return release
    labels = distinct_labels(release.labels, release.recipe["sources"])
    renamed = zip(release.labels, labels, strict=True)
    commits = {new: release.commits[old] for old, new in renamed if old in release.commits}
    return replace(release, labels=labels, commits=commits)


def find_release(store: Store, reference: str) -> Release:
    """Return the record of `NAME@N` or `NAME@latest`. Its parts are not checked."""
    match = REFERENCE.fullmatch(reference)
    if match is None:
        raise InputError(f"{reference}: not a release. Write NAME@N or NAME@latest.")
    name, existing = match["name"], numbers(store, match["name"])
    number = max(existing, default=0) if match["number"] == "latest" else int(match["number"])
    if number not in existing:
        available = [f"{name}@{n}" for n in existing[-8:]] or store.backend.children("releases")
        raise InputError(
            f"{reference}: no such release in {store} (it has {', '.join(available) or 'none'}). "
            "Name one that it has, or another store with --store."
        )
    store.backend.hold(f"{name}@{number}")
    release = read_release(store, name, number)
    if release is None:
        raise StoreError(str(DamagedRecord.of(store, name, number)))
    return release


def open_release(store: Store, reference: str) -> Release:
    """Return a release, after checking that all its parts are intact."""
    release = find_release(store, reference)
    check_parts(store, release)
    return release


def check_parts(store: Store, release: Release) -> None:
    """Raise StoreError unless all parts of a release are intact."""
    store.backend.hold(*release.artifacts)
    parallel_map(partial(intact_part, store, release), release.artifacts)


def intact_part(store: Store, release: Release, version: str) -> Artifact:
    """Return one part of a release, or raise StoreError if it is damaged or missing."""
    artifact = store.artifact(version)
    if artifact is None:
        raise StoreError(
            f"{release}: its part {store.address(version)} is damaged or missing. "
            "Run its recipe again on the same data, or restore that folder."
        )
    return artifact


def record_name(name: str, number: int) -> str:
    """Return the name of a release's record in the store."""
    return f"releases/{name}/{number}.json"
