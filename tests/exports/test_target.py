"""What an export does to the files that are already there."""

import errno
import re
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support import run_here
from token_support import invoke, lists, release_in, two_sources, write_shard
from tokenmill import open_tokens
from tokenmill.exports.formats import FORMATS
from tokenmill.exports.selection import Selection


@pytest.fixture(scope="module")
def run(tmp_path_factory, small_bpe):
    return release_in(tmp_path_factory.mktemp("release"), small_bpe)


@pytest.fixture
def write(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(format_, *more, out="a", tokens="test@1"):
        return invoke(
            "export", tokens, "--store", run.store, "--format", format_, "--out", out, *more
        )

    return write


def contents(folder):
    paths = folder.rglob("*")
    return {str(p.relative_to(folder)): p.read_bytes() for p in paths if p.is_file()}


@pytest.mark.parametrize("format_", FORMATS)
def test_a_full_disk_leaves_the_old_export_as_it_was(write, format_, tmp_path, monkeypatch):
    assert write(format_, "--shuffle", 1).status == 0
    before, batches = contents(tmp_path), Selection.batches

    def failing(self):
        yield next(batches(self))
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Selection, "batches", failing)
    ran = write(format_, "--no-shuffle")
    assert (ran.status, "No space left" in ran.err) == (1, True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("failing", range(9))
def test_a_failure_while_files_are_swapped_puts_the_old_ones_back(
    write, failing, tmp_path, monkeypatch
):
    write("megatron", "--shuffle", 1)
    before, replace, moves = contents(tmp_path), Path.replace, iter(range(99))

    def unreliable(self, target):
        if tmp_path in self.parents and next(moves) == failing:
            raise OSError(errno.EIO, "Input/output error")
        return replace(self, target)

    monkeypatch.setattr(Path, "replace", unreliable)
    assert write("megatron").status == 1
    assert contents(tmp_path) == before


def test_a_killed_export_keeps_the_old_one_and_the_next_cleans_up(write, run, tmp_path):
    write("megatron", "--shuffle", 1)
    before = contents(tmp_path)
    code = """
import os, sys
from tokenmill.exports.target import ExportTarget
from tokenmill.exports.saved_tokens import export_saved_tokens as export
ExportTarget.describe = lambda *_: os.kill(os.getpid(), 9)
export("test@1", "megatron", "a", store=sys.argv[1])
"""
    assert subprocess.run([sys.executable, "-c", code, run.store]).returncode == -9
    assert contents(tmp_path).items() > before.items()
    assert write("megatron").status == 0
    assert contents(tmp_path).keys() == before.keys()


def test_only_the_leftovers_of_the_replaced_export_are_removed(write, tmp_path):
    write("megatron")
    write("nanogpt", out="a_000001")
    write("shards", "--split", "all", out="f")
    (tmp_path / "f" / "notes.txt").write_text("mine")
    write("nanogpt", out="a.bin")
    write("shards", "--shuffle", 0, out="f")
    assert {name for name in contents(tmp_path) if not re.search("token|origins", name)} == {
        *("a.bin", "a.bin.json", "a_000001.bin", "a_000001.bin.json"),
        *("f/notes.txt", "f/train-00000.npz"),
    }


def test_a_folder_with_a_damaged_record_can_be_exported_again(write, run, tmp_path):
    write("shards")
    [record] = (tmp_path / "a").glob(".*")
    record.write_text("{")
    assert write("shards").status == 0
    assert len(open_tokens("a")) == run.tokens.documents["train"]


def test_what_is_not_an_export_is_never_replaced(write, tmp_path):
    pq.write_table(pa.table({"text": ["my corpus"]}), tmp_path / "a.parquet")
    (tmp_path / "a").mkdir()
    (tmp_path / "a" / "tokenizer.json").write_text("mine")
    (tmp_path / "a.idx").mkdir()
    (tmp_path / "a.idx" / "mine").write_text("mine")
    write_shard(tmp_path / "a_ids.npz", [[1, 2]])
    before = contents(tmp_path)
    for ran, cause in (
        (write("parquet"), "holds a.parquet, which tokenmill did not write"),
        (write("shards"), "files that are not exported shards"),
        (write("shards", out="a.parquet"), "is a file"),
        (write("megatron"), "holds a.idx/mine"),
        (write("npz", tokens="a_ids.npz"), "is what is being exported"),
        (write("llmc", out="a/"), "Give a prefix such as a/train"),
        (write("llmc", "--split", "all"), "cannot keep splits apart"),
        (write("shards", tokens="a_ids.npz", out="b"), "Name it with --tokenizer"),
    ):
        assert (ran.status, cause in ran.err) == (2, True), ran.err
    assert contents(tmp_path) == before


def test_a_damaged_shard_is_not_passed_on(write, tmp_path):
    path = write_shard(tmp_path / "in.npz", [[0x0101, 0x0202]])
    path.write_bytes(path.read_bytes().replace(b"\1\1\2\2", b"\1\1\2\3"))
    assert "does not match its checksum" in write("npz", tokens=path).err
    assert list(contents(tmp_path)) == ["in.npz"]


def test_one_npz_becomes_shards_with_a_tokenizer_that_has_its_ids(write, tmp_path, small_bpe):
    arguments = "shards", "--tokenizer", small_bpe
    assert write(*arguments, tokens=write_shard(tmp_path / "big.npz", [[600]])).status == 2
    assert write(*arguments, tokens=write_shard(tmp_path / "in.npz", [[599]], "int64")).status == 0
    tokens = open_tokens("a")
    assert (lists(tokens), tokens.vocab_size, tokens.dtype) == ([[599]], 600, "uint16")


def test_exports_beside_the_text_are_not_read_as_text(write, tmp_path, small_bpe):
    recipe = {**two_sources(tmp_path, small_bpe), "sources": ["text"]}
    run_here(recipe, tmp_path / "store")
    for format_ in FORMATS:
        assert write(format_, out=f"text/{format_}").status == 0
    assert run_here(recipe, tmp_path / "store").steps.built == 0
