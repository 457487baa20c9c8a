"""What a run says about its corpus."""

from rich import filesize

from tokenmill.summary import Lines, Result, counted


class CorpusResult(Result):
    version: str
    documents: dict[str, int]
    """By split."""
    bytes: int
    shards: int
    skipped: dict[str, int]
    """By reason."""

    def lines(self) -> Lines:
        line = f"{self.documents['train']:,} train and {self.documents['validation']:,} validation "
        line += f"documents, {filesize.decimal(self.bytes)} in {counted(self.shards, 'shard')}"
        skipped = [f"{n:,} {reason.replace('_', ' ')}" for reason, n in self.skipped.items() if n]
        yield "Corpus", line + (f"; skipped {', '.join(skipped)}" if skipped else "")
