"""JSON Lines to npz in an empty store, on fastokens and on the reference. The ids must agree."""

import argparse
import sys
import tempfile
from pathlib import Path

from measuring import run_recipe


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="a JSON Lines file or folder")
    parser.add_argument("--tokenizer", default="openai-community/gpt2")
    arguments = parser.parse_args()
    sources, tokenizer = [str(arguments.corpus.absolute())], {"load": arguments.tokenizer}
    recipe = {"name": "encoding", "sources": sources, "tokenizer": tokenizer, "evaluate": False}
    runs = {}
    for engine in ("reference", "fastokens"):
        with tempfile.TemporaryDirectory() as folder:
            runs[engine] = run_recipe(recipe, Path(folder), "--no-prefect", "--engine", engine)
    if len({run.result["tokens"]["version"] for run in runs.values()}) > 1:
        sys.exit("The two engines wrote different shards.")
    print("| Engine | Seconds | MB a second | Speed-up | Peak memory, MB |\n|---|--:|--:|--:|--:|")
    for engine, run in runs.items():
        rate = run.result["corpus"]["bytes"] / 1e6 / run.seconds
        gain = runs["reference"].seconds / run.seconds
        print(f"| {engine} | {run.seconds:.1f} | {rate:.1f} | {gain:.1f} | {run.peak_mb:,.0f} |")


if __name__ == "__main__":
    main()
