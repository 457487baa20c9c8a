"""What a sweep tries: its grid of settings, `--vary`, and the candidates that they give."""

import difflib
import json
import math
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import product
from typing import Any, NamedTuple, TypeAlias

from pydantic import Field, TypeAdapter, ValidationError

from tokenmill.core.errors import InputError
from tokenmill.core.registry import KINDS
from tokenmill.core.urls import redact_urls
from tokenmill.evaluation.model_cost import ModelCost
from tokenmill.recipe import Recipe, TokenizerSettings
from tokenmill.recipe.kinds import OPTIONS, get_kind
from tokenmill.recipe.plain_yaml import parse_assignments
from tokenmill.recipe.tokenizer import ADAPT_KEYS, BALANCE_KEYS, BALANCED_KIND, MAX_VOCAB_SIZE
from tokenmill.store import Address

Vary: TypeAlias = Sequence[str] | Mapping[str, Sequence[Any]]
"""Texts such as `temperature=1,2`, or the values of each key."""

MAX_CANDIDATES = 200
_SMALLEST_SIZE = 500
"""In a smaller vocabulary, the bytes and the special tokens leave little to learn."""
_WEIGHT = re.compile(r"sources\..+\.weight")
_PART = re.compile(r"""(?<![^,\s\[{])(?:"(?:\\.|[^"\\])*"|'(?:''|[^'])*')|\\.|.""", re.DOTALL)
"""A quoted value, an escaped character, or any other character."""
_NOT_SWEPT = {
    "load": "a loaded tokenizer is not trained. List them in evaluate.compare",
    "freeze": "a sweep makes no release, so it keeps no tokenizer. Leave it out",
}


class Grid(NamedTuple):
    """The distinct values of each setting that the sweep varies."""

    kinds: list[str]
    sizes: list[int]
    new_tokens: list[int]
    variations: dict[str, list[object]]

    @classmethod
    def of(
        cls, kinds: Sequence[str], sizes: Sequence[int], new_tokens: Sequence[int], vary: Vary
    ) -> "Grid":
        """Return the grid of the flags. `--vary kind=A,B` is the same as `--kind A,B`."""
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


class Candidate(ModelCost):
    """One kind at one size, with one value of each varied key, and what it costs the model."""

    label: str
    """Its name, which its scores have as `tokenizer`."""
    kind: str
    vocab_size: int
    """The size that was asked for. Its scores have the size that it reached."""
    overrides: dict[str, object]
    """The values for `--set` that make a run of the recipe use it. None removes a key."""
    new_tokens: int | None = None
    varied: dict[str, object] = Field(default_factory=dict)
    """The overrides that come from `--vary`."""
    version: str | None = None
    path: Address | None = None
    error: str | None = None
    """Why it could not be trained or scored."""
    failed_gates: list[str] = Field(default_factory=list)
    """The bounds of `evaluate.require` that it misses."""
    command: str | None = None
    """The command that runs the recipe with it."""


def sizes_around(settings: TokenizerSettings) -> Grid:
    """Return the sweep for a form that was left empty: the recipe's size, half of it and twice."""
    if settings.extend and (new := settings.new_tokens):
        return Grid([], [], [max(new // 2, 1), new, min(new * 2, MAX_VOCAB_SIZE)], {})
    size = settings.vocab_size
    smaller = [size // 2] * (size // 2 >= _SMALLEST_SIZE)
    larger = [size * 2] * (size * 2 <= MAX_VOCAB_SIZE and not settings.prune)
    return Grid([], [*smaller, size, *larger], [], {})


def candidates_of(settings: TokenizerSettings, grid: Grid) -> Iterator[Candidate]:
    """Yield a candidate for each combination of the grid's values."""
    for kind in grid.kinds or [""]:
        unused = _unused_by(kind) if kind else []
        changes: dict[str, object] = {key: None for key in settings.given() if key in unused}
        changes |= {"kind": kind} if kind else {}
        own = {key: one for key, one in grid.variations.items() if short_key(key) not in unused}
        for size, new, values in product(
            grid.sizes or [settings.vocab_size],
            grid.new_tokens or [0 if kind else settings.new_tokens or 0],
            product(*own.values()),
        ):
            varied = dict(zip(own, values, strict=True))
            is_like = varied.get("tokenizer.like", settings.like)
            name = kind or ("like" if is_like else settings.trained_kind)
            label, sizes = f"{name}-{size}", {"vocab_size": size}
            if settings.base and not kind:
                names = [f"prune-{size}"] * bool(settings.prune) + [f"extend-{new}"] * bool(new)
                label = "-".join(names)
                sizes = (sizes if settings.prune else {}) | ({"new_tokens": new} if new else {})
            yield Candidate(
                label=with_values(label, varied),
                kind=name,
                vocab_size=size,
                new_tokens=new or None,
                varied=varied,
                overrides={f"tokenizer.{k}": v for k, v in (changes | sizes).items()} | varied,
            )


def _unused_by(kind: str) -> list[str]:
    """Return the keys that a new tokenizer of this kind does not take."""
    return [
        "load",
        "like",
        *ADAPT_KEYS,
        *(() if kind == BALANCED_KIND else BALANCE_KEYS),
        *(key for key in OPTIONS if key not in get_kind(kind).options),
    ]


def with_values(name: str, varied: Mapping[str, object]) -> str:
    """Return a name followed by the varied keys and their values."""
    return " ".join([name, *(f"{short_key(k)}={as_text(v)}" for k, v in varied.items())])


def recipes_of(recipe: Recipe, candidates: Iterable[Candidate]) -> dict[str, Recipe]:
    """Return each candidate's recipe, by label. One whose settings are not valid gets its error."""
    recipes = {}
    for candidate in candidates:
        try:  # A later run applies the overrides in the same way, and so finds the tokenizer.
            recipes[candidate.label] = recipe.with_overrides(candidate.overrides)
        except InputError as error:
            candidate.error = str(error).removeprefix("override: ")
    return recipes


def check_grid(
    recipe: Recipe,
    kinds: Sequence[str],
    sizes: Sequence[int],
    new_tokens: Sequence[int] = (),
    vary: Vary = (),
) -> Grid:
    """Return the grid of these kinds, sizes and settings, or raise InputError if it is invalid."""
    grid = Grid.of(kinds, sizes, new_tokens, vary)
    kinds, sizes, new_tokens, variations = grid
    if not recipe.sources:
        raise InputError(f"{recipe.name}: has no sources to train on. Add them.")
    if new_tokens and (kinds or not recipe.tokenizer.base):
        raise InputError(
            "--new-tokens: adds to an existing tokenizer, whose kind stays. Set tokenizer.extend "
            "in the recipe, and give no --kind."
        )
    if recipe.tokenizer.extend and not kinds and (sizes or not (new_tokens or variations)):
        raise InputError(
            f"{recipe.name}: extends a tokenizer, so its size follows from new_tokens. Give "
            "--new-tokens, as in 4000,8000,16000, and no --vocab-size."
        )
    if not any(grid):
        raise InputError("Nothing to sweep. Give --kind, --vocab-size or --vary.")
    if recipe.tokenizer.load and not kinds:
        raise InputError(f"{recipe.name}: loads its tokenizer. Give the kinds to train (--kind).")
    for kind in kinds:
        if kind not in KINDS:
            raise InputError(f'--kind: there is no "{kind}". Choose from {", ".join(KINDS)}.')
    for flag, numbers in (("--vocab-size", sizes), ("--new-tokens", new_tokens)):
        for size in numbers:
            if not 0 < size <= MAX_VOCAB_SIZE:
                raise InputError(f"{flag}: {size} is not from 1 to {MAX_VOCAB_SIZE:,}. Change it.")
    lengths = len(kinds), len(sizes), len(new_tokens), *map(len, variations.values())
    count = math.prod(filter(None, lengths))
    if count > MAX_CANDIDATES:
        raise InputError(
            f"A sweep of {count:,} is past the limit of {MAX_CANDIDATES}. Give fewer values."
        )
    if variations:
        _check_variations(recipe, grid)
    return grid


def _check_variations(recipe: Recipe, grid: Grid) -> None:
    """Raise InputError for a key or a value that no candidate can take."""
    candidates = list(candidates_of(recipe.tokenizer, grid))
    valid = recipes_of(recipe, candidates)
    for key, values in grid.variations.items():
        name = short_key(key)
        if not any(key in candidate.varied for candidate in candidates):
            raise InputError(
                f"--vary {name}: does not apply to {' or '.join(grid.kinds)}. Change --kind, or "
                "leave it out."
            )
        changes_base = name in ("extend", "prune") or (name == "like" and recipe.tokenizer.base)
        if changes_base and not (getattr(recipe.tokenizer, name) and all(values)):
            raise InputError(
                f"--vary {name}: the recipe must have that key, and each value must name a "
                f"tokenizer. Add --set {key}=TOKENIZER."
            )
    # A bad value fails all of its candidates. With no valid one at all, the first error says why.
    for candidate in candidates:
        for key, value in candidate.varied.items():
            if not any(
                other.label in valid and as_text(other.varied[key]) == as_text(value)
                for other in candidates
                if key in other.varied
            ):
                at_fault = {key: value} if valid else candidate.varied
                raise InputError(f"{with_values('--vary', at_fault)}: {candidate.error}")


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
