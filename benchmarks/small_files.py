"""Many small files to token shards, beside a plain loop that only reads and hashes them."""

import argparse
import hashlib
import itertools
import json
import os
import tempfile
import time
from pathlib import Path

from measuring import run_recipe


def write_files(text: Path, folder: Path, count: int, characters: int) -> None:
    with text.open(encoding="utf-8") as lines:
        documents = (json.loads(line)["text"] for line in lines)
        pieces = (d[at : at + characters] for d in documents for at in range(0, len(d), characters))
        for number, piece in enumerate(itertools.islice(pieces, count)):
            (folder / f"{number // 1000:04}").mkdir(parents=True, exist_ok=True)
            (folder / f"{number // 1000:04}" / f"{number:07}.txt").write_bytes(piece.encode())
    os.sync()


def plain_loop(folder: Path) -> float:
    started = time.perf_counter()
    for path in sorted(folder.rglob("*.txt")):
        hashlib.sha256(path.read_bytes()).digest()
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a JSON Lines file, to be cut into the files")
    parser.add_argument("--files", type=int, default=200_000)
    parser.add_argument("--characters", type=int, default=400)
    parser.add_argument("--tokenizer", default="openai-community/gpt2")
    arguments = parser.parse_args()
    tokenizer = {"load": arguments.tokenizer}
    recipe = {"name": "small", "sources": ["files"], "tokenizer": tokenizer, "evaluate": False}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_files(arguments.text, folder / "files", arguments.files, arguments.characters)
        loop = plain_loop(folder / "files")
        print("| Run | Seconds | Times the loop | Shards ingested | Shards encoded |")
        print(f"|---|--:|--:|--:|--:|\n| Plain loop | {loop:.1f} | 1.0 | | |")
        for title in ("First run", "Nothing changed", "One file added"):
            if title == "One file added":
                (folder / "files" / "0000" / "0000000-new.txt").write_text("One more document.")
            run = run_recipe(recipe, folder, "--no-prefect")
            built = [str(run.result["stages"][stage]["built"]) for stage in ("ingest", "encode")]
            print(
                f"| {title} | {run.seconds:.1f} | {run.seconds / loop:.1f} | {' | '.join(built)} |"
            )


if __name__ == "__main__":
    main()
