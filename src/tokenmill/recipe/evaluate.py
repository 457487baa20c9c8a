"""The recipe's `evaluate`."""

from typing import TYPE_CHECKING, Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from tokenmill.core.registry import METRICS
from tokenmill.recipe.section import Section, Text, Texts, listed
from tokenmill.recipe.sources import Source

if TYPE_CHECKING:
    MetricName = str
else:
    MetricName = METRICS.choices


class SetSettings(Source):
    parallel: bool = False
    """It is a translation of the other sets that are marked so."""


class Gate(Section):
    """Bounds on one metric. They hold on every set that `language` and `set` leave in."""

    metric: MetricName
    language: Text | None = None
    set: Text | None = None
    min: float | None = Field(default=None, ge=0)
    max: float | None = Field(default=None, ge=0)
    max_loss: float | None = Field(default=None, ge=0)
    """How much worse than the last release's tokenizer it may be. 0.02 is 2% of its value."""

    @model_validator(mode="after")
    def _has_a_bound(self) -> Self:
        if self.min is None and self.max is None and self.max_loss is None:
            raise ValueError(f"{self.metric} has no bound. Add min, max or max_loss")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"min {self.min:g} is above max {self.max:g}. Swap them")
        return self


class EvaluateSettings(Section):
    sets: Annotated[tuple[SetSettings, ...], BeforeValidator(listed)] = ()
    """Text to score on, beside the validation split."""
    compare: Texts = ()
    """Other tokenizers to score on the same text."""
    pivot: Text | None = None
    """The language that premiums are measured against. Unset: English, else the first."""
    require: Annotated[tuple[Gate, ...], BeforeValidator(listed)] = ()
    """Bounds that the tokenizer must keep, or the run fails before anything is encoded."""
