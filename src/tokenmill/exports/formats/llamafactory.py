"""A folder for LLaMA-Factory's `tokenized_path`, as `save_to_disk` in `datasets` writes it."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from tokenmill.core.digests import digest_of_file
from tokenmill.core.outputs import write_json
from tokenmill.exports.formats import ExportFormat

if TYPE_CHECKING:
    from tokenmill.exports.rows import Row
    from tokenmill.exports.selection import Selection

_WIDTH_MULTIPLE = 8
"""LLaMA-Factory pads a batch to a multiple of this, but does not pad its `position_ids`."""


def write(selection: "Selection", prefix: Path) -> None:
    """Write a row for each document."""
    import numpy as np

    batches = (np.split(ids, lens.cumsum()[:-1]) for ids, lens in selection.batches())
    rows = (
        {"input_ids": ids, "labels": ids, "attention_mask": np.ones_like(ids)}
        for batch in batches
        for ids in batch
    )
    write_rows(rows, prefix, 0)


def write_rows(rows: Iterable["Row"], prefix: Path, length: int) -> None:
    """Write the rows. In a packed one, the mask numbers the documents, as `neat_packing` needs."""
    import pyarrow as pa

    from tokenmill.core.packed import packed_batch
    from tokenmill.exports.rows import tables

    def masked(row: "Row") -> "Row":
        if "position_ids" not in row:
            return row
        batch = packed_batch(
            [row], row["input_ids"][-1], "rows", length + -length % _WIDTH_MULTIPLE
        )
        padded = {name: batch[name][0] for name in row}
        return {**padded, "attention_mask": (padded["position_ids"] == 0).cumsum()}

    schema, groups = tables(map(masked, rows))
    path = Path(f"{prefix}.arrow")
    with path.open("wb") as file, pa.ipc.new_stream(file, schema) as writer:
        for group in groups:
            writer.write_table(group)
    state: dict[str, object] = {
        "_data_files": [{"filename": path.name}],
        "_fingerprint": digest_of_file(path)[:16],  # `datasets` keys its caches on this.
        **dict.fromkeys(("_format_columns", "_format_type", "_split")),
        "_format_kwargs": {},
        "_output_all_columns": False,
    }
    write_json(prefix.with_name("state.json"), state)
    write_json(prefix.with_name("dataset_info.json"), {})


FORMAT = ExportFormat("llamafactory", None, write, shuffled=True, write_rows=write_rows)
