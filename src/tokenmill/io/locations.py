"""Where a source's files are, and what has to be downloaded first."""

import re
from collections.abc import Mapping
from dataclasses import asdict
from urllib.parse import unquote

from tokenmill.core.digests import digest_of_value
from tokenmill.core.errors import InputError, TokenmillError
from tokenmill.core.urls import is_url, without_secrets
from tokenmill.execution.workspace import Build, Workspace
from tokenmill.io.files import File, find_files
from tokenmill.io.readers import format_by_name
from tokenmill.io.remote.datasets import BUILDERS, DataFiles, data_files
from tokenmill.io.remote.download import DownloadStep
from tokenmill.io.remote.files import RemoteFile, UnreachableError
from tokenmill.recipe import Source

_PARTIAL = re.compile(r"(^|/)partial(-[^/]+)?/")


class SourceFiles:
    """Making one checks that the source exists, and asks a remote one whether it has changed."""

    def __init__(self, workspace: Workspace, source: Source, label: str) -> None:
        self._workspace, self._label = workspace, label
        self.source = source
        """With the unit and format that a dataset's own card implies."""
        self.commit: str | None = None
        self._stale: UnreachableError | None = None
        found = self._in_dataset(source.dataset) if source.dataset else self._at(source.path)
        self._entries = list(dict.fromkeys(found))
        remotes = [entry for entry in self._entries if isinstance(entry, RemoteFile)]
        self.downloads = [DownloadStep(remote, listed=len(remotes) > 1) for remote in remotes]
        if source.sha256 and len(self._entries) > 1:
            raise InputError(f"{source.place}: sha256 is for one file. Give each its own source.")
        if remotes and len(remotes) < len(self._entries):
            raise InputError(
                f"{source.place}: mixes URLs and local files. Give each its own source."
            )
        if self._stale:
            self._go_on_without_the_host(self._stale)

    def files(self, build: Build) -> list[File]:
        """The source's files on this machine, in order. Tell a file's format by its `name`."""
        remotes = [step.remote for step in self.downloads]
        return self.files_among(dict(zip(remotes, build(self.downloads), strict=True)))

    def files_among(self, fetched: Mapping[RemoteFile, File]) -> list[File]:
        return [fetched[one] if isinstance(one, RemoteFile) else one for one in self._entries]

    def _at(self, paths: tuple[str, ...] | list[str]) -> list[File | RemoteFile]:
        found: list[File | RemoteFile] = []
        for path in paths:
            local = unquote(path.removeprefix("file://")) if path.startswith("file://") else path
            if is_url(local):
                found += self._at_url(local)
            else:
                found += find_files(local, self._workspace.folder, self.source.split)
        return found

    def _at_url(self, url: str) -> list[RemoteFile]:
        from tokenmill.io.remote import filesystems, http

        store, sha256 = self._workspace.store, self.source.sha256
        record = f"remotes/{digest_of_value([url, sha256])}.json"
        try:
            if url.lower().startswith(("http://", "https://")):
                remotes = [http.describe(url, sha256)]
            else:
                remotes = filesystems.list_files(url, sha256)
        except UnreachableError as error:
            if not (last := store.read_record(record)):
                raise
            self._stale = error
            return [RemoteFile(**{**one, "url": url}) for one in last["files"]]
        fields = {"files": [{**asdict(remote), "url": ""} for remote in remotes]}
        if store.read_record(record) != fields:
            store.write_record(record, fields)
        if not sha256 and not all(remote.validator for remote in remotes):
            self._workspace.warn(
                f"{without_secrets(url)}: the server gives no ETag or date, so a change of the "
                "same size goes unnoticed. Set sha256, or fetch it again with --force download."
            )
        return remotes

    def _in_dataset(self, dataset: str) -> list[File | RemoteFile]:
        folder = self._workspace.folder
        if any((folder / dataset / name).exists() for name in ("state.json", "dataset_dict.json")):
            return self._at([dataset])
        if dataset in BUILDERS or (folder / dataset).is_dir():
            where = dataset if dataset in BUILDERS else str(folder / dataset)
            return self._following(data_files(self.source, where, folder, None), [])

        from tokenmill.io.remote import hub

        store = self._workspace.store
        record = f"remotes/{digest_of_value([dataset, self.source.revision])}.json"
        last = store.read_record(record)
        try:
            commit = hub.current_commit(self.source)
        except UnreachableError as error:
            if last is None:
                raise
            self._stale, commit = error, last["commit"]
        found = hub.snapshot(self.source, commit, folder, store)
        if last != {"commit": commit}:
            store.write_record(record, {"commit": commit})
        self.commit = commit
        if any(_PARTIAL.search(file.name) for file in found.files):
            self._workspace.warn(
                f"{self._label}: these are the Hub's partial Parquet files, which hold only the "
                "first few gigabytes of the dataset. For all of it, read its original files."
            )
        return self._following(found.layout, found.files)

    def _following(self, layout: DataFiles, remotes: list[RemoteFile]) -> list[File | RemoteFile]:
        entries = [*remotes, *self._at(layout.paths)]
        named = all(format_by_name(entry.name) for entry in entries)
        implied = {"unit": layout.unit, "format": None if named else layout.format}
        unset = {key: value for key, value in implied.items() if getattr(self.source, key) is None}
        self.source = self.source.model_copy(update=unset)
        return entries

    def _go_on_without_the_host(self, error: UnreachableError) -> None:
        # The head of a source is never downloaded: its shards are cached, or its ingest fails.
        is_head = self.source.max_documents or self.source.max_mb
        if not is_head and not all(step.find(self._workspace.store) for step in self.downloads):
            raise TokenmillError(f"{error} The store has no complete copy to use instead.")
        at = f" of commit {self.commit[:12]}" if self.commit else ""
        self._workspace.warn(f"{error} The cached copy{at} is used, and may be out of date.")
