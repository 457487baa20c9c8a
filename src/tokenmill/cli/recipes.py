"""Commands that write a recipe, or look at one without running it."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, echo

from tokenmill.cli import options
from tokenmill.cli.running import carry_out

if TYPE_CHECKING:
    from tokenmill.core.results import Result


def init(
    paths: Annotated[list[str], Argument(metavar="PATH...", help="Files, folders or globs.")],
    out: Annotated[Path, Option(metavar="FILE", help="The recipe to write.")] = Path("recipe.yaml"),
    name: Annotated[str | None, Option(help="The recipe's name. Default: from the paths.")] = None,
    store: Annotated[str | None, Option("--store", hidden=True)] = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Look at some data, and write a commented recipe for it."""

    def work() -> "Result":
        from tokenmill.pipeline.starter import write_starter

        return write_starter(paths, out, name)

    carry_out(work, as_json=as_json, debug=debug)


def status(
    recipe: Annotated[Path, Argument(metavar="RECIPE", help="A YAML recipe.")],
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a key, as in run.")
    ] = None,
    store: options.StoreFlag = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Say what a run would build, and why."""

    def work() -> "Result":
        from tokenmill.execution.workspace import Workspace
        from tokenmill.pipeline.status import status
        from tokenmill.recipe import Recipe
        from tokenmill.recipe.parser import parse_assignments
        from tokenmill.store import find_store

        read = Recipe.from_file(recipe).with_overrides(parse_assignments(assignments or []))
        return status(Workspace(read, find_store(store, read.folder)))

    carry_out(work, as_json=as_json, debug=debug)


def schema(
    store: Annotated[str | None, Option("--store", hidden=True)] = None,
    as_json: Annotated[bool, Option("--json", hidden=True)] = False,
) -> None:
    """Print the recipe's JSON Schema, for an editor."""
    from tokenmill.recipe.schema import recipe_schema

    echo(json.dumps(recipe_schema(), indent=2))


COMMANDS = (init, status, schema)
