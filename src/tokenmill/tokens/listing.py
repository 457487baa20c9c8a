"""Lists the npz files of a release, an exported folder or one npz, without reading their ids."""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from tokenmill.core.digests import digest_of_value
from tokenmill.core.errors import InputError, StoreError
from tokenmill.core.urls import user_path
from tokenmill.engines.bans import reason_for_ban
from tokenmill.store import Address, Store, StoredFile
from tokenmill.store.location import Location, nearest_store, store_at
from tokenmill.store.records import FORMAT, Record
from tokenmill.store.releases import (
    REFERENCE,
    Release,
    all_releases,
    check_parts,
    find_release,
    intact_part,
)
from tokenmill.store.store import MARKER
from tokenmill.tokenizer.stored import StoredTokenizer

if TYPE_CHECKING:
    from tokenmill.tokens.origins import Origins, RecordedOrder

MANIFEST = "tokenmill.json"
"""The file that lists the shards of an exported folder."""
ORDER = "tokenmill.order"
"""The npz in a stored packed export that says which documents it has, in which order."""
_MANY_PARTS = 200
_ZIP_START = b"PK\x03\x04"
_TRAINERS_SUFFIXES = (".bin", ".idx", ".parquet")
_TOKENIZER_FIELDS = {"name", "version", "sha256", "vocab_size", "largest_id"}


@dataclass(frozen=True)
class ShardVocabulary:
    """The dtype, markers and tokenizer of some shards. Another tool's npz has only a dtype."""

    dtype: str
    eod_id: int | None = None
    bos_id: int | None = None
    eod_token: str | None = None
    tokenizer: Record = field(default_factory=dict)
    """The tokenizer's `name`, `version`, `sha256`, `vocab_size` and `largest_id`."""

    @classmethod
    def of(cls, tokenizer: StoredTokenizer, eod: int | None, bos: int | None) -> "ShardVocabulary":
        fields = {
            "name": tokenizer.label,
            "version": tokenizer.version,
            "sha256": tokenizer.definition.sha256,
            "vocab_size": tokenizer.vocab_size,
            "largest_id": tokenizer.largest_id,
        }
        eod_token = next((token for token, id_ in tokenizer.added.items() if id_ == eod), None)
        return cls(tokenizer.dtype, eod, bos, eod_token, fields)

    @property
    def size(self) -> int | None:
        """The rows that an embedding needs: the largest id plus one, since ids may have gaps."""
        return int(self.tokenizer["largest_id"]) + 1 if self.tokenizer else None


@dataclass(frozen=True)
class ShardFile:
    """One npz of a listing."""

    path: Address
    documents: int
    tokens: int
    source: int | None = None
    """The position of its source. None if that is not known, or if the shard mixes sources."""
    corpus_shard: int | None = None
    crc32: dict[str, int] | None = None
    """Each array's checksum, which shows whether a file outside a store has been replaced."""
    stored: tuple[Store, StoredFile] | None = None

    @property
    def is_remote(self) -> bool:
        return not isinstance(self.path, Path)

    def local_path(self) -> Path:
        """Return a path on this machine. A remote file is fetched first, by `Store.path`."""
        return self.stored[0].path(self.stored[1]) if self.stored else Path(self.path)


@dataclass(frozen=True)
class TokenListing:
    """The shards of a release, an exported folder or one npz, by split."""

    location: str
    """A release with its number, or an absolute path."""
    fingerprint: str
    vocabulary: ShardVocabulary
    splits: dict[str, list[ShardFile]]
    labels: list[str] = field(default_factory=list)
    release: str | None = None
    tokenizer_files: list[Path] = field(default_factory=list)
    """The tokenizer's files, which are all in one folder. A single npz has none."""
    store: Store | None = None
    """The store of a release. None for a folder or an npz."""
    languages: list[str | None] = field(default_factory=list)
    """The language of each source. Empty if none is known."""
    is_mix: bool = False
    """Whether it was exported as a mix, and so may hold a document more than once."""
    shuffled: bool = False
    """Whether it was exported with a shuffle, or as a mix."""
    find_origins: Callable[[], "Origins | None"] = lambda: None

    @cached_property
    def origins(self) -> "Origins":
        """The origin of each document. It raises InputError if none were recorded."""
        return require_origins(self.location, self.find_origins())

    def choose_split(self, split: str | None) -> str:
        """Check a split's name. None means the only split that was exported, else train."""
        if split is None:
            return next(iter(self.splits)) if len(self.splits) == 1 else "train"
        if split not in self.splits:
            raise InputError(
                f'{self.location}: has no split "{split}". Choose {" or ".join(self.splits)}.'
            )
        return split

    def label(self, source: int | None) -> str | None:
        """Return the name of a source, or its number if it has no name."""
        if source is None:
            return None
        return self.labels[source] if self.labels else str(source)

    def files(self, split: str | None) -> list[ShardFile]:
        """Return the files of a split, or of every split if it is None."""
        names = self.splits if split is None else [self.choose_split(split)]
        return [file for name in names for file in self.splits[name]]


def list_tokens(tokens: Location, store: Location | None) -> TokenListing:
    """List the shards of a folder, an npz or a release. An existing path comes first."""
    reference = os.fspath(tokens)
    path = user_path(reference)
    if reference and os.path.exists(path):  # noqa: PTH110 (Path.exists raises on a long name)
        if path.is_dir():
            return list_folder(path.absolute())
        if path.is_file():
            return list_npz(path.absolute())
    elif REFERENCE.fullmatch(reference):
        return list_release(nearest_store(store, reference), reference)
    raise InputError(
        f"{reference}: no such file or folder. Give a release, written NAME@N or NAME@latest, "
        "an exported folder or an npz."
    )


def list_release(store: Store, reference: str, *, check: bool = True) -> TokenListing:
    """List a release's shards. `check=False` skips checks that a parent process has made."""
    release = find_release(store, reference)
    # On S3, checking a part costs two requests, but one listing gives 1,000 files' sizes.
    by_listing = store.is_remote and len(release.artifacts) > _MANY_PARTS
    if not store.is_remote or (check and not by_listing):
        check_parts(store, release)
    if "tokens" not in release.parts:
        raise InputError(f"{release}: has no tokens. Run its recipe with sources and encode on.")
    (file,) = intact_part(store, release, release.parts["tokens"]).files.values()
    index = json.loads(store.read(file))
    versions = {entry["file"]["version"] for entry in chain(*index["splits"].values())}
    _refuse_banned(store, release, index["tokenizer_sha256"], versions)
    artifact = intact_part(store, release, release.parts["tokenizer"])
    tokenizer = StoredTokenizer.of(str(release), artifact)
    splits = {
        split: [_shard(store, entry) for entry in entries]
        for split, entries in index["splits"].items()
    }
    if check and by_listing:
        _check_sizes(store, release, chain(*index["splits"].values()))
    return TokenListing(
        location=str(release),
        fingerprint=file.version,
        vocabulary=ShardVocabulary.of(tokenizer, index["eod_id"], index["bos_id"]),
        splits=splits,
        labels=release.labels,
        release=str(release),
        tokenizer_files=[store.path(part, keep=True) for part in artifact.files.values()],
        store=store,
        languages=[source.get("language") for source in release.sources],
        find_origins=partial(release_origins, store, release),
    )


def _shard(store: Store, entry: Record) -> ShardFile:
    file = StoredFile(**entry["file"])
    fields = entry["documents"], entry["tokens"], entry["source"], entry["corpus_shard"]
    return ShardFile(store.address(file), *fields, stored=(store, file))


def _check_sizes(store: Store, release: Release, entries: Iterable[Record]) -> None:
    present = store.backend.stats("artifacts")
    for file in (StoredFile(**entry["file"]) for entry in entries):
        stat = present.get(f"{file.version}/{file.name}")
        if stat is None or stat.size != file.size:
            intact_part(store, release, file.version)


def _refuse_banned(store: Store, release: Release, tokenizer: str, versions: set[str]) -> None:
    """Raise if a banned engine wrote a shard, unless another engine gave the same bytes."""
    if not any(tokenizer in name for name in store.backend.children("bans")):
        return
    own_keys = [f"{key}.json" for key, version in release.steps.items() if version in versions]
    unconfirmed, reason = set(versions), "a fast engine once differed"
    for name in chain(own_keys, store.backend.children("keys")):
        record = store.read_record(f"keys/{name}")
        if record and record["version"] in unconfirmed:
            if found := reason_for_ban(store, record["notes"]["engine"], tokenizer):
                reason = found
            else:
                unconfirmed.remove(record["version"])
        if not unconfirmed:
            return
    raise StoreError(
        f"{release}: {len(unconfirmed)} of its shards came from an engine that has since differed "
        f"from the reference on this tokenizer ({reason}), so their ids may be wrong. "
        "Run its recipe again, and use the release that the run names."
    )


def describe(vocabulary: ShardVocabulary, documents: int, tokens: int) -> Record:
    """Return the fields that the JSON description of every export has."""
    return {"format": FORMAT, **asdict(vocabulary), "documents": documents, "tokens": tokens}


def shard_entry(path: Path, source: int | None) -> Record:
    """Return a shard's entry for the manifest of an exported folder."""
    from tokenmill.tokens.npz import map_npz

    arrays, crc32 = map_npz(path)
    return {
        "file": path.name,
        "source": source,
        "documents": len(arrays["lens"]),
        "tokens": len(arrays["ids"]),
        "size": path.stat().st_size,
        "crc32": crc32,
    }


def list_folder(folder: Path) -> TokenListing:
    """List the shards of an exported folder, from its manifest."""
    manifest = folder / MANIFEST
    record = read_description(manifest) if manifest.is_file() else {}
    if "splits" not in record:
        raise InputError(
            f"{folder}: has no {MANIFEST} that lists token shards. Give a folder that "
            "`tokenmill export --format shards` wrote, one npz, or a release such as hi-en@3."
        )
    with _damage_errors(manifest):
        splits = {
            split: [_listed_shard(folder, entry) for entry in entries]
            for split, entries in record["splits"].items()
        }
        listing = _listing(folder, digest_of_value(record["splits"]), record, splits)
        names = [Path(name).name for name in record["files"] if not name.endswith(".npz")]
        return replace(listing, tokenizer_files=[folder / name for name in names])


def list_npz(path: Path) -> TokenListing:
    """List one npz, with the description beside it if there is one."""
    from tokenmill.tokens.npz import map_npz

    description = path.with_name(f"{path.name}.json")
    _refuse_other_formats(path, description)
    arrays, crc32 = map_npz(path)
    if not all(
        name in arrays and arrays[name].ndim == 1 and arrays[name].dtype.kind in "iu"
        for name in ("ids", "lens")
    ):
        found = ", ".join(f"{name} {a.dtype}{list(a.shape)}" for name, a in arrays.items())
        raise InputError(
            f"{path}: does not hold `ids` and `lens` as flat arrays of integers "
            f"(it has {found or 'no array'}). Give an npz that `tokenmill encode` wrote."
        )
    shard = ShardFile(path, len(arrays["lens"]), len(arrays["ids"]), crc32=crc32)
    dtype, fingerprint = arrays["ids"].dtype.name, digest_of_value(crc32)
    if not description.is_file():
        return TokenListing(str(path), fingerprint, ShardVocabulary(dtype), {"train": [shard]})
    record = read_description(description)
    with _damage_errors(description):
        described = record["documents"], record["tokens"], record["dtype"]
        if described != (shard.documents, shard.tokens, dtype):
            raise InputError(
                f"{description}: describes other tokens than {path.name} holds. "
                "Copy the two files together, or remove this one."
            )
        return _listing(path, fingerprint, record, {record.get("split", "train"): [shard]})


def _refuse_other_formats(path: Path, description: Path) -> None:
    """Raise InputError for an export that only its own trainer reads, such as Megatron's."""
    try:
        with path.open("rb") as file:
            if file.read(len(_ZIP_START)) == _ZIP_START:
                return
    except OSError:
        return  # `map_npz` explains why it cannot be read.
    name = read_description(description).get("export", "npz") if description.is_file() else "npz"
    if name != "npz" or path.suffix in _TRAINERS_SUFFIXES:
        which = f"a {path.suffix} file" if name == "npz" else f"in the format {name}"
        raise InputError(
            f"{path}: is {which}, and tokenmill cannot open that format. Give the release that "
            "it came from, or an export in the format shards or npz."
        )


def _listing(
    path: Path, fingerprint: str, record: Record, splits: dict[str, list[ShardFile]]
) -> TokenListing:
    vocabulary = ShardVocabulary(**{name: record[name] for name in ShardVocabulary.__annotations__})
    if vocabulary.tokenizer and (missing := _TOKENIZER_FIELDS - vocabulary.tokenizer.keys()):
        raise KeyError(min(missing))
    record, find_origins = traced(path if path.is_dir() else path.parent, record)
    labels, release = record.get("sources", []), record.get("release")
    is_mix = bool(record.get("mix") or record.get("from_mix"))
    return TokenListing(
        *(str(path), fingerprint, vocabulary, splits, labels, release),
        languages=record.get("languages", []),
        is_mix=is_mix,
        shuffled=is_mix or record.get("shuffle") is not None,
        find_origins=find_origins,
    )


def traced(folder: Path, description: Record) -> tuple[Record, Callable[[], "Origins | None"]]:
    """Return the description of an export in a folder, and a function that finds its origins.

    An export in a store has no names, so it takes those of the last release that holds it.
    """
    from tokenmill.tokens.origins import Origins

    if "origins" in description:
        return description, partial(Origins.saved, folder, description["origins"])
    if folder.parent.name == "artifacts" and folder.parent.with_name(MARKER).is_file():
        releases = all_releases(store := store_at(folder.parent.parent))[0]
        if holders := [release for release in releases if folder.name in release.parts.values()]:
            release = max(holders, key=lambda holder: (holder.created, holder.number))
            named = {**description, "release": str(release), "sources": release.labels}
            return named, lambda: release_origins(store, release).exported(
                description, stored_order(store, release, folder.name)
            )
    return description, lambda: None


def release_origins(store: Store, release: Release) -> "Origins":
    from tokenmill.tokens.origins import Origins

    return Origins.of_release(store, release)


def stored_order(store: Store, release: Release, export: str) -> "RecordedOrder":
    """Return what the store has on the order of a release's export with this version."""
    if file := intact_part(store, release, export).files.get(ORDER):
        return store.path(file)
    found = (store.find(key) for key, version in release.steps.items() if version == export)
    return next((artifact.notes.get("draws") for artifact in found if artifact), None)


def require_origins(location: str, origins: "Origins | None") -> "Origins":
    if origins is None:
        raise InputError(
            f"{location}: does not record where its documents came from. It is from `tokenmill "
            "encode`, the Hub or an earlier version, or was copied without its .origins file. "
            "Open a release, or export one again. For an old mix, run its recipe again."
        )
    return origins


def _listed_shard(folder: Path, entry: Record) -> ShardFile:
    path = folder / Path(entry["file"]).name
    if not path.is_file() or path.stat().st_size != entry["size"]:
        raise InputError(
            f"{path}: is missing, or is not the {entry['size']:,} bytes that {MANIFEST} lists. "
            "Copy the folder again, or export it again."
        )
    counts = int(entry["documents"]), int(entry["tokens"])
    return ShardFile(path, *counts, entry["source"], crc32=entry["crc32"])


def read_description(path: Path) -> Record:
    with _damage_errors(path):
        record: Record = json.loads(path.read_bytes())
        if record["format"] > FORMAT:
            raise InputError(
                f"{path}: written in format {record['format']}, and this tokenmill reads up to "
                f"format {FORMAT}. Upgrade tokenmill."
            )
        return record


@contextmanager
def _damage_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path}: is damaged ({type(error).__name__}: {error}). Copy it, or export it, again."
        ) from None
