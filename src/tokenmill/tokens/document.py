"""One document, decoded, with its token boundaries and where it came from."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

from pydantic import BaseModel

from tokenmill.core.errors import InputError, StoreError
from tokenmill.core.results import Result
from tokenmill.core.text import counted
from tokenmill.store import Store
from tokenmill.store.releases import find_release, whole_part
from tokenmill.tokenizer.stored import DEFINITION
from tokenmill.tokens.finding import with_tokenizer
from tokenmill.tokens.joined import Joined
from tokenmill.tokens.listing import Listing, ShardFile

if TYPE_CHECKING:
    from tokenizers import Tokenizer

_BROKEN = "\ufffd"
_LONGEST_PIECE = 256


class Piece(BaseModel):
    """One token, or the few that it takes to end on a whole character."""

    text: str
    ids: list[int]


class DocumentView(Result):
    place: str
    split: str
    document: int
    source: str | None
    file: str | None
    """From the source's own folder. Only a release knows it."""
    row: int | None
    """The line or record in that file, counted from 1."""
    ids: list[int]
    text: str
    pieces: list[Piece]


def view_document(
    listing: Listing, split: str, number: int, tokenizer: str | None, store: str | None
) -> DocumentView:
    from tokenizers import Tokenizer

    joined = Joined(listing.splits[split])
    if not 0 <= number < joined.documents:
        raise InputError(
            f"--doc {number}: the {split} split of {listing.place} has "
            f"{counted(joined.documents, 'document')}. Count from 0."
        )
    ids = joined.document(number).tolist()
    with with_tokenizer(listing, tokenizer, store) as found:
        decoder = Tokenizer.from_file(str(found.tokenizer_files[0].with_name(DEFINITION)))
    shard, place = joined.locate(number)
    file, row = None, None
    if listing.store:
        file, row = _origin(listing.store, listing.place, split, joined.files[shard], place)
    return DocumentView(
        place=listing.place,
        split=split,
        document=number,
        source=listing.label(joined.files[shard].source),
        file=file,
        row=row,
        ids=ids,
        text=decoder.decode(ids, skip_special_tokens=False),
        pieces=_pieces(decoder, ids),
    )


def _pieces(tokenizer: "Tokenizer", ids: Sequence[int]) -> list[Piece]:
    """Each is decoded after the one before it, on which its leading space may depend."""

    def decode(some: list[int]) -> str:
        return str(tokenizer.decode(some, skip_special_tokens=False))

    pieces = []
    before: list[int] = []
    pending: list[int] = []
    for count, id_ in enumerate(ids, 1):
        pending.append(id_)
        text = decode(before + pending)
        if text.endswith(_BROKEN) and count < len(ids) and len(pending) < _LONGEST_PIECE:
            continue
        start = decode(before)
        pieces.append(
            Piece(
                text=text[len(start) :] if text.startswith(start) else decode(pending), ids=pending
            )
        )
        before, pending = pending, []
    return pieces


def _origin(
    store: Store, reference: str, split: str, file: ShardFile, place: int
) -> tuple[str, int]:
    """The file and row behind the document at `place` in a token shard."""
    import numpy as np

    from tokenmill.corpus.concat import open_corpus
    from tokenmill.corpus.origins import read_origins
    from tokenmill.corpus.parquet import read_documents
    from tokenmill.tokens.writing import DROPPED

    release = find_release(store, reference)
    corpus = open_corpus(store, whole_part(store, release, release.parts["corpus"]))
    number = file.corpus_shard or 0
    listed = whole_part(store, release, file.path.parent.name).files.get(DROPPED)
    dropped = json.loads(store.read(listed))["positions"] if listed else []
    for read in read_documents(store, corpus.members[number].shard):
        documents = read.split(split, corpus.holdout)
        documents = documents.where(~np.isin(documents.positions, dropped))
        if place < len(documents):
            origin = read_origins(store, release)[number]
            row = int(documents.rows[place]) + origin.rows_before
            return origin.files[documents.files[place]], row
        place -= len(documents)
    raise StoreError(f"{release}: its corpus and its tokens disagree. Run its recipe again.")
