"""All of a split's shards as one npz outside the store, a shard at a time."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenmill.outputs import drafts_for, write_json
from tokenmill.store import Store
from tokenmill.tokenizer.stored import StoredTokenizer
from tokenmill.tokens.exported import describe
from tokenmill.tokens.index import Tokens
from tokenmill.tokens.listing import Vocabulary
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

    description = describe(Vocabulary.of(tokenizer, framing.eod, framing.bos), documents, count)
    columns = {"ids": Column(framing.dtype, count, ids()), "lens": Column("int32", documents, lens)}
    with drafts_for(out.parent) as drafts:
        write_npz(drafts / out.name, columns)
        write_json(drafts / f"{out.name}.json", description)
