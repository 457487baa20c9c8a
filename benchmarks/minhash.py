"""Near-deduplication beside rensa: the whole job, and the signatures of hashed words alone."""

import argparse
import json
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from measuring import COLUMNS, Measured, in_turn, measure, print_table
from peers import peer_python

from tokenmill.corpus import ngrams
from tokenmill.corpus.words import words_of

BUILD = """
import sys, tokenmill
corpus = tokenmill.build_corpus(sys.argv[1], near_dedup={}, holdout=0, store=sys.argv[2])
print(corpus.model_dump_json())
"""


def signing_seconds(corpus: Path) -> float:
    """Return the CPU time that tokenmill takes from hashed words to signatures."""
    seconds = 0.0
    for file in sorted(corpus.glob("*.jsonl")):
        with file.open("rb") as rows:
            while batch := rows.readlines(1 << 19):
                words = words_of([json.loads(row)["text"] for row in batch])
                digests, started = np.zeros((len(batch), 2), np.uint64), time.process_time()
                ngrams.signatures_of(words, digests)
                seconds += time.process_time() - started
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="a folder of JSON Lines files")
    parser.add_argument("--repeats", type=int, default=1)
    arguments = parser.parse_args()
    corpus, cores = arguments.corpus, len(os.sched_getaffinity(0))
    peer = peer_python("rensa", "rensa==0.5.0", "numpy", "orjson")

    def run(*command: object) -> Measured:
        with tempfile.TemporaryDirectory() as name:
            return measure([*command, corpus, Path(name, "out"), cores])

    contestants = {
        "rensa": lambda: run(peer, Path(__file__).with_name("peer_rensa.py")),
        "tokenmill": lambda: run(sys.executable, "-c", BUILD.format(True)),
        "tokenmill, only ingesting": lambda: run(sys.executable, "-c", BUILD.format(False)),
    }
    contestants["tokenmill"]()  # Untimed: Numba compiles once after an install.
    ngrams.signatures_of(words_of(["untimed"]), np.zeros((1, 2), np.uint64))
    series = in_turn(contestants, arguments.repeats)
    theirs, *ours = (one[0].result for one in series.values())
    kept = theirs["kept"], *(result["documents"]["train"] for result in ours)
    signing = theirs["signing"], signing_seconds(corpus), 0
    rows = [
        [name, *one.cells(), f"{one.cpu_seconds:.1f}", f"{theirs['documents'] - n:,}", f"{own:.2f}"]
        for (name, one), n, own in zip(series.items(), kept, signing, strict=True)
    ]
    size = sum(file.stat().st_size for file in corpus.glob("*.jsonl"))
    print(f"{size / 1e6:,.0f} MB, {theirs['documents']:,} documents\n")
    print_table(["", *COLUMNS, "CPU, s", "Dropped", "Signatures alone, CPU s"], rows)


if __name__ == "__main__":
    main()
