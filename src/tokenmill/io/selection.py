"""Chooses which of the files in a folder, glob, archive or dataset a source reads.

Their names tell which files describe the data, and which hold a validation or test split.
"""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple, TypeVar

from tokenmill.core.errors import InputError
from tokenmill.core.text import some
from tokenmill.core.urls import without_secrets
from tokenmill.io.files import File
from tokenmill.io.readers import format_by_name
from tokenmill.io.remote.files import RemoteFile
from tokenmill.recipe import Source

F = TypeVar("F", File, RemoteFile)

_DESCRIPTION = re.compile(
    r"(?:(?i:readme([-_.][a-z]{2}([-_][a-z]{2,4})?)?|copying|code[-_]of[-_]conduct|contributing"
    r"|licen[cs]e([-_.](mit|apache|cc|gpl|bsd|data|code)\b[-\w.]*)?|changelog"
    r"|data(set)?[-_]?card|datasheet|(md5|sha\d+|check)sums?)"
    r"|README[-_.][-\w]+|LICEN[CS]E[-_.][-\w]+|NOTICE|AUTHORS|CITATION|CHANGES|MANIFEST|VERSION)"
    r"(?i:\.(md|markdown|txt|rst|html|cff|bib))?"
    r"|(?i:.*\.(md5|sha1|sha256|sha512)(sums?)?|citation\.(cff|bib)|recipe\.yaml"
    r"|(dataset[-_](infos?|metadata)|datapackage|croissant|checksums?)\.json"
    r"|stats\.xml|eval\.log)"  # Each treebank of Universal Dependencies has these two.
)
_SCRIPTS = (".py", ".sh", ".ipynb", ".yaml", ".yml", ".toml", ".log")
HELD_OUT = ("validation", "test")
SPLIT_WORD = re.compile(
    r"(?<![^\W\d_])(?:news)?"
    r"(?:(?P<train>train(?:ing|val|dev)?)"
    r"|(?P<test>devtest|test(?:ing|a|b)?|tst|eval(?:uation)?|held[-_]?out|holdout)"
    r"|(?P<validation>dev(?:el|elopment)?|val(?:id|idation)?))"
    r"(?:[-_ ]?(?:sets?|data|split))?(?![^\W\d_])",
    re.IGNORECASE,
)
"""A word that names a split, with no letter next to it. The group that matches is the split."""
_STEMS = "train", "test", "tst", "eval", "held", "hold", "dev", "val"
"""Each such word has one of these, which are far quicker to look for."""

_NUMBERING = re.compile(r"\d+(-of-\d+)?")
_ONLY_A_SPLIT = re.compile(r"([a-z]{2}[-_]|[a-z]{2,3}[-_][A-Z][a-z]{3}[-_])?\*([-_ ]?#)*")
_ONE_DOCUMENT = re.compile(r"\.(md|rst|html?|py|js|ts|java|go|rs|c|cpp)$", re.IGNORECASE)
_RECORDS = re.compile(r"\.(jsonl|ndjson|parquet|arrow|csv|tsv|conllu?)\b", re.IGNORECASE)
_MANY = 10
"""If at most one name in this many has a split's word, the word is taken as part of a title."""


class SelectedFiles(NamedTuple):
    indices: list[int]
    warnings: list[str]
    has_splits: bool
    """Whether some files are named as validation or test text."""


def descriptions_in(names: Sequence[str]) -> set[str]:
    """Return the paths that describe the data beside them, as a README or a checksum does."""
    found = {name for name in names if _DESCRIPTION.fullmatch(name.rpartition("/")[2])}
    scripts = {name for name in names if name.endswith(_SCRIPTS)}
    # Beside plain text, scripts may be a corpus of code.
    others = set(names) - found - scripts if scripts else ()
    beside_records = others and all(format_by_name(name) not in (None, "text") for name in others)
    return found | scripts if beside_records else found


def select_files(
    source: Source, label: str, files: Sequence[F], *, training: bool
) -> SelectedFiles:
    """Leave out descriptions, and the files of other splits than the source's.

    With no `split`, a source for `training` leaves out validation and test files, unless it has
    no others. A file that the source names itself is always read.
    """
    names, given = _relative_names(source, files), _given_names(source)
    is_named = [name.rpartition("/")[2] in given for name in names]
    described = descriptions_in(names)
    text = [i for i, name in enumerate(names) if is_named[i] or name not in described]
    warnings = []
    if left_out := sorted(described.difference(names[i] for i in text)):
        warnings.append(f"{label}: left out files that describe the data: {some(left_out)}.")
    splits = dict(zip(text, splits_of([names[i] for i in text]), strict=True))
    held_out = [i for i in text if splits[i] in HELD_OUT]
    if not held_out or source.split == "all" or _has_declared_splits(source):
        return SelectedFiles(text, warnings, bool(held_out))
    if source.split and not source.dataset:
        wanted = {split_named(name) or "train" for name in source.split.split("+")}
        text = [i for i in text if is_named[i] or (splits[i] or "train") in wanted]
        if not text:
            raise InputError(
                f'{source.place}: no file is of the split "{source.split}" (it has '
                f"{some([names[i] for i in held_out])}). Set split to theirs, or to all."
            )
    elif training:
        has_others = len(held_out) < len(text)
        left = {i for i in held_out if has_others and not is_named[i]}
        text = [i for i in text if i not in left]
        if left:
            confirm = "Narrow data_files" if source.dataset else "Set split: train"
            warnings.append(
                f"{label}: left out validation and test files: "
                f"{some([names[i] for i in sorted(left)])}. {confirm} to confirm that, or set "
                "split: all to train on them too (--split on the command line)."
            )
        is_asked_for = not has_others and any(map(split_named, given))
        if not is_asked_for and (read := [names[i] for i in held_out if i not in left]):
            warnings.append(
                f"{label}: trains on {some(read)}, named like validation or test text. Remove "
                "them from the source, or set split: all to confirm it."
            )
    return SelectedFiles(text, warnings, True)


def _relative_names(source: Source, files: Sequence[File | RemoteFile]) -> list[str]:
    """Return the files' names. Those of a local dataset gain the folders that they lack."""
    paths = [file.path for file in files if isinstance(file, File) and not file.stored]
    if source.dataset and len(paths) == len(files) > 1:
        root = os.path.commonpath(paths)
        return [os.path.relpath(path, root) for path in paths]
    return [file.name for file in files]


def _given_names(source: Source) -> set[str]:
    """Return the last name in each of the source's paths."""
    files = source.data_files
    patterns = (
        [path for own in files.values() for path in own] if isinstance(files, dict) else files
    )
    inner = (path.partition("::")[0] for path in (*source.path, *patterns))
    return {without_secrets(path).rstrip("/").rpartition("/")[2] for path in inner}


def _has_declared_splits(source: Source) -> bool:
    """Return whether the split is one of a dataset's own, and not all that `data_files` match."""
    files = source.data_files
    if isinstance(files, dict):
        return (source.split or next(iter(files), "train")) != "train"
    return bool(source.dataset and source.split and not files)


def split_named(name: str) -> str | None:
    """Return the split that the words of a name stand for. `train` outweighs the others."""
    splits = [word.lastgroup for word in SPLIT_WORD.finditer(name)]
    return "train" if "train" in splits else splits[-1] if splits else None


def splits_of(paths: Sequence[str]) -> list[str | None]:
    """Return the split that each relative path is named after, or None."""
    splits: list[str | None] = [None] * len(paths)
    joined = "/".join(paths).lower()
    if joined.isascii() and not any(stem in joined for stem in _STEMS):
        return splits
    named = {index: path for index, path in enumerate(paths) if SPLIT_WORD.search(path)}
    entries = defaultdict(set)
    for path in paths if named else ():
        for folder, name in _steps(path):
            entries[folder].add(name)
    in_folder = {folder: entry_splits(names) for folder, names in entries.items()}
    for index, path in named.items():
        for folder, name in _steps(path):
            splits[index] = in_folder[folder].get(name, splits[index])
            if splits[index] in HELD_OUT and _is_only_a_split(name):
                break  # All that is in a folder called `test` is test text.
    return splits


def entry_splits(names: Collection[str]) -> dict[str, str]:
    """Return the split of those entries of one folder that are named after one.

    A word such as "test" may also be part of a title, which the other names show.
    """
    found = {name: split for name in names if (split := split_named(name))}
    if not found:
        return found
    trained = {_form(name) for name, split in found.items() if split == "train"}
    distinct = {_NUMBERING.sub("#", name) for name in names}
    are_common = _MANY * len({_NUMBERING.sub("#", name) for name in found}) > len(distinct)
    return {
        name: split
        for name, split in found.items()
        if _is_only_a_split(name)
        or (split != "train" and _form(name) in trained)
        or _RECORDS.search(name)
        or (are_common and not _ONE_DOCUMENT.search(name))
    }


def _steps(path: str) -> list[tuple[str, str]]:
    """Return each name in a path, with the folder that it is in."""
    names = path.split("/")
    return [("/".join(names[:depth]), name) for depth, name in enumerate(names)]


def _form(name: str) -> str:
    """Return the name with * for each split's word, and # for each number."""
    return _NUMBERING.sub("#", SPLIT_WORD.sub("*", name))


def _is_only_a_split(name: str) -> bool:
    """Return whether a part between dots has only a split's word, a language and numbers."""
    if _ONE_DOCUMENT.search(name):
        return _form(name).rpartition(".")[0] == "*" and name.lower().endswith(".md")
    return any(map(_ONLY_A_SPLIT.fullmatch, _form(name).split(".")))
