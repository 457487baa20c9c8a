"""What all sections of a recipe have in common."""

import os
from collections.abc import Mapping
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field


def _paths_as_text(value: object) -> object:
    if isinstance(value, list | tuple):
        return [_paths_as_text(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def listed(value: object) -> object:
    return [value] if isinstance(value, str | Mapping | os.PathLike) else value


Text = Annotated[str, BeforeValidator(_paths_as_text), Field(min_length=1)]
Texts = Annotated[tuple[Text, ...], BeforeValidator(listed)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False
    )
