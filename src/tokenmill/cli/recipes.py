"""Commands that write, check and run a recipe."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, echo

from tokenmill.cli import flags
from tokenmill.cli.command import Command, Commands
from tokenmill.core.errors import InputError
from tokenmill.core.registry import KINDS
from tokenmill.core.stages import FORCE_NAMES, STAGES

if TYPE_CHECKING:
    from tokenmill.pipeline.release import RunResult
    from tokenmill.pipeline.starter import Started
    from tokenmill.pipeline.status import Status
    from tokenmill.pipeline.sweep import SweepResult
    from tokenmill.recipe import Recipe

RecipeFile = Annotated[Path, Argument(metavar="RECIPE", help="A YAML recipe.")]
Assignments = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=VALUE",
        help="Override a dotted key. A run is then released as NAME-trial. May be repeated.",
    ),
]


def run(
    recipe: RecipeFile,
    assignments: Assignments = None,
    force: Annotated[
        list[str] | None,
        Option(metavar="STAGE", help=f"Build a stage again: {', '.join(STAGES)} or all."),
    ] = None,
    out: Annotated[
        str | None,
        Option(metavar="FOLDER", help="Keep the release here. Default: the recipe's out."),
    ] = None,
    no_prefect: flags.NoPrefect = False,
    engine: flags.Engine = "auto",
    store: flags.Store = None,
    workers: flags.Workers = None,
    cluster: flags.Cluster = None,
) -> "RunResult":
    """Build what a recipe asks for, redoing only what changed."""
    from tokenmill.launch import run_locally

    for name in force or ():
        if name not in FORCE_NAMES:
            raise InputError(
                f"--force {name}: no such stage. Name one of {', '.join(STAGES)} or all."
            )
    return run_locally(
        _read(recipe, assignments).with_out(out),
        prefect=not no_prefect,
        store=store,
        force=force,
        workers=workers,
        engine=engine,
        cluster=cluster,
    )


def init(
    paths: Annotated[list[str], Argument(metavar="PATH...", help="Files, folders or globs.")],
    out: Annotated[Path, Option(metavar="FILE", help="The recipe to write.")] = Path("recipe.yaml"),
    name: Annotated[str | None, Option(help="The recipe's name. Default: from the paths.")] = None,
) -> "Started":
    """Examine some data, and write a commented recipe for it."""
    from tokenmill.pipeline.starter import write_starter

    return write_starter(paths, out, name)


def status(
    recipe: RecipeFile, assignments: Assignments = None, store: flags.Store = None
) -> "Status":
    """Say what a run would build, and why."""
    from tokenmill.pipeline.status import status

    return status(_read(recipe, assignments), store)


def schema() -> None:
    """Print the recipe's JSON Schema, for an editor."""
    from tokenmill.recipe.recipe import recipe_schema

    echo(json.dumps(recipe_schema(), indent=2))


def sweep(
    recipe: RecipeFile,
    *,
    kind: Annotated[
        list[str] | None,
        Option(
            help=f"{', '.join(KINDS)}. Repeat it, or use commas. Default: the recipe's. The tokens "
            "of superbpe cross spaces, so a prompt that ends between words may end inside a "
            "token. Fertility can rank tokenizers wrongly for a model's loss."
        ),
    ] = None,
    vocab_size: Annotated[
        list[str] | None,
        Option(metavar="N", help="Repeat it, or use commas. Default: the recipe's."),
    ] = None,
    new_tokens: Annotated[
        list[str] | None,
        Option(metavar="N", help="For a recipe with extend. Repeat it, or use commas."),
    ] = None,
    vary: Annotated[
        list[str] | None,
        Option(
            metavar="KEY=A,B,C",
            help="Try each value of a key of tokenizer, such as temperature=1,2,4, or of "
            "sources.NAME.weight. Repeat it to cross several keys.",
        ),
    ] = None,
    model: Annotated[flags.Keys, flags.FlagsOf("ModelSettings")],
    assignments: Assignments = None,
    no_prefect: flags.NoPrefect = False,
    store: flags.Store = None,
    workers: flags.Workers = None,
    cluster: flags.Cluster = None,
) -> "SweepResult":
    """Train and score every kind, size and setting on a recipe's corpus. Exits 1 if any fails."""
    from tokenmill.launch import sweep_locally
    from tokenmill.recipe import ModelSettings

    sizes = [_size("--vocab-size", text) for text in _items(vocab_size)]
    numbers = [_size("--new-tokens", text) for text in _items(new_tokens)]
    return sweep_locally(
        _read(recipe, assignments),
        _items(kind),
        sizes,
        numbers,
        vary or [],
        model=ModelSettings.of(model),
        prefect=not no_prefect,
        store=store,
        workers=workers,
        cluster=cluster,
    )


def _read(path: Path, assignments: list[str] | None) -> "Recipe":
    """Return the recipe at `path`, with the overrides of its `--set` flags."""
    from tokenmill.recipe import Recipe
    from tokenmill.recipe.plain_yaml import parse_assignments

    return Recipe.from_file(path).with_overrides(parse_assignments(assignments or []))


def _items(texts: list[str] | None) -> list[str]:
    return [item for text in texts or () for item in text.replace(",", " ").split()]


def _size(flag: str, text: str) -> int:
    # 32,000 would otherwise be the sizes 32 and 0.
    if not (text.isascii() and text.isdigit()) or text.startswith("0") or len(text) > 9:
        raise InputError(f'{flag}: "{text}" is not a size. Write plain digits, as in 8000,16000.')
    return int(text)


COMMANDS: Commands = (
    Command(run),
    Command(init),
    Command(status),
    schema,
    Command(sweep, failed=lambda result: any(c.error for c in result.candidates)),
)
