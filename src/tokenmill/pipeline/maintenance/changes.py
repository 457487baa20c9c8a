"""Differences between two sets of settings, and between two sets of files."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator

from pydantic import BaseModel

from tokenmill.core.text import some
from tokenmill.corpus.origins import files_in
from tokenmill.store import Store
from tokenmill.store.releases import Release, whole_part

Fingerprints = dict[str, list[str]]
"""For each file's name, the hashes of its ranges."""


class Change(BaseModel):
    key: str
    before: object
    after: object

    def __str__(self) -> str:
        before, after = (json.dumps(one, ensure_ascii=False) for one in (self.before, self.after))
        return f"{self.key} changed from {before} to {after}"


class FileChanges(BaseModel):
    added: list[str]
    changed: list[str]
    removed: list[str]

    @classmethod
    def between(cls, before: Fingerprints, after: Fingerprints) -> "FileChanges":
        return cls(
            added=[name for name in after if name not in before],
            changed=[name for name in after if before.get(name, after[name]) != after[name]],
            removed=[name for name in before if name not in after],
        )

    def sentences(self) -> list[str]:
        return [f"{what}: {some(names, 5)}" for what, names in self if names]


def changed_settings(before: object, after: object) -> list[Change]:
    old, new = (dict(_flat(json.loads(json.dumps(one)), "")) for one in (before, after))
    return [
        Change(key=key, before=old.get(key), after=new.get(key))
        for key in {**old, **new}
        if old.get(key) != new.get(key)
    ]


def _flat(value: object, key: str) -> Iterator[tuple[str, object]]:
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _flat(item, f"{key}.{name}" if key else str(name))
    else:
        yield key, value if value != [] else None


def fingerprints(files: Iterable[tuple[str, str]]) -> Fingerprints:
    found: Fingerprints = defaultdict(list)
    for name, digest in dict.fromkeys(files):
        found[name].append(digest)
    return dict(found)


def released_files(store: Store, release: Release) -> list[Fingerprints]:
    """The files of each of its sources."""
    origins = whole_part(store, release, release.origins)
    return [fingerprints(files) for files in files_in(store, origins)]
