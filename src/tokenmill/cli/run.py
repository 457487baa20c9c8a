"""`tokenmill run`."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from tokenmill.cli import options
from tokenmill.cli.running import carry_out
from tokenmill.core.errors import InputError

if TYPE_CHECKING:
    from tokenmill.pipeline.release import RunResult
    from tokenmill.recipe import Stage


def run(
    recipe: Annotated[Path, Argument(metavar="RECIPE", help="A YAML recipe.")],
    assignments: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Override a key. Releases as NAME-trial."),
    ] = None,
    force: Annotated[
        list[str] | None,
        Option(
            metavar="STAGE",
            help="Build a stage again: ingest, tokenizer, evaluate, encode, all, ...",
        ),
    ] = None,
    no_prefect: Annotated[bool, Option("--no-prefect", help="The same steps, untracked.")] = False,
    engine: options.Engine = "auto",
    store: options.StoreFlag = None,
    workers: options.Workers = None,
    cluster: options.Cluster = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Build what a recipe asks for, redoing only what changed."""

    def work() -> "RunResult":
        started = time.monotonic()
        from tokenmill.deployments.local import run_locally
        from tokenmill.execution.worker_options import choose_workers
        from tokenmill.execution.workspace import Workspace
        from tokenmill.recipe import Recipe
        from tokenmill.recipe.parser import parse_assignments
        from tokenmill.store import find_store

        stages = _stages(force or [])
        read = Recipe.from_file(recipe).with_overrides(parse_assignments(assignments or []))
        found = find_store(store, read.folder)
        chosen = choose_workers(found, workers, cluster)
        context = Workspace(read, found, engine, stages, workers=chosen, started=started)
        return run_locally(context, stages, workers, cluster, prefect=not no_prefect)

    carry_out(work, as_json=as_json, debug=debug)


def _stages(names: list[str]) -> "list[Stage]":
    from typing import get_args

    from tokenmill.recipe import Stage

    known: tuple[Stage, ...] = get_args(Stage)
    for name in names:
        if name not in (*known, "all"):
            raise InputError(
                f"--force {name}: no such stage. Name one of {', '.join(known)} or all."
            )
    return [stage for stage in known if stage in names or "all" in names]


COMMANDS = (run,)
