"""`windows(pack=True)` fills each window with whole documents."""

import pickle
from bisect import bisect_left, insort
from collections import Counter

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from token_support import counting, invoke, write_folder
from tokenmill import open_tokens
from tokenmill.tokens import packing
from tokenmill.tokens.packing import Packing

RNG = np.random.default_rng(0)
SIZES = [RNG.lognormal(3, 1, count).astype(int).clip(1).tolist() for count in (700, 1, 900)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("packed"), counting(SIZES), [0, 0, 1], "ab")


def pieces_of(window):
    """The documents of a window, without its padding. Each id is its own place."""
    parts = np.split(window["input_ids"], np.flatnonzero(window["position_ids"] == 0)[1:])
    if len(parts) > 1 and not parts[-1].any():
        parts.pop()
    return [tuple(part.tolist()) for part in parts]


def ids_of(windows):
    return [window["input_ids"].tolist() for window in windows]


def best_fit_decreasing(lengths, capacity):
    """The number of sequences that the paper's algorithm needs."""
    spaces = []
    for length in sorted(lengths, reverse=True):
        at = bisect_left(spaces, length)
        insort(spaces, (capacity if at == len(spaces) else spaces.pop(at)) - length)
    return len(spaces)


@pytest.mark.parametrize("length", [2, 16, 64, 500])
def test_every_token_comes_once_and_only_a_longer_document_is_cut(folder, length):
    tokens = open_tokens(folder)
    windows = list(tokens.windows(length, pack=True))
    documents = [document.tolist() for document in tokens]
    expected = [tuple(d[at : at + length]) for d in documents for at in range(0, len(d), length)]
    assert Counter(p for w in windows for p in pieces_of(w) if p != (0,)) == Counter(
        expected
    ) - Counter([(0,)])
    assert len(windows) <= best_fit_decreasing(map(len, expected), length)
    assert tokens.token_count >= 0.99 * length * len(windows)
    for window in windows[:200]:
        pieces = pieces_of(window)
        padding = length - sum(map(len, pieces))
        labels = [label for piece in pieces for label in (-100, *piece[1:])]
        assert window["labels"].tolist() == labels + [-100] * padding
        sizes = [*map(len, pieces), padding]
        assert window["position_ids"].tolist() == [n for size in sizes for n in range(size)]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.lists(st.integers(0, 90), max_size=40), max_size=3), st.integers(1, 40))
def test_any_lengths_are_covered_once_across_blocks_and_shards(shards, capacity):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(packing, "_BLOCK", 7)
        packed = Packing([np.array(lens, np.int32) for lens in shards], capacity)
    sequences = list(map(packed.shuffled(1), range(len(packed))))
    assert all(0 < sum(piece.length for piece in pieces) <= capacity for pieces in sequences)
    assert sorted(piece for pieces in sequences for piece in pieces) == [
        (shard, document, start, min(capacity, length - start))
        for shard, lens in enumerate(shards)
        for document, length in enumerate(lens)
        for start in range(0, length, capacity)
    ]


def test_the_last_window_is_filled_too(folder):
    windows = open_tokens(folder).windows(256, pack=True)
    assert min(sum(map(len, pieces_of(window))) for window in windows) >= 0.98 * 256


def test_ranks_share_one_seeded_order_and_resume_it(folder):
    tokens = open_tokens(folder)
    whole = ids_of(tokens.windows(128, 7, pack=True))
    for rank in range(3):
        windows = open_tokens(folder).windows(128, 7, 0, rank, 3, start=5, pack=True)
        assert ids_of(pickle.loads(pickle.dumps(windows))) == whole[rank::3][5 : len(whole) // 3]
    for other in (tokens.windows(128, 8, pack=True), tokens.windows(128, 7, epoch=1, pack=True)):
        assert len(other) == len(whole)
        assert len({*map(tuple, ids_of(other))} & {*map(tuple, whole)}) < len(whole) / 2


def test_the_order_never_changes(folder):
    """Resumed runs rely on it. The values are those that it gave at first."""
    windows = open_tokens(folder).windows(128, 7, pack=True)
    assert [[piece[0] for piece in pieces_of(window)[:3]] for window in windows[:3]] == [
        [22721],
        [12840, 47624, 13685],
        [11805, 33661],
    ]


def test_a_weighted_source_goes_on_in_the_next_epoch(folder):
    tokens = open_tokens(folder)
    epochs = [tokens.windows(64, epoch=n, weights={"a": 3, "b": 1}, pack=True) for n in range(2)]
    first_of_b = sum(SIZES[0]) + sum(SIZES[1])
    of_b = [p for e in epochs for w in e for p in pieces_of(w) if p[0] >= first_of_b]
    assert len(of_b) == len(set(of_b))
    assert sum(map(len, of_b)) == pytest.approx(2 * first_of_b / 3, rel=0.02)


def test_a_packed_export_cannot_keep_the_order_of_the_corpus(folder, tmp_path):
    flags = "--format", "parquet", "--pack", 128, "--no-shuffle", "--out", tmp_path / "a"
    assert "packed documents have no corpus order" in invoke("export", folder, *flags).err


def test_an_export_has_the_same_sequences(folder, tmp_path):
    flags = "--format", "parquet", "--pack", 128, "--shuffle", 7, "--out", tmp_path / "a"
    result = invoke("export", folder, *flags, "--json").json
    windows, rows = (
        open_tokens(folder).windows(128, 7, pack=True),
        pq.read_table(result["files"][0]),
    )
    assert (result["sequences"], result["tokens"]) == (len(windows), sum(map(sum, SIZES)))
    for window, row in zip(windows, rows.to_pylist(), strict=True):
        positions = [n for size in row.pop("seq_lengths") for n in range(size)]
        assert row == {name: values.tolist() for name, values in window.items()}
        assert positions == row["position_ids"]


def test_a_format_without_boundaries_refuses_to_pack(folder, tmp_path):
    ran = invoke("export", folder, "--format", "megatron", "--pack", 128, "--out", tmp_path / "a")
    assert (ran.status, "Use parquet" in ran.err, list(tmp_path.iterdir())) == (2, True, [])
