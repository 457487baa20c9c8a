"""Commands that make and read token shards and fine-tuning examples."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from tokenmill.cli import flags
from tokenmill.cli.command import Command, Commands, early_workers
from tokenmill.cli.flags import FlagsOf, Keys
from tokenmill.core.errors import InputError

if TYPE_CHECKING:
    from tokenmill.core.results import Result
    from tokenmill.corpus.dropped import ChangedDocuments, DroppedDocuments
    from tokenmill.exports.saved_tokens import SavedExport
    from tokenmill.features.inspection import ExampleView
    from tokenmill.pipeline.commands import FeaturesJobResult
    from tokenmill.pipeline.encode_command import EncodeResult
    from tokenmill.tokens.inspection import DocumentView, ExportedRow, Inspection

Tokens = Annotated[
    str,
    Argument(metavar="TOKENS", help="A release such as hi-en@3, an exported folder or one npz."),
]
TokenizerOfNpz = Annotated[
    str | None,
    Option("--tokenizer", help="For one npz: its tokenizer, if that is not where it was."),
]


def encode(
    inputs: flags.Inputs,
    tokenizer: flags.Tokenizer,
    *,
    out: Annotated[Path | None, Option(metavar="F.npz", help="Default: <INPUT>_ids.npz.")] = None,
    settings: Annotated[Keys, FlagsOf("EncodeSettings")],
    corpus: Annotated[Keys, FlagsOf("CorpusSettings", only="collapse_whitespace normalize")],
    engine: flags.Engine = "auto",
    reading: flags.Reading,
    bare: flags.BareFile,
    store: flags.Store = None,
    workers: flags.Workers = None,
) -> "EncodeResult":
    """Encode all of the input into one npz, with the arrays `ids` and `lens`."""
    streamed = not (store or os.environ.get("TOKENMILL_STORE"))
    with early_workers(workers, inputs, streamed=streamed, serial=True) as pool:
        from tokenmill.execution.workspace import CommandOptions
        from tokenmill.pipeline.encode_command import encode_to_npz
        from tokenmill.recipe.recipe import recipe_from_flags

        recipe = recipe_from_flags(
            {
                "sources": {"path": inputs, **reading},
                "corpus": {"holdout": 0, **corpus},
                "tokenizer": {"load": tokenizer, **bare},
                "encode": settings,
            }
        )
        return encode_to_npz(recipe, out, CommandOptions(store, pool, engine), streamed=streamed)


def export(
    tokens: Tokens,
    out: Annotated[
        str, Option(metavar="PREFIX", help="How the files' names start. For shards, a folder.")
    ],
    settings: Annotated[Keys, FlagsOf("ExportSettings", without="out mix")],
    *,
    no_shuffle: Annotated[bool, Option("--no-shuffle", help="Keep the corpus's order.")] = False,
    mix: Annotated[Keys, FlagsOf("MixSettings")],
    features: Annotated[
        bool, Option("--features", help="Write a release's fine-tuning examples, not its tokens.")
    ] = False,
    tokenizer: TokenizerOfNpz = None,
    store: flags.Store = None,
    workers: Annotated[int | None, Option(min=1, help="An export needs only one.")] = None,
) -> "SavedExport":
    """Write tokens in the format of a trainer: all of them, or a mix with a budget."""
    from tokenmill.exports.saved_tokens import export_saved_tokens
    from tokenmill.features.inspection import has_only_features
    from tokenmill.recipe import MixSettings
    from tokenmill.recipe.section import validate

    if no_shuffle and "shuffle" in settings:
        raise InputError("--shuffle and --no-shuffle contradict each other. Remove one.")
    if no_shuffle:
        settings["shuffle"] = False
    budget = validate(MixSettings, mix, lambda _: "mix") if mix else None
    format_name = settings.pop("format")
    if features or has_only_features(tokens, store):
        from tokenmill.pipeline.export_examples import export_examples

        if mix or tokenizer:
            raise InputError("Examples take none of --tokens, --weight and --tokenizer.")
        return export_examples(tokens, format_name, out, store=store, **settings)
    return export_saved_tokens(
        tokens, format_name, out, tokenizer=tokenizer, store=store, mix=budget, **settings
    )


def inspect(
    tokens: Tokens,
    doc: Annotated[
        int | None, Option(metavar="N", min=0, help="Show one document or example, counted from 0.")
    ] = None,
    split: Annotated[
        Literal["train", "validation"] | None,
        Option(help="Default: every split, and train for --doc."),
    ] = None,
    verify: Annotated[
        bool, Option("--verify", help="Read every shard, and check it against its checksums.")
    ] = False,
    features: Annotated[
        bool, Option("--features", help="Show a release's fine-tuning examples, not its tokens.")
    ] = False,
    dropped: Annotated[
        bool, Option("--dropped", help="Show what cleaning dropped from a release, and why.")
    ] = False,
    changed: Annotated[
        bool, Option("--changed", help="Show what cleaning rewrote in a release, before and after.")
    ] = False,
    reason: Annotated[
        str | None,
        Option(metavar="R", help="With --dropped or --changed: only this reason, kind or step."),
    ] = None,
    limit: Annotated[
        int,
        Option(metavar="N", min=0, help="With --dropped or --changed: documents for each reason."),
    ] = 3,
    tokenizer: TokenizerOfNpz = None,
    store: flags.Store = None,
) -> "Inspection | DocumentView | ExportedRow | ExampleView | DroppedDocuments | ChangedDocuments":
    """Count what was encoded. Or show a document, a fine-tuning example, or what cleaning did."""
    if dropped or changed or reason:
        from tokenmill.corpus.dropped import list_changed, list_dropped
        from tokenmill.store.location import nearest_store

        flag = "--changed" if changed else "--dropped"
        if doc is not None or split or verify or tokenizer:
            raise InputError(f"{flag} takes none of --doc, --split, --verify and --tokenizer.")
        if dropped and changed:
            raise InputError("--dropped and --changed are two lists. Ask for one at a time.")
        listed = list_changed if changed else list_dropped
        return listed(nearest_store(store, tokens), tokens, reason, limit)
    from tokenmill.features.inspection import has_only_features, view_example
    from tokenmill.tokens.inspection import (
        inspect_tokens,
        trace_export,
        verify_shards,
        view_document,
    )
    from tokenmill.tokens.listing import list_tokens

    if features or has_only_features(tokens, store):
        return view_example(tokens, split or "train", doc or 0, store)
    if doc is not None and (row := trace_export(tokens, doc)):
        return row
    listing = list_tokens(tokens, store)
    if verify:
        verify_shards(listing, split)
    if doc is None:
        return inspect_tokens(listing, split)
    return view_document(listing, listing.choose_split(split), doc, tokenizer, store)


def features(
    inputs: flags.Inputs,
    tokenizer: flags.Tokenizer,
    out: Annotated[
        Path, Option(metavar="DIR", help="The folder for the shards and the tokenizer.")
    ],
    settings: Annotated[
        Keys,
        FlagsOf(
            "FeatureSettings",
            without="sources keep_out exclude max_shrink shard_mb template_variables",
            defaults={"holdout": 0},
        ),
    ],
    reading: Annotated[Keys, FlagsOf("Source", only="on_error")],
    engine: flags.Engine = "auto",
    store: flags.Store = None,
    workers: flags.Workers = None,
) -> "FeaturesJobResult":
    """Turn conversations, questions or dialogues into `input_ids` and `labels` for fine-tuning."""
    with early_workers(workers, inputs, serial=True) as pool:
        from tokenmill.execution.workspace import CommandOptions
        from tokenmill.pipeline.commands import features_to_folder
        from tokenmill.recipe.recipe import recipe_from_flags

        sources = [{"path": path, **reading} for path in dict.fromkeys(inputs)]
        recipe = recipe_from_flags(
            {"tokenizer": {"load": tokenizer}, "features": {"sources": sources, **settings}}
        )
        return features_to_folder(recipe, out, CommandOptions(store, pool, engine))


def _show_inspection(result: "Result") -> None:
    from tokenmill.cli.inspection import show

    show(result)


COMMANDS: Commands = (
    Command(encode, quick_exit=True),
    Command(export),
    Command(inspect, show=_show_inspection),
    Command(features, quick_exit=True),
)
