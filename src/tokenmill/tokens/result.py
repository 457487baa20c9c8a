"""What a run says about its token shards."""

from tokenmill.core.results import Lines, Result
from tokenmill.core.text import counted
from tokenmill.store import Address


class TokensResult(Result):
    version: str
    path: Address
    engine: str
    engine_reason: str | None
    """Why the reference ran, if it did."""
    count: int
    dtype: str
    eod_id: int | None
    bos_id: int | None
    documents: dict[str, int]
    documents_spelling_special: int
    documents_without_tokens: int
    shards: dict[str, list[Address]]

    def lines(self) -> Lines:
        files = counted(sum(map(len, self.shards.values())), "npz file")
        why = f" ({self.engine_reason})" if self.engine_reason else ""
        yield "Tokens", f"{self.count:,} as {self.dtype} in {files}, on {self.engine}{why}"
        yield "", str(self.path)
        if count := self.documents_spelling_special:
            yield "", f"{counted(count, 'document')} spelt a special token, which stayed text"
        if count := self.documents_without_tokens:
            yield "", f"left out {counted(count, 'document')} that gave no token"
