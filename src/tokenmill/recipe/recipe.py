"""A whole recipe: its keys, how it is read and overridden, and its JSON Schema."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PrivateAttr,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from tokenmill.core.errors import InputError
from tokenmill.core.outputs import out_folder
from tokenmill.core.urls import is_url, user_path
from tokenmill.recipe.encode import EncodeSettings
from tokenmill.recipe.evaluate import EvaluateSettings
from tokenmill.recipe.export import ExportSettings
from tokenmill.recipe.features import FeatureSettings
from tokenmill.recipe.mix import MixSettings
from tokenmill.recipe.section import (
    KeyPath,
    Section,
    Text,
    explained,
    listed,
    settings_or_switch,
    shown,
    validate,
)
from tokenmill.recipe.sources import CleaningSettings, CorpusSettings, Source
from tokenmill.recipe.tasks import TaskGroup, TaskSettings
from tokenmill.recipe.tokenizer import ADAPT_KEYS, TokenizerSettings, keys_with

REBUILD_FILES = "recipe-files"
"""The folder, beside an output folder's recipe, of the files that the recipe refers to."""

_MAX_BYTES = 1_000_000
_NO_SOURCES = '"sources" is missing. Add it, as in `sources: [{path: data/}]`'
_TEXTS = {"type": "array", "items": {"type": "string"}}


def _usable_name(name: str) -> str:
    if not re.fullmatch(r"[^.\-\s/\\@:][^\s/\\@:]*", name) or not name.isprintable():
        raise ValueError(
            f'"{name}" cannot name a release. Leave out spaces, slashes, "@" and ":", '
            "and start with a letter or a digit, as in hi-en"
        )
    if len(name.encode()) > 150:
        raise ValueError("longer than 150 bytes. Choose a shorter one")
    return name


ReleaseName = Annotated[str, AfterValidator(_usable_name)]
Folder = Annotated[Path, AfterValidator(lambda folder: user_path(folder).absolute())]


def _or_switch(section: type[Section]) -> BeforeValidator:
    return BeforeValidator(lambda value: settings_or_switch(value, section))


@dataclass(frozen=True)
class _Written:
    """How a recipe was given. Recipes that differ only in this are equal."""

    file: Path | None = field(default=None, compare=False)
    overrides: Mapping[str, object] = field(default_factory=dict, compare=False)


class RebuildSettings(Section):
    """What an output folder's recipe says of its release. tokenmill writes these keys."""

    release: Text
    """The release that the recipe builds again."""
    built_in: Text
    """Where relative paths started then. It is used if the data is not in `folder`."""
    inputs: Text
    """A file with the hash of each input."""
    outputs: dict[str, str]
    """A hash of each part of the release."""
    packages: dict[str, str] = Field(default_factory=dict)
    """The version of each package."""


class Recipe(Section):
    """One corpus, one tokenizer, and what to do with them."""

    name: ReleaseName
    """Releases are called NAME@1, NAME@2 and so on. A name has no spaces, slashes, `@` or `:`."""
    sources: Annotated[tuple[Source, ...], BeforeValidator(listed)] = ()
    """The text. Only a recipe with `features` and a loaded tokenizer may leave it out."""
    corpus: CorpusSettings = CorpusSettings.model_construct()  # Checking it would slow imports.
    """How the text is cleaned, split and cut into shards."""
    tokenizer: TokenizerSettings
    """The tokenizer to train, extend, prune or load."""
    evaluate: Annotated[EvaluateSettings | Literal[False], _or_switch(EvaluateSettings)] = (
        EvaluateSettings.model_construct()
    )
    """Evaluation sets, other tokenizers to compare with, and gates. false skips the stage."""
    encode: Annotated[EncodeSettings | Literal[False], _or_switch(EncodeSettings)] = (
        EncodeSettings.model_construct()
    )
    """How documents become token shards. false skips the stage."""
    mix: MixSettings | None = None
    """A token budget and shares, for each export of the train split. With no `export`, the mix is
    written as shards."""
    export: Annotated[tuple[ExportSettings, ...], BeforeValidator(listed)] = ()
    """Copies of the tokens in other trainers' formats."""
    features: FeatureSettings | None = None
    """Examples for fine-tuning, from conversations, questions or dialogues."""
    out: Text | None = None
    """A folder that keeps the newest release: tokenizer/, report.html, shards/ and a README."""
    tasks: dict[TaskGroup, TaskSettings] = Field(default_factory=dict)
    """Retries and time-outs for each stage. A stage takes what it does not set from `default`."""
    folder: Folder = Field(default_factory=Path.cwd)
    """Where relative paths start. Unset: the recipe file's folder, else the working folder."""
    rebuilds: RebuildSettings | None = Field(default=None, exclude_if=lambda value: value is None)
    """In an output folder's recipe, the release that a run is compared with."""
    _parent: str | None = PrivateAttr(None)
    _spared: tuple[str, ...] = PrivateAttr(())
    _written: _Written = PrivateAttr(_Written())

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> "Recipe":
        """Read a YAML recipe. Raises InputError, with the line, for anything wrong in it."""
        recipe = _read(Path(path))
        recipe._written = _Written(user_path(path).absolute())
        return recipe

    def with_overrides(self, overrides: Mapping[str, object]) -> "Recipe":
        """Return a copy with dotted keys changed. Unless they set `name`, it is called NAME-trial.

        A copy with another name writes to no `out` of the recipe's, only to one in the overrides.
        """
        changed = _overridden(self, overrides)
        changed._parent = self._parent
        changed._written = _Written(self._written.file, {**self._written.overrides, **overrides})
        spared = (out for out in self._outs if out not in changed._outs)
        changed._spared = (*self._spared, *(spared if changed.name != self.name else ()))
        return changed

    def with_out(self, out: str | os.PathLike[str] | None) -> "Recipe":
        """Return a copy with another `out`. A relative path starts at the working folder."""
        return self if out is None else self.model_copy(update={"out": str(out_folder(out))})

    @property
    def as_written(self) -> tuple[Path | None, Mapping[str, object]]:
        """The file that the recipe was read from, if any, and the overrides since then."""
        return self._written.file, self._written.overrides

    @property
    def out_path(self) -> Path | None:
        """The absolute path of `out`."""
        return out_folder(self.out, self.folder) if self.out else None

    @property
    def spared_outs(self) -> list[str]:
        """The original recipe's output paths, which this trial does not write to."""
        return [out for out in self._spared if out_folder(out, self.folder) != self.out_path]

    @property
    def _outs(self) -> list[str]:
        given = (self.out, *(export.out for export in self.export))
        return [out for out in given if out and not is_url(out) and out.strip()]

    @property
    def parent_name(self) -> str | None:
        """The name of the recipe that this one is a part of, if `features_only` made it."""
        return self._parent

    @property
    def exports(self) -> tuple[ExportSettings, ...]:
        """The exports to write, each with the mix that applies to it."""
        if self.mix is None:
            return self.export
        return tuple(
            item.model_copy(update={"mix": self.mix}) if item.takes_recipe_mix else item
            for item in self.export or [ExportSettings(format="shards")]
        )

    @property
    def has_functions(self) -> bool:
        """Whether a filter runs the user's own code."""
        lists = (self.corpus.filters, *(source.filters or () for source in self.sources))
        return any(entry.function for filters in lists for entry in filters)

    def features_only(self) -> "Recipe":
        """Return the part of the recipe that its features need.

        If that leaves anything out it is called NAME-features, so NAME@latest keeps its tokens.
        """
        if self.features is None:
            raise InputError(
                f'{self.name}: "features" is missing. Add it, as in '
                "`features: {format: t5style, sources: [{path: train.json}]}`."
            )
        has_more = self.sources and (self.tokenizer.load or self.encode or self.evaluate)
        if not has_more and not (self.evaluate and self.evaluate.sets):
            return self
        sources = () if self.tokenizer.load else self.sources
        skipped = {"sources": sources, "evaluate": False, "encode": False, "export": ()}
        skipped |= {"mix": None, "out": None}
        part = self.model_copy(update={**skipped, "name": f"{self.name}-features"})
        part._parent = self.name
        return part

    @model_validator(mode="after")
    def _clean_and_split_alike(self) -> Self:
        """Fill in the keys of `corpus` and `features` whose defaults are in other sections."""
        sets = self.evaluate.sets if self.evaluate else ()
        corpus, features = self.corpus.against(sets, "corpus"), self.features
        if features:
            cleaning = {key: getattr(corpus, key) for key in CleaningSettings.model_fields}
            if exclude := corpus.exclude:  # An example has no URL.
                texts = exclude.model_copy(update={"sites": ()})
                cleaning["exclude"] = texts if texts.documents else None
            features = features.with_defaults(**cleaning).against(sets, "features")
        if features and features.format == "chat":
            places = {(source.path, source.dataset) for source in self.sources}
            is_shared = any((source.path, source.dataset) in places for source in features.sources)
            if is_shared and "holdout" in corpus.model_fields_set:
                features = features.with_defaults(holdout=corpus.holdout)
            corpus = corpus.with_defaults(chat_holdout=features.holdout)
            if is_shared and features.holdout and not corpus.holdout:
                raise ValueError(
                    "corpus.holdout is 0, so the conversations that features.holdout holds out "
                    "would be trained on as text. Remove one of the two keys"
                )
        vars(self).update(corpus=corpus, features=features)
        return self

    @model_validator(mode="after")
    def _distinct_names(self) -> Self:
        _require_distinct_names("sources", self.sources)
        _require_distinct_names("sets", self.evaluate.sets if self.evaluate else ())
        return self

    @model_validator(mode="after")
    def _has_something_to_read(self) -> Self:
        if not self.sources and not (self.features and self.tokenizer.load):
            raise ValueError(_NO_SOURCES)
        if self.exports and not (self.sources and self.encode):
            key = "export" if self.export else "mix"
            raise ValueError(f"{key} needs tokens. Remove it, or give sources and leave encode on")
        return self


def _require_distinct_names(key: str, sources: Sequence[Source]) -> None:
    names = [source.name for source in sources if source.name]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise ValueError(f'two {key} are called "{twice}". Give each its own name')


def checked(fields: Mapping[str, object], where: Callable[[KeyPath], str]) -> Recipe:
    """Return the recipe, or raise InputError. `where` says where a key was typed."""
    return validate(Recipe, fields, where)


def recipe_from_flags(sections: Mapping[str, object]) -> Recipe:
    """Return the recipe of a command such as `encode`. It has only the sections given."""
    fields = {"name": "tokenizer", "evaluate": False, "encode": False, **sections}
    return checked(fields, lambda _: "command line")


def check_key(place: str, key: str, value: object) -> Any:
    """Return the parsed value of one key of a recipe, such as `tokenizer` or `name`.

    Raises the InputError that a recipe would, with `place` for its file and line.
    """
    try:
        parsed = _parser_of(key).validate_python(value)
        if key == "sources" and not parsed:
            raise ValueError(_NO_SOURCES)
        if key == "sources":
            _require_distinct_names(key, parsed)
        if isinstance(parsed, EvaluateSettings):
            _require_distinct_names("sets", parsed.sets)
        return parsed.against((), key) if isinstance(parsed, CleaningSettings) else parsed
    except ValidationError as invalid:
        raise explained(invalid, Recipe, lambda _: place, key) from None
    except ValueError as error:
        raise InputError(f"{place}: {error}.") from None


@cache
def _parser_of(key: str) -> TypeAdapter[Any]:
    return TypeAdapter(Recipe.model_fields[key].rebuild_annotation())


def _read(path: Path) -> Recipe:
    path = user_path(path)
    try:
        with path.open("rb") as file:
            text = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Give the path of a YAML recipe.") from None
    if len(text) > _MAX_BYTES:
        raise InputError(f"{path}: over 1 MB, too large for a recipe. Give the recipe, not data.")
    from tokenmill.recipe.plain_yaml import Document

    document = Document.parse(text, str(path))
    if not isinstance(document.value, dict):
        raise InputError(f"{path}: not a recipe. It needs the keys name, sources and tokenizer.")
    folder = path.absolute().parent / user_path(str(document.value.get("folder", "")))
    if "rebuilds" not in document.value:
        return checked({**document.value, "folder": folder}, document.where)
    recipe = checked(_from_beside(document.value, path.absolute().parent), document.where)
    return recipe.model_copy(update={"folder": _folder_with_data(recipe, folder, path)})


def _from_beside(value: Any, folder: Path) -> Any:
    """Return an output folder's recipe with the absolute paths of the files that lie beside it."""
    if isinstance(value, dict):
        return {key: _from_beside(item, folder) for key, item in value.items()}
    if isinstance(value, list):
        return [_from_beside(item, folder) for item in value]
    return f"{folder}/{value}" if str(value).startswith(f"{REBUILD_FILES}/") else value


def _folder_with_data(recipe: Recipe, given: Path, file: Path) -> Path:
    """Return where the data of an output folder's recipe is. Either may have been moved alone."""
    assert recipe.rebuilds
    sources = (*recipe.sources, *(recipe.features.sources if recipe.features else ()))
    paths = [p for source in sources for p in (*source.path, source.dataset, source.data_dir) if p]
    starts = [re.sub(r"[^/]*[*?[].*", "", path) for path in paths]  # A glob's folder.
    folders = (
        given.resolve(),
        file.resolve().parent.parent,
        Path.cwd(),
        Path(recipe.rebuilds.built_in),
    )
    return max(folders, key=lambda f: sum(os.path.lexists(f / start) for start in starts))


def _overridden(recipe: Recipe, overrides: Mapping[str, object]) -> Recipe:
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


def _assign(fields: dict[str, Any], key: str, value: object) -> None:
    """Set a dotted key. An item of a list is found by its position or its name."""
    holder: Any = fields
    *path, last = key.replace("[", ".").replace("]", "").split(".")
    from tokenmill.recipe.plain_yaml import MAX_DEPTH

    if len(path) > MAX_DEPTH:
        raise InputError(f"override: {shown(key)} is too deep to be a key. Check its dots.")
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


def recipe_schema() -> dict[str, Any]:
    """Return the JSON Schema for editors, which also allows a recipe's short forms."""
    schema = Recipe.model_json_schema()
    for model in (schema, *schema["$defs"].values()):
        for name, entry in model.get("properties", {}).items():
            notes = {
                key: entry.pop(key) for key in ("title", "description", "default") if key in entry
            }
            forms = [item for form in entry.get("anyOf", [entry]) for item in _short_forms(form)]
            optional = [] if name in model.get("required", ()) else [{"type": "null"}]
            model["properties"][name] = {**notes, "anyOf": forms + optional}
    for name, model in schema["$defs"].items():
        if "dataset" in model.get("properties", ()):
            schema["$defs"][name] = {"anyOf": [model, {"type": "string"}]}
    filters = schema["$defs"]["FilterSettings"]
    filters["properties"]["language"]["anyOf"] += _short_forms(_TEXTS)
    schema["$defs"]["FilterSettings"] = {"anyOf": [filters, {"type": "string"}]}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def _short_forms(form: dict[str, Any]) -> list[dict[str, Any]]:
    if form.get("type") == "array":
        return [form, form["items"]]
    if form.get("type") == "object" and isinstance(form.get("additionalProperties"), dict):
        return [
            {
                **form,
                "additionalProperties": {"anyOf": _short_forms(form["additionalProperties"])},
            }
        ]
    if form.get("type") == "string" and "enum" not in form:
        return [form, {"type": "number"}]
    return [{"type": "boolean"}] if form.get("const") is False else [form]
