"""Garbage collection: removes old releases, and the artifacts that nothing needs."""

import time
from collections.abc import Iterable, Sequence
from itertools import groupby

from rich import filesize

from tokenmill.core.errors import StoreError
from tokenmill.core.network import parallel_map
from tokenmill.core.results import Lines, Result
from tokenmill.core.text import counted
from tokenmill.store import Store
from tokenmill.store.backend import Stat
from tokenmill.store.records import Record
from tokenmill.store.releases import Release, all_releases, is_pinned, recipe_record, record_name
from tokenmill.store.store import MANIFEST, memo_name

GRACE_DAYS = 14
"""How long the work of sweeps and failed runs is kept."""


class Collected(Result):
    """The result of `gc`."""

    dry_run: bool
    removed: list[str]
    """The releases that are removed."""
    kept: dict[str, str]
    """Each release that stays, and why."""
    artifacts: int
    """The number of artifacts that are removed."""
    bytes: int
    """The disk space that this frees."""

    def lines(self) -> Lines:
        for number, (release, reason) in enumerate(self.kept.items()):
            yield "" if number else "Kept", f"{release}: {reason}"
        would = "would be " if self.dry_run else ""
        yield "Releases", f"{', '.join(self.removed) or 'none'} {would}removed"
        size = filesize.decimal(self.bytes)
        yield "Artifacts", f"{counted(self.artifacts, 'artifact')} ({size}) {would}removed"


def collect(store: Store, keep: int, *, dry_run: bool) -> Collected:
    """Remove all but the last `keep` releases of each name, and the artifacts not needed."""
    backend = store.backend
    with backend.all_held() as held:
        releases, damaged = all_releases(store)
        if damaged:
            raise StoreError(
                f"{damaged[0]} Until then gc removes nothing, as it cannot tell what is needed."
            )
        kept = _kept_releases(store, releases, keep, held)
        dropped = [release for release in releases if str(release) not in kept]
        names = [f"keys/{name}" for name in backend.children("keys")]
        keys = dict(zip(names, parallel_map(store.read_record, names), strict=True))
        present = _artifacts(store)
        released = {version for release in releases for version in release.versions}
        recipes = {str(r): store.read_record(recipe_record(r)) or {"files": {}} for r in releases}
        copies = {r: {f["version"] for f in own["files"].values()} for r, own in recipes.items()}
        released.update(*copies.values())
        recent = {
            version
            for version, files in present.items()
            if version not in released and _is_recent(files.get(MANIFEST))
        }
        needed = held | _with_inputs(recent, keys.values())
        needed.update(v for release in releases if str(release) in kept for v in release.versions)
        needed.update(*(copies[release] for release in kept))
        needed.update(_recent_corpora(store, keys.values()))
        unneeded = {version: files for version, files in present.items() if version not in needed}
        partial = {n: stat for n, stat in backend.stats("partial").items() if not _is_recent(stat)}
        size = sum(stat.size for files in (*unneeded.values(), partial) for stat in files.values())

        # Releases go first, so that every listed release is intact even if gc is interrupted.
        batches = [
            [record_name(release.name, release.number) for release in dropped],
            [recipe_record(release) for release in dropped],
            [name for name, key in keys.items() if not key or key["version"] not in needed],
            [f"artifacts/{version}/{MANIFEST}" for version in unneeded],
            [f"artifacts/{v}/{n}" for v, files in unneeded.items() for n in files if n != MANIFEST],
            [name for v in unneeded for name in (f"artifacts/{v}", memo_name(v))],
            [f"partial/{name}" for name in partial],
        ]
        for names in [] if dry_run else batches:
            backend.remove(*names)
    if not dry_run:
        backend.sweep()
    removed = list(map(str, dropped))
    return Collected(
        dry_run=dry_run, removed=removed, kept=kept, artifacts=len(unneeded), bytes=size
    )


def _kept_releases(
    store: Store, releases: Sequence[Release], keep: int, held: set[str]
) -> dict[str, str]:
    kept = {}
    for _, group in groupby(releases, lambda release: release.name):
        for age, release in enumerate(reversed(list(group))):
            reasons = {
                f"one of the last {keep}" if keep > 1 else "the latest": age < keep,
                "pinned": is_pinned(store, release),
                "in use": str(release) in held,
            }
            if any(reasons.values()):
                kept[str(release)] = ", ".join(
                    reason for reason, applies in reasons.items() if applies
                )
    loads = {str(release): release.loads for release in releases}
    queue = list(kept)
    for user in queue:
        for loaded in loads[user]:
            if loaded in loads and loaded not in kept:
                kept[loaded] = f"{user} loads its tokenizer"
                queue.append(loaded)
    return {str(release): kept[str(release)] for release in releases if str(release) in kept}


def _with_inputs(versions: set[str], keys: Iterable[Record | None]) -> set[str]:
    """Return the versions and all that they were built from, which a rerun needs too."""
    inputs: dict[str, set[str]] = {}
    for key in filter(None, keys):
        inputs.setdefault(key["version"], set()).update(key["needs"])
    found, queue = set(versions), list(versions)
    for version in queue:
        queue += inputs.get(version, set()) - found
        found |= inputs.get(version, set())
    return found


def _artifacts(store: Store) -> dict[str, dict[str, Stat]]:
    """Return each version's files. Some S3 servers still list a folder that was emptied."""
    folders = [] if store.is_remote else store.backend.children("artifacts")
    found: dict[str, dict[str, Stat]] = {version: {} for version in folders}
    for path, stat in store.backend.stats("artifacts").items():
        version, _, name = path.partition("/")
        found.setdefault(version, {}).update({name: stat} if name else {})
    return found


def _recent_corpora(store: Store, keys: Iterable[Record | None]) -> set[str]:
    names = [name for name, stat in store.backend.stats("corpora").items() if _is_recent(stat)]
    records = filter(None, (store.read_record(f"corpora/{name}") for name in names))
    return _with_inputs(
        {record[part] for record in records for part in ("corpus", "origins")}, keys
    )


def _is_recent(stat: Stat | None) -> bool:
    return stat is not None and time.time() - stat.modified < GRACE_DAYS * 86_400
