"""Peak memory of a whole run on a small corpus and on a large one, with `sample_mb: 100`."""

import argparse
import tempfile
from pathlib import Path

from measuring import run_recipe


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", nargs="+", type=Path, help="JSON Lines files or folders")
    parser.add_argument("--no-prefect", action="store_true")
    arguments = parser.parse_args()
    print("| Text, MB | Seconds | Peak memory, MB | Against the first |\n|--:|--:|--:|--:|")
    peaks = []
    for corpus in arguments.corpora:
        tokenizer = {"kind": "bpe", "vocab_size": 32_000, "sample_mb": 100}
        recipe = {"name": "memory", "sources": [str(corpus.absolute())], "tokenizer": tokenizer}
        with tempfile.TemporaryDirectory() as folder:
            run = run_recipe(recipe, Path(folder), *["--no-prefect"] * arguments.no_prefect)
        peaks.append(run.peak_mb)
        size = run.result["corpus"]["bytes"] / 1e6
        ratio = run.peak_mb / peaks[0]
        print(f"| {size:,.0f} | {run.seconds:.0f} | {run.peak_mb:,.0f} | {ratio:.2f} |", flush=True)


if __name__ == "__main__":
    main()
