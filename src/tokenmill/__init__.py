"""From raw text to a tokenizer, its scores and token shards, redoing only what changed."""

from importlib import import_module
from typing import TYPE_CHECKING

from tokenmill.core import __version__ as __version__
from tokenmill.core.errors import InputError, StoreError, TokenmillError

if TYPE_CHECKING:
    from tokenmill.corpus.dataset import open_corpus
    from tokenmill.features.collator import Seq2SeqCollator
    from tokenmill.features.reader import open_features
    from tokenmill.pipeline.release import RunResult
    from tokenmill.recipe import Recipe
    from tokenmill.tokenizer.pretrained import load_tokenizer
    from tokenmill.tokenizer.vocab import Vocab
    from tokenmill.tokenizer.words import basic_english
    from tokenmill.tokens.reader import open_tokens

__all__ = [
    "InputError",
    "Recipe",
    "RunResult",
    "Seq2SeqCollator",
    "StoreError",
    "TokenmillError",
    "Vocab",
    "basic_english",
    "load_tokenizer",
    "open_corpus",
    "open_features",
    "open_tokens",
]

# Imported on first use, so that `import tokenmill` costs next to nothing.
_HOMES = {
    "Seq2SeqCollator": "tokenmill.features.collator",
    "open_features": "tokenmill.features.reader",
    "Vocab": "tokenmill.tokenizer.vocab",
    "basic_english": "tokenmill.tokenizer.words",
    "open_tokens": "tokenmill.tokens.reader",
    "Recipe": "tokenmill.recipe",
    "RunResult": "tokenmill.pipeline.release",
    "load_tokenizer": "tokenmill.tokenizer.pretrained",
    "open_corpus": "tokenmill.corpus.dataset",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'tokenmill' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
