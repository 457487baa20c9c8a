"""From WARC to clean text beside datatrove with trafilatura, and each extractor's F1.

The first folder is a clone of scrapinghub/article-extraction-benchmark, whose own script gives the
F1. The pages of any further folders only add to the WARC files that are timed.
"""

import argparse
import gzip
import io
import json
import os
import runpy
import sys
import tempfile
from functools import partial
from pathlib import Path

from cleaning import BUILD, DATATROVE, LID, QUALITY, THRESHOLD
from measuring import COLUMNS, Measured, in_turn, measure, print_table
from peers import peer_python
from warcio.statusandheaders import StatusAndHeaders
from warcio.warcwriter import WARCWriter

import tokenmill

EXTRAS = "trafilatura==2.4.0", "warcio", "faust-cchardet", "python-magic", "ftfy"
FILES = 8
HEADERS = StatusAndHeaders("200 OK", [("Content-Type", "text/html; charset=utf-8")], "HTTP/1.1")


def write_crawl(pages: dict[str, bytes], out: Path) -> None:
    """Write the pages as Common Crawl does, with each record compressed by itself."""
    out.mkdir(parents=True)
    for number in range(FILES):
        with (out / f"{number}.warc.gz").open("wb") as file:
            writer = WARCWriter(file)
            for url in list(pages)[number::FILES]:
                kind = {"WARC-Identified-Payload-Type": "text/html"}
                keys = {"http_headers": HEADERS, "warc_headers_dict": kind}
                body = io.BytesIO(pages[url])
                writer.write_record(writer.create_warc_record(url, "response", body, **keys))


def pages_in(folder: Path) -> dict[str, bytes]:
    """Return the pages under a folder, each as a site of its own."""
    return {
        f"https://{path.name.partition('.')[0]}.example/": gzip.decompress(path.read_bytes())
        for path in sorted(folder.rglob("*.html.gz"))
    }


class Contest:
    def __init__(self, sources: Path, model: str, *, clean: bool) -> None:
        self._sources, self._model, self._clean = sources, model, clean
        self.texts: dict[str, dict[str, str]] = {}
        """For each contestant, the text of each URL."""

    def datatrove(self, python: Path) -> Measured:
        script = Path(__file__).with_name("peer_datatrove_cleaning.py")
        rules = json.dumps(QUALITY | {"language": THRESHOLD} if self._clean else None)
        cores = len(os.sched_getaffinity(0))
        with tempfile.TemporaryDirectory() as out:
            run = measure([python, script, self._sources, out, cores, self._model, rules])
            files = Path(out).glob("*/kept/*.jsonl")
            rows = [json.loads(row) for file in files for row in file.read_bytes().splitlines()]
        self.texts["datatrove"] = {row["metadata"]["url"]: row["text"] for row in rows}
        return run

    def tokenmill(self) -> Measured:
        sources = [{"path": str(self._sources / "en"), "language": "en"}]
        filters = ["repair", {"language": {"threshold": THRESHOLD}}, {"quality": QUALITY}, "pii"]
        keys = {"filters": filters, "line_dedup": True, "near_dedup": True} if self._clean else {}
        with tempfile.TemporaryDirectory() as out:
            run = measure([sys.executable, "-c", BUILD, json.dumps([sources, keys])], Path(out))
            rows = tokenmill.build_corpus(sources, store=Path(out, ".tokenmill"), **keys).dataset()
            self.texts["tokenmill"] = dict(zip(rows["url"], rows["text"], strict=True))
        return run


def print_scores(benchmark: Path, texts: dict[str, dict[str, str]]) -> None:
    script = runpy.run_path(str(benchmark / "evaluate.py"))
    truth = json.loads((benchmark / "ground-truth.json").read_text())
    rows = []
    for name, own in texts.items():
        found = {key: {"articleBody": own.get(f"https://{key}.example/", "")} for key in truth}
        scores = script["evaluate"](truth, found, 0)
        rows.append([name, *(f"{scores[key]:.3f}" for key in ("f1", "precision", "recall"))])
    print_table(["", "F1", "Precision", "Recall"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+", help="folders with *.html.gz files")
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--main-text", action="store_true", help="only extract, and give the F1")
    parser.add_argument(
        "--model", default=os.environ.get("BENCH_LID", LID), help="fastText's lid.176"
    )
    arguments = parser.parse_args()
    pages = {url: page for folder in arguments.folders for url, page in pages_in(folder).items()}
    python = peer_python("datatrove-warc", *DATATROVE, *EXTRAS)
    with tempfile.TemporaryDirectory() as name:
        write_crawl(pages, Path(name, "en"))
        contest = Contest(Path(name), arguments.model, clean=not arguments.main_text)
        contest.tokenmill()  # Untimed: Numba compiles once after an install.
        contestants = {
            "datatrove": partial(contest.datatrove, python),
            "tokenmill": contest.tokenmill,
        }
        series = in_turn(contestants, arguments.repeats)
    first, *_ = series.values()
    rows = [
        [
            *(name, *one.cells()),
            *(f"{len(contest.texts[name]):,}", f"{first.seconds / one.seconds:.1f}"),
        ]
        for name, one in series.items()
    ]
    print(f"{len(pages):,} pages, {sum(map(len, pages.values())) / 1e6:,.0f} MB of HTML\n")
    print_table(["", *COLUMNS, "Pages kept", "Speed over the first"], rows)
    if arguments.main_text:
        print_scores(arguments.folders[0], contest.texts)


if __name__ == "__main__":
    main()
