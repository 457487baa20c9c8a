"""Recipes from files, flags and overrides, with errors that point at what was typed."""

import difflib
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from tokenmill.core.errors import InputError
from tokenmill.core.urls import redact_urls, user_path
from tokenmill.recipe.plain_yaml import MAX_DEPTH, Document, KeyPath
from tokenmill.recipe.recipe import Recipe
from tokenmill.recipe.tokenizer import ADAPT_KEYS, keys_with

M = TypeVar("M", bound=BaseModel)

_MAX_BYTES = 1_000_000
_LONGEST_VALUE = 200
_EXAMPLES = {
    "name": "name: hi-en",
    "tokenizer": "tokenizer: {kind: bpe, vocab_size: 32000}",
}


def read_recipe(path: Path) -> Recipe:
    path = user_path(path)
    try:
        with path.open("rb") as file:
            text = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Give the path of a YAML recipe.") from None
    if len(text) > _MAX_BYTES:
        raise InputError(f"{path}: over 1 MB, too large for a recipe. Give the recipe, not data.")
    document = Document.parse(text, str(path))
    if not isinstance(document.value, dict):
        raise InputError(f"{path}: not a recipe. It needs the keys name, sources and tokenizer.")
    folder = path.absolute().parent / user_path(str(document.value.get("folder", "")))
    return checked({**document.value, "folder": folder}, document.where)


def parse_assignments(assignments: Iterable[str]) -> dict[str, object]:
    """`--set` flags as a mapping. A value is YAML if it is a list or a mapping, else text."""
    overrides: dict[str, object] = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or not key.strip():
            raise InputError(
                f"--set {assignment}: write KEY=VALUE, as in tokenizer.vocab_size=16000."
            )
        is_yaml = text.startswith(("[", "{", '"', "'")) or text in ("", "null")
        overrides[key.strip()] = Document.parse(text, f"--set {key}").value if is_yaml else text
    return overrides


def override(recipe: Recipe, overrides: Mapping[str, object]) -> Recipe:
    if not overrides:
        return recipe
    fields = recipe.model_dump(mode="json", exclude_unset=True)
    fields["folder"] = recipe.folder
    for key in fields.keys() & {"sources", "corpus"}:  # A function from Python has no dump.
        if not any(re.match(rf"{key}\b", name) for name in overrides):
            fields[key] = getattr(recipe, key)
    if not recipe.name.endswith("-trial"):
        fields["name"] = f"{recipe.name}-trial"
    if overrides.get("name", fields["name"]) != recipe.name:  # Those paths are the recipe's own.
        for section in (fields, *fields.get("export", ())):
            section["out"] = None
    if overrides.get("tokenizer.load"):
        fields["tokenizer"] = {}
    elif overrides.get("tokenizer.like"):
        fields["tokenizer"] = {
            k: v for k, v in fields["tokenizer"].items() if k not in ("load", "kind", *ADAPT_KEYS)
        }
    elif base := next((k for k in ("extend", "prune") if overrides.get(f"tokenizer.{k}")), None):
        kept = keys_with(base)
        fields["tokenizer"] = {k: v for k, v in fields["tokenizer"].items() if k in kept}
    for key, value in overrides.items():
        _assign(fields, key, value)
    return checked(fields, lambda _: "override")


def checked(fields: Mapping[str, object], where: Callable[[KeyPath], str]) -> Recipe:
    """Return the recipe, or raise InputError. `where` says where a key was typed."""
    return validate(Recipe, fields, where)


def recipe_from_flags(sections: Mapping[str, object]) -> Recipe:
    """Return the recipe of a command such as `encode`. It has only the sections given."""
    fields = {"name": "tokenizer", "evaluate": False, "encode": False, **sections}
    return checked(fields, lambda _: "command line")


def recipe_from_arguments(function: str, **sections: object) -> Recipe:
    """Check a function's arguments as part of a recipe, so that both give the same errors."""
    fields = {"name": "unnamed", "sources": "unread", "tokenizer": {}, **sections}
    return checked(fields, lambda _: function)


def validate(model: type[M], fields: Mapping[str, object], where: Callable[[KeyPath], str]) -> M:
    """Return the model, or raise an InputError that explains its first error."""
    try:
        return model.model_validate(fields)
    except ValidationError as invalid:
        # A misspelt key is also a missing one, and the misspelling is the cause.
        error = min(invalid.errors(), key=lambda error: error["type"] != "extra_forbidden")
        raise InputError(f"{where(error['loc'])}: {_explain(error)}.") from None


def _assign(fields: dict[str, Any], key: str, value: object) -> None:
    """Follow a dotted key. An item of a list is found by its position or its name."""
    holder: Any = fields
    *path, last = key.replace("[", ".").replace("]", "").split(".")
    if len(path) > MAX_DEPTH:
        raise InputError(f"override: {_shown(key)} is too deep to be a key. Check its dots.")
    for part in path:
        slot = _slot(holder, part, key)
        if isinstance(holder, dict) and not isinstance(holder.get(slot), dict | list):
            holder[slot] = {}
        holder = holder[slot]
    if value is None and isinstance(holder, dict) and last in holder:
        del holder[last]
    else:
        holder[_slot(holder, last, key)] = value


def _slot(holder: object, part: str, key: str) -> str | int:
    if isinstance(holder, dict):
        return part
    items = holder if isinstance(holder, list) else []
    for index, item in enumerate(items):
        if part == str(index) or (isinstance(item, dict) and item.get("name") == part):
            return index
    raise InputError(f'override: {key}: there is no item "{part}". Give a name, or count from 0.')


def _explain(error: ErrorDetails) -> str:
    key_path, kind = error["loc"], error["type"]
    key = ".".join(str(part) for part in key_path if part != "[key]")
    if kind == "extra_forbidden":
        return f'unknown key "{key}". {_nearest_key(key_path)}'
    if kind == "missing":
        return f'"{key}" is missing. Add it, as in `{_EXAMPLES.get(str(key_path[-1]), key)}`'
    if kind == "value_error":
        cause = error["msg"].removeprefix("Value error, ")
    elif kind in ("model_type", "dict_type"):
        cause = f"{_shown(error['input'])} is not a group of settings. "
        cause += "Write `key: value` under it"
    elif kind in ("too_short", "string_too_short"):
        cause = "it is empty. Give it a value"
    else:
        expected = error["msg"].partition(", unable")[0].replace("Input should be", "Make it")
        cause = f"{_shown(error['input'])} is not valid. {expected.replace('tuple', 'list')}"
    return f"{key}: {cause}" if key else cause


def _shown(value: object) -> str:
    text = repr(redact_urls(value))
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."


def _nearest_key(key_path: KeyPath) -> str:
    section: type[BaseModel] = Recipe
    for part in key_path[:-1]:
        if part in section.model_fields:
            section = _section_in(section.model_fields[str(part)].annotation) or section
    typed, known = str(key_path[-1])[:_LONGEST_VALUE].lower(), list(section.model_fields)
    elsewhere = [
        f"{name}.{typed}"
        for name, field in Recipe.model_fields.items()
        if (other := _section_in(field.annotation)) and typed in other.model_fields
    ]
    if near := difflib.get_close_matches(typed, known, 1, 0.75) or elsewhere:
        return f'Did you mean "{near[0]}"? The keys here are {", ".join(known)}'
    nearest = difflib.get_close_matches(typed, known, 1, 0)[0]
    return f'The nearest is "{nearest}"; the keys here are {", ".join(known)}'


def _section_in(annotation: object) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_section_in, get_args(annotation))), None)
