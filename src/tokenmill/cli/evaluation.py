"""Commands that judge tokenizers."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from tokenmill.cli import options
from tokenmill.cli.running import carry_out

if TYPE_CHECKING:
    from tokenmill.summary import Work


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

    def work() -> "Work":
        from tokenmill.jobs.evaluate import evaluate
        from tokenmill.jobs.place import Place, recipe_from_flags

        sets = [{"path": path, "unit": unit, "text_field": text_field} for path in inputs]
        sections = {
            "sources": sets,
            "tokenizer": {"load": tokenizer[0]},
            "evaluate": {"sets": sets, "compare": tokenizer},
        }
        return evaluate(recipe_from_flags(sections), Place(store, workers))

    carry_out(work, as_json=as_json, debug=debug)


COMMANDS = (evaluate,)
