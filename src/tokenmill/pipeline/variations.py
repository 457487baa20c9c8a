"""The keys and values of a sweep's `--vary`: reading them, and writing them back as `--set`."""

import difflib
import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

from pydantic import TypeAdapter, ValidationError

from tokenmill.core.errors import InputError
from tokenmill.core.urls import redact_urls
from tokenmill.recipe import Recipe, TokenizerSettings
from tokenmill.recipe.parser import parse_assignments
from tokenmill.recipe.tokenizer import MAX_VOCAB_SIZE

Vary: TypeAlias = Sequence[str] | Mapping[str, Sequence[Any]]
"""Texts such as `temperature=1,2`, or the values of each key."""

_SMALLEST_SIZE = 500
"""Below this, the bytes and the special tokens leave little to learn."""
_WEIGHT = re.compile(r"sources\..+\.weight")
_PART = re.compile(r"""(?<![^,\s\[{])(?:"(?:\\.|[^"\\])*"|'(?:''|[^'])*')|\\.|.""", re.DOTALL)
"""A quoted value, an escaped character, or any other character."""
_NOT_SWEPT = {
    "load": "a loaded tokenizer is not trained. List them in evaluate.compare",
    "freeze": "a sweep makes no release, so it keeps no tokenizer. Leave it out",
}


class Grid(NamedTuple):
    """What a sweep crosses, without repeats."""

    kinds: list[str]
    sizes: list[int]
    new_tokens: list[int]
    variations: dict[str, list[object]]

    @classmethod
    def of(
        cls, kinds: Sequence[str], sizes: Sequence[int], new_tokens: Sequence[int], vary: Vary
    ) -> "Grid":
        """Read `vary`. A key of it that has a flag of its own counts as that flag."""
        variations = read_variations(vary)

        def axis(key: str, given: Sequence[Any]) -> list[Any]:
            values = variations.pop(f"tokenizer.{key}", [])
            if values and given:
                flag = f"--{key.replace('_', '-')}"
                raise InputError(f"--vary {key}: is given twice, also as {flag}. Keep one.")
            for value in values:
                if type(value) is not (str if key == "kind" else int):
                    expected = "a kind, such as bpe" if key == "kind" else "a size, such as 8000"
                    raise InputError(f'--vary {key}: "{as_text(value)}" is not {expected}.')
            return list(dict.fromkeys(values or given))

        numbers = sorted(axis("vocab_size", sizes)), sorted(axis("new_tokens", new_tokens))
        return cls(axis("kind", kinds), *numbers, variations)


def sizes_around(settings: TokenizerSettings) -> Grid:
    """Return the sweep for a form that was left empty: the recipe's size, half of it and twice."""
    if settings.extend and (new := settings.new_tokens):
        return Grid([], [], [max(new // 2, 1), new, min(new * 2, MAX_VOCAB_SIZE)], {})
    size = settings.vocab_size
    smaller = [size // 2] * (size // 2 >= _SMALLEST_SIZE)
    larger = [size * 2] * (size * 2 <= MAX_VOCAB_SIZE and not settings.prune)
    return Grid([], [*smaller, size, *larger], [], {})


def read_variations(vary: Vary) -> dict[str, list[object]]:
    """Return the values of each key, without repeats. Keys are as `--set` takes them."""
    pairs = vary.items() if isinstance(vary, Mapping) else map(_parse, vary)
    variations: dict[str, list[object]] = {}
    for name, values in pairs:
        key = _full_key(name)
        if key in variations:
            raise InputError(f"--vary {name}: is given twice. List all its values in one place.")
        if isinstance(values, str) or not values:
            raise InputError(f"--vary {name}: needs a list of values, as in temperature=1,2,4.")
        typed = (_typed(key, value) for value in values)
        variations[key] = list({as_text(value): value for value in typed}.values())
    return variations


def short_key(key: str) -> str:
    return key.removeprefix("tokenizer.")


def as_text(value: object) -> str:
    """Return the text that `--set` reads as this value."""
    if isinstance(value, str) and value not in ("", "null") and value[0] not in "[{\"'":
        return value
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text.removesuffix(".0") if isinstance(value, float) else text


def as_flags(overrides: Mapping[str, object]) -> str:
    """Return the `--set` flags for the overrides, quoted for a shell."""
    return " ".join(f"--set {shlex.quote(f'{k}={as_text(v)}')}" for k, v in overrides.items())


def command_for(recipe: Recipe, overrides: Mapping[str, object], store: str) -> str:
    """Return what runs the recipe with these overrides. With no recipe file, that is Python."""
    file, earlier = recipe.as_written
    if file is None:
        return f"tokenmill.run(recipe, {redact_urls(dict(overrides))!r}, store={store!r})"
    flags = as_flags({key: redact_urls(value) for key, value in {**earlier, **overrides}.items()})
    return f"tokenmill run {shlex.quote(str(file))} {flags} --store {shlex.quote(store)}"


def _parse(flag: str) -> tuple[str, list[object]]:
    name, _, listed = flag.partition("=")
    texts = [text.strip() for text in _split(flag, listed)]
    if not (name.strip() and all(texts)):
        raise InputError(
            f"--vary {flag}: write KEY=A,B,C, as in temperature=1,2,4. null leaves a key unset."
        )
    try:
        return name.strip(), [parse_assignments([f"{name}={t}"])[name.strip()] for t in texts]
    except InputError as error:
        cause = str(error).replace("--set", "--vary", 1)
        raise InputError(f"{cause} Put quotes around text that starts with a bracket.") from None


def _split(flag: str, listed: str) -> Iterator[str]:
    """Split at the commas outside brackets and quotes, so that a pattern's {1,3} stays whole."""
    start = depth = 0
    for part in _PART.finditer(listed):
        depth += (part[0] in ("(", "[", "{")) - (part[0] in (")", "]", "}"))
        if part[0] == "," and not depth:
            yield listed[start : part.start()]
            start = part.end()
    if depth:
        raise InputError(f"--vary {flag}: its brackets do not match. Put each value in quotes.")
    yield listed[start:]


def _full_key(name: str) -> str:
    if _WEIGHT.fullmatch(name):
        return name
    key = short_key(name).replace("-", "_")
    if key in _NOT_SWEPT:
        raise InputError(f"--vary {name}: {_NOT_SWEPT[key]}.")
    known = [field for field in TokenizerSettings.model_fields if field not in _NOT_SWEPT]
    if key not in known:
        near = difflib.get_close_matches(key, known, 1, 0.75)
        hint = f'Did you mean "{near[0]}"?' if near else f"Choose from {', '.join(known)}."
        raise InputError(
            f"--vary {name}: is not a key of tokenizer, or sources.NAME.weight. {hint}"
        )
    return f"tokenizer.{key}"


def _typed(key: str, value: object) -> object:
    """Turn text into the key's number or truth value. The recipe says what is wrong with others."""
    field = TokenizerSettings.model_fields.get(short_key(key))
    annotation: Any = field.annotation if field else float
    if isinstance(value, str):
        with suppress(ValidationError):
            typed = TypeAdapter(annotation).validate_python(value)
            return typed if isinstance(typed, int | float) else value
    return value
