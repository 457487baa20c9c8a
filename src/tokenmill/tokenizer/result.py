"""What a run says about its tokenizer."""

from tokenmill.core.results import Lines, Result
from tokenmill.corpus.sampling import SampleResult
from tokenmill.store import Address


class TokenizerResult(Result):
    version: str
    card_version: str
    """Of the folder at `path`: the tokenizer, its model card and its other formats."""
    path: Address
    kind: str
    vocab_size: int
    special_tokens: dict[str, str]
    """By role."""
    settings: dict[str, object]
    sample: SampleResult | None
    """What it was trained on. None if it was loaded."""

    def lines(self) -> Lines:
        settings = ", ".join(f"{name} {_brief(value)}" for name, value in self.settings.items())
        yield "Tokenizer", f"{self.vocab_size:,} tokens ({settings})"
        yield "", str(self.path)
        yield from super().lines()


def _brief(value: object) -> object:
    return len(value) if isinstance(value, list) else value
