"""The short cuts of `tokenmill encode`, for a small job and a stream, change no result."""

import gzip
import hashlib
import os
import re

import pytest
from tokenizers import Tokenizer

from support import command, example_texts, read_npz, write_jsonl
from tokenmill import TokenmillError
from tokenmill.corpus.sources import scan_source
from tokenmill.execution.workspace import CommandOptions, start_command
from tokenmill.io.files import find_files
from tokenmill.io.parts import open_part
from tokenmill.recipe.recipe import recipe_from_flags


def expected_ids(folder, texts):
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    return [[*tokenizer.encode(text, add_special_tokens=False).ids, 0] for text in texts]


def test_a_stream_gives_the_file_of_a_named_one_even_for_equal_shards(tmp_path, small_bpe):
    texts = [" ".join(example_texts())[:5000]] * 20
    rows = (
        write_jsonl(tmp_path / "rows.jsonl", texts)
        .read_bytes()
        .replace(b"}\n", b" " * 10**6 + b"}\n")
    )
    (tmp_path / "text").mkdir()
    for name in "ab":  # Each is large enough to be a shard.
        (tmp_path / "text" / f"{name}.jsonl").write_bytes(rows)
    encode = ["encode", "text", "--tokenizer", small_bpe, "--json", "--out"]

    streamed = command(*encode, "one.npz", cwd=tmp_path).json
    named = command(*encode, "two.npz", "--store", "store", cwd=tmp_path).json

    assert streamed["corpus"]["shards"] == named["corpus"]["shards"] == 2
    assert read_npz(tmp_path / "one.npz") == expected_ids(small_bpe, texts[:1]) * 40
    assert (tmp_path / "one.npz").read_bytes() == (tmp_path / "two.npz").read_bytes()


def test_a_small_job_needs_no_worker_and_no_transformers(tmp_path, small_bpe):
    write_jsonl(tmp_path / "rows.jsonl", example_texts())
    encode = ["encode", "rows.jsonl", "--tokenizer", small_bpe, "--json", "--out", "ids.npz"]

    ran = command(*encode, cwd=tmp_path, env={"PYTHONPROFILEIMPORTTIME": "1"})

    imported = set(re.findall(r"\| +([\w.]+)$", ran.err, re.MULTILINE))
    assert "tokenmill.tokens.shard_writer" in imported  # So the command's own process encoded.
    assert not imported & {"transformers", "numba", "pandas.core", "tokenmill.evaluation.stage"}
    assert "so little text" in ran.json["tokens"]["engine_reason"]
    assert read_npz(tmp_path / "ids.npz") == expected_ids(small_bpe, example_texts())


def test_a_small_file_that_holds_much_text_still_gets_a_fast_engine(tmp_path, small_bpe):
    text = " ".join(example_texts())[:5000]
    rows = write_jsonl(tmp_path / "rows.jsonl", [text] * 200)
    (tmp_path / "rows.jsonl.gz").write_bytes(gzip.compress(rows.read_bytes()))
    encode = ["encode", "rows.jsonl.gz", "--tokenizer", small_bpe, "--json", "--out", "ids.npz"]

    assert command(*encode, cwd=tmp_path).json["tokens"]["engine_reason"] is None
    assert read_npz(tmp_path / "ids.npz") == expected_ids(small_bpe, [text]) * 200


def test_a_file_that_changes_after_its_scan_is_noticed_without_a_hash(tmp_path):
    path = write_jsonl(tmp_path / "rows.jsonl", example_texts() * 4)
    recipe = recipe_from_flags({"sources": str(path), "tokenizer": {"vocab_size": 300}})
    with start_command(recipe, CommandOptions(workers=1)) as run:
        files = find_files(str(path), tmp_path)
        [part] = scan_source(run, recipe.sources[0], "rows", files, 10**6).parts
    with open_part(part) as file:
        assert file.read() == path.read_bytes()
    assert part.sha256 != hashlib.sha256(path.read_bytes()).hexdigest()
    before = path.stat()
    path.write_bytes(path.read_bytes().replace(b"the", b"one"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(TokenmillError, match="changed while it was being read"), open_part(part):
        pass
