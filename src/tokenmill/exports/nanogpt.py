"""PREFIX.bin: bare uint16 ids, as nanoGPT's train.py maps them."""

from pathlib import Path

from tokenmill.exports.selection import Selection


def write(selection: Selection, prefix: Path) -> None:
    with Path(f"{prefix}.bin").open("wb") as file:
        for batch in selection.batches():
            file.write(batch.ids.astype("<u2", copy=False).data)
