"""What `train_tokenizer` returns."""

from dataclasses import dataclass
from typing import cast

from tokenmill.core.results import Lines
from tokenmill.corpus.result import BuiltCorpus
from tokenmill.corpus.sampling import SampleResult
from tokenmill.execution.workspace import StageResult
from tokenmill.recipe import TokenizerSettings
from tokenmill.store import Address
from tokenmill.store.releases import Release
from tokenmill.tokenizer.stored import StoredTokenizer


@dataclass(frozen=True)
class BuiltTokenizer:
    """A tokenizer with the settings and inputs that it was made from."""

    stored: StoredTokenizer
    settings: TokenizerSettings
    corpus: BuiltCorpus | None = None
    """None if it was loaded."""
    like: StoredTokenizer | None = None
    frozen: Release | None = None
    """The release that it is kept from."""
    loads: tuple[str, ...] = ()
    """The releases that `load` and `like` name."""


class TokenizerResult(StageResult):
    card_version: str
    """The version of the folder at `path`."""
    path: Address
    """A folder that AutoTokenizer loads. In a release it also has a card and other formats."""
    kind: str
    vocab_size: int
    special_tokens: dict[str, str]
    """By role."""
    settings: dict[str, object]
    sample: SampleResult | None
    """What it was trained on. None if it was loaded."""

    @property
    def details(self) -> BuiltTokenizer:
        return cast(BuiltTokenizer, self._details)

    def lines(self) -> Lines:
        settings = ", ".join(f"{name} {_brief(value)}" for name, value in self.settings.items())
        yield "Tokenizer", f"{self.vocab_size:,} tokens ({settings})"
        yield "", str(self.path)
        yield from super().lines()


def _brief(value: object) -> object:
    return len(value) if isinstance(value, list) else value
