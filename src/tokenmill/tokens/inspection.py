"""What `tokenmill inspect` shows of token shards: their lengths, or one decoded document."""

import json
import os
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from pydantic import BaseModel, Field

from tokenmill.core.errors import InputError, StoreError
from tokenmill.core.results import Lines, Result
from tokenmill.core.text import counted
from tokenmill.core.urls import user_path
from tokenmill.store import Store
from tokenmill.store.releases import find_release, intact_part
from tokenmill.tokenizer.stored import DEFINITION
from tokenmill.tokens.listing import (
    MANIFEST,
    ShardFile,
    TokenListing,
    read_description,
    require_origins,
    traced,
)
from tokenmill.tokens.mapped import JoinedShards, MappedShard
from tokenmill.tokens.npz import verify_npz
from tokenmill.tokens.tokenizer_lookup import with_tokenizer

if TYPE_CHECKING:
    from tokenizers import Tokenizer


_REPLACEMENT_CHARACTER = "\ufffd"
_LONGEST_PIECE = 256


class LengthBucket(BaseModel):
    """The documents with `min` to `max` tokens, both included."""

    min: int
    max: int
    documents: int


class Lengths(BaseModel):
    """The number of some documents, and their lengths in tokens."""

    documents: int
    tokens: int
    shortest: int | None
    median: int | None
    """The middle length. Of two middle lengths, it is the lower."""
    longest: int | None
    histogram: list[LengthBucket]
    """Each bucket is twice as wide as the one before."""

    @classmethod
    def of(cls, lengths: Counter[int], **more: Any) -> Self:
        """Summarise `lengths`, which maps a length to its number of documents."""
        ordered, documents = sorted(lengths), lengths.total()
        cumulative = zip(ordered, accumulate(lengths[length] for length in ordered), strict=True)
        by_bits: Counter[int] = Counter()
        for length, count in lengths.items():
            by_bits[length.bit_length()] += count
        return cls(
            documents=documents,
            tokens=sum(length * count for length, count in lengths.items()),
            shortest=min(ordered, default=None),
            median=next((length for length, count in cumulative if 2 * count >= documents), None),
            longest=max(ordered, default=None),
            histogram=[
                LengthBucket(min=2**bits // 2, max=2**bits - 1, documents=by_bits[bits])
                for bits in range(min(by_bits, default=0), max(by_bits, default=-1) + 1)
            ],
            **more,
        )


class SplitLengths(Lengths):
    """The lengths of one split's documents."""

    shards: int
    sources: dict[str, Lengths]
    """The lengths of each source. Empty if the shards do not keep sources apart."""


class Inspection(Result):
    """The counts and lengths of encoded documents. `inspect` prints them."""

    place: str
    """The release or the path that was inspected."""
    release: str | None
    """The release that the tokens come from, if that is known."""
    documents: int
    tokens: int
    dtype: str
    tokenizer: dict[str, object] | None
    """The tokenizer's name, version, hash, size and path, if they are known."""
    eod_token: str | None
    eod_id: int | None
    bos_id: int | None
    splits: dict[str, SplitLengths]


def inspect_tokens(listing: TokenListing, split: str | None) -> Inspection:
    """Count the documents and tokens of a split, or of every split if it is None."""
    names = listing.splits if split is None else [listing.choose_split(split)]
    splits = {name: _split_lengths(listing, listing.splits[name]) for name in names}
    vocabulary, files = listing.vocabulary, listing.tokenizer_files
    path = str(files[0].parent) if files else None
    return Inspection(
        place=listing.location,
        release=listing.release,
        documents=sum(lengths.documents for lengths in splits.values()),
        tokens=sum(lengths.tokens for lengths in splits.values()),
        dtype=vocabulary.dtype,
        tokenizer={**vocabulary.tokenizer, "path": path} if vocabulary.tokenizer else None,
        eod_token=vocabulary.eod_token,
        eod_id=vocabulary.eod_id,
        bos_id=vocabulary.bos_id,
        splits=splits,
    )


def verify_shards(listing: TokenListing, split: str | None) -> None:
    """Read every local shard, and raise InputError if one does not match its checksums."""
    for file in listing.files(split):
        if not file.is_remote:  # A remote file's hash is checked when it is fetched.
            MappedShard(file).bounds()
            verify_npz(file.local_path())


def _split_lengths(listing: TokenListing, files: Sequence[ShardFile]) -> SplitLengths:
    all_lengths: Counter[int] = Counter()
    by_source: dict[str, Counter[int]] = {}
    for file in files:
        lengths, counts = np.unique(np.diff(MappedShard(file).bounds()), return_counts=True)
        found = dict(zip(lengths.tolist(), counts.tolist(), strict=True))
        all_lengths.update(found)
        if (label := listing.label(file.source)) is not None:
            by_source.setdefault(label, Counter()).update(found)
    sources = {label: Lengths.of(lengths) for label, lengths in by_source.items()}
    return SplitLengths.of(all_lengths, shards=len(files), sources=sources)


class DecodedPiece(BaseModel):
    """One token, or several that together end on a character boundary."""

    text: str
    ids: list[int]


class DocumentView(Result):
    """One decoded document, with its token boundaries and origin. `inspect --doc` prints it."""

    place: str
    """The release or the path that was inspected."""
    split: str
    document: int
    """The number of the document in its split, counted from 0."""
    source: str | None
    file: str | None
    """The source file, relative to the source's folder. None if it was not recorded."""
    row: int | None
    """The line or record in that file, counted from 1."""
    fields: dict[str, Any] = Field(default_factory=dict)
    """The fields that `keep_fields` kept."""
    ids: list[int]
    text: str
    pieces: list[DecodedPiece]
    """The text, cut at the token boundaries."""


def view_document(
    listing: TokenListing, split: str, number: int, tokenizer: str | None, store: str | None
) -> DocumentView:
    """Decode document `number` of a split, and find where it came from."""
    from tokenizers import Tokenizer

    joined = JoinedShards(listing.splits[split])
    if not 0 <= number < joined.documents:
        raise InputError(
            f"--doc {number}: the {split} split of {listing.location} has "
            f"{counted(joined.documents, 'document')}. Count from 0."
        )
    ids = joined.document(number).tolist()
    with with_tokenizer(listing, tokenizer, store) as complete:
        decoder = Tokenizer.from_file(str(complete.tokenizer_files[0].with_name(DEFINITION)))
    shard, index = joined.locate(number)
    source, file, row = listing.label(joined.files[shard].source), None, None
    if origins := listing.find_origins():
        source, file, row = origins.find(split, number, listing.labels)
    place = listing.location, split, joined.files[shard], index
    return DocumentView(
        place=listing.location,
        split=split,
        document=number,
        source=source,
        file=file,
        row=row,
        fields=_kept_fields(listing.store, *place) if listing.store else {},
        ids=ids,
        text=decoder.decode(ids, skip_special_tokens=False),
        pieces=decode_pieces(decoder, ids),
    )


class DocumentOrigin(BaseModel):
    """Where a document came from."""

    source: str
    file: str
    row: int


class ExportedRow(Result):
    """The origin of a document, or of those in a packed row, in a format of another trainer."""

    place: str
    release: str | None
    document: int
    """The number of the document or the packed row, counted from 0."""
    documents: list[DocumentOrigin]

    def lines(self) -> Lines:
        exported = f", exported from {self.release}" if self.release else ""
        yield "Number", f"{self.document:,} in {self.place}{exported}"
        for number, one in enumerate(self.documents):
            yield "" if number else "From", f"{one.source}: {one.file}, row {one.row}"


def trace_export(place: str, number: int) -> ExportedRow | None:
    """Trace a row of an export that only its trainer reads. Return None for any other place."""
    path = user_path(place).absolute()
    path = path / MANIFEST if os.path.isdir(path) else path.with_name(f"{path.name}.json")  # noqa: PTH112
    if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on a long name)
        return None
    description, find_origins = traced(path.parent, read_description(path))
    if description.get("export", "npz") in ("npz", "shards"):
        return None
    if "sources" not in description:
        raise InputError(
            f"{place}: holds exported examples. Inspect the features that they are from."
        )
    origins, split = require_origins(place, find_origins()), description["split"]
    order = origins.orders[split]
    starts = range(order.documents + 1) if order.starts is None else order.starts
    if number >= len(starts) - 1:
        raise InputError(f"--doc {number}: {place} has only {len(starts) - 1:,}. Count from 0.")
    numbers = range(starts[number], starts[number + 1])
    found = [origins.find(split, n, description["sources"])._asdict() for n in numbers]
    documents = [DocumentOrigin(**fields) for fields in found]
    return ExportedRow(
        place=place, release=description["release"], document=number, documents=documents
    )


def decode_pieces(tokenizer: "Tokenizer", ids: Sequence[int]) -> list[DecodedPiece]:
    """Decode the ids piece by piece.

    Each piece is decoded after the previous one, because its leading space may depend on that.
    """

    def decode(part: list[int]) -> str:
        return str(tokenizer.decode(part, skip_special_tokens=False))

    pieces = []
    before: list[int] = []
    pending: list[int] = []
    for count, id_ in enumerate(ids, 1):
        pending.append(id_)
        text = decode(before + pending)
        if (
            text.endswith(_REPLACEMENT_CHARACTER)
            and count < len(ids)
            and len(pending) < _LONGEST_PIECE
        ):
            continue
        start = decode(before)
        pieces.append(
            DecodedPiece(
                text=text[len(start) :] if text.startswith(start) else decode(pending), ids=pending
            )
        )
        before, pending = pending, []
    return pieces


def _kept_fields(
    store: Store, reference: str, split: str, file: ShardFile, index: int
) -> dict[str, Any]:
    """Return the kept fields of the document at `index` in a token shard."""
    from tokenmill.corpus.concat import read_listing
    from tokenmill.corpus.parquet import read_documents
    from tokenmill.corpus.shards import fields_of
    from tokenmill.tokens.npz import DROPPED

    release = find_release(store, reference)
    corpus = read_listing(store, intact_part(store, release, release.parts["corpus"]))
    number = file.corpus_shard or 0
    dropped_file = intact_part(store, release, file.path.parent.name).files.get(DROPPED)
    dropped = json.loads(store.read(dropped_file))["positions"] if dropped_file else []
    for batch in read_documents(store, corpus.members[number].shard, fields=True):
        documents = batch.split(split, corpus.holdout)
        documents = documents.where(~np.isin(documents.positions, dropped))
        if index < len(documents):
            return fields_of(documents, index)
        index -= len(documents)
    raise StoreError(f"{release}: its corpus and its tokens disagree. Run its recipe again.")
