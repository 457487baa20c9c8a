"""Commands that judge tokenizers."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from tokenmill.cli import options
from tokenmill.cli.running import carry_out
from tokenmill.cli.tokenizers import BareKind, BareLowercase

if TYPE_CHECKING:
    from tokenmill.core.results import Work
    from tokenmill.evaluation.parity.result import ParityResult


def evaluate(
    inputs: options.Inputs,
    tokenizer: Annotated[list[str], Option(help=f"{options.TOKENIZER_HELP} May be repeated.")],
    report: Annotated[Path | None, Option(metavar="FILE", help="Write an HTML report.")] = None,
    parallel: Annotated[
        bool, Option("--parallel", help="The sets are translations: add premiums and their Gini.")
    ] = False,
    pivot: Annotated[
        str | None,
        Option(
            metavar="SET", help="The set that premiums are over. Default: English, or the first."
        ),
    ] = None,
    kind: BareKind = None,
    lowercase: BareLowercase = None,
    unit: options.UnitFlag = None,
    text_field: options.TextField = "text",
    input_format: options.FormatFlag = None,
    encoding: options.Encoding = None,
    on_error: options.OnError = "stop",
    split: options.Split = None,
    store: options.StoreFlag = None,
    workers: options.Workers = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Score tokenizers. Each INPUT is a set."""

    def work() -> "Work":
        from tokenmill.pipeline.evaluate import evaluate
        from tokenmill.pipeline.place import Place, recipe_from_flags

        reading = unit, text_field, input_format, encoding, on_error, split
        sources = [options.source(path, *reading) for path in dict.fromkeys(inputs)]
        sets = [{**source, "parallel": parallel} for source in sources]
        sections = {
            "sources": sources,
            "corpus": {"holdout": 0},
            "tokenizer": {"load": tokenizer[0], "kind": kind, "lowercase": lowercase},
            "evaluate": {"sets": sets, "compare": tokenizer, "pivot": pivot},
        }
        return evaluate(recipe_from_flags(sections), Place(store, workers), report)

    carry_out(work, as_json=as_json, debug=debug)


def parity(
    tokenizer: Annotated[str, Option(help=options.TOKENIZER_HELP)],
    inputs: Annotated[
        list[str] | None,
        Argument(metavar="[INPUT...]", help="Files, folders or globs. Default: some hard strings."),
    ] = None,
    against: Annotated[
        str | None, Option(metavar="T2", help="Compare with this tokenizer instead.")
    ] = None,
    show: Annotated[int, Option(metavar="N", min=0, help="List this many differences.")] = 0,
    kind: BareKind = None,
    lowercase: BareLowercase = None,
    unit: options.UnitFlag = None,
    text_field: options.TextField = "text",
    input_format: options.FormatFlag = None,
    encoding: options.Encoding = None,
    on_error: options.OnError = "stop",
    split: options.Split = None,
    store: options.StoreFlag = None,
    workers: options.Workers = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Run a tokenizer through several implementations. Exits 1 where ids differ."""
    from tokenmill.cli.parity import print_parity

    def work() -> "ParityResult":
        from tokenmill.pipeline.parity import check_parity, parity_recipe
        from tokenmill.pipeline.place import Place

        text = options.source(
            inputs or [], unit, text_field, input_format, encoding, on_error, split
        )
        bare = {"kind": kind, "lowercase": lowercase}
        recipe = parity_recipe(tokenizer, against, text, bare)
        with Place(store, workers).working_on(recipe) as (context, runner):
            return check_parity(context, runner, runner.build, show)

    if carry_out(work, as_json=as_json, debug=debug, show=print_parity).ids_differ:
        raise Exit(1)


COMMANDS = (evaluate, parity)
