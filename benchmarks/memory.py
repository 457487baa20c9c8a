"""Time for each MB and peak memory of whole runs, on a small corpus and on a large one."""

import argparse
import tempfile
from pathlib import Path

from measuring import print_table, run_recipe

RUNS = {
    "Encode with GPT-2, --no-prefect": (
        {"tokenizer": {"load": "openai-community/gpt2"}, "evaluate": False},
        ["--no-prefect"],
    ),
    "Train, score and encode, temporary server": (
        {"tokenizer": {"kind": "bpe", "vocab_size": 32_000, "sample_mb": 100}},
        [],
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", nargs="+", type=Path, help="JSON Lines files or folders")
    rows = []
    for title, (sections, flags) in RUNS.items():
        for corpus in parser.parse_args().corpora:
            recipe = {"name": "memory", "sources": [str(corpus.absolute())], **sections}
            with tempfile.TemporaryDirectory() as folder:
                run = run_recipe(recipe, Path(folder), *flags)
            size = run.result["corpus"]["bytes"] / 1e6
            figures = size, run.seconds, 1000 * run.seconds / size, run.peak_mb
            rows.append([title, *(f"{figure:,.0f}" for figure in figures)])
    print_table(["", "Text, MB", "Seconds", "ms for each MB", "Peak, MB"], rows)


if __name__ == "__main__":
    main()
