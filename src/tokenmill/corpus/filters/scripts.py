"""Splits a document by script, and counts the words in each, for the `language` filter.

A word is a run of one script's letters, with any signs up to the next white space, so a URL is one
word. In a script with no spaces, a character weighs a part of a word, as in `corpus.words`.
"""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import regex
from numpy.typing import NDArray

from tokenmill.corpus.filters.language_codes import SCRIPTS
from tokenmill.corpus.words import NO_SPACES, WORD, Bytes, Ints
from tokenmill.engines.encoded import utf8_of
from tokenmill.engines.kernels import in_place_kernel
from tokenmill.engines.utf8 import character_at

_NO_SCRIPT, _SPACE, _CONTROL, _FIRST = range(4)
"""The classes of characters. A letter's class is _FIRST plus the index of its script."""
_TIBETAN = (0xF00, 0xFFF)


class Part(NamedTuple):
    """The text that a document has in one script."""

    script: str
    share: float
    """Its share of the document's words."""
    text: bytes


def split_by_script(texts: pa.LargeStringArray) -> Iterator[list[Part]]:
    """Yield each document's parts, the one with the most words first. None has a control code."""
    text, bounds = utf8_of(texts)
    classes, weights = _tables()
    longest = int(np.diff(bounds).max(initial=0))
    out, totals = np.empty(longest, np.uint8), np.empty((3, _FIRST + len(SCRIPTS)), np.int64)
    owners, view = np.empty(longest, np.uint8), out.data
    found = np.empty((len(SCRIPTS), 4), np.int64)
    for document in range(len(texts)):
        count = _split(text, bounds, document, classes, weights, owners, totals, out, found)
        rows = sorted(found[:count].tolist(), reverse=True)
        words = sum(row[0] for row in rows)
        yield [Part(SCRIPTS[n], own / words, bytes(view[a:b])) for own, n, a, b in rows]


@cache
def _tables() -> tuple[Bytes, Bytes]:
    """Return each code point's class, and the weight that it adds if its script has no spaces."""
    letters = [rf"[\p{{sc={script}}}&&[\p{{L}}\p{{M}}]]" for script in SCRIPTS[:-2]]
    letters += [r"[\p{Han}\p{Hira}\p{Kana}ー&&\p{L}]", r"[\p{L}--\p{Zyyy}]"]
    # CLD2 refuses a text with a control code or a noncharacter.
    groups = [r"[\t\n\r\p{Z}፡]", r"[\p{Cc}\p{NChar}--[\t\n\r]]", *letters]
    points = np.arange(0x110000, dtype="<u4")
    characters = points.tobytes().decode("utf-32-le", "surrogatepass")
    classes, weights = np.zeros((2, len(points)), np.uint8)
    for kind, group in reversed(list(enumerate(groups, _SPACE))):
        last = len(points) if kind == _CONTROL else 0x34000  # No letter lies above this.
        for run in regex.finditer(f"(?V1){group}+", characters, endpos=last):
            classes[run.start() : run.end()] = kind
    for weight, spans in (*NO_SPACES.items(), (1, [_TIBETAN])):
        for first, last in spans:
            weights[first : last + 1] = weight
    return classes, weights


@in_place_kernel
def _split(
    text: Bytes,
    bounds: Ints,
    document: int,
    classes: Bytes,
    weights: Bytes,
    owners: Bytes,
    totals: Ints,
    out: Bytes,
    found: NDArray[np.int64],
) -> int:
    """Sort a document's bytes by script into `out`, and return the number of scripts.

    A sign goes with the letter before it. Each script gets a row in `found`: the weight of its
    words, its index, and the bounds of its text in `out`.
    """
    start, size = bounds[document], bounds[document + 1] - bounds[document]
    words, sizes, places = totals[0], totals[1], totals[2]
    words[:] = 0
    sizes[:] = 0
    at, script, in_word = 0, _NO_SCRIPT, False
    while at < size:
        point, width = character_at(text, start + at)
        kind = int(classes[point])
        if kind >= _FIRST:
            words[kind] += weights[point] or WORD * (kind != script or not in_word)
            script, in_word = kind, True
        elif kind != _NO_SCRIPT:
            in_word = False
        for byte in range(at, at + width):
            owners[byte] = script | (kind == _CONTROL) << 7
        sizes[script] += width
        at += width
    count = place = 0
    for kind in range(len(words)):
        places[kind] = place
        if words[kind]:
            found[count, 0], found[count, 1] = words[kind], kind - _FIRST
            found[count, 2], found[count, 3] = place, place + sizes[kind]
            count += 1
        place += sizes[kind]
    for at in range(size):
        owner = owners[at] & 0x7F
        out[places[owner]] = 0x20 if owners[at] >> 7 else text[start + at]
        places[owner] += 1
    return count
