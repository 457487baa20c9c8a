"""Finds the file of a document that an engine refused for its length."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from tokenmill.core.errors import DocumentTooLongError, InputError
from tokenmill.corpus.sources import IngestedSource
from tokenmill.store import Store


@contextmanager
def naming_long_documents(store: Store, sources: Iterable[IngestedSource]) -> Iterator[None]:
    """Put the file and the row before a DocumentTooLongError. A worker knows neither."""
    try:
        yield
    except DocumentTooLongError as error:
        for source in sources:
            for place in _places(store, source, error):
                raise InputError(f"{place}: {error}") from None
        raise


def _places(store: Store, source: IngestedSource, error: DocumentTooLongError) -> Iterator[str]:
    from tokenmill.corpus.parquet import read_documents, read_measures
    from tokenmill.engines.encoded import byte_offsets

    for shard, origin in zip(source.shards, source.origins, strict=True):
        if read_measures(store, shard)[1].max(initial=0) < error.size:
            continue
        for documents in read_documents(store, shard):
            offsets = byte_offsets(documents.texts)
            for index in (offsets[1:] - offsets[:-1] >= error.size).nonzero()[0].tolist():
                if error.start in documents.texts[index].as_py():
                    row = documents.rows[index] + origin.rows_before
                    yield f"{origin.files[documents.files[index]]}, row {row}"
