"""The `tokenmill` command. Each command imports what it needs, so that `--help` is quick."""

import gc
import sys
from typing import Annotated

import typer

import tokenmill
from tokenmill.cli import (
    audit,
    deployments,
    evaluation,
    features,
    models,
    outputs,
    recipes,
    store,
    tokenizers,
    tokens,
)
from tokenmill.cli.command import own_process

app = typer.Typer(
    help="From raw text to a tokenizer, its scores and token shards.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _group in (
    recipes,
    outputs,
    tokenizers,
    models,
    evaluation,
    audit,
    tokens,
    features,
    store,
    deployments,
):
    for _command in _group.COMMANDS:
        app.command()(_command)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"tokenmill {tokenmill.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    gc.set_threshold(100_000)  # At Python's 700, collecting takes a fifth of the time of importing.
    own_process.set()
    # Typer would first build the flags of every command.
    asked = [
        c for c in app.registered_commands if c.callback and [c.callback.__name__] == sys.argv[1:2]
    ]
    app.registered_commands = asked or app.registered_commands
    app(prog_name="tokenmill")
