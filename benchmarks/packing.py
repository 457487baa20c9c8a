"""Best-fit packing: an export beside TRL's `pack_dataset`, and the start on a very large corpus."""

import argparse
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
from measuring import COLUMNS, TOKENMILL, in_turn, measure, print_table

from tokenmill.tokens.npz import NpzColumn, write_npz

LENGTH = 2048
TRL = """
import sys
from datasets import load_dataset
from trl import pack_dataset
dataset = load_dataset("parquet", data_files="plain.parquet", split="train", keep_in_memory=True)
pack_dataset(dataset, int(sys.argv[1]), "bfd_split").to_parquet("trl.parquet")
"""


def compare_exports(npz: Path, trl: str, folder: Path, repeats: int) -> None:
    """Time both packers on the same documents, and print how full their rows are."""
    export = [*TOKENMILL, "export", npz.absolute(), "--format", "parquet", "--json"]
    tokens = measure([*export, "--out", "plain"], folder).result["tokens"]
    commands = {
        "tokenmill": [*export, "--pack", LENGTH, "--out", "tokenmill"],
        "trl": ["env", f"HF_HOME={folder}", "HF_HUB_OFFLINE=1", trl, "-c", TRL, LENGTH],
    }
    series = in_turn({name: partial(measure, c, folder) for name, c in commands.items()}, repeats)
    rows = []
    for name, runs in series.items():
        lengths = pc.list_value_length(pq.read_table(folder / f"{name}.parquet")["input_ids"])
        rows.append([name, *runs.cells(), f"{tokens / LENGTH / len(lengths):.2%}"])
    print_table([f"{tokens:,} tokens", *COLUMNS, "Full"], rows)


def time_start(documents: int, folder: Path, repeats: int) -> None:
    """Time the planning and one window, on lengths like those of web pages."""
    lens = np.random.default_rng(0).lognormal(6.2, 1.1, documents).astype(np.int32).clip(1)
    write_npz(folder / "lens.npz", {"lens": NpzColumn("int32", documents, [lens])})
    code = (
        "from pathlib import Path; from tokenmill.tokens.npz import map_npz\n"
        "from tokenmill.tokens.packing import Packing\n"
        f"Packing([map_npz(Path('lens.npz')).arrays['lens']], {LENGTH}).shuffled(0)(0)"
    )
    series = in_turn({"start": partial(measure, [sys.executable, "-c", code], folder)}, repeats)
    print_table(["", *COLUMNS], [[f"{documents:,} documents", *series["start"].cells()]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("npz", type=Path, help="What `tokenmill encode` wrote.")
    parser.add_argument("--trl", default=sys.executable, help="A Python that has TRL.")
    parser.add_argument("--documents", type=int, default=100_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        compare_exports(given.npz, given.trl, Path(folder), given.repeats)
        time_start(given.documents, Path(folder), given.repeats)


if __name__ == "__main__":
    main()
