"""A folder of small files: each is opened once, and is read as a large one would be."""

import builtins
import os
import pickle
from collections import Counter

import pytest

from tokenmill.io import scan
from tokenmill.io.selection import split_named, splits_of

TEXTS = {
    "a.txt": (b"plain\n", "plain\n"),
    "b.txt": (b"\xef\xbb\xbfmarked", "marked"),
    "c.txt": (b"one\r\ntwo", "one\ntwo"),
    "d.txt": ("wide é".encode("utf-16"), "wide é"),
    "e.txt": (b"long " * 20_000, "long " * 20_000),
    "f.jsonl": (b'{"text": "a record"}\n', "a record"),
}
EXPECTED = [text for _, text in TEXTS.values()]


@pytest.fixture
def opens(tmp_path, monkeypatch):
    """Write the files, and count how often each is opened from then on."""
    (folder := tmp_path / "files").mkdir()
    for name, (data, _) in TEXTS.items():
        (folder / name).write_bytes(data)
    counts = Counter()

    def counting(function):
        def wrapper(path, *arguments, **keys):
            if str(path).startswith(f"{folder}/"):
                counts[str(path).rpartition("/")[2]] += 1
            return function(path, *arguments, **keys)

        return wrapper

    for module in (builtins, os):
        monkeypatch.setattr(module, "open", counting(module.open))
    return counts


def test_each_small_file_is_opened_once(opens, corpus_of):
    assert corpus_of("files").texts == EXPECTED
    assert opens == dict.fromkeys(TEXTS, 1)


def test_files_that_the_spool_has_no_room_for_are_read_again(opens, corpus_of, monkeypatch):
    monkeypatch.setattr(scan, "_SPOOL_BYTES", 1000)
    assert corpus_of("files").texts == EXPECTED
    assert (opens["a.txt"], opens["e.txt"]) == (1, 2)


@pytest.mark.parametrize("disk_is_full", [False, True])
def test_a_worker_receives_the_bytes_of_spooled_files(monkeypatch, disk_is_full):
    if disk_is_full:
        monkeypatch.setattr(scan.tempfile, "TemporaryFile", lambda **_: open("/dev/full", "wb", 0))  # noqa: PTH123, SIM115
    files = [b"first", b"", *(bytes([n]) * 100_000 for n in range(9)), b"last"]
    spool = scan.Spool()
    kept = pickle.loads(pickle.dumps([spool.add(data) for data in files]))
    # What was kept before a write failed is still there, and the other files are read again.
    assert kept == (files[:5] + [None] * 7 if disk_is_full else files)


@pytest.mark.parametrize(
    "word",
    [
        "Train",
        "TEST",
        "devtest",
        "newstest",
        "tst",
        "eval",
        "held-out",
        "heldout",
        "holdout",
        "dev",
        "valid",
        "te\u017ft",
    ],
)
def test_the_quick_search_of_all_names_misses_no_word_of_a_split(word):
    assert splits_of(["one.jsonl", f"{word}.jsonl"])[1] == split_named(word) is not None
