"""Writes reference.md from the recipe's sections, the commands and their results.

`make docs` runs this file, and a test fails while the page is out of date.
"""

import ast
import inspect
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import is_dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from typer.main import get_command

from tokenmill.cli import COMMANDS, make_app
from tokenmill.cli.command import Command
from tokenmill.core.table import Column, Table
from tokenmill.recipe import Recipe, Source
from tokenmill.recipe.section import Section, field_docstrings, section_in

PAGE = Path(__file__).with_suffix(".md")

OPENING = """\
# Reference

<!-- reference.py writes this page. Change the docstrings in the source, and run `make docs`. -->

This page lists every [recipe key](#recipe-keys), every [command and flag](#commands), the
[JSON fields](#json-fields) of the results, and the [Python names](#python).

## Recipe keys

A single value may stand for a list of one. `tokenmill schema` prints these keys as a JSON Schema.
"""
COMMANDS_OPENING = """\
## Commands

A flag with the name of a recipe's key means the same: `--no-prepend-bos` is `prepend_bos: false`.
The exit status is 0 for success, 2 for a bad recipe, flag or input, and 1 for anything else.
"""
JSON_OPENING = """\
## JSON fields

With `--json`, standard output is one JSON object. A command that fails prints `{"error": "..."}`.
In Python, a result has these fields as attributes.
"""
PYTHON_OPENING = """\
## Python

These entries are filled in from the docstrings when the manual is built as a site (`make docs`).
Elsewhere, use `help(tokenmill.NAME)`. A stage's keyword arguments are the keys of its section.
"""
PYTHON_NAMES = {
    "Stages": """
        run download_sources build_corpus train_tokenizer evaluate_tokenizer encode_corpus
        export_tokens build_features publish_release adapt_model
    """,
    "Using a release": """
        get_release push_release search_release load_tokenizer open_corpus open_tokens
        tokens.reader.TokenReader tokens.reader.WindowDocument tokens.origins.Origin
        open_features features.reader.FeatureSet ChatCollator Seq2SeqCollator
    """,
    "Settings": """
        Recipe recipe.Source recipe.CorpusSettings recipe.TokenizerSettings recipe.EvaluateSettings
        recipe.EncodeSettings recipe.mix.MixSettings recipe.ExportSettings recipe.FeatureSettings
        execution.workspace.SharedOptions
    """,
    "Results": """
        RunResult DownloadResult CorpusResult TokenizerResult EvaluationResult TokensResult
        ExportResult FeaturesResult AdaptResult Outputs Pushed Found
    """,
    "Word vocabularies": """
        Vocab basic_english
    """,
    "Plug-ins": """
        plugins.Reader plugins.Input plugins.Failure plugins.WithFields plugins.Filter plugins.Drop
        plugins.Rewrite plugins.Kind plugins.Metric plugins.TextBatch plugins.Totals
        plugins.ExportFormat plugins.Selection plugins.Format plugins.Seq2SeqFormat
        """,
    "Errors": """
        TokenmillError InputError StoreError
    """,
}
SHARED_FLAGS = ("--store", "--workers", "--cluster", "--json", "--debug")
TYPE_NAMES = {str: "text", int: "integer", float: "number", bool: "true or false", Path: "path"}
TYPE_NAMES |= {NoneType: "null"}
BOUNDS = {"ge": "from", "gt": "above", "le": "up to", "lt": "below"}


def page() -> str:
    parts = [OPENING, *recipe_keys(), COMMANDS_OPENING, *commands(), JSON_OPENING, *json_fields()]
    parts.append(PYTHON_OPENING)
    for title, names in PYTHON_NAMES.items():
        parts += [f"### {title}", "\n".join(f"::: tokenmill.{name}" for name in names.split())]
    return "\n\n".join(part.strip() for part in parts if part) + "\n"


def recipe_keys() -> Iterator[str]:
    titles = section_titles()
    links = {section: link(title.split()[-1], title) for section, title in titles.items()}
    for section, title in titles.items():
        yield f"### {title}"
        yield first_paragraph(next(filter(None, (base.__doc__ for base in section.__mro__))))
        keys, docstrings = section.model_fields, section.descriptions()
        if issubclass(section, Source) and section is not Source:
            yield f"It has the keys of {links[Source]}, and these."
            keys = {key: keys[key] for key in section.__annotations__}
        rows = [
            [f"`{key}`", values_of(info, links), default_of(info), docstrings.get(key, "")]
            for key, info in keys.items()
        ]
        yield table(["Key", "Value", "Default", "Meaning"], rows)


def section_titles() -> dict[type[Section], str]:
    """Return a heading for each section, from the shortest dotted key that leads to it."""
    paths: dict[type[Section], tuple[str, ...]] = {Recipe: ()}
    for section in (waiting := [Recipe]):
        for key, info in section.model_fields.items():
            # A source's own `filters` are described with those of the corpus.
            is_elsewhere = section is Source and key == "filters"
            if (inner := section_in(info.annotation)) and inner not in paths and not is_elsewhere:
                paths[inner] = (*paths[section], key)
                waiting.append(inner)
    order = [None, *Recipe.model_fields]
    listed = sorted(paths.items(), key=lambda item: order.index(next(iter(item[1]), None)))
    return {s: f"Keys of `{'.'.join(path)}`" if path else "Keys of a recipe" for s, path in listed}


def values_of(info: FieldInfo, links: Mapping[Any, str]) -> str:
    bounds = [
        f"{word} {getattr(item, name):,}"
        for item in info.metadata
        for name, word in BOUNDS.items()
        if hasattr(item, name)
    ]
    return " ".join([type_of(info.annotation, links).removesuffix(" or null"), *bounds])


def default_of(info: FieldInfo) -> str:
    if info.is_required():
        return "required"
    value = info.default
    if info.default_factory or value in (None, ()) or isinstance(value, BaseModel):
        return ""
    shown = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return f"`{shown}`" if len(shown) < 40 else "a built-in list"


def commands() -> Iterator[str]:
    group: Any = get_command(make_app())
    root = group.make_context("tokenmill", [], resilient_parsing=True)
    shared = {p.opts[0]: flag_row(p, root) for p in group.commands["run"].params}
    yield table(["Shared flag", "Meaning"], [shared[flag] for flag in SHARED_FLAGS])
    for name, command in group.commands.items():
        yield f"### `tokenmill {name}`"
        yield command.help
        rows = {parameter.opts[0]: flag_row(parameter, root) for parameter in command.params}
        common = [flag for flag in SHARED_FLAGS if rows.get(flag) == shared[flag]]
        if own := [row for flag, row in rows.items() if flag not in common]:
            yield table(["Argument or flag", "Meaning"], own)
        notes = [f"Shared flags: {', '.join(f'`{flag}`' for flag in common)}."] if common else []
        if results := results_of(COMMANDS[name]):
            notes.append(f"JSON: {' or '.join(map(result_link, results))}.")
        yield " ".join(notes)


def flag_row(parameter: Any, context: Any) -> list[str]:
    """Return a flag and its meaning, as `--help` shows them."""
    flag, meaning = parameter.get_help_record(context)
    flag = parameter.metavar if parameter.param_type_name == "argument" else flag
    return [f"`{flag}`", " ".join(re.sub(r"\[([^][]+)\]$", r"(\1)", meaning).split())]


def results_of(command: object) -> Sequence[type]:
    """Return the classes that a command returns, which its file imports only for type checkers."""
    if not isinstance(command, Command):
        return ()
    names: dict[str, Any] = {}
    for node in ast.parse(Path(inspect.getfile(command.function)).read_text("utf-8")).body:
        if isinstance(node, ast.If):
            exec(compile(ast.Module(node.body, []), "<imports>", "exec"), names)
    returned = get_type_hints(command.function, localns=names)["return"]
    return get_args(returned) or [returned]


def json_fields() -> Iterator[str]:
    models: dict[type, dict[str, Any]] = {}

    def collect(annotation: Any) -> None:
        if annotation not in list(models) and (fields := fields_of(annotation)):
            models[annotation] = fields
            for inner in fields.values():
                collect(inner)
        for inner in get_args(annotation):
            collect(inner)

    for command in COMMANDS.values():
        for result in results_of(command):
            collect(result)
    links = {model: result_link(model) for model in models}
    for model, fields in models.items():
        yield f"### `{model.__name__}` fields"
        docstrings = field_docstrings(model)
        computed = getattr(model, "model_computed_fields", {})
        docstrings = {name: info.description or "" for name, info in computed.items()} | docstrings
        rows = [
            [f"`{name}`", type_of(annotation, links), first_paragraph(docstrings.get(name, ""))]
            for name, annotation in fields.items()
        ]
        yield table(["Field", "Value", "Meaning"], rows)


def fields_of(model: Any) -> dict[str, Any]:
    """Return the type of each field that JSON has for a class. Empty if it is no JSON object."""
    if not isinstance(model, type) or get_origin(model):
        return {}
    if issubclass(model, BaseModel):
        fields = {name: f.annotation for name, f in model.model_fields.items() if not f.exclude}
        return fields | {name: f.return_type for name, f in model.model_computed_fields.items()}
    return get_type_hints(model) if is_dataclass(model) or issubclass(model, dict) else {}


def type_of(annotation: Any, links: Mapping[Any, str]) -> str:
    """Describe a type in the words of YAML and JSON."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return type_of(arguments[0], links)
    if origin in (Union, UnionType):
        return " or ".join(dict.fromkeys(type_of(member, links) for member in arguments))
    if origin is Literal:
        return ", ".join(f"`{json.dumps(v) if isinstance(v, bool) else v}`" for v in arguments)
    if origin in (dict, Mapping):
        keys = "names" if get_origin(arguments[0]) is not Literal else type_of(arguments[0], links)
        return f"mapping of {keys} to {type_of(arguments[1], links)}"
    if origin in (list, tuple, Sequence):
        return f"list of {type_of(arguments[0], links)}"
    is_row = isinstance(annotation, type) and issubclass(annotation, tuple)
    if is_row and hasattr(annotation, "_fields"):
        return f"list: {', '.join(annotation._fields)}"
    return {**TYPE_NAMES, **links}.get(annotation, "any value")


def result_link(model: type) -> str:
    return link(f"`{model.__name__}`", f"{model.__name__} fields")


def link(text: str, heading: str) -> str:
    anchor = re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")
    return f"[{text}](#{anchor})"


def first_paragraph(docstring: str) -> str:
    return " ".join(docstring.split("\n\n")[0].split())


def table(titles: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return Table(list(map(Column, titles)), rows).markdown(escape=cell)


def cell(text: str) -> str:
    """Escape what would end a cell or start a tag. A code span with a bar is written as HTML."""

    def escaped(part: re.Match[str]) -> str:
        if part[0].startswith("`") and "|" not in part[0]:
            return part[0]
        plain = part[0].strip("`").replace("<", "&lt;").replace("|", "&#124;")
        return f"<code>{plain}</code>" if part[0].startswith("`") else plain

    return re.sub(r"`[^`]+`|[<|]", escaped, text)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
