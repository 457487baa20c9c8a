"""Finds the documents of a release that hold a text."""

import re
from itertools import islice
from typing import TYPE_CHECKING

from tokenmill.core.errors import InputError
from tokenmill.core.results import Lines, Result
from tokenmill.core.text import counted, some
from tokenmill.corpus.cleaning import Cleaning
from tokenmill.corpus.shards import Documents, field_column, unpack_fields
from tokenmill.execution.pool import usable_cores
from tokenmill.execution.subprocesses import map_in_threads
from tokenmill.pipeline.maintenance.documents import (
    ReleasedDocument,
    ReleasedShard,
    excerpt,
    released_shards,
)
from tokenmill.store.location import Location, existing_store
from tokenmill.store.releases import find_release

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa
    from numpy.typing import NDArray

_LONGEST_TEXT = 10_000
_PRINTED = 20


class Found(Result):
    """The result of `search`."""

    release: str
    matches: int
    """The number of documents that hold the text."""
    sources: dict[str, int]
    """The same count for each source that has any."""
    documents: list[ReleasedDocument]
    """The first of those documents, up to the limit, each with the text around its match."""

    def lines(self) -> Lines:
        by_source = ", ".join(f"{n:,} in {source}" for source, n in self.sources.items())
        total = f"{counted(self.matches, 'document')} of {self.release}"
        yield "Matches", f"{total}: {by_source}" if by_source else total
        for document in self.documents[:_PRINTED]:
            yield "", document.place
            yield "", f"  {document.text}"
        if (more := self.matches - len(self.documents[:_PRINTED])) and self.documents:
            yield "", f"and {more:,} more. --json lists them, up to --limit."


def search_release(
    release: object,
    text: str,
    *,
    field: str | None = None,
    ignore_case: bool = False,
    limit: int = 1000,
    store: Location | None = None,
) -> Found:
    """Count the documents of a release that hold a text, and return the first ones.

    Args:
        release: NAME@N, NAME@latest, or the result of a run.
        text: What to look for. It is plain text, and no pattern.
        field: A kept field, such as url, to look in instead of the documents' text.
        ignore_case: Also match other upper and lower case.
        limit: The most documents to return. All are counted.
        store: Unset: that of the result, else TOKENMILL_STORE, else the nearest .tokenmill.
    """
    if not 0 < len(text) <= _LONGEST_TEXT or re.search("[\ud800-\udfff]", text):
        raise InputError(f"search: give 1 to {_LONGEST_TEXT:,} characters of valid UTF-8 to find.")
    opened = existing_store(store or getattr(release, "store", None))
    try:
        chosen = find_release(opened, str(release))
        if not (shards := released_shards(opened, chosen)):
            raise InputError(f"{chosen}: has no corpus to search. Name a release that has one.")
        if field is None:  # The text may come from a source, which the corpus has cleaned.
            settings = chosen.recipe["corpus"]
            text = Cleaning(settings["collapse_whitespace"], settings["normalize"]).kept_text(text)
        search = _Search(text, field, ignore_case, limit)
        found = Found(release=str(chosen), matches=0, sources={}, documents=[])
        results = map_in_threads(search.in_shard, shards, usable_cores())
        for shard, (count, documents) in zip(shards, results, strict=True):
            if count:
                found.matches += count
                found.sources[shard.source] = found.sources.get(shard.source, 0) + count
                found.documents += documents[: search.room]
                search.room = limit - len(found.documents)
    finally:
        opened.backend.release()
    if field is not None and field not in search.fields:
        raise InputError(
            f'--field: no document of {chosen} has "{field}" (they have '
            f"{some(sorted(search.fields), 20) or 'no field'}). Add it to the source's "
            "keep_fields, and run the recipe again."
        )
    return found


class _Search:
    """Searches shards, on several threads at once."""

    def __init__(self, text: str, field: str | None, ignore_case: bool, limit: int) -> None:
        self._text, self._field, self._ignore_case = text, field, ignore_case
        self._pattern = re.compile(re.escape(text), re.IGNORECASE if ignore_case else 0)
        self.room = limit
        """How many more documents are wanted."""
        self.fields: set[str] = set()
        """The names of the kept fields that were met with a value."""

    def in_shard(self, shard: ReleasedShard) -> tuple[int, list[ReleasedDocument]]:
        total, documents = 0, list[ReleasedDocument]()
        for count, chosen in shard.documents(self._choose):
            total += count
            for document in islice(chosen, max(0, self.room - len(documents))):
                match = None if self._field else self._pattern.search(document.text)
                document.text = excerpt(document.text, match.start() if match else 0)
                documents.append(document)
        return total, documents

    def _choose(self, batch: Documents) -> "NDArray[np.bool_]":
        import numpy as np
        import pyarrow as pa

        if self._field is None:
            return self._holds(batch.texts, self._text)
        if batch.fields is None:
            return np.zeros(len(batch), np.bool_)
        if self._field not in self.fields:
            rows = unpack_fields(batch.fields, len(batch))
            self.fields.update({n for row in rows for n, v in row.items() if v is not None})
        # Parsing is slow, so it is done only where the JSON has a part that it never escapes.
        plain = max(re.findall(r"[A-Za-z0-9./_-]*", self._text), key=len)
        chosen = self._holds(batch.fields.fill_null(""), plain)
        values = [row.get(self._field) for row in unpack_fields(batch.fields.filter(chosen), 0)]
        texts = field_column(values, pa.large_string()).fill_null("")
        chosen[chosen] = self._holds(texts, self._text)
        return chosen

    def _holds(self, texts: "pa.Array", text: str) -> "NDArray[np.bool_]":
        import pyarrow.compute as pc

        literal = "".join(f"\\x{{{ord(character):x}}}" for character in text)
        found = pc.match_substring_regex(texts, literal, ignore_case=self._ignore_case)
        mask: NDArray[np.bool_] = found.to_numpy(zero_copy_only=False, writable=True)
        return mask
