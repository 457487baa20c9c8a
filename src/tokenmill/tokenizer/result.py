"""The result of `train_tokenizer`.

It is not in stage.py, since the stage imports freeze.py and output_folder.py, which need it.
"""

from dataclasses import dataclass

from tokenmill.checks.traits import traits_of
from tokenmill.core.results import Lines, Result
from tokenmill.corpus.sampling import SampleResult
from tokenmill.corpus.stage import BuiltCorpus
from tokenmill.execution.run import StageResult
from tokenmill.recipe import TokenizerSettings
from tokenmill.store import Address, Store
from tokenmill.store.releases import Release
from tokenmill.tokenizer.adapt.kept_ids import KeptIds
from tokenmill.tokenizer.stored import StoredTokenizer


@dataclass(frozen=True)
class BuiltTokenizer:
    """A tokenizer with the settings and inputs that it was made from."""

    stored: StoredTokenizer
    settings: TokenizerSettings
    corpus: BuiltCorpus | None = None
    """The corpus that the tokenizer was trained on, or None if it was loaded."""
    like: StoredTokenizer | None = None
    frozen: Release | None = None
    """The release whose tokenizer was kept, if the tokenizer is frozen."""
    loads: tuple[str, ...] = ()
    """The releases that `load`, `like`, `extend` and `prune` name."""
    base: StoredTokenizer | None = None
    """The tokenizer that was extended or pruned."""
    loaded: StoredTokenizer | None = None
    """The tokenizer that `load` names, before any token was added."""

    def in_llama_cpp(self, store: Store) -> str | None:
        """Return what the user should know of llama.cpp before a model is trained."""
        if self.settings.load:
            return None
        if self.stored.kind == "word":
            return "It has no tokenizer of whole words"
        if self.stored.kind == "superbpe":
            return "It has no split pattern that lets a token cross a space"
        if name := traits_of(store, self.stored.definition).llama_cpp:
            return f"It has this split pattern, as {name}"
        advice = "It may give other ids. Run `tokenmill gguf` before you train a model"
        if name is None or self.stored.kind != "bpe" or self.like:
            return advice
        return f"{advice}, or use pattern: qwen35 with no normalizer, which it has exactly"


class BaseResult(Result):
    """The tokenizer that was extended or pruned."""

    name: str
    version: str
    vocab_size: int
    kept_ids: KeptIds
    """How much of the built-in English sample keeps its ids. An evaluation uses the user's."""

    def lines(self) -> Lines:
        repair = ", and its split pattern was changed" if self.kept_ids.pattern_repaired else ""
        yield "Base", f"{self.name} has {self.vocab_size:,} tokens{repair}"
        yield "", self.kept_ids.sentence()


class TokenizerResult(StageResult[BuiltTokenizer]):
    """The tokenizer that was trained, loaded, extended or pruned."""

    card_version: str
    """The version of the folder at `path`."""
    path: Address
    """A folder that AutoTokenizer loads. In a release it also has a card and other formats."""
    kind: str
    """The kind of tokenizer, such as `bpe`."""
    vocab_size: int
    """The number of tokens, with the special and added ones."""
    special_tokens: dict[str, str]
    """The special tokens by role, such as `eos_token`."""
    settings: dict[str, object]
    """The settings that shaped the tokenizer."""
    sample: SampleResult | None
    """The text that the tokenizer was trained on, or None if it was loaded."""
    base: BaseResult | None = None
    """The tokenizer that was extended or pruned, if there is one."""
    llama_cpp: str | None = None
    """Whether llama.cpp can give this tokenizer's ids, in a sentence. None if it was loaded."""

    def __fspath__(self) -> str:
        """Return the folder, so that `load_tokenizer` and `like=` accept the result itself."""
        return str(self.path)

    def lines(self) -> Lines:
        settings = ", ".join(f"{name} {_brief(value)}" for name, value in self.settings.items())
        yield "Tokenizer", f"{self.vocab_size:,} tokens ({settings})"
        yield "", str(self.path)
        yield from super().lines()
        if self.llama_cpp:
            yield "llama.cpp", self.llama_cpp


def _brief(value: object) -> object:
    return len(value) if isinstance(value, list) else value
