"""Commands that make tokenizers, judge them, fit a model to one, and write it for llama.cpp."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from tokenmill.cli import flags
from tokenmill.cli.command import Command, Commands, early_workers
from tokenmill.cli.flags import FlagsOf, Keys

if TYPE_CHECKING:
    from tokenmill.checks.findings import AuditResult, ParityResult
    from tokenmill.models.adapt import AdaptResult
    from tokenmill.models.gguf import GgufResult
    from tokenmill.pipeline.commands import TrainResult
    from tokenmill.pipeline.comparison import EvaluateResult

_NOT_FOR_TRAIN = "load freeze temperature balance balance_sets add_tokens add_special_tokens"

SomeInputs = Annotated[
    list[str] | None,
    Argument(metavar="[INPUT...]", help="Files, folders or globs. Default: built-in test strings."),
]


def train(
    inputs: flags.Inputs,
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write the tokenizer to.")],
    tokenizer: Annotated[Keys, FlagsOf("TokenizerSettings", without=_NOT_FOR_TRAIN)],
    corpus: Annotated[Keys, FlagsOf("CorpusSettings", only="collapse_whitespace")],
    reading: flags.Reading,
    store: flags.Store = None,
    workers: flags.Workers = None,
) -> "TrainResult":
    """Train, extend or prune a tokenizer with nothing held out. DIR loads with AutoTokenizer."""
    with early_workers(workers, inputs) as pool:
        from tokenmill.execution.workspace import CommandOptions
        from tokenmill.pipeline.commands import train_to_folder
        from tokenmill.recipe.recipe import recipe_from_flags

        recipe = recipe_from_flags(
            {
                "sources": {"path": inputs, **reading},
                "corpus": {"holdout": 0, **corpus},
                "tokenizer": tokenizer,
            }
        )
        return train_to_folder(recipe, out, CommandOptions(store, pool))


def adapt(
    model: Annotated[
        str, Argument(metavar="MODEL", help="A Hub id or a folder, with safetensors weights.")
    ],
    tokenizer: Annotated[
        str,
        Option(
            "--tokenizer",
            metavar="TOKENIZER",
            help=f"The model's own, extended or pruned. {flags.TOKENIZER_HELP}",
        ),
    ],
    out: Annotated[Path, Option(metavar="DIR", help="A new or empty folder.")],
    store: flags.Store = None,
) -> "AdaptResult":
    """Write MODEL with embeddings for an extended or pruned tokenizer. Needs the extra `torch`."""
    from tokenmill.models.adapt import write_adapted

    return write_adapted(model, tokenizer, out, store)


def gguf(
    tokenizer: Annotated[
        str, Argument(metavar="TOKENIZER|MODEL", help=f"{flags.TOKENIZER_HELP} Or a model.")
    ],
    inputs: SomeInputs = None,
    *,
    out: Annotated[Path, Option(metavar="FILE", help="The GGUF to write.")],
    llama_cpp: Annotated[
        Path | None,
        Option(metavar="DIR", help="llama.cpp's source, whose converter writes MODEL's weights."),
    ] = None,
    bare: flags.BareFile,
    reading: flags.Reading,
    store: flags.Store = None,
    workers: flags.Workers = None,
) -> "GgufResult":
    """Write a tokenizer or a model for llama.cpp, if llama-tokenize gives its ids on each INPUT."""
    with early_workers(workers, inputs or ()) as pool:
        from tokenmill.execution.workspace import CommandOptions, start_command
        from tokenmill.models.gguf import write_gguf
        from tokenmill.recipe.recipe import recipe_from_flags

        sets = [{"path": path, **reading} for path in dict.fromkeys(inputs or ())]
        recipe = recipe_from_flags(
            {
                "sources": sets or "unread",  # A recipe without sources is not valid.
                "tokenizer": {"load": tokenizer, **bare},
                "evaluate": {"sets": sets},
            }
        )
        with start_command(recipe, CommandOptions(store, pool)) as run:
            return write_gguf(run, recipe, out, llama_cpp)


def evaluate(
    inputs: flags.Inputs,
    tokenizer: Annotated[list[str], Option(help=f"{flags.TOKENIZER_HELP} May be repeated.")],
    *,
    report: Annotated[Path | None, Option(metavar="FILE", help="Write an HTML report.")] = None,
    parallel: Annotated[
        bool, Option("--parallel", help="The sets are translations: add premiums and their Gini.")
    ] = False,
    settings: Annotated[Keys, FlagsOf("EvaluateSettings", without="sets compare require")],
    bare: flags.BareFile,
    reading: flags.Reading,
    store: flags.Store = None,
    workers: flags.Workers = None,
) -> "EvaluateResult":
    """Score tokenizers. Each INPUT is a set."""
    with early_workers(workers, inputs) as pool:
        from tokenmill.execution.workspace import CommandOptions, start_command
        from tokenmill.pipeline.comparison import score_on_sets
        from tokenmill.recipe.recipe import recipe_from_flags

        sources = [{"path": path, **reading} for path in dict.fromkeys(inputs)]
        sets = [{**source, "parallel": parallel} for source in sources]
        recipe = recipe_from_flags(
            {
                "sources": sources,
                "corpus": {"holdout": 0},
                "tokenizer": {"load": tokenizer[0], **bare},
                "evaluate": {"sets": sets, "compare": tokenizer, **settings},
            }
        )
        with start_command(recipe, CommandOptions(store, pool)) as run:
            return score_on_sets(run, recipe, report)


def parity(
    tokenizer: flags.Tokenizer,
    inputs: SomeInputs = None,
    *,
    against: Annotated[
        str | None, Option(metavar="T2", help="Compare with this tokenizer instead.")
    ] = None,
    show: Annotated[int, Option(metavar="N", min=0, help="List this many differences.")] = 0,
    bare: flags.BareFile,
    reading: flags.Reading,
    store: flags.Store = None,
    workers: flags.Workers = None,
) -> "ParityResult":
    """Run a tokenizer through several implementations. Exits 1 where ids differ."""
    with early_workers(workers, inputs or ()) as pool:
        from tokenmill.checks.parity import check_parity, parity_recipe
        from tokenmill.execution.workspace import CommandOptions, start_command

        recipe = parity_recipe(tokenizer, against, {"path": inputs, **reading}, bare)
        with start_command(recipe, CommandOptions(store, pool)) as run:
            return check_parity(run, recipe, show)


def audit(
    tokenizer: Annotated[str, Argument(metavar="TOKENIZER", help=flags.TOKENIZER_HELP)],
    inputs: SomeInputs = None,
    *,
    bare: flags.BareFile,
    reading: flags.Reading,
    store: flags.Store = None,
    workers: flags.Workers = None,
) -> "AuditResult":
    """Find a tokenizer's faults, each with examples and the fix. Exits 1 on an error."""
    with early_workers(workers, inputs or ()) as pool:
        from tokenmill.checks.audit import audit_tokenizer
        from tokenmill.checks.parity import parity_recipe
        from tokenmill.execution.workspace import CommandOptions, start_command

        recipe = parity_recipe(tokenizer, None, {"path": inputs, **reading}, bare)
        with start_command(recipe, CommandOptions(store, pool)) as run:
            return audit_tokenizer(run, recipe)


COMMANDS: Commands = (
    Command(train, quick_exit=True),
    Command(adapt, quick_exit=True),
    Command(gguf, quick_exit=True),
    Command(evaluate, quick_exit=True),
    Command(parity, failed=lambda result: result.ids_differ, quick_exit=True),
    Command(audit, failed=lambda result: result.errors, quick_exit=True),
)
