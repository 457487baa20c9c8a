"""Removes old releases, and the artifacts that nothing needs."""

import time
from collections.abc import Iterable, Sequence
from itertools import groupby

from rich import filesize

from tokenmill.core.errors import StoreError
from tokenmill.core.parallel import parallel_map
from tokenmill.core.results import Lines, Result
from tokenmill.core.text import counted
from tokenmill.store import Store
from tokenmill.store.backend import Stat
from tokenmill.store.records import Record
from tokenmill.store.releases import Release, all_releases, is_pinned, record_name
from tokenmill.store.store import MANIFEST, memo_name

GRACE_DAYS = 14
"""How long the work of sweeps and failed runs is kept."""


class Collected(Result):
    dry_run: bool
    removed: list[str]
    """Releases."""
    kept: dict[str, str]
    """Each release that stays, and why."""
    artifacts: int
    bytes: int

    def lines(self) -> Lines:
        for number, (release, why) in enumerate(self.kept.items()):
            yield "" if number else "Kept", f"{release}: {why}"
        would = "would be " if self.dry_run else ""
        yield "Releases", f"{', '.join(self.removed) or 'none'} {would}removed"
        size = filesize.decimal(self.bytes)
        yield "Artifacts", f"{counted(self.artifacts, 'artifact')} ({size}) {would}removed"


def collect(store: Store, keep: int, *, dry_run: bool) -> Collected:
    backend = store.backend
    with backend.all_held() as held:
        releases, damaged = all_releases(store)
        if damaged:
            raise StoreError(
                f"{damaged[0]}: is damaged, so there is no telling what that release needs. "
                "Restore the file, or delete it to give the release up."
            )
        kept = _kept_releases(store, releases, keep, held)
        dropped = [release for release in releases if str(release) not in kept]
        names = [f"keys/{name}" for name in backend.children("keys")]
        keys = dict(zip(names, parallel_map(store.read_record, names), strict=True))
        present = _artifacts(store)
        released = {version for release in releases for version in release.versions}
        young = {
            version
            for version, files in present.items()
            if version not in released and _is_young(files.get(MANIFEST))
        }
        needed = held | _with_inputs(young, keys.values())
        needed.update(v for release in releases if str(release) in kept for v in release.versions)
        needed.update(_recent_corpora(store, keys.values()))
        unneeded = {version: files for version, files in present.items() if version not in needed}
        partial = {n: stat for n, stat in backend.stats("partial").items() if not _is_young(stat)}
        size = sum(stat.size for files in (*unneeded.values(), partial) for stat in files.values())

        # Releases go first, so that one that is listed is whole even if this is cut short.
        rounds = [
            [record_name(release.name, release.number) for release in dropped],
            [name for name, key in keys.items() if not key or key["version"] not in needed],
            [f"artifacts/{version}/{MANIFEST}" for version in unneeded],
            [f"artifacts/{v}/{n}" for v, files in unneeded.items() for n in files if n != MANIFEST],
            [name for v in unneeded for name in (f"artifacts/{v}", memo_name(v))],
            [f"partial/{name}" for name in partial],
        ]
        for names in [] if dry_run else rounds:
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
                kept[str(release)] = ", ".join(why for why, true in reasons.items() if true)
    loads = {str(release): release.loads for release in releases}
    waiting = list(kept)
    for user in waiting:
        for loaded in loads[user]:
            if loaded in loads and loaded not in kept:
                kept[loaded] = f"{user} loads its tokenizer"
                waiting.append(loaded)
    return {str(release): kept[str(release)] for release in releases if str(release) in kept}


def _with_inputs(versions: set[str], keys: Iterable[Record | None]) -> set[str]:
    """Work that is kept can be taken up again only if what it was made from is kept too."""
    inputs: dict[str, set[str]] = {}
    for key in filter(None, keys):
        inputs.setdefault(key["version"], set()).update(key["needs"])
    found, waiting = set(versions), list(versions)
    for version in waiting:
        waiting += inputs.get(version, set()) - found
        found |= inputs.get(version, set())
    return found


def _artifacts(store: Store) -> dict[str, dict[str, Stat]]:
    """Each version's files. Some S3 servers go on listing a folder that was emptied."""
    folders = [] if store.is_remote else store.backend.children("artifacts")
    found: dict[str, dict[str, Stat]] = {version: {} for version in folders}
    for path, stat in store.backend.stats("artifacts").items():
        version, _, name = path.partition("/")
        found.setdefault(version, {}).update({name: stat} if name else {})
    return found


def _recent_corpora(store: Store, keys: Iterable[Record | None]) -> set[str]:
    names = [name for name, stat in store.backend.stats("corpora").items() if _is_young(stat)]
    records = filter(None, (store.read_record(f"corpora/{name}") for name in names))
    return _with_inputs({one[part] for one in records for part in ("corpus", "origins")}, keys)


def _is_young(stat: Stat | None) -> bool:
    return stat is not None and time.time() - stat.modified < GRACE_DAYS * 86_400
