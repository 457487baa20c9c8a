"""Commands that make tokenizers."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from tokenmill.cli import options
from tokenmill.cli.running import carry_out

if TYPE_CHECKING:
    from tokenmill.summary import Work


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

    def work() -> "Work":
        from tokenmill.jobs.place import Place, recipe_from_flags
        from tokenmill.jobs.train import train

        sections = {
            "sources": {"path": inputs, "unit": unit, "text_field": text_field},
            "corpus": {"holdout": 0, "collapse_whitespace": collapse_whitespace},
            "tokenizer": {"kind": kind, "vocab_size": vocab_size, "pattern": pattern},
        }
        recipe = recipe_from_flags(sections)
        return train(recipe, out, Place(store, workers))

    carry_out(work, as_json=as_json, debug=debug)


COMMANDS = (train,)
