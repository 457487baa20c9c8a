"""Uploads a release to the Hugging Face Hub: `push_release`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import BaseModel, ValidationError

from tokenmill.core.digests import digest_of_file
from tokenmill.core.errors import InputError, TokenmillError
from tokenmill.core.output_folder import WEIGHTS
from tokenmill.core.results import Lines, Result
from tokenmill.core.text import counted, some
from tokenmill.pipeline.outputs.contents import README, SHARDS, ReleaseWriter
from tokenmill.store.location import Location, existing_store
from tokenmill.store.releases import Release, check_parts, find_release
from tokenmill.store.store import relinking
from tokenmill.tokenizer.output_folder import READ_BY_TRANSFORMERS
from tokenmill.tokenizer.stored import MODEL_CONFIG, SKETCH

if TYPE_CHECKING:
    from huggingface_hub import HfApi

_RECORD = "tokenmill-release.json"
_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_ACCESS_TOKEN = re.compile(rb"hf_[A-Za-z0-9]{34}")


class Pushed(Result):
    """A release that was uploaded to the Hub."""

    release: str
    repository: str
    url: str
    commit: str
    private: bool
    files: list[str]
    """The release's files in the repository."""
    warnings: list[str]

    def lines(self) -> Lines:
        seen_by = "private" if self.private else "public"
        yield "Pushed", f"{self.release}, in {counted(len(self.files), 'file')} ({seen_by})"
        yield "", self.url
        yield "To load it", f'AutoTokenizer.from_pretrained("{self.repository}")'


class _Record(BaseModel):
    """The record in a repository, which tells tokenmill's files there from the user's."""

    release: str = ""
    files: list[str] = []
    tokens: str | None = None
    """The version of the shards, if they were pushed."""
    card: str = ""
    """The README as it was pushed."""
    hashes: dict[str, str] = {}
    """The SHA-256 of each of the tokenizer's files."""


def push_release(
    release: object,
    repository: str,
    *,
    shards: bool = False,
    public: bool = False,
    store: Location | None = None,
) -> Pushed:
    """Upload a release's tokenizer with its card to a model repository, in one commit.

    It uses HF_TOKEN, or the token from `hf auth login`.

    Args:
        release: NAME@N, NAME@latest, or the result of a run.
        repository: ORG/NAME. A release that was pushed there is replaced, and nothing else.
        shards: Also upload the token shards. Anyone who has them can decode the corpus.
        public: Make a new repository public, or allow the upload to one that is public.
        store: Unset: that of the result, else TOKENMILL_STORE, else the nearest .tokenmill.
    """
    from huggingface_hub import HfApi

    if not _REPOSITORY.fullmatch(repository):
        raise InputError(f"{repository}: is not a repository's name. Write it as ORG/NAME.")
    found = existing_store(store or getattr(release, "store", None))
    try:
        chosen = find_release(found, str(release))
        if shards and "tokens" not in chosen.parts:
            raise InputError(f"{chosen}: has no token shards. Leave out --shards.")
        check_parts(found, chosen)
        with relinking(found, chosen.artifacts), found.backend.scratch() as folder:
            # A source without a name is labelled by its path, which is nobody else's business.
            labels = [s.get("name") or f"source {n}" for n, s in enumerate(chosen.sources, 1)]
            contents = ReleaseWriter(found, replace(chosen, labels=labels), folder)
            with _hub_errors(repository):
                return _upload(HfApi(), repository, contents, shards=shards, public=public)
    finally:
        found.backend.release()


def _upload(
    api: "HfApi", repository: str, contents: ReleaseWriter, shards: bool, public: bool
) -> Pushed:
    from huggingface_hub import CommitOperationAdd, CommitOperationDelete

    release, folder = contents.release, contents.folder
    url = api.create_repo(repository, private=not public, exist_ok=True)
    info = api.model_info(repository)
    if not (info.private or public):
        raise InputError(
            f"{repository}: is public, so anyone could read the upload. Add --public if you mean "
            "that, or name a private repository."
        )
    present = {file.rfilename for file in info.siblings or ()}

    def download(name: str) -> Path:
        return Path(api.hf_hub_download(repository, name, revision=info.sha))

    def text_of(name: str) -> str:
        return download(name).read_text("utf-8") if name in present else ""

    try:
        old = _Record.model_validate_json(text_of(_RECORD))
    except ValidationError:
        old = _Record()
    if old.tokens and not shards and old.tokens != release.parts.get("tokens"):
        raise InputError(
            f"{repository}: holds the shards of {old.release}, which would not match "
            f"{release}. Add --shards to replace them, or name another repository."
        )
    contents.write_tokenizer("")
    _refuse_secrets(folder, release)
    hashes = {path.name: digest_of_file(path) for path in folder.iterdir() if path.name != README}
    kept = [name for name in old.files if name.startswith(f"{SHARDS}/")]
    if shards or f"{SHARDS}/{SKETCH}" in kept:  # Their manifest must not list that file any more.
        contents.write_shards()
        _refuse_secrets(folder / SHARDS, release)
        kept = []
    paths = (path for path in sorted(folder.rglob("*")) if path.is_file())
    ours = {path.relative_to(folder).as_posix(): path for path in paths}
    in_the_way = {*ours, *READ_BY_TRANSFORMERS, MODEL_CONFIG, *filter(WEIGHTS.fullmatch, present)}
    if foreign := sorted(present & in_the_way - {README, *old.files}):
        raise InputError(
            f"{repository}: holds {some(foreign)}, which tokenmill did not push. Another tokenizer "
            "would replace them or spoil the model that they belong to. Name another repository."
        )
    pushed = sorted(present.intersection(old.hashes))
    if edited := [name for name in pushed if digest_of_file(download(name)) != old.hashes[name]]:
        raise InputError(
            f"{repository}: {some(edited)} changed after tokenmill pushed {old.release}, and that "
            "change would be lost. Delete the changed files there, or name another repository."
        )
    record = _Record(
        release=str(release),
        files=sorted([*ours, *kept]),
        tokens=release.parts["tokens"] if shards or old.tokens else None,
        card=ours[README].read_text("utf-8"),
        hashes=dict(sorted(hashes.items())),
    )
    warnings = []
    if text_of(README) not in ("", old.card):
        del ours[README]
        warnings.append(
            f"{repository}: its {README} is not the card that tokenmill pushed, so it was kept. "
            "Delete it and push again to get the new card."
        )
    if public and info.private:
        warnings.append(f"{repository}: was private and stays so. Change that in its settings.")
    if SKETCH in present.intersection(old.files):
        warnings.append(
            f"{repository}: {SKETCH}, with hashes of your training lines, is removed, but earlier "
            "commits still have it. HfApi().super_squash_history deletes them all."
        )
    stale = sorted(present.intersection(old.files) - {*record.files})
    operations: list[CommitOperationAdd | CommitOperationDelete] = [
        *(CommitOperationAdd(name, path) for name, path in ours.items()),
        CommitOperationAdd(_RECORD, record.model_dump_json(indent=1).encode()),
        *map(CommitOperationDelete, stale),
    ]
    commit = api.create_commit(
        repository, operations, commit_message=f"Upload {release}", parent_commit=info.sha
    )
    return Pushed(
        release=str(release),
        repository=repository,
        url=str(url),
        commit=commit.oid,
        private=bool(info.private),
        files=record.files,
        warnings=warnings,
    )


def _refuse_secrets(folder: Path, release: Release) -> None:
    """Raise InputError if a tokenizer's files hold a credential."""
    for path in sorted(folder.glob("*.json")):
        if _ACCESS_TOKEN.search(path.read_bytes()):
            raise InputError(
                f"{release}: its {path.name} holds what looks like a Hugging Face access token, so "
                "nothing was uploaded. Remove it from the tokenizer that the recipe loads, or from "
                "the corpus, and run the recipe again."
            )


@contextmanager
def _hub_errors(repository: str) -> Iterator[None]:
    try:
        yield
    except TokenmillError:
        raise
    except Exception as error:  # The client raises its own types, OSError and its transport's.
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403):
            raise InputError(
                f"{repository}: the Hub refused the upload ({status}). Set HF_TOKEN to a token "
                "that may write there, or run `hf auth login`."
            ) from None
        said = getattr(error, "server_message", None) or type(error).__name__
        raise TokenmillError(
            f"{repository}: the upload failed ({said}), so the repository has not changed. Check "
            "the network, and push again."
        ) from error
