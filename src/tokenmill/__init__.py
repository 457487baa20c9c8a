"""From raw text to a tokenizer, its scores and token shards, redoing only what changed."""

import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

from tokenmill.core import __version__ as __version__
from tokenmill.core.errors import InputError as InputError
from tokenmill.core.errors import StoreError as StoreError
from tokenmill.core.errors import TokenmillError as TokenmillError


def _lazy_names(module: str) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """Return `__getattr__` and `__dir__` for a module that imports under `if TYPE_CHECKING`.

    Its public names are those that its source imports in the form `from M import X as X`. So type
    checkers and Python read the same list, and each name is imported only on first use.
    """

    @cache
    def origins() -> dict[str, str]:
        import ast

        source = sys.modules[module].__spec__.loader.get_source(module)  # type: ignore[union-attr]
        return {
            alias.name: str(node.module)
            for node in ast.walk(ast.parse(source))
            if isinstance(node, ast.ImportFrom)
            for alias in node.names
            if alias.asname == alias.name and not alias.name.startswith("_")
        }

    def get(name: str) -> object:
        if name == "__all__":
            return list(origins())
        if name.startswith("_") or name not in origins():
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return getattr(import_module(origins()[name]), name)

    return get, lambda: list(origins())


if TYPE_CHECKING:
    from tokenmill.api import build_corpus as build_corpus
    from tokenmill.api import build_features as build_features
    from tokenmill.api import download_sources as download_sources
    from tokenmill.api import encode_corpus as encode_corpus
    from tokenmill.api import evaluate_tokenizer as evaluate_tokenizer
    from tokenmill.api import export_tokens as export_tokens
    from tokenmill.api import publish_release as publish_release
    from tokenmill.api import run as run
    from tokenmill.api import train_tokenizer as train_tokenizer
    from tokenmill.corpus.dataset import open_corpus as open_corpus
    from tokenmill.corpus.stage import CorpusResult as CorpusResult
    from tokenmill.corpus.stage import DownloadResult as DownloadResult
    from tokenmill.evaluation.stage import EvaluationResult as EvaluationResult
    from tokenmill.exports.stage import ExportResult as ExportResult
    from tokenmill.features.collator import ChatCollator as ChatCollator
    from tokenmill.features.collator import Seq2SeqCollator as Seq2SeqCollator
    from tokenmill.features.reader import open_features as open_features
    from tokenmill.features.result import FeaturesResult as FeaturesResult
    from tokenmill.models.adapt import AdaptResult as AdaptResult
    from tokenmill.models.adapt import adapt_model as adapt_model
    from tokenmill.pipeline.maintenance.search import Found as Found
    from tokenmill.pipeline.maintenance.search import search_release as search_release
    from tokenmill.pipeline.outputs.folder import Outputs as Outputs
    from tokenmill.pipeline.outputs.folder import get_release as get_release
    from tokenmill.pipeline.outputs.push import Pushed as Pushed
    from tokenmill.pipeline.outputs.push import push_release as push_release
    from tokenmill.pipeline.release import RunResult as RunResult
    from tokenmill.recipe import Recipe as Recipe
    from tokenmill.tokenizer.load.step import load_tokenizer as load_tokenizer
    from tokenmill.tokenizer.result import TokenizerResult as TokenizerResult
    from tokenmill.tokenizer.vocab import Vocab as Vocab
    from tokenmill.tokenizer.words import basic_english as basic_english
    from tokenmill.tokens.reader import open_tokens as open_tokens
    from tokenmill.tokens.stage import TokensResult as TokensResult
else:
    __getattr__, __dir__ = _lazy_names(__name__)
