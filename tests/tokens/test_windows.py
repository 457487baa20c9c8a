import importlib.util
import pickle
import re
import runpy
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support import EXAMPLES, absent
from token_support import counting, lists, release_in, write_folder
from tokenmill import InputError, open_tokens
from tokenmill.tokens.permutation import Permutation

pytestmark = pytest.mark.filterwarnings("ignore:.*gives no window")

SIZES = st.lists(st.lists(st.integers(1, 30), max_size=5), min_size=1, max_size=6)
LENGTHS, RANKS, EPOCHS = st.integers(1, 40), st.integers(1, 7), st.integers(0, 5)
SEEDS = st.none() | st.integers(0, 2**64)


def opened(sizes):
    """Every shard is mapped, so the files can go."""
    with tempfile.TemporaryDirectory() as folder:
        tokens = open_tokens(write_folder(Path(folder), counting(sizes)))
        for number in range(len(sizes)):
            tokens._joined.shard(number)
    return tokens


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """Ids below 4,000 are in "large", the next 400 in "small", the last 3 in "tiny"."""
    shards = counting([[1000, 500], [2500], [150], [250], [3]])
    folder = tmp_path_factory.mktemp("mixed")
    return open_tokens(write_folder(folder, shards, [0, 0, 1, 1, 2], ["large", "small", "tiny"]))


@pytest.fixture
def torch():
    if importlib.util.find_spec("torch") is None:
        absent("torch is not installed")
    return importlib.import_module("torch")


@settings(max_examples=200)
@given(SIZES, LENGTHS, RANKS, SEEDS, EPOCHS)
def test_ranks_get_equal_disjoint_shares_of_all_but_the_remainder(
    sizes, length, ranks, seed, epoch
):
    tokens, total = opened(sizes), sum(map(sum, sizes))
    shares = [list(tokens.windows(length, seed, epoch, rank, ranks)) for rank in range(ranks)]
    assert [len(share) for share in shares] == [total // length // ranks] * ranks
    windows = [window for share in shares for window in share]
    for window in windows:
        assert window.dtype == np.int64
        assert window.tolist() == list(range(window[0], window[0] + length))
    seen = {id_ for window in lists(windows) for id_ in window}
    assert len(seen) == len(windows) * length
    assert 0 <= total - len(seen) < length * ranks


@given(SIZES, LENGTHS, RANKS, SEEDS, EPOCHS, st.data())
def test_a_resumed_run_equals_an_unbroken_one(sizes, length, ranks, seed, epoch, data):
    settled = length, seed, epoch, data.draw(st.integers(0, ranks - 1)), ranks
    unbroken = lists(opened(sizes).windows(*settled))
    taken = data.draw(st.integers(0, len(unbroken)))
    assert unbroken[:taken] + lists(opened(sizes).windows(*settled, start=taken)) == unbroken


@given(SIZES, LENGTHS, SEEDS)
def test_positions_restart_at_each_document_and_labels_skip_its_first_token(sizes, length, seed):
    firsts = {document[0] for shard in counting(sizes) for document in shard}
    for window in opened(sizes).windows(length, seed, position_ids=True, labels=True):
        ids, expected = window["input_ids"].tolist(), []
        for id_ in ids:
            expected.append(0 if id_ in firsts or not expected else expected[-1] + 1)
        assert window["position_ids"].tolist() == expected
        assert window["labels"].tolist() == [
            id_ if position else -100 for id_, position in zip(ids, expected, strict=True)
        ]


def test_without_a_seed_windows_come_in_corpus_order(mixed):
    assert np.concatenate(list(mixed.windows(7, seed=None))).tolist() == list(range(4403))
    assert [w[0] for w in mixed.windows(7, seed=None, rank=1, world_size=3)[:3]] == [7, 28, 49]


def test_a_run_can_resume_on_another_number_of_ranks(mixed):
    order = lists(mixed.windows(10, seed=5))
    # Four ranks took 6 each. Three ranks go on as if they had taken 8 each.
    shares = [mixed.windows(10, seed=5, rank=rank, world_size=3, start=8) for rank in range(3)]
    assert lists(window for step in zip(*shares, strict=True) for window in step) == order[24:438]


def test_each_seed_and_epoch_has_an_order_of_its_own(mixed):
    orders = [[w[0] for w in mixed.windows(10, seed, epoch)] for seed in (0, 1) for epoch in (0, 1)]
    assert np.abs(np.corrcoef([*orders, range(440)]) - np.eye(5)).max() < 0.2


def test_the_order_never_changes_since_resumed_runs_rely_on_it(mixed):
    assert [w[0] // 400 for w in mixed.windows(400)] == [8, 1, 9, 2, 7, 5, 10, 3, 6, 0, 4]
    assert [w[0] // 10 for w in mixed.windows(10)[:6]] == [243, 360, 325, 187, 310, 387]


@given(st.integers(0, 3000), st.integers())
def test_a_shuffle_is_a_permutation_whether_taken_singly_or_in_blocks(size, key):
    order = Permutation(size, key)
    shuffled = order.between(0, size).tolist()
    assert sorted(shuffled) == list(range(size))
    assert shuffled[:50] == [order(index) for index in range(min(size, 50))]


def test_a_shuffle_of_a_trillion_needs_no_table_and_does_not_overflow():
    order = Permutation(10**12, 0)
    block = order.between(10**12 - 2000, 10**12)
    assert block.tolist() == [order(index) for index in range(10**12 - 2000, 10**12)]
    assert np.histogram(block, 4, (0, 10**12))[0].min() > 400


@pytest.mark.parametrize("size", [5, 100, 405, 100_000])
def test_a_shuffle_is_as_even_as_chance(size):
    """Chi-squared, 19 or 24 degrees of freedom, of where two neighbours land: p is about 1e-4."""
    orders = (Permutation(size, seed) for seed in range(4000))
    cells = Counter((order(0) * 5 // size, order(1) * 5 // size) for order in orders)
    per, pairs = size // 5, size * (size - 1)
    expected = {(a, b): 4000 * per * (per - (a == b)) / pairs for a in range(5) for b in range(5)}
    assert sum((cells[cell] - e) ** 2 / e for cell, e in expected.items() if e) < 58


def test_sources_are_mixed_by_weight_and_no_window_comes_twice_in_an_epoch(mixed):
    weights = {"large": 3, "small": 1.0, "tiny": 0}
    shares = [mixed.windows(10, rank=rank, world_size=2, weights=weights) for rank in (0, 1)]
    firsts = [window[0] for share in shares for window in share]
    assert len(set(firsts)) == len(firsts)
    assert Counter(first >= 4000 for first in firsts) == {False: 120, True: 40}
    assert 4 <= sum(first >= 4000 for first in firsts[:40]) <= 16
    assert lists(mixed.windows(10, 0, 0, 1, 2, 30, weights=weights)) == lists(shares[1])[30:]


def test_over_epochs_all_of_a_large_source_is_seen_before_any_of_it_again(mixed):
    epochs = [mixed.windows(10, epoch=n, weights={"large": 1, "small": 1}) for n in range(10)]
    seen = Counter(window[0] for windows in epochs for window in windows)
    assert seen == {first: 1 if first < 4000 else 10 for first in range(0, 4400, 10)}


def test_windows_are_indexed_like_a_list_and_may_be_written_to(mixed):
    windows = mixed.windows(np.int16(400), rank=np.int8(1), world_size=2, start=1)
    expected = lists(windows)
    assert lists([windows[-1], windows[np.int64(1)]]) == [expected[-1], expected[1]]
    assert lists(windows[::-2]) == expected[::-2]
    windows[0][:] = 0
    assert windows[0].tolist() == expected[0]
    with pytest.raises(IndexError):
        windows[4]


def test_a_pickle_is_small_however_many_shards_have_been_read(tmp_path):
    windows = open_tokens(write_folder(tmp_path, counting([[9]] * 200))).windows(4, start=3)
    expected = lists(windows)
    assert len(pickle.dumps(windows)) < 700
    assert lists(pickle.loads(pickle.dumps(windows))) == expected


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"length": 0}, "length is 0"),
        ({"length": 2.5}, "length is 2.5"),
        ({"seed": False}, "seed is False"),
        ({"rank": "1", "world_size": 2}, "rank is '1'"),
        ({"rank": 2, "world_size": 2}, "rank is 2 and world_size is 2"),
        ({"start": 441}, "a rank has 440 windows"),
        ({"start": -1}, "start is -1"),
        ({"weights": {"lrage": 1}}, "Name some of large, small, tiny"),
        ({"weights": {"large": -1}}, "has weight -1"),
        ({"weights": {"large": float("nan")}}, "has weight nan"),
        ({"weights": {}}, "no weight is above 0"),
        ({"weights": [0.5, 0.5]}, "by its name"),
        ({"weights": {"large": 1, "tiny": 1}}, '"tiny" has 3 tokens'),
    ],
)
def test_options_that_make_no_sense_are_refused(mixed, options, cause):
    with pytest.raises(InputError, match=cause):
        mixed.windows(**{"length": 10, **options})


def test_too_few_tokens_for_one_window_is_a_warning(mixed):
    with pytest.warns(UserWarning, match="gives no window"):
        assert len(mixed.windows(3000, world_size=2)) == 0


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(("how", "workers"), [("fork", 2), ("spawn", 1)])
def test_a_dataloader_with_workers_gives_the_windows_in_their_order(mixed, torch, how, workers):
    windows = mixed.windows(16, seed=3, position_ids=True, weights={"large": 2, "small": 1})
    batches = list(
        torch.utils.data.DataLoader(windows, 8, num_workers=workers, multiprocessing_context=how)
    )
    for name in ("input_ids", "position_ids"):
        loaded = torch.cat([batch[name] for batch in batches])
        assert loaded.dtype == torch.int64
        assert loaded.tolist() == lists(window[name] for window in windows)


def test_the_loss_of_the_example_falls(tmp_path, small_bpe, torch, monkeypatch, capsys):
    store = release_in(tmp_path, small_bpe).store
    monkeypatch.setattr(sys, "argv", ["example", "test@1", "--store", store, "--steps", "60"])
    torch.set_num_threads(1)
    runpy.run_path(str(EXAMPLES / "train_tiny_gpt2.py"), run_name="__main__")
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", capsys.readouterr().out)]
    assert losses[0] == pytest.approx(np.log(600), abs=0.2)
    assert losses == sorted(losses, reverse=True)
    assert losses[-1] < losses[0] - 1
