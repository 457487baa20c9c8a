"""The stage from question and dialogue files to feature shards."""

from dataclasses import dataclass

from tokenmill.context import Build, Context
from tokenmill.features.result import FeaturesResult
from tokenmill.tokenizer.stored import StoredTokenizer


@dataclass(frozen=True)
class Features:
    result: FeaturesResult
    versions: tuple[str, ...]
    """Every artifact that has to be whole for the features to open."""


class FeatureStage:
    def __init__(self, context: Context) -> None:
        self._context = context

    def build(self, build: Build, tokenizer: StoredTokenizer) -> Features | None:
        return None
