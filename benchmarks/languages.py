"""Measures which languages CLD2 can tell, on the Universal Declaration of Human Rights.

It writes the table by which the `language` filter accepts or refuses a language.
"""

import argparse
import json
from collections import Counter
from pathlib import Path

import pyarrow as pa

from tokenmill.corpus.filters import cld2
from tokenmill.corpus.filters.language_codes import Tag, labels_for, tag_of
from tokenmill.corpus.filters.scripts import split_by_script

HEADING = """\
# The language that CLD2 gave to at least half the words of each row of the Universal Declaration
# of Human Rights (unicode-org/udhr), three articles a row. `un` is none.
# benchmarks/languages.py writes this file.
"""


def measure(udhr: Path) -> str:
    """Return the table, for every language that CLD2 has a label for."""
    rows = [json.loads(line) for line in pa.input_stream(udhr, "zstd").read().splitlines()]
    texts = pa.array([row["text"] for row in rows], pa.large_string())
    table: dict[str, Counter[str]] = {}
    for row, parts in zip(rows, split_by_script(texts), strict=True):
        if own := labels_for(Tag(tag_of(row["language"]).language), cld2.labels().values()):
            shares = Counter({"un": 0.5 - 1e-9})
            for script, weight, text in parts:
                for code, share in cld2.shares(text, script, own):
                    shares[code] += weight * share
            table.setdefault(row["language"], Counter())[max(shares, key=shares.__getitem__)] += 1
    lines = (f"{name}: {json.dumps(dict(table[name].most_common()))}\n" for name in sorted(table))
    return HEADING + "".join(lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("udhr", type=Path, help="udhr.jsonl.zst, with `language` and `text`")
    cld2.MEASURED.write_text(measure(parser.parse_args().udhr))
