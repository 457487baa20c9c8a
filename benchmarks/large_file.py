"""One large compressed, CSV or Parquet file to a corpus, with one worker and with all of them."""

import argparse
import csv
import gzip
import os
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

import orjson
import pyarrow as pa
import pyarrow.parquet as pq
from measuring import Measured, in_turn, measure, print_table

BUILD = """
import json, sys, tokenmill
print(tokenmill.build_corpus(**json.loads(sys.argv[1])).version)
"""
FILES = ["all.jsonl.gz", "all.jsonl.zst", "lines.txt.zst", "all.csv", "all.parquet"]


def write_files(corpus: Path, folder: Path) -> None:
    data = b"".join(path.read_bytes() for path in sorted(corpus.glob("*.jsonl")))
    texts = [orjson.loads(line)["text"] for line in data.splitlines()]
    (folder / "all.jsonl.gz").write_bytes(gzip.compress(data, 1))
    (folder / "all.jsonl.zst").write_bytes(pa.compress(data, "zstd", asbytes=True))
    lines = "\n".join(texts).encode()
    (folder / "lines.txt.zst").write_bytes(pa.compress(lines, "zstd", asbytes=True))
    pq.write_table(pa.table({"text": texts}), folder / "all.parquet")
    with (folder / "all.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("id", "text"), *enumerate(texts)])


def build(path: Path, workers: int) -> Measured:
    source = {"path": str(path)} | ({"unit": "line"} if ".txt" in path.name else {})
    with tempfile.TemporaryDirectory() as store:
        arguments = {"sources": [source], "store": store, "workers": workers}
        return measure([sys.executable, "-c", BUILD, orjson.dumps(arguments).decode()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="a folder of JSON Lines")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    cores, rows = len(os.sched_getaffinity(0)), []
    with tempfile.TemporaryDirectory() as folder:
        write_files(arguments.corpus, Path(folder))
        paths = {"Plain JSON Lines": arguments.corpus} | {n: Path(folder, n) for n in FILES}
        for name, path in paths.items():
            runs = {
                f"{name}, one worker": partial(build, path, 1),
                f"{name}, all": partial(build, path, cores),
            }
            one, every = in_turn(runs, arguments.repeats).values()
            if len({run.output for run in (*one, *every)}) > 1:
                sys.exit(f"{name}: the corpus depends on the number of workers.")
            busy = statistics.median(run.cpu_seconds / run.seconds for run in every)
            figures = one.seconds, every.seconds, one.seconds / every.seconds, busy
            rows.append([name, *(f"{figure:.2f}" for figure in figures), f"{every.peak_mb:,.0f}"])
    print_table(
        ["Source", "One worker, s", f"{cores} workers, s", "Speed-up", "Cores busy", "Peak, MB"],
        rows,
    )


if __name__ == "__main__":
    main()
