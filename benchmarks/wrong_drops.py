"""Counts the good web pages that `language` and `quality` drop, and the bad ones that they catch.

The pages are from HPLT v2, and volunteers who know each language labelled them:
https://github.com/hplt-project/release2_inspection. Each is an excerpt of 1,000 characters.
A good page is in the right language, and is neither unnatural nor porn.
"""

import argparse
import csv
import json
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from measuring import print_table

import tokenmill
from tokenmill.core.errors import InputError


class Page(NamedTuple):
    text: str
    label: str
    """`good`, `unnatural`, `other language` or `porn`."""


def labelled_pages(folder: Path) -> Iterator[Page]:
    for batch in sorted(folder.glob("*.tsv")):
        with batch.open(newline="") as file:
            for porn, unnatural, language, text, *_ in list(csv.reader(file, delimiter="\t"))[1:]:
                if language.strip() in ("0", "1") and text.strip(". \n"):
                    marks = {"other language": language.strip() == "0"}
                    marks |= {"unnatural": unnatural.strip() == "1", "porn": porn.strip() == "1"}
                    label = next((name for name, is_set in marks.items() if is_set), "good")
                    yield Page(text.replace("\n..........\n", "\n"), label)


def dropped_by(name: str, pages: list[Page], language: str, scratch: Path) -> Counter[str] | None:
    """Return how many pages with each label a filter drops, or None if it refuses the language."""
    path = scratch / f"{language}.jsonl"
    path.write_text("".join(json.dumps(page._asdict()) + "\n" for page in pages))
    source = {"path": path, "language": language, "keep_fields": ["label"]}
    try:
        corpus = tokenmill.build_corpus(
            [source], filters=[name], store=scratch / "store", workers=1
        )
    except InputError:
        return None
    return Counter(page.label for page in pages) - Counter(corpus.dataset()["label"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a clone of hplt-project/release2_inspection")
    cells = [("language", "good"), ("quality", "good")]
    cells += [("language", "other language"), ("quality", "unnatural")]
    rows, hits, totals = [], Counter(), Counter()
    with tempfile.TemporaryDirectory() as scratch:
        for folder in sorted((parser.parse_args().folder / "annot_round1").iterdir()):
            if len(pages := list(labelled_pages(folder))) < 100:
                continue
            labels = Counter(page.label for page in pages)
            dropped = {
                name: dropped_by(name, pages, folder.name, Path(scratch))
                for name in ("language", "quality")
            }
            row = [folder.name]
            for name, label in cells:
                if (own := dropped[name]) is not None:
                    hits[name, label] += own[label]
                    totals[name, label] += labels[label]
                row.append("refused" if own is None else f"{own[label]} of {labels[label]}")
            rows.append(row)
    rows.append(["all", *(f"{hits[c]} of {totals[c]}, {hits[c] / totals[c]:.1%}" for c in cells)])
    print_table(["Pages in", *(f"`{name}` drops {label}" for name, label in cells)], rows)


if __name__ == "__main__":
    main()
