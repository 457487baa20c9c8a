"""The recipe's `export`."""

from contextlib import suppress
from operator import not_
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import (
    Field,
    StrictBool,
    TypeAdapter,
    ValidationError,
    field_validator,
    model_validator,
)

from tokenmill.core.registry import EXPORTS
from tokenmill.recipe.mix import MixSettings
from tokenmill.recipe.section import Flag, Section, Text

if TYPE_CHECKING:
    ExportFormat = str
else:
    ExportFormat = EXPORTS.choices


class ExportSettings(Section):
    """A copy of the tokens in a trainer's format. A format's name alone may stand for it."""

    format: ExportFormat
    """The trainer's format."""
    split: Literal["train", "validation", "all"] | None = None
    """The split to write. Only the format shards can hold all. Unset: train."""
    shuffle: Annotated[Annotated[int, Field(ge=0)] | StrictBool | None, Flag("SEED", min=0)] = None
    """A seed for shuffling whole documents across all sources. It gives every format the same
    order. In a recipe, false keeps the corpus's order. Unset: 0, for the formats that are read in
    order."""
    pack: Annotated[Annotated[int, Field(ge=2, le=2**24)] | None, Flag("LENGTH", min=2)] = Field(
        default=None, exclude_if=not_
    )
    """For parquet and llamafactory: fill rows of this many tokens with whole documents, by best
    fit. Only a longer document is cut. Unset: a row for each document."""
    out: Text | None = None
    """How the names of a copy outside the store start; for shards, a folder. The format's own
    suffix may be typed, so train.bin is the prefix train. Unset: the export is only in the
    store."""
    mix: MixSettings | Literal[False] | None = None
    """The export's own mix, or false for the split as it is. Unset: the recipe's mix, if any."""

    @property
    def takes_recipe_mix(self) -> bool:
        return self.mix is None and self.split != "validation"

    @model_validator(mode="before")
    @classmethod
    def _accept_a_bare_format(cls, value: object) -> object:
        return {"format": value} if isinstance(value, str) else value

    @field_validator("shuffle", mode="before")
    @classmethod
    def _seed_or_false(cls, value: object) -> object:
        """Choose the member of the union here, so that an error names both."""
        if isinstance(value, bool) or value is None:
            return 0 if value else value
        with suppress(ValidationError):
            if (seed := TypeAdapter(int).validate_python(value)) >= 0:
                return seed
        with suppress(ValidationError):
            return 0 if TypeAdapter(bool).validate_python(value) else False
        raise ValueError("takes a seed from 0 up, or false for the corpus's order")

    @field_validator("mix", mode="before")
    @classmethod
    def _settings_or_false(cls, value: object) -> object:
        """Choose the member of the union here, so that an error is about that member only."""
        with suppress(ValidationError):
            if not TypeAdapter(bool).validate_python(value):
                return False
        return None if value is None else MixSettings.model_validate(value)

    @model_validator(mode="after")
    def _no_mix_of_validation(self) -> Self:
        if self.mix and self.split == "validation":
            raise ValueError("a mix never takes validation documents. Remove mix or split")
        return self

    @model_validator(mode="after")
    def _one_split_per_file(self) -> Self:
        if self.split == "all" and self.format != "shards":
            raise ValueError(
                f"{self.format} cannot keep splits apart. Export train and validation one by one"
            )
        return self
