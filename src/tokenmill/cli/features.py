"""Commands that make fine-tuning examples."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from tokenmill.cli import options
from tokenmill.cli.running import carry_out

if TYPE_CHECKING:
    from tokenmill.core.results import Work


def features(
    inputs: options.Inputs,
    tokenizer: Annotated[str, Option(help=options.TOKENIZER_HELP)],
    form: Annotated[
        Literal["t5style", "squad", "dialog"],
        Option("--format", help="t5style and squad take questions, and dialog takes dialogues."),
    ],
    out: Annotated[Path, Option(metavar="DIR", help="Gets the shards and their tokenizer.")],
    max_seq_length: Annotated[int, Option(help="The most tokens in an input.")] = 512,
    max_knowledge_length: Annotated[
        int, Option(help="Characters of the passage for t5style; tokens for dialog.")
    ] = 128,
    max_target_length: Annotated[int, Option(help="The most tokens in a label.")] = 128,
    knowledge_window: Annotated[
        Literal["head", "answer"],
        Option(help="Keep the start of a long passage, or a part that holds the answer."),
    ] = "head",
    no_answer_text: Annotated[
        str, Option(help="The label of a question that has no answer.")
    ] = "unanswerable",
    holdout: Annotated[
        float, Option(help="The share of passages or dialogues in the validation split.")
    ] = 0,
    engine: options.Engine = "auto",
    store: options.StoreFlag = None,
    workers: options.Workers = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Turn questions or dialogues into `input_ids` and `labels` for a T5-style model."""

    def work() -> "Work":
        from tokenmill.pipeline.features import features
        from tokenmill.pipeline.place import Place, recipe_from_flags

        section = {
            "sources": [{"path": path} for path in dict.fromkeys(inputs)],
            "format": form,
            "max_seq_length": max_seq_length,
            "max_knowledge_length": max_knowledge_length,
            "max_target_length": max_target_length,
            "knowledge_window": knowledge_window,
            "no_answer_text": no_answer_text,
            "holdout": holdout,
        }
        recipe = recipe_from_flags({"tokenizer": {"load": tokenizer}, "features": section})
        return features(recipe, out, Place(store, workers), engine)

    carry_out(work, as_json=as_json, debug=debug)


COMMANDS = (features,)
