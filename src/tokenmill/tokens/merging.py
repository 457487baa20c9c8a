"""All of a split's shards as one npz outside the store, a shard at a time."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from tokenmill.core.digests import digest_of_file
from tokenmill.core.outputs import drafts_for, flush_to_disk, write_json
from tokenmill.store import Store
from tokenmill.tokenizer.stored import StoredTokenizer
from tokenmill.tokens.encode import TokenFile
from tokenmill.tokens.exported import describe
from tokenmill.tokens.index import Tokens
from tokenmill.tokens.listing import Vocabulary
from tokenmill.tokens.mapping import map_npz
from tokenmill.tokens.npz import Column, write_npz


def write_merged(store: Store, tokens: Tokens, tokenizer: StoredTokenizer, out: Path) -> None:
    """Beside F.npz goes F.npz.json, a name that is unlikely to be one of the user's files."""
    files, framing = tokens.files("train"), tokens.framing
    count, documents = sum(f.tokens for f in files), sum(f.documents for f in files)
    lens: list[NDArray[Any]] = []

    def checked(one: TokenFile) -> dict[str, NDArray[Any]]:
        if digest_of_file(path := store.path(one.file)) != one.file.sha256:
            raise store.damaged(one.file)
        return map_npz(path).arrays

    def ids(draft: Path) -> Iterator[NDArray[Any]]:
        """While one shard is written, the next is hashed, and those before it go to the disk."""
        with ThreadPoolExecutor(1) as thread, ThreadPoolExecutor(1) as flusher:
            ahead, flushes = [thread.submit(checked, one) for one in files[:1]], []
            for position in range(len(files)):
                ahead += [thread.submit(checked, one) for one in files[position + 1 : position + 2]]
                shard = ahead.pop(0).result()
                lens.append(shard["lens"].copy())
                yield shard["ids"]
                flushes.append(flusher.submit(flush_to_disk, draft))
        for flush in flushes:  # The system tells of a failed write only once.
            flush.result()

    description = describe(Vocabulary.of(tokenizer, framing.eod, framing.bos), documents, count)
    with drafts_for(out.parent) as drafts:
        column = Column(framing.dtype, count, ids(draft := drafts / out.name))
        write_npz(draft, {"ids": column, "lens": Column("int32", documents, lens)})
        write_json(drafts / f"{out.name}.json", description)
