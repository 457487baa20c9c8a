"""`tokenmill train`, `encode` and `evaluate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from tokenmill.cli import options
from tokenmill.cli.running import carry_out

if TYPE_CHECKING:
    from pydantic import BaseModel


def train(
    inputs: options.Inputs,
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write the tokenizer to.")],
    vocab_size: Annotated[int, Option(help="Pieces in all, special tokens included.")] = 32_000,
    kind: Annotated[str, Option(help="The kind of tokenizer: bpe.")] = "bpe",
    pattern: Annotated[str, Option(help="How text is split: o200k or gpt2.")] = "o200k",
    collapse_whitespace: options.Collapse = False,
    unit: options.UnitFlag = None,
    text_field: options.TextField = "text",
    store: options.StoreFlag = None,
    workers: options.Workers = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Train a tokenizer on all of the input. DIR loads with AutoTokenizer."""

    def work() -> "BaseModel":
        from tokenmill import one_shot

        sections = {
            "sources": {"path": inputs, "unit": unit, "text_field": text_field},
            "corpus": {"holdout": 0, "collapse_whitespace": collapse_whitespace},
            "tokenizer": {"kind": kind, "vocab_size": vocab_size, "pattern": pattern},
        }
        recipe = one_shot.recipe_from_flags(sections)
        return one_shot.train(recipe, out, one_shot.Place(store, workers))

    carry_out(work, as_json=as_json, debug=debug)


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

    def work() -> "BaseModel":
        from tokenmill import one_shot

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
        recipe = one_shot.recipe_from_flags(sections)
        return one_shot.encode(recipe, out, one_shot.Place(store, workers), engine)

    carry_out(work, as_json=as_json, debug=debug)


def evaluate(
    inputs: options.Inputs,
    tokenizer: Annotated[list[str], Option(help=f"{options.TOKENIZER_HELP} May be repeated.")],
    unit: options.UnitFlag = None,
    text_field: options.TextField = "text",
    store: options.StoreFlag = None,
    workers: options.Workers = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Score tokenizers. Each INPUT is a set."""

    def work() -> "BaseModel":
        from tokenmill import one_shot

        sections = {
            "sources": [{"path": path, "unit": unit, "text_field": text_field} for path in inputs],
            "tokenizer": {"load": tokenizer[0]},
            "evaluate": {"compare": tokenizer[1:]},
        }
        return one_shot.evaluate(
            one_shot.recipe_from_flags(sections), one_shot.Place(store, workers)
        )

    carry_out(work, as_json=as_json, debug=debug)
