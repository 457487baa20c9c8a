"""What a run says about its tokenizer."""

from pathlib import Path

from tokenmill.corpus.sampling import SampleResult
from tokenmill.summary import Lines, Result


class TokenizerResult(Result):
    version: str
    path: Path
    vocab_size: int
    settings: dict[str, object]
    sample: SampleResult | None
    """What it was trained on. None if it was loaded."""

    def lines(self) -> Lines:
        settings = ", ".join(f"{name} {value}" for name, value in self.settings.items())
        yield "Tokenizer", f"{self.vocab_size:,} tokens ({settings})"
        yield "", str(self.path)
        yield from super().lines()
