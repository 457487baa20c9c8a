"""Finds a TOKENIZER (a folder, a file, a release or a Hub id) without loading it."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from tokenmill.core.digests import digest_of_bytes, digest_of_file
from tokenmill.core.errors import InputError, TokenmillError
from tokenmill.store import Store, StoredFile
from tokenmill.store.file_memo import FileMemo
from tokenmill.store.releases import REFERENCE, find_release, intact_part
from tokenmill.tokenizer import hub
from tokenmill.tokenizer.stored import (
    CONFIG,
    DEFINITION,
    ID_MAP,
    MERGES,
    SKETCH,
    VOCAB_JSON,
    VOCAB_TXT,
)

SENTENCEPIECE = (
    "spiece.model",
    "sentencepiece.bpe.model",
    "tokenizer.model",
    "sentencepiece.model",
    "spm.model",
)
_VOCABULARIES = (VOCAB_JSON, MERGES, VOCAB_TXT, *SENTENCEPIECE)
_PAIRS = ((VOCAB_JSON, MERGES), ("encoder.json", "vocab.bpe"))
"""The name endings of the two files of a BPE."""
_SETTINGS = (
    CONFIG,
    "config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    SKETCH,
    ID_MAP,
)
_HUB_ID = re.compile(r"(?P<repo>\w[\w.-]*(/\w[\w.-]*)?)(@(?P<revision>\S+))?", re.ASCII)


@dataclass(frozen=True)
class Hints:
    """The user's settings for a bare vocabulary file, which does not record them."""

    kind: str | None = None
    lowercase: bool | None = None
    pattern: str | None = None
    binding: bool = False
    """Whether they were given for this tokenizer alone, so that an unused hint is an error."""


@dataclass(frozen=True)
class Origin:
    """A tokenizer's files, by their standard names: on disk, on the Hub, or in a store."""

    digests: dict[str, str]
    paths: dict[str, Path] = field(default_factory=dict)
    commit: hub.Commit | None = None
    stored: dict[str, StoredFile] = field(default_factory=dict)
    release_store: Store | None = None
    """The store that has `stored`. A worker on another machine reads them from it."""

    def copy_to(self, folder: Path) -> None:
        """Write the files into the folder, and check that they have not changed."""
        for name, digest in self.digests.items():
            if self.release_store:
                (folder / name).write_bytes(self.release_store.read(self.stored[name]))
                continue
            path = self.commit.download(name) if self.commit else self.paths[name]
            data = path.read_bytes()
            if digest_of_bytes(data) != digest:
                raise TokenmillError(f"{path}: changed while it was being read. Run again.")
            (folder / name).write_bytes(data)


def locate(
    reference: str,
    folder: Path,
    store: Store,
    releases: Store | None = None,
    *,
    refresh: bool = False,
) -> Origin:
    """Find the tokenizer's files, trying a path, then a release, then the Hub.

    `refresh` resolves a Hub id again, instead of using the commit that the store has pinned.
    """
    path = folder / Path(reference).expanduser()
    if os.path.exists(path):  # noqa: PTH110 (Path.exists raises on a name that is too long)
        return _on_disk(path, store)
    if REFERENCE.fullmatch(reference):
        release_store = releases or store
        release = find_release(release_store, reference)
        files = intact_part(release_store, release, release.parts["tokenizer"]).files
        stored = {name: file for name, file in files.items() if name in _tokenizer_files({*files})}
        digests = {name: file.sha256 for name, file in stored.items()}
        return Origin(digests, stored=stored, release_store=release_store)
    not_found = (
        f"tokenizer {reference}: there is nothing at {path}{{}}. Give a folder, a file, "
        "a release such as hi-en@3, or a Hub id such as openai-community/gpt2."
    )
    match = _HUB_ID.fullmatch(reference)
    if match is None or reference.endswith((".json", ".txt", ".model")):
        raise InputError(not_found.replace("{}", ""))
    try:
        return _on_hub(match["repo"], match["revision"], store, refresh)
    except hub.NotOnHubError as error:
        raise InputError(not_found.replace("{}", f", and {error}")) from None


def _tokenizer_files(names: set[str]) -> list[str]:
    """Return the names that belong to the tokenizer, or none if there is no vocabulary."""
    vocabularies = [DEFINITION] if DEFINITION in names else [n for n in _VOCABULARIES if n in names]
    return vocabularies and vocabularies + [name for name in _SETTINGS if name in names]


def _on_disk(path: Path, store: Store) -> Origin:
    try:
        paths = _files(path)
        if not paths:
            raise InputError(
                f"tokenizer {path}: the folder has no {DEFINITION} and no vocabulary. "
                "Give the folder that `tokenmill train` or save_pretrained wrote."
            )
        memo = FileMemo(store, str(path))
        digests = {name: _digest(file, memo) for name, file in paths.items()}
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}. Make it readable.") from None
    memo.save()
    return Origin(digests, paths=paths)


def _files(path: Path) -> dict[str, Path]:
    """Return the files that `path` refers to, by their standard names."""
    folder = path if path.is_dir() else path.parent
    names = {file.name for file in folder.iterdir()}
    if path.is_dir() or path.name in (DEFINITION, CONFIG):
        if selected := _tokenizer_files(names):
            return {name: folder / name for name in selected}
        ends = (".model", ".spm", VOCAB_TXT, *(first for first, _ in _PAIRS))
        others = sorted(name for name in names if name.endswith(ends) and name[0] != ".")
        if len(others) > 1:
            raise InputError(
                f"tokenizer {path}: holds both {others[0]} and {others[1]}. Name the file to load."
            )
        return _vocabulary(folder / others[0]) if others else {}
    files = _vocabulary(path)
    # Config files beside a vocabulary apply only if it has its standard name.
    if all(file.name == name for name, file in files.items()):
        files |= {name: folder / name for name in _SETTINGS if name in names}
    return files


def _vocabulary(path: Path) -> dict[str, Path]:
    for ends in _PAIRS:
        for end in filter(path.name.endswith, ends):
            pair = [path.with_name(path.name.removesuffix(end) + other) for other in ends]
            if missing := [file.name for file in pair if not file.exists()]:
                raise InputError(f"tokenizer {path}: needs {missing[0]} beside it. Put it there.")
            return {VOCAB_JSON: pair[0], MERGES: pair[1]}
    if path.suffix.lower() in (".model", ".spm"):
        return {path.name if path.name in SENTENCEPIECE else SENTENCEPIECE[0]: path}
    return {VOCAB_TXT if path.suffix.lower() == ".txt" else DEFINITION: path}


def _digest(path: Path, memo: FileMemo) -> str:
    return memo.get(path.stat(), "sha256", lambda: digest_of_file(path))


def _on_hub(repo: str, revision: str | None, store: Store, refresh: bool) -> Origin:
    """Pin the commit that the store first saw, so that an edit on the Hub changes no id."""
    name = f"hub/{digest_of_bytes(f'{repo}@{revision}'.encode())[:32]}.json"
    pin = None if refresh else store.read_record(name)
    if pin is None:
        commit, names = hub.resolve(repo, revision)
        digests = {file: digest_of_file(commit.download(file)) for file in _tokenizer_files(names)}
        if not digests:
            raise hub.NotOnHubError("the Hub's repository of that name holds no tokenizer")
        pin = {"repo": repo, "commit": commit.sha, "files": digests}
        store.write_record(name, pin)
    return Origin(pin["files"], commit=hub.Commit(repo, pin["commit"]))
