"""Near-deduplication of a corpus's paragraphs and of a tenth of them: time and memory."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from measuring import measure, print_table

BUILD = """
import sys, tokenmill
print(tokenmill.build_corpus(sys.argv[1], near_dedup=True, store=sys.argv[2]).model_dump_json())
"""


def write_paragraphs(corpus: Path, out: Path, every: int) -> None:
    out.mkdir()
    for file in sorted(corpus.glob("*.jsonl")):
        with file.open("rb") as rows, (out / file.name).open("w") as written:
            for text in (json.loads(row)["text"] for n, row in enumerate(rows) if n % every == 0):
                for paragraph in text.split("\n\n"):
                    written.write(json.dumps({"text": paragraph}, ensure_ascii=False) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="a folder of JSON Lines files")
    corpus, rows, first = parser.parse_args().corpus, [], None
    for every in (10, 1):
        with tempfile.TemporaryDirectory() as name:
            write_paragraphs(corpus, text := Path(name, "text"), every)
            size = sum(file.stat().st_size for file in text.iterdir())
            run = measure([sys.executable, "-c", BUILD, text, Path(name, "store")])
        first, levels = first or run, run.result["sources"][0]["funnel"]
        counts = [f"{level['left']:,}" for level in levels]
        memory = f"{run.peak_mb:,.0f}", f"{run.peak_mb / first.peak_mb:.2f}"
        rows.append([f"{size / 1e6:,.0f} MB", *counts, f"{run.seconds:.0f}", *memory])
    print_table(["", "Documents", "Kept", "Time, s", "Peak, MB", "Peak over the first"], rows)


if __name__ == "__main__":
    main()
