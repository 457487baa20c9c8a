"""Commands that make tokenizers."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from tokenmill.cli import options
from tokenmill.cli.command import run_command, with_workers
from tokenmill.core.errors import InputError
from tokenmill.core.registry import KINDS

if TYPE_CHECKING:
    from tokenmill.core.results import JobResult
    from tokenmill.execution.pool import WorkerPool
    from tokenmill.pipeline.sweep import SweepResult

_KINDS = ", ".join(KINDS)
_CAUTION = (
    "The tokens of superbpe cross spaces, so a prompt that ends between words may end inside a "
    "token. Fertility can rank tokenizers wrongly for a model's loss."
)


def train(
    inputs: options.Inputs,
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write the tokenizer to.")],
    vocab_size: Annotated[int, Option(help="Pieces in all, special tokens included.")] = 32_000,
    kind: Annotated[str | None, Option(help=f"{_KINDS}. Default: bpe. {_CAUTION}")] = None,
    like: Annotated[
        str | None,
        Option(
            metavar="TOKENIZER",
            help=f"Keep this one's pipeline and special tokens. {options.TOKENIZER_HELP}",
        ),
    ] = None,
    extend: Annotated[
        str | None,
        Option(metavar="TOKENIZER", help="Keep this one's tokens and ids, and add --new-tokens."),
    ] = None,
    prune: Annotated[
        str | None, Option(metavar="TOKENIZER", help="Cut this one down to --vocab-size.")
    ] = None,
    new_tokens: Annotated[
        int | None, Option(help="Tokens to learn. With --prune, they are part of --vocab-size.")
    ] = None,
    keep_pattern: Annotated[
        bool, Option("--keep-pattern", help="Do not repair a pattern that splits at vowel signs.")
    ] = False,
    keep_english: Annotated[
        bool | None,
        Option(help="Add no token that English could have. Default: unless the text is Latin."),
    ] = None,
    special_token: Annotated[
        list[str] | None, Option(metavar="TOKEN", help="Takes the first ids. May be repeated.")
    ] = None,
    min_frequency: Annotated[
        int | None, Option(help="The fewest times that a merge or a word must occur.")
    ] = None,
    lowercase: Annotated[bool | None, Option(help="Default: for kind word only.")] = None,
    normalize: Annotated[str | None, Option(help="nfc, nfkc, nfd, nfkd or none (default).")] = None,
    strip_accents: Annotated[
        bool, Option("--strip-accents", help="It also removes Indic and Thai vowel signs.")
    ] = False,
    pattern: Annotated[
        str | None, Option(help="How bpe splits text: o200k (default), gpt2 or a regex.")
    ] = None,
    split_digits: Annotated[bool, Option("--split-digits", help="A token for each digit.")] = False,
    max_token_length: Annotated[
        int | None, Option(help="In bytes for bpe and superbpe, else in characters.")
    ] = None,
    transition_point: Annotated[
        float | None,
        Option(help="Where superbpe starts to cross spaces: a share (default 0.75) or a size."),
    ] = None,
    max_token_words: Annotated[
        int | None, Option(help="The most words in a token of superbpe. Default: 4.")
    ] = None,
    batch_size: Annotated[int, Option(help="Words given to the trainer at a time.")] = 1000,
    sample_mb: Annotated[
        float | None, Option(help="The most text to train on. Default: 1000.")
    ] = None,
    collapse_whitespace: options.Collapse = False,
    unit: options.UnitFlag = None,
    text_field: options.TextField = "text",
    field: options.FieldFlag = None,
    input_format: options.FormatFlag = None,
    encoding: options.Encoding = None,
    on_error: options.OnError = "stop",
    split: options.Split = None,
    store: options.StoreFlag = None,
    workers: options.Workers = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Train, extend or prune a tokenizer with nothing held out. DIR loads with AutoTokenizer."""

    def work(pool: "WorkerPool") -> "JobResult":
        from tokenmill.pipeline.commands import CommandOptions, train_to_folder
        from tokenmill.recipe.parser import recipe_from_flags

        settings = {
            "kind": kind,
            "like": like,
            "extend": extend,
            "prune": prune,
            "new_tokens": new_tokens,
            "keep_pattern": keep_pattern or None,
            "keep_english": keep_english,
            "vocab_size": vocab_size,
            "special_tokens": special_token,
            "min_frequency": min_frequency,
            "lowercase": lowercase,
            "normalize": normalize,
            "strip_accents": strip_accents or None,
            "pattern": pattern,
            "split_digits": split_digits or None,
            "max_token_length": max_token_length,
            "transition_point": transition_point,
            "max_token_words": max_token_words,
            "batch_size": batch_size,
            "sample_mb": sample_mb,
        }
        source = options.source(
            inputs, unit, text_field, input_format, encoding, on_error, split, field
        )
        sections = {
            "sources": source,
            "corpus": {"holdout": 0, "collapse_whitespace": collapse_whitespace},
            "tokenizer": {key: value for key, value in settings.items() if value is not None},
        }
        recipe = recipe_from_flags(sections)
        return train_to_folder(recipe, out, CommandOptions(store, pool))

    run_command(with_workers(work, workers), as_json=as_json, debug=debug)


def sweep(
    recipe: Annotated[Path, Argument(metavar="RECIPE", help="A YAML recipe.")],
    kind: Annotated[
        list[str] | None,
        Option(help=f"{_KINDS}. Repeat it, or use commas. Default: the recipe's. {_CAUTION}"),
    ] = None,
    vocab_size: Annotated[
        list[str] | None,
        Option(metavar="N", help="Repeat it, or use commas. Default: the recipe's."),
    ] = None,
    new_tokens: Annotated[
        list[str] | None,
        Option(metavar="N", help="For a recipe with extend. Repeat it, or use commas."),
    ] = None,
    vary: Annotated[
        list[str] | None,
        Option(
            metavar="KEY=A,B,C",
            help="Try each value of a key of tokenizer, such as temperature=1,2,4, or of "
            "sources.NAME.weight. Repeat it to cross several keys.",
        ),
    ] = None,
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a key.")
    ] = None,
    no_prefect: options.NoPrefect = False,
    store: options.StoreFlag = None,
    workers: options.Workers = None,
    cluster: options.Cluster = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Train and score every kind, size and setting on a recipe's corpus. Exits 1 if any fails."""

    def work() -> "SweepResult":
        from tokenmill.deployments.local import sweep_locally

        sizes = [_size("--vocab-size", text) for text in _items(vocab_size)]
        numbers = [_size("--new-tokens", text) for text in _items(new_tokens)]
        return sweep_locally(
            options.read_recipe(recipe, assignments),
            _items(kind),
            sizes,
            numbers,
            vary or [],
            prefect=not no_prefect,
            store=store,
            workers=workers,
            cluster=cluster,
        )

    result = run_command(work, as_json=as_json, debug=debug, show=_print_sweep)
    if any(candidate.error for candidate in result.candidates):
        raise Exit(1)


def _items(flags: list[str] | None) -> list[str]:
    return [item for flag in flags or () for item in flag.replace(",", " ").split()]


def _size(flag: str, text: str) -> int:
    # 32,000 would otherwise be the sizes 32 and 0.
    if not (text.isascii() and text.isdigit()) or text.startswith("0") or len(text) > 9:
        raise InputError(f'{flag}: "{text}" is not a size. Write plain digits, as in 8000,16000.')
    return int(text)


def _print_sweep(result: "SweepResult") -> None:
    from rich import box
    from rich.table import Table

    from tokenmill.cli.terminal import console, printable

    out = console()
    for heading, text in result.lines():
        out.print(f"{heading:<11}{printable(text)}")
    headings, *rows = result.table()
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, caption=result.CAPTION)
    for index, heading in enumerate(headings):
        table.add_column(printable(heading), justify="right" if index else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(printable, row))
    out.print()
    out.print(table, soft_wrap=False)


COMMANDS = (train, sweep)
