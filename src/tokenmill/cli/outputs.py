"""Commands that take a release out of the store."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from tokenmill.cli import options
from tokenmill.cli.command import run_command
from tokenmill.cli.store import Release

if TYPE_CHECKING:
    from tokenmill.core.results import Result


def get(
    release: Release,
    out: Annotated[str, Option(metavar="FOLDER", help="Your own files there are never replaced.")],
    store: options.StoreFlag = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Write a release into a folder: tokenizer/, report.html, shards/ and a README."""

    def work() -> "Result":
        from tokenmill.pipeline.outputs.folder import get_release

        return get_release(release, out, store=store)

    run_command(work, as_json=as_json, debug=debug)


COMMANDS = (get,)
