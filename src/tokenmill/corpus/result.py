"""What a run says about its corpus."""

from rich import filesize

from tokenmill.core.results import Lines, Result
from tokenmill.core.text import counted


class SourceResult(Result):
    name: str
    language: str | None
    documents: int
    bytes: int
    commit: str | None
    """For a Hub dataset, the commit that was read."""

    def lines(self) -> Lines:
        at = f", at commit {self.commit[:12]}" if self.commit else ""
        size = filesize.decimal(self.bytes)
        yield "", f"{self.name}: {counted(self.documents, 'document')}, {size}{at}"


class CorpusResult(Result):
    version: str
    documents: dict[str, int]
    """By split."""
    bytes: int
    shards: int
    skipped: dict[str, int]
    """Rows left out, by reason."""
    changed: dict[str, int]
    """Documents that cleaning altered: `normalized` and `collapsed`."""
    sources: list[SourceResult]

    def lines(self) -> Lines:
        line = f"{self.documents['train']:,} train and {self.documents['validation']:,} validation "
        line += f"documents, {filesize.decimal(self.bytes)} in {counted(self.shards, 'shard')}"
        yield "Corpus", line
        if len(self.sources) > 1 or self.sources[0].commit:
            yield from super().lines()
        for heading, counts in (("Skipped", self.skipped), ("Cleaned", self.changed)):
            if said := [f"{n:,} {why.replace('_', ' ')}" for why, n in counts.items() if n]:
                yield heading, ", ".join(said)


class LanguageShare(Result):
    """Shares are of characters, in the train split."""

    language: str | None
    corpus_share: float
    sample_share: float
    sample_bytes: int


class SampleResult(Result):
    documents: int
    bytes: int
    languages: list[LanguageShare]

    def lines(self) -> Lines:
        yield "Sample", f"{counted(self.documents, 'document')}, {filesize.decimal(self.bytes)}"
        for one in self.languages if len(self.languages) > 1 else ():
            shares = f"{one.corpus_share:.1%} of the corpus, {one.sample_share:.1%} of the sample"
            yield "", f"{one.language or 'no language given'}: {shares}"
