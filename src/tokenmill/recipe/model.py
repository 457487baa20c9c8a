"""The model that a sweep's tokenizers are for."""

from collections.abc import Mapping
from typing import Annotated, Self

from pydantic import Field, ValidatorFunctionWrapHandler, field_validator

from tokenmill.core.errors import InputError
from tokenmill.recipe.mix import TokenCount
from tokenmill.recipe.section import Flag, Section, shown, validate

_SMALLEST_MODEL = 1000
_WIDTH_PER_LAYER = 100
_WIDTH_STEP = 64


class ModelSettings(Section):
    """The size of a model, and the length of its training."""

    model_size: Annotated[TokenCount | None, Flag("N", parse=str)] = None
    """The model's parameters besides its embeddings, such as 1B or 350M. Candidates are then
    ranked by the compute that training takes."""
    model_width: Annotated[int | None, Flag("N")] = Field(default=None, ge=1, le=1_000_000)
    """The model's hidden size. Unset: the usual one for its size, such as 2048 for 1B."""
    train_tokens: Annotated[TokenCount | None, Flag("N", parse=str)] = None
    """The tokens that the model is trained on, such as 20B. Each candidate then gets its number of
    tokens that are too rare to be learnt."""

    @field_validator("model_size", mode="wrap")
    @classmethod
    def _is_a_size(cls, value: object, read: ValidatorFunctionWrapHandler) -> int | None:
        try:
            size: int | None = read(value)
        except ValueError:
            size = 0
        if size is not None and size < _SMALLEST_MODEL:
            raise ValueError(f"{shown(value)} is not a model's size. Write it as 1B, 1.5B or 350M")
        return size

    @classmethod
    def of(cls, keys: Mapping[str, object]) -> Self:
        """Return the settings, or raise InputError. A blank from a form counts as unset."""
        given = {key: value for key, value in keys.items() if value not in (None, "")}
        model = validate(cls, given, lambda at: f"--{at[0]}".replace("_", "-"))
        if model.model_width and not model.model_size:
            raise InputError("--model-width: needs the model's size too. Add --model-size.")
        return model

    @property
    def width(self) -> int:
        """The hidden size. Unless it is given, a layer is taken to have 12 * width² parameters."""
        usual = ((self.model_size or 0) * _WIDTH_PER_LAYER / 12) ** (1 / 3)
        return self.model_width or _WIDTH_STEP * max(round(usual / _WIDTH_STEP), 1)
