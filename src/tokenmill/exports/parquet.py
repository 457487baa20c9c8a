"""PREFIX.parquet: a row for each document, with its ids in the column `input_ids`."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tokenmill.exports.selection import Selection

# int32 whatever the shards hold: it is what datasets itself gives `input_ids`.
_SCHEMA = pa.schema([("input_ids", pa.list_(pa.int32()))])


def write(selection: Selection, prefix: Path) -> None:
    with (
        Path(f"{prefix}.parquet").open("wb") as file,
        pq.ParquetWriter(file, _SCHEMA, compression="zstd") as writer,
    ):
        for ids, lens in selection.batches():
            offsets = pa.array(np.concatenate([[0], np.cumsum(lens)]), pa.int32())
            rows = pa.ListArray.from_arrays(offsets, ids.astype(np.int32))
            writer.write_table(pa.table([rows], schema=_SCHEMA))


def holds_other_columns(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return bool(pq.read_schema(file).names != _SCHEMA.names)
    except pa.ArrowException:
        return False
