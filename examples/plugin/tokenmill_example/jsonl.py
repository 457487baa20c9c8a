"""Writes PREFIX.jsonl, with one line of `input_ids` for each document."""

import json
from pathlib import Path

from tokenmill.plugins import ExportFormat, Selection


def write(selection: Selection, prefix: Path) -> None:
    """Write the documents in the selection's order."""
    with Path(f"{prefix}.jsonl").open("w") as file:
        for ids, lens in selection.batches():
            start = 0
            for length in lens.tolist():
                print(json.dumps({"input_ids": ids[start : start + length].tolist()}), file=file)
                start += length


FORMAT = ExportFormat(name="jsonl", suffix=".jsonl", write=write)
