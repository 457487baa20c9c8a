"""What a user may ask for, a file for each section."""

from tokenmill.core.registry import EngineChoice
from tokenmill.recipe.encode import EncodeSettings
from tokenmill.recipe.evaluate import EvaluateSettings
from tokenmill.recipe.export import ExportSettings
from tokenmill.recipe.features import FeatureSettings
from tokenmill.recipe.mix import MixSettings
from tokenmill.recipe.model import ModelSettings
from tokenmill.recipe.recipe import Recipe
from tokenmill.recipe.sources import CorpusSettings, Source, Unit
from tokenmill.recipe.tasks import Stage
from tokenmill.recipe.tokenizer import TokenizerKind, TokenizerSettings

__all__ = [
    "CorpusSettings",
    "EncodeSettings",
    "EngineChoice",
    "EvaluateSettings",
    "ExportSettings",
    "FeatureSettings",
    "MixSettings",
    "ModelSettings",
    "Recipe",
    "Source",
    "Stage",
    "TokenizerKind",
    "TokenizerSettings",
    "Unit",
]
