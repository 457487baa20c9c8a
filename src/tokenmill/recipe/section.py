"""What all sections of a recipe have in common."""

import ast
import inspect
import os
import textwrap
from collections.abc import Mapping
from functools import cache
from itertools import pairwise
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, GetJsonSchemaHandler
from pydantic_core import CoreSchema


def _paths_as_text(value: object) -> object:
    if isinstance(value, list | tuple):
        return [_paths_as_text(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def listed(value: object) -> object:
    return [value] if isinstance(value, str | Mapping | os.PathLike) else value


Text = Annotated[str, BeforeValidator(_paths_as_text), Field(min_length=1)]
Texts = Annotated[tuple[Text, ...], BeforeValidator(listed)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def __get_pydantic_json_schema__(
        cls, core_schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> dict[str, Any]:
        """Describe each field by its docstring.

        pydantic's `use_attribute_docstrings` would parse the source at every start of a process.
        """
        schema = handler(core_schema)
        fields = handler.resolve_ref_schema(schema).get("properties", {})
        for name, docstring in _field_docstrings(cls).items():
            if name in fields:
                fields[name].setdefault("description", docstring)
        return schema


@cache
def _field_docstrings(section: type[Section]) -> dict[str, str]:
    found: dict[str, str] = {}
    for base in reversed(section.__bases__):
        if issubclass(base, Section):
            found |= _field_docstrings(base)
    try:
        source = inspect.getsource(section)
    except OSError:  # A class from `create_model` has none.
        return found
    [definition] = ast.parse(textwrap.dedent(source)).body
    for statements in pairwise(ast.iter_child_nodes(definition)):
        match statements:
            case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                found[name] = inspect.cleandoc(text)
    return found
