"""Parquet. For the corpus, only the text column is read from the file."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, BinaryIO

from tokenmill.io.readers.arrow import MAX_BATCH_ROWS, Table, table_reader

if TYPE_CHECKING:
    import pyarrow as pa

_BATCH_BYTES = 8 << 20


def _open_parquet(file: BinaryIO) -> Table:
    import pyarrow.parquet as pq

    parquet = pq.ParquetFile(file, buffer_size=1 << 16, pre_buffer=False)

    def batches(columns: list[str] | None) -> Iterator["pa.RecordBatch"]:
        for index in range(parquet.num_row_groups):
            group = parquet.metadata.row_group(index)
            rows = min(
                MAX_BATCH_ROWS, 1 + _BATCH_BYTES * group.num_rows // max(1, group.total_byte_size)
            )
            yield from parquet.iter_batches(rows, [index], columns, use_threads=False)

    return parquet.schema_arrow, batches


READER = table_reader("Parquet", (".parquet", ".pq"), _open_parquet)
