"""Finds the tokenizer behind some tokens, and makes sure that it is the one."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from tokenmill.core.digests import digest_of_file
from tokenmill.core.errors import InputError
from tokenmill.execution.steps import perform
from tokenmill.store import Artifact, Store
from tokenmill.store.location import nearest_store, store_at
from tokenmill.tokenizer.stored import DEFINITION, StoredTokenizer
from tokenmill.tokens.joined import MappedShard
from tokenmill.tokens.listing import Listing, Vocabulary


@contextmanager
def with_tokenizer(listing: Listing, given: str | None, store: str | None) -> Iterator[Listing]:
    """The listing with its tokenizer's files, which for one npz may be temporary.

    They are `given`, else the listing's own, else in the store, else where the npz's JSON says.
    """
    known = listing.vocabulary.tokenizer
    if listing.tokenizer_files and not given:
        _check_own(listing)
        yield listing
        return
    name = given or known.get("name")
    if not name:
        raise InputError(f"{listing.place}: does not say its tokenizer. Name it with --tokenizer.")
    holder = None
    with suppress(InputError):
        holder = nearest_store(store, name)
    with tempfile.TemporaryDirectory(prefix="tokenmill-") as folder:
        artifact = holder.artifact(known["version"]) if holder and not given else None
        if holder is None or artifact is None:
            try:
                holder, artifact = _load(name, store_at(folder), holder)
            except InputError as error:
                if given:
                    raise
                raise InputError(
                    f"{listing.place}: its tokenizer, {name}, cannot be loaded from here. "
                    "Say where it is with --tokenizer."
                ) from error
        vocabulary = _agreed(listing, StoredTokenizer.of(name, artifact))
        files = [holder.path(file, keep=True) for file in artifact.files.values()]
        yield replace(listing, vocabulary=vocabulary, tokenizer_files=files)


def _check_own(listing: Listing) -> None:
    wanted = listing.vocabulary.tokenizer["sha256"]
    for path in listing.tokenizer_files:
        if not path.is_file() or (path.name == DEFINITION and digest_of_file(path) != wanted):
            raise InputError(
                f"{path}: is missing, or is not what these tokens were made with. "
                "Copy the folder again, or name the tokenizer with --tokenizer."
            )


def _load(name: str, scratch: Store, releases: Store | None) -> tuple[Store, Artifact]:
    from tokenmill.tokenizer.load_step import LoadStep
    from tokenmill.tokenizer.origin import locate

    step = LoadStep(locate(name, Path.cwd(), scratch, releases), name)
    return scratch, perform(step, scratch, force=False, advance=lambda _: None).artifact


def _agreed(listing: Listing, tokenizer: StoredTokenizer) -> Vocabulary:
    vocabulary = listing.vocabulary
    if vocabulary.tokenizer:
        fits = vocabulary.tokenizer["sha256"] == tokenizer.definition.sha256
    else:  # Nothing says which it was, so all that can be checked is that it has every id.
        ids = [MappedShard(file).ids for file in listing.files(None)]
        fits = all(
            0 <= one.min(initial=0) <= one.max(initial=0) <= tokenizer.largest_id for one in ids
        )
        vocabulary = Vocabulary.of(tokenizer, None, None)
    if not fits:
        raise InputError(
            f"{listing.place}: was not made with {tokenizer.label} as that is now. "
            "Name the tokenizer that made it with --tokenizer."
        )
    return vocabulary
