"""All of a split's shards as one npz outside the store, a shard at a time."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenmill.outputs import drafts_for, write_json
from tokenmill.store import Store
from tokenmill.store.records import FORMAT
from tokenmill.tokenizer.stored import StoredTokenizer
from tokenmill.tokens.index import Tokens
from tokenmill.tokens.npz import Column, write_npz


def write_merged(store: Store, tokens: Tokens, tokenizer: StoredTokenizer, out: Path) -> None:
    """Beside F.npz goes F.npz.json, a name that is unlikely to be one of the user's files."""
    files, framing = tokens.files("train"), tokens.framing
    count, documents = sum(f.tokens for f in files), sum(f.documents for f in files)
    lens: list[NDArray[Any]] = []

    def ids() -> Iterator[NDArray[Any]]:
        for one in files:
            with np.load(io.BytesIO(store.read(one.file))) as shard:
                lens.append(shard["lens"])
                yield shard["ids"]

    description = {
        "format": FORMAT,
        "tokenizer": {
            "name": tokenizer.label,
            "version": tokenizer.version,
            "sha256": tokenizer.definition.sha256,
            "vocab_size": tokenizer.vocab_size,
        },
        "dtype": framing.dtype,
        "eod_token": next((t for t, i in tokenizer.added.items() if i == framing.eod), None),
        "eod_id": framing.eod,
        "bos_id": framing.bos,
        "documents": documents,
        "tokens": count,
    }
    columns = {"ids": Column(framing.dtype, count, ids()), "lens": Column("int32", documents, lens)}
    with drafts_for(out.parent) as drafts:
        write_npz(drafts / out.name, columns)
        write_json(drafts / f"{out.name}.json", description)
