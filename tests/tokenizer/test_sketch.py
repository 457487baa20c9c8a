"""The sketch's kernel, beside the definition of a sketch in plain Python."""

import hashlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokenmill.engines.encoded import as_texts
from tokenmill.tokenizer.train import sketch

LINES = st.lists(st.text("ab \t\r\v\f\x08\x0e\xa0क", max_size=2), max_size=9)
TEXTS = st.lists(LINES.map("\n".join), max_size=8)


def hashes(text):
    lines = [line for line in (b"".join(x.split()) for x in text.encode().split(b"\n")) if line]
    pieces = [b"".join(lines), *(lines if len(lines) > 1 else ())]
    return [int.from_bytes(hashlib.sha256(piece).digest()[:8]) for piece in pieces]


@given(TEXTS, TEXTS, st.sampled_from([6, 1000]))
def test_a_sketch_has_the_lowest_hashes_and_finds_texts_by_them(common_folder, trained, new, room):
    lowest = sorted({value for text in trained for value in hashes(text)})[:room]
    bound = lowest[-1] if len(lowest) == room else 2**64

    def is_seen(text):
        document, *lines = hashes(text)
        covered = [value for value in lines if value <= bound]
        enough = lines and len(covered) >= min(len(lines), 5)
        return document in lowest or bool(enough and set(covered) <= set(lowest))

    asked = [*new, *trained, *("\n".join(text.split("\n")[::-1]) for text in trained)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sketch, "_CAPACITY", room)
        patch.setattr(sketch, "_BATCH_BYTES", 20)
        builder = sketch.SketchBuilder()
        builder.add(as_texts(["left out", *trained])[1:])
        builder.save(path := common_folder / "sketch.npy")
        found = sketch.Sketch(path.read_bytes()).has_seen(as_texts(asked))

    assert np.load(path).tolist() == lowest
    assert found.tolist() == list(map(is_seen, asked))
