"""`tokenmill export`: exports a release, an exported folder or one npz, without a store step."""

from contextlib import ExitStack
from dataclasses import replace
from itertools import chain
from pathlib import Path

from tokenmill.core.errors import InputError
from tokenmill.core.progress import current_progress
from tokenmill.exports.formats import FORMATS, shuffle_seed
from tokenmill.exports.mix.draw import files_of
from tokenmill.exports.mix.plan import SourceName, left_out, plan_mix, with_names
from tokenmill.exports.target import Exported, ExportTarget, with_checksum, with_origins
from tokenmill.exports.writer import write_export
from tokenmill.recipe.mix import MixSettings
from tokenmill.store.releases import find_release
from tokenmill.tokenizer.stored import SKETCH
from tokenmill.tokens.inspection import verify_shards
from tokenmill.tokens.listing import ORDER, TokenListing, list_tokens
from tokenmill.tokens.tokenizer_lookup import with_tokenizer


class SavedExport(Exported):
    """The result of `tokenmill export`."""

    warnings: list[str]


def export_saved_tokens(
    tokens: str,
    format_name: str,
    out: str,
    *,
    split: str | None = None,
    shuffle: int | None = None,
    pack: int | None = None,
    tokenizer: str | None = None,
    store: str | None = None,
    mix: MixSettings | None = None,
) -> SavedExport:
    """Write a release, an exported folder or one npz in a trainer's format."""
    target = ExportTarget.at(FORMATS[format_name], out, Path.cwd())
    if split == "all" and (target.format.suffix or target.format.write_rows):
        raise InputError(
            f"--split all: {format_name} cannot keep splits apart. "
            "Export train and validation one by one."
        )
    listing = list_tokens(tokens, store)
    if shuffle is None and listing.shuffled and not mix:
        shuffle = False  # Another shuffle gains nothing, and would blend the epochs of a mix.
    shuffle = shuffle_seed(format_name, shuffle, is_mix=mix is not None, pack=pack)
    if split != "all":
        split = listing.choose_split(split)
        listing = replace(listing, splits={split: listing.splits[split]})
    if not listing.store and target.main.resolve() == Path(listing.location).resolve():
        raise InputError(f"{target.main}: is what is being exported. Choose another --out.")
    target.check(is_mix=mix is not None)
    target.check_ids(listing.store, listing.vocabulary.tokenizer)
    plan, files, warnings = None, listing.files(None), []
    count = sum(file.tokens for file in files)
    if mix:
        names = _source_names(listing, mix)
        plan = plan_mix(mix, names, ((f.source or 0, f.tokens) for f in listing.splits["train"]))
        warnings = list(left_out(mix.weights, names))
        unmixed = listing.splits.get("validation", [])
        files = [*chain(*files_of(plan, listing.splits["train"])), *unmixed]
        count = plan.budget + sum(file.tokens for file in unmixed)
    elif split != "validation" and _recipe_has_mix(listing):
        warnings = [
            f"The recipe of {listing.release} has a mix, but this export is the whole train "
            "split. For a mix, give --tokens and --weight, or add this format to the recipe's "
            "export."
        ]
    with ExitStack() as stack:
        if tokenizer or not target.format.suffix:
            listing = stack.enter_context(with_tokenizer(listing, tokenizer, store))
            public = [path for path in listing.tokenizer_files if path.name != SKETCH]
            listing = replace(listing, tokenizer_files=public)
        target.format.check_vocabulary(listing.vocabulary.size or 0)
        # Damage that was copied would get checksums of its own, and look whole from then on.
        verify_shards(replace(listing, splits={"read": files}), None)
        width = 2 if listing.vocabulary.dtype == "uint16" else 4
        progress = current_progress()
        progress.expect("export", width * count)
        hashes: dict[Path, str] = {}
        with target.staging(hashes) as prefix:
            description, draws = write_export(
                listing,
                target.format,
                split,
                shuffle,
                prefix,
                lambda count: progress.advance("export", count * width),
                plan,
                pack,
            )
            if mix:
                description = with_names(description, names)
            path, order = (prefix.with_name(name) for name in (target.description.name, ORDER))
            origins = listing.find_origins()
            description = with_origins(description, path, origins, order if pack else draws)
            order.unlink(missing_ok=True)
            target.describe(prefix, with_checksum(description, prefix.parent, hashes))
    progress.finish("export", 0, built=True)
    return SavedExport(**SavedExport.fields_of(target, description), warnings=warnings)


def _recipe_has_mix(listing: TokenListing) -> bool:
    store, release = listing.store, listing.release
    return bool(store and release and find_release(store, release).recipe.get("mix"))


def _source_names(listing: TokenListing, mix: MixSettings) -> list[SourceName]:
    """Return what weights may call the sources. Raise InputError if the tokens cannot be mixed."""
    if "train" not in listing.splits:
        raise InputError(
            f"{listing.location}: a mix never takes validation documents. Mix the train split, "
            "and export validation without --tokens and --weight."
        )
    if listing.is_mix:
        raise InputError(
            f"{listing.location}: is a mix already, so its epochs cannot be counted. "
            f"Mix {listing.release or 'the release that it came from'}."
        )
    sources = {file.source for file in listing.splits["train"]}
    if None in sources:
        if mix.weights:
            raise InputError(
                f"{listing.location}: does not keep sources apart, so it cannot be weighted. "
                "Give a release, or shards that were exported without a shuffle."
            )
        return [SourceName("all sources", None)]
    numbers = range(len(listing.labels) or max(filter(None, sources), default=0) + 1)
    languages = listing.languages or [None] * len(numbers)
    return [SourceName(listing.label(n) or "", languages[n]) for n in numbers]
