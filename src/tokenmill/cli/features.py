"""Commands that make fine-tuning examples."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from tokenmill.cli import options
from tokenmill.cli.command import run_command

if TYPE_CHECKING:
    from tokenmill.core.results import JobResult


def features(
    inputs: options.Inputs,
    tokenizer: Annotated[str, Option(help=options.TOKENIZER_HELP)],
    format_: Annotated[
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

    def work() -> "JobResult":
        from tokenmill.pipeline.commands import CommandOptions, features_to_folder
        from tokenmill.recipe.parser import recipe_from_flags

        section = {
            "sources": [{"path": path} for path in dict.fromkeys(inputs)],
            "format": format_,
            "max_seq_length": max_seq_length,
            "max_knowledge_length": max_knowledge_length,
            "max_target_length": max_target_length,
            "knowledge_window": knowledge_window,
            "no_answer_text": no_answer_text,
            "holdout": holdout,
        }
        recipe = recipe_from_flags({"tokenizer": {"load": tokenizer}, "features": section})
        return features_to_folder(recipe, out, CommandOptions(store, workers, engine))

    run_command(work, as_json=as_json, debug=debug)


COMMANDS = (features,)
