import os
import shutil

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support import run_here
from tokenmill import InputError


def fill(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def test_documents_come_in_the_order_of_source_sorted_path_and_row(tmp_path, corpus_of):
    fill(tmp_path, {"z/b.txt": "3\n4", "z/a/9.txt": "2", "z/B.txt": "1", "a.txt": "\n5"})
    sources = [{"path": "z", "language": "hi"}, {"path": "a.txt", "name": "last"}]
    dataset = corpus_of(
        *({**source, "unit": "line"} for source in sources), holdout=0
    ).run.dataset()
    assert dataset.to_dict() == {
        "text": ["1", "2", "3", "4", "5"],
        "source": ["z"] * 4 + ["last"],
        "language": ["hi"] * 4 + [None],
        "split": ["train"] * 5,
        "file": ["B.txt", "a/9.txt", "b.txt", "b.txt", "a.txt"],
        "row": [1, 1, 1, 2, 2],
    }


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("d [1]/*.txt", None),
        ("d [[]1]/*.txt", ["a"]),
        ("d*/**/*.txt", ["a", "c"]),
        ("d*/s?b", ["c"]),
        ("d [1]", ["a", "b", "c"]),
    ],
)
def test_globs(tmp_path, corpus_of, pattern, expected):
    fill(tmp_path / "d [1]", {"a.txt": "a", "b.md": "b", "sub/c.txt": "c", ".e.txt": "hidden"})
    assert corpus_of(pattern).texts == (expected or ["a"])


def test_hidden_files_our_outputs_and_a_store_are_ignored(tmp_path, corpus_of, small_bpe):
    ours = '{"format": 1, "tokenizer": {}, "dtype": "uint16"}'
    files = {"a.txt": "kept", ".b.txt": "x", ".git/c": "x", "Thumbs.db": "x", "x_ids.npz": "x"}
    files |= {"x_ids.npz.json": ours, "x.bin": "x", "x.idx": "x", "x.bin.json": ours}
    fill(tmp_path / "d", {**files, "tok/tokenmill.json": "{}", "tok/vocab.txt": "x"})
    recipe = {"sources": [tmp_path / "d"], "tokenizer": {"load": small_bpe}, "evaluate": False}
    for store in ("d/cache", "d"):
        run_here(recipe, tmp_path / store)
    built = corpus_of("d")
    assert (built.texts, built.warnings) == (["kept"], [])


def test_binary_files_are_reported_and_never_read(tmp_path, corpus_of):
    fill(tmp_path / "d", {"a.txt": "kept", "b.png": b"\x89PNG\r\n\x1a\n", "c": b"\x7fELF\0\0"})
    built = corpus_of("d")
    assert built.texts == ["kept"]
    assert built.warnings == ["d: left out binary files: b.png, c."]
    with pytest.raises(InputError, match=r"b\.png: a binary file"):
        corpus_of("d/b.png")


def test_a_link_that_loops_is_followed_once_and_a_broken_one_is_an_error(tmp_path, corpus_of):
    fill(tmp_path / "d", {"a.txt": "a"})
    (tmp_path / "d" / "again").symlink_to(tmp_path / "d")
    assert corpus_of("d").texts == ["a"]
    (tmp_path / "d" / "gone.txt").symlink_to(tmp_path / "nowhere")
    with pytest.raises(InputError, match=r"gone\.txt: No such file"):
        corpus_of("d")


def test_a_file_whose_name_is_not_utf_8_is_read(tmp_path, corpus_of):
    fill(tmp_path / "d", {os.fsdecode(b"caf\xe9.txt"): "kept"})
    assert corpus_of("d").texts == ["kept"]


def test_a_large_file_read_as_one_document_is_a_warning_unless_that_was_asked(tmp_path, corpus_of):
    fill(tmp_path, {"big.txt": "line\n" * 250_000})
    assert "unit: line" in corpus_of("big.txt").warnings[0]
    assert corpus_of({"path": "big.txt", "unit": "file"}).warnings == []


def test_a_huge_file_is_refused_as_one_document_before_it_is_hashed(tmp_path, corpus_of):
    with (tmp_path / "huge.txt").open("wb") as file:
        file.write(b"line\n" * 10_000)
        file.truncate(10**12)
    with pytest.raises(InputError, match=r"huge\.txt, line 1: .*64 MiB.*unit: line"):
        corpus_of("huge.txt")


def test_parquets_summary_files_are_not_data(tmp_path, corpus_of):
    table, collected = pa.table({"text": ["one", "two"]}), []
    pq.write_to_dataset(table, tmp_path / "d", metadata_collector=collected)
    pq.write_metadata(table.schema, tmp_path / "d" / "_common_metadata")
    pq.write_metadata(table.schema, tmp_path / "d" / "_metadata", collected)
    (tmp_path / "d" / "_SUCCESS").touch()
    for path in ("d", f"local://{tmp_path}/d"):
        built = corpus_of(path)
        assert (built.texts, built.warnings) == (["one", "two"], [])


def test_a_saved_dataset_is_read_at_a_url_and_in_an_archive(tmp_path, corpus_of):
    splits = {name: datasets.Dataset.from_dict({"text": [name]}) for name in ("train", "test")}
    datasets.DatasetDict(splits).save_to_disk(str(tmp_path / "saved"))
    shutil.make_archive(str(tmp_path / "saved"), "zip", tmp_path, "saved")
    url = f"local://{tmp_path}/saved"
    assert corpus_of(f"{url}/train").texts == ["train"]
    for source in ({"path": url}, {"dataset": url}, {"path": "zip://::saved.zip"}):
        assert corpus_of({**source, "split": "test"}).texts == ["test"]
        with pytest.raises(InputError, match="several splits"):
            corpus_of(source)
