"""PREFIX.parquet: a row for each document, packed sequence or example, as `datasets` reads it."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from tokenmill.execution.subprocesses import map_in_threads
from tokenmill.exports.formats import ExportFormat

if TYPE_CHECKING:
    import pyarrow as pa

    from tokenmill.exports.rows import Row
    from tokenmill.exports.selection import Selection


def write(selection: "Selection", prefix: Path) -> None:
    """Write each document's ids in the column `input_ids`, with a row group for each batch."""
    import pyarrow as pa

    from tokenmill.exports.rows import list_column

    schema = pa.schema([("input_ids", pa.list_(pa.int32()))])
    groups = (pa.table([list_column(*batch)], schema=schema) for batch in selection.batches())
    _write_groups(schema, groups, prefix)


def write_rows(rows: Iterable["Row"], prefix: Path, length: int) -> None:
    """Write the rows. Packed ones also get `seq_lengths`, from which TRL finds their documents."""
    import numpy as np

    from tokenmill.exports.rows import tables

    def with_lengths(row: "Row") -> "Row":
        if (positions := row.get("position_ids")) is None:
            return row
        ends = np.flatnonzero(positions == 0) - 1  # The last document's end comes first.
        return {**row, "seq_lengths": positions[np.append(ends[1:], -1)] + 1}

    _write_groups(*tables(map(with_lengths, rows)), prefix)


def _write_groups(schema: "pa.Schema", groups: Iterable["pa.Table"], prefix: Path) -> None:
    """Write each group in a thread, while the next one is made."""
    import pyarrow.parquet as pq

    with (
        Path(f"{prefix}.parquet").open("wb") as file,
        pq.ParquetWriter(file, schema, compression="zstd") as writer,
    ):
        list(map_in_threads(writer.write_table, groups, 1, ahead=1))


FORMAT = ExportFormat("parquet", ".parquet", write, shuffled=True, write_rows=write_rows)
