"""Compares settings and lists of files, for `diff`, `status` and the check of a rebuild."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from pydantic import BaseModel

from tokenmill.core.text import some
from tokenmill.corpus.origins import files_in
from tokenmill.recipe.filters import function_name
from tokenmill.store import Store
from tokenmill.store.records import Record
from tokenmill.store.releases import Release, intact_part

Fingerprints = dict[str, list[str]]
"""The hashes of each file's ranges, by the file's name."""


class Change(BaseModel):
    """One setting that has another value, or a group of settings that came or went."""

    key: str
    before: object
    after: object

    def __str__(self) -> str:
        if self.before is None and isinstance(self.after, dict):
            return f"{self.key} was added"
        if self.after is None and isinstance(self.before, dict):
            return f"{self.key} was removed"
        before, after = (
            json.dumps(value, ensure_ascii=False) for value in (self.before, self.after)
        )
        return f"{self.key} changed from {before} to {after}"


def changed_settings(before: object, after: object) -> list[Change]:
    """Return the settings that differ between two JSON values, by dotted key."""
    return list(_changes(*json.loads(json.dumps([before, after])), key=""))


def _changes(before: Any, after: Any, *, key: str) -> Iterator[Change]:
    lists = [value for value in (before, after) if isinstance(value, list)]
    if any(isinstance(item, dict) for own in lists for item in own):
        old, new = (value if isinstance(value, list) else [] for value in (before, after))
        if len(old) == len(new) and not key.endswith("filters"):
            before, after = dict(enumerate(old)), dict(enumerate(new))
        else:
            before, after = _by_name(old, key), _by_name(new, key)
            if [n for n in before if n in after] != [n for n in after if n in before]:
                yield Change(key=key, before=list(before), after=list(after))
    if isinstance(before, dict) and isinstance(after, dict):
        for name in {**before, **after}:
            yield from _changes(before.get(name), after.get(name), key=f"{key}.{name}".lstrip("."))
    elif before != after and (key.endswith(".filters") or {repr(before), repr(after)} != _UNSET):
        yield Change(key=key, before=before, after=after)


_UNSET = {"None", "[]"}


def _by_name(items: list[Any], key: str) -> Record:
    """Return a list's items by what they are called. A repeated name gets a number."""
    named, uses = {}, Counter[str]()
    for item in items:
        if not isinstance(item, dict):
            name = item
        elif "function" in item:
            name = function_name(item["function"]).strip("<>")
        elif key.endswith("filters"):
            [(name, settings)] = item.items()
            item = {} if settings is True else settings
        else:
            names = (item.get(k) for k in ("name", "path", "dataset", "format", "metric"))
            name = next(filter(None, names), "item")
        uses[label := str(name[0] if isinstance(name, list) else name)] += 1
        named[label if uses[label] == 1 else f"{label} ({uses[label]})"] = item
    return named


class FileChanges(BaseModel):
    """The names of the files that were added, changed and removed."""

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
        """Return a short line for each kind of change."""
        return [f"{change}: {some(names, 5)}" for change, names in self if names]


def fingerprints(files: Iterable[tuple[str, str]]) -> Fingerprints:
    """Group pairs of a file name and a hash by name."""
    by_name: Fingerprints = defaultdict(list)
    for name, digest in dict.fromkeys(files):
        by_name[name].append(digest)
    return dict(by_name)


def released_files(store: Store, release: Release) -> dict[str, Fingerprints]:
    """Return the files of each source of a release, by its label."""
    sources = files_in(store, intact_part(store, release, release.origins))
    return dict(zip(release.labels, map(fingerprints, sources), strict=True))
