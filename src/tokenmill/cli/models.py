"""The command that fits a model to a tokenizer."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from tokenmill.cli import options
from tokenmill.cli.command import run_command

if TYPE_CHECKING:
    from tokenmill.models.adapt import AdaptResult


def adapt(
    model: Annotated[
        str, Argument(metavar="MODEL", help="A Hub id or a folder, with safetensors weights.")
    ],
    tokenizer: Annotated[
        str,
        Option(
            "--tokenizer",
            metavar="TOKENIZER",
            help=f"The model's own, extended or pruned. {options.TOKENIZER_HELP}",
        ),
    ],
    out: Annotated[Path, Option(metavar="DIR", help="A new or empty folder.")],
    store: options.StoreFlag = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Write MODEL with embeddings for an extended or pruned tokenizer. Needs the extra `torch`."""

    def work() -> "AdaptResult":
        from tokenmill.models.adapt import write_adapted

        return write_adapted(model, tokenizer, out, store)

    run_command(work, as_json=as_json, debug=debug)


COMMANDS = (adapt,)
