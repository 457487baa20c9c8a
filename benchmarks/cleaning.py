"""Language, quality and MinHash beside datatrove, and the documents on which the two disagree."""

import argparse
import json
import os
import shutil
import sys
import tempfile
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path

import regex
from measuring import COLUMNS, TOKENMILL, Measured, in_turn, measure, print_table, run_recipe
from peers import peer_python

from tokenmill.recipe.filters import QualitySettings

DATATROVE = (
    *("datatrove==0.10.1", "orjson", "regex", "fasttext-numpy2-wheel", "fasteners", "xxhash<4"),
    *("spacy", "indic-nlp-library", "jieba", "tokenizers", "nltk", "requests"),
)
LID = "https://dl.fbaipublicfiles.com/fasttext/supervised-models/lid.176.bin"
SCRIPTS = {"hi": "Deva", "bn": "Beng", "ta": "Taml", "te": "Telu", "zh": "Hani", "en": "Latn"}
# tokenmill's defaults, without the rules that Gopher lacks.
QUALITY = QualitySettings(
    min_characters=0,
    max_sentence_words=1e9,
    max_unpunctuated_words=10**9,
    boilerplate_phrases=(),
    banned_phrases=(),
).model_dump()
THRESHOLD = 0.5
FILES = 8
BUILD = (
    "import json, sys, tokenmill; s, c = json.loads(sys.argv[1]); tokenmill.build_corpus(s, **c)"
)


def sort_by_script(corpus: Path, out: Path) -> int:
    """Make a source of each script, so Marathi lies in the Hindi one. Return the bytes of text."""
    patterns = {code: regex.compile(rf"\p{{{script}}}") for code, script in SCRIPTS.items()}
    lines, size = defaultdict(list), 0
    for file in sorted(corpus.glob("*.jsonl")):
        with file.open("rb") as rows:
            for number, text in enumerate(json.loads(row)["text"] for row in rows):
                code = max(
                    patterns,
                    key=lambda code: (len(patterns[code].findall(text[:300])), code == "en"),
                )
                row = {"id": f"{file.stem}:{number}", "text": text}
                lines[code].append(json.dumps(row, ensure_ascii=False) + "\n")
                size += len(text.encode())
    for code, own in lines.items():
        (out / code).mkdir(parents=True)
        count = FILES if code == "en" else 2  # datatrove gives each file to one worker.
        for n in range(count):
            part = own[n * len(own) // count : (n + 1) * len(own) // count]
            (out / code / f"{n}.jsonl").write_text("".join(part))
    return size


class Contest:
    def __init__(self, folder: Path, model: str) -> None:
        self._sources, self._work, self._model = folder / "sources", folder / "work", model
        self.dropped: dict[str, dict[str, str]] = {}
        """For each contestant, the reason for each id."""

    def datatrove(self, python: Path) -> Measured:
        script = Path(__file__).with_name("peer_datatrove_cleaning.py")
        rules, cores = json.dumps(QUALITY | {"language": THRESHOLD}), len(os.sched_getaffinity(0))
        run = measure([python, script, self._sources, self._empty(), cores, self._model, rules])
        self.dropped["datatrove"] = {
            row["id"]: row["reason"] or file.parent.name
            for file in self._work.glob("*/dropped/*/*.jsonl")
            for row in map(json.loads, file.read_text().splitlines())
        }
        return run

    def tokenmill(self, name: str, model: str | None) -> Measured:
        sources = [
            {"path": str(folder), "language": folder.name, "keep_fields": "id"}
            for folder in sorted(self._sources.iterdir())
        ]
        language = {"threshold": THRESHOLD} | ({"model": model} if model else {})
        corpus = {"filters": [{"language": language}, {"quality": QUALITY}], "near_dedup": True}
        recipe = {"name": "clean", "sources": sources, "corpus": corpus, "evaluate": False}
        recipe |= {"tokenizer": {"load": "openai-community/gpt2"}, "encode": False}
        run = measure([sys.executable, "-c", BUILD, json.dumps([sources, corpus])], self._empty())
        run_recipe(
            recipe, self._work, "--no-prefect"
        )  # It finds the corpus cached, and releases it.
        flags = "--dropped", "--limit", 10**9, "--json"
        shown = measure([*TOKENMILL, "inspect", "clean@1", *flags], self._work).result
        self.dropped[name] = {d["fields"]["id"]: d["reason"] for d in shown["documents"]}
        return run

    def _empty(self) -> Path:
        shutil.rmtree(self._work, ignore_errors=True)
        self._work.mkdir()
        return self._work


def print_disagreements(name: str, ours: dict[str, str], theirs: dict[str, str]) -> None:
    both = len(ours.keys() & theirs.keys())
    print(f"{name} dropped {len(ours):,}, datatrove {len(theirs):,}, and both {both:,}.\n")
    rows = [
        [who, why, f"{count:,}", next(key for key in only if only[key] == why)]
        for who, own, other in ((name, ours, theirs), ("datatrove", theirs, ours))
        for only in [{key: why for key, why in own.items() if key not in other}]
        for why, count in Counter(only.values()).most_common()
    ]
    print_table(["Dropped only by", "Reason", "Documents", "Example, as FILE:LINE from 0"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="a folder of JSON Lines files")
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument(
        "--model", default=os.environ.get("BENCH_LID", LID), help="fastText's lid.176"
    )
    parser.add_argument("--no-peer", action="store_true", help="leave out datatrove, to tune")
    parser.add_argument("--save", type=Path, help="write who dropped what, as JSON")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        size = sort_by_script(arguments.corpus, Path(name, "sources"))
        contest = Contest(Path(name), arguments.model)
        models = {"tokenmill, same model": arguments.model, "tokenmill, CLD2": None}
        contestants = {name: partial(contest.tokenmill, name, m) for name, m in models.items()}
        contestants["tokenmill, CLD2"]()  # Untimed: Numba compiles once after an install.
        if not arguments.no_peer:
            python = peer_python("datatrove-cleaning", *DATATROVE)
            contestants = {"datatrove": partial(contest.datatrove, python), **contestants}
        series = in_turn(contestants, arguments.repeats)
    first, *_ = series.values()
    rows = [[n, *one.cells(), f"{first.seconds / one.seconds:.1f}"] for n, one in series.items()]
    print(f"{size / 1e6:,.0f} MB\n")
    print_table(["", *COLUMNS, "Speed over the first"], rows)
    for name in models if not arguments.no_peer else ():
        print_disagreements(name, contest.dropped[name], contest.dropped["datatrove"])
    if arguments.save:
        arguments.save.write_text(json.dumps(contest.dropped))


if __name__ == "__main__":
    main()
