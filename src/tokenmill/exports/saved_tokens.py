"""`tokenmill export`: exports a release, an exported folder or one npz, without a store step."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from tokenmill.core.errors import InputError
from tokenmill.core.progress import current_progress
from tokenmill.exports.formats import FORMATS
from tokenmill.exports.result import Exported
from tokenmill.exports.target import Target
from tokenmill.exports.writer import write_export
from tokenmill.tokens.inspection import verify_shards
from tokenmill.tokens.reader import list_tokens
from tokenmill.tokens.tokenizer_lookup import with_tokenizer


def export_saved_tokens(
    tokens: str,
    format_name: str,
    out: str,
    *,
    split: str | None = None,
    shuffle: int | None = None,
    tokenizer: str | None = None,
    store: str | None = None,
) -> Exported:
    target = Target.at(FORMATS[format_name], out, Path.cwd())
    if split == "all" and target.format.suffix:
        raise InputError(
            f"--split all: {format_name} cannot keep splits apart. "
            "Export train and validation one by one."
        )
    listing = list_tokens(tokens, store)
    if split != "all":
        split = listing.choose_split(split)
        listing = replace(listing, splits={split: listing.splits[split]})
    if not listing.store and target.main.resolve() == Path(listing.location).resolve():
        raise InputError(f"{target.main}: is what is being exported. Choose another --out.")
    target.check()
    with ExitStack() as stack:
        if tokenizer or not target.format.suffix:
            listing = stack.enter_context(with_tokenizer(listing, tokenizer, store))
        target.format.check_vocabulary(listing.vocabulary.size or 0)
        # Damage that was copied would get checksums of its own, and look whole from then on.
        verify_shards(listing, None)
        width = 2 if listing.vocabulary.dtype == "uint16" else 4
        progress = current_progress()
        progress.expect("export", width * sum(f.tokens for f in listing.files(None)))
        with target.staging() as prefix:
            description = write_export(
                listing,
                target.format,
                split,
                shuffle,
                prefix,
                lambda count: progress.advance("export", count * width),
            )
            target.describe(prefix, description)
    progress.finish("export", 0, built=True)
    return Exported(**Exported.fields_of(target, description))
