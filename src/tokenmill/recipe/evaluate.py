"""The recipe's `evaluate`."""

from typing import Annotated

from pydantic import BeforeValidator

from tokenmill.recipe.section import Section, Texts, listed
from tokenmill.recipe.sources import Source


class EvaluateSettings(Section):
    sets: Annotated[tuple[Source, ...], BeforeValidator(listed)] = ()
    """Text to score on, beside the validation split."""
    compare: Texts = ()
    """Other tokenizers to score on the same text."""
