"""The token shards of a release."""

import json
from collections.abc import Iterable
from itertools import chain

from tokenmill.core.errors import InputError, StoreError
from tokenmill.engines.bans import reason_for_ban
from tokenmill.store import Store, StoredFile
from tokenmill.store.records import Record
from tokenmill.store.releases import Release, check_parts, find_release, intact_part
from tokenmill.tokenizer.stored import StoredTokenizer
from tokenmill.tokens.listing import Listing, ShardFile, Vocabulary

_MANY_PARTS = 200


def list_release(store: Store, reference: str, *, check: bool = True) -> Listing:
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
    return Listing(
        location=str(release),
        fingerprint=file.version,
        vocabulary=Vocabulary.of(tokenizer, index["eod_id"], index["bos_id"]),
        splits=splits,
        labels=release.labels,
        release=str(release),
        tokenizer_files=[store.path(part, keep=True) for part in artifact.files.values()],
        store=store,
        languages=[source.get("language") for source in release.sources],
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
