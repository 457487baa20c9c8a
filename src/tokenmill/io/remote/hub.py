"""A dataset on the Hugging Face Hub, as the files of one commit."""

import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx
from huggingface_hub import constants

from tokenmill.core.errors import InputError
from tokenmill.core.urls import without_secrets
from tokenmill.io.remote import http
from tokenmill.io.remote.datasets import DataFiles, data_files
from tokenmill.io.remote.files import RemoteFile, UnreachableError
from tokenmill.recipe import Source
from tokenmill.store import Store

_COMMIT = re.compile("[0-9a-f]{40}")
_IN_REPOSITORY = re.compile(r"hf://datasets/(?P<repo>[^@]+)@[0-9a-f]{40}/(?P<path>.+)")


@dataclass(frozen=True)
class Snapshot:
    commit: str
    files: list[RemoteFile]
    layout: DataFiles
    """Its `paths` are those that lie outside the repository."""


def current_commit(source: Source) -> str:
    revision = source.revision or "main"
    if _COMMIT.fullmatch(revision):
        return revision
    try:
        return str(next(_pages(source, f"revision/{quote(revision, safe='')}"))["sha"])
    except InputError:
        raise InputError(
            f'{source.place}: the Hub has no such dataset, or no revision "{revision}" of it, that '
            "you may read. Check the name; a private or gated dataset needs HF_TOKEN."
        ) from None


def snapshot(source: Source, commit: str, folder: Path, store: Store) -> Snapshot:
    """A commit never changes, so what it holds is asked only once."""
    repo = str(source.dataset)
    chosen = source.model_dump(include={"dataset", "subset", "split", "data_files"})
    topic = ["hub dataset", commit, chosen]
    if not (memo := store.recall(topic)):
        layout = data_files(source, repo, folder, commit)
        pages = _pages(source, f"tree/{commit}?recursive=true")
        tree = {entry["path"]: entry for page in pages for entry in page}
        matches = [(path, _IN_REPOSITORY.fullmatch(path)) for path in layout.paths]
        entries = [tree[match["path"]] for _, match in matches if match]
        outside = [path for path, match in matches if not match]
        files = [[e["path"], e["size"], e["oid"], (e.get("lfs") or {}).get("oid")] for e in entries]
        memo = {"files": files, "layout": {**asdict(layout), "paths": outside}}
        if outside == [without_secrets(path) for path in outside]:
            store.remember(topic, memo)
    root = f"{constants.ENDPOINT}/datasets/{repo}/resolve/{commit}"
    remotes = [
        RemoteFile(f"{root}/{quote(path)}", f"{repo}/{path}", path, "hub", size, sha or blob, sha)
        for path, size, blob, sha in memo["files"]
    ]
    return Snapshot(commit, remotes, DataFiles(**memo["layout"]))


def _pages(source: Source, route: str) -> Iterator[Any]:
    if constants.HF_HUB_OFFLINE:
        raise UnreachableError(f"{source.place}: HF_HUB_OFFLINE is set, so the Hub is not asked.")
    url: str | None = f"{constants.ENDPOINT}/api/datasets/{source.dataset}/{route}"
    while url:
        answer = http.ask("GET", url, source.place, http.hub_headers())
        http.check(answer, source.place)
        try:
            answer.read()
            yield answer.json()
        except (httpx.HTTPError, ValueError) as error:
            cause = type(error).__name__
            raise UnreachableError(
                f"{source.place}: the Hub's answer broke off ({cause})."
            ) from None
        url = answer.links.get("next", {}).get("url")
