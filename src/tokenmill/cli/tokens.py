"""Commands that make and read token shards."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from tokenmill.cli import options
from tokenmill.cli.running import carry_out

if TYPE_CHECKING:
    from tokenmill.summary import Work


def encode(
    inputs: options.Inputs,
    tokenizer: Annotated[str, Option(help=options.TOKENIZER_HELP)],
    out: Annotated[Path | None, Option(metavar="F.npz", help="Default: <INPUT>_ids.npz.")] = None,
    append_eod: Annotated[bool, Option(help="End each document with the EOD token.")] = True,
    prepend_bos: Annotated[bool, Option(help="Start each document with the BOS token.")] = False,
    eod_token: Annotated[str | None, Option(help="Default: the EOS, else the SEP.")] = None,
    allowed_special: Annotated[
        list[str] | None,
        Option(metavar="TOKEN", help="A special token that becomes its id where text spells it."),
    ] = None,
    collapse_whitespace: options.Collapse = False,
    engine: options.Engine = "auto",
    unit: options.UnitFlag = None,
    text_field: options.TextField = "text",
    store: options.StoreFlag = None,
    workers: options.Workers = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Encode all of the input into one npz, with the arrays `ids` and `lens`."""

    def work() -> "Work":
        from tokenmill.jobs.encode import encode
        from tokenmill.jobs.place import Place, recipe_from_flags

        sections = {
            "sources": {"path": inputs, "unit": unit, "text_field": text_field},
            "corpus": {"holdout": 0, "collapse_whitespace": collapse_whitespace},
            "tokenizer": {"load": tokenizer},
            "encode": {
                "append_eod": append_eod,
                "prepend_bos": prepend_bos,
                "eod_token": eod_token,
                "allowed_special": allowed_special or [],
            },
        }
        recipe = recipe_from_flags(sections)
        return encode(recipe, out, Place(store, workers), engine)

    carry_out(work, as_json=as_json, debug=debug)


COMMANDS = (encode,)
