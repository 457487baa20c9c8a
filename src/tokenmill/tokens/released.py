"""The token shards of a release."""

import json
from itertools import chain

from tokenmill.engines.bans import reason_for_ban
from tokenmill.errors import InputError, StoreError
from tokenmill.store import Store, StoredFile
from tokenmill.store.releases import Release, open_release, whole_part
from tokenmill.tokenizer.stored import StoredTokenizer
from tokenmill.tokens.listing import Listing, ShardFile, Vocabulary


def list_release(store: Store, reference: str) -> Listing:
    release = open_release(store, reference)
    if "tokens" not in release.parts:
        raise InputError(f"{release}: has no tokens. Run its recipe with sources and encode on.")
    (file,) = whole_part(store, release, release.parts["tokens"]).files.values()
    index = json.loads(store.read(file))
    versions = {entry["file"]["version"] for entry in chain(*index["splits"].values())}
    _refuse_banned(store, release, index["tokenizer_sha256"], versions)
    artifact = whole_part(store, release, release.parts["tokenizer"])
    tokenizer = StoredTokenizer.of(str(release), artifact)
    splits = {
        split: [
            ShardFile(
                store.path(StoredFile(**entry["file"])),
                entry["documents"],
                entry["tokens"],
                entry["source"],
                entry["corpus_shard"],
            )
            for entry in entries
        ]
        for split, entries in index["splits"].items()
    }
    return Listing(
        place=str(release),
        fingerprint=file.version,
        vocabulary=Vocabulary.of(tokenizer, index["eod_id"], index["bos_id"]),
        splits=splits,
        labels=release.labels,
        release=str(release),
        tokenizer_files=[store.path(one) for one in artifact.files.values()],
        store=store,
    )


def _refuse_banned(store: Store, release: Release, tokenizer: str, versions: set[str]) -> None:
    """Once an engine is banned, a shard is good only if another engine has given its bytes."""
    if not any(tokenizer in name for name in store.backend.children("bans")):
        return
    own = [f"{key}.json" for key, version in release.steps.items() if version in versions]
    doubted, reason = set(versions), "a fast engine once differed"
    for name in chain(own, store.backend.children("keys")):
        record = store.read_record(f"keys/{name}")
        if record and record["version"] in doubted:
            if found := reason_for_ban(store, record["notes"]["engine"], tokenizer):
                reason = found
            else:
                doubted.remove(record["version"])
        if not doubted:
            return
    raise StoreError(
        f"{release}: {len(doubted)} of its shards came from an engine that has since differed "
        f"from the reference on this tokenizer ({reason}), so their ids may be wrong. "
        "Run its recipe again, and use the release that the run names."
    )
