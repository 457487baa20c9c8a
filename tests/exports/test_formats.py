"""Each format, read back by code that shares nothing with its writer."""

import hashlib
import importlib.util
import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

from support import absent, example_texts, read_npz
from token_support import (
    counting,
    flat,
    invoke,
    lists,
    read_llmc,
    read_megatron,
    release_in,
    wide_tokenizer,
    write_folder,
)
from tokenmill import InputError, load_tokenizer, open_tokens
from tokenmill.exports import selection
from tokenmill.exports.formats import llmc, shards
from tokenmill.exports.saved_tokens import export_saved_tokens as export


@pytest.fixture(scope="module", params=["uint16", "int32"])
def run(request, tmp_path_factory, small_bpe):
    folder = tmp_path_factory.mktemp(request.param)
    run = release_in(
        folder, small_bpe if request.param == "uint16" else wide_tokenizer(folder / "t")
    )
    assert run.tokens.dtype == request.param
    return run


@pytest.fixture
def documents(run):
    return read_npz(*run.tokens.shards["train"])


@pytest.fixture
def write(run, tmp_path, monkeypatch):
    """Batches are made small, so that each format is written in many."""
    monkeypatch.setattr(selection, "BATCH_TOKENS", 150)
    monkeypatch.setattr(shards, "SHUFFLED_SHARD_TOKENS", 400)

    def write(format_, *more, out="v1.0"):
        flags = "--store", run.store, "--format", format_, "--out", tmp_path / out, "--json"
        order = () if "--shuffle" in more else ("--no-shuffle",)
        return invoke("export", "test@1", *flags, *order, *more)

    return write


def test_megatron_has_the_layout_of_its_specification(write, documents, tmp_path):
    assert write("megatron").json["files"] == [f"{tmp_path}/v1.0.bin", f"{tmp_path}/v1.0.idx"]
    assert read_megatron(tmp_path / "v1.0") == documents


@pytest.mark.filterwarnings("ignore")
def test_megatron_reads_it_and_would_have_written_the_same_bytes(write, documents, run, tmp_path):
    if importlib.util.find_spec("megatron") is None:
        absent("megatron-core is not installed")
    import torch
    from megatron.core.datasets.indexed_dataset import IndexedDataset, IndexedDatasetBuilder

    dataset = IndexedDataset(write("megatron").json["path"])  # Its arrays do not outlive it.
    assert lists(dataset[:]) == documents
    builder = IndexedDatasetBuilder(str(tmp_path / "own.bin"), getattr(np, run.tokens.dtype))
    for document in documents:
        builder.add_document(torch.tensor(document), [len(document)])
    builder.finalize(str(tmp_path / "own.idx"))
    for suffix in (".bin", ".idx"):
        assert (tmp_path / f"own{suffix}").read_bytes() == (tmp_path / f"v1.0{suffix}").read_bytes()


def test_npz_holds_ids_and_lens(write, documents, run, tmp_path):
    assert write("npz").status == 0
    assert read_npz(tmp_path / "v1.0_ids.npz") == documents
    with np.load(tmp_path / "v1.0_ids.npz", mmap_mode="r+") as arrays:
        assert (arrays["ids"].dtype, arrays["lens"].dtype) == (run.tokens.dtype, "int32")
    tokens = open_tokens(tmp_path / "v1.0_ids.npz")
    assert (lists(tokens), tokens.release) == (documents, "test@1")


def test_npz_is_written_and_mapped_with_the_records_that_a_file_past_4_gb_has(
    write, documents, tmp_path, monkeypatch
):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    path = Path(write("npz").json["files"][0])
    assert b"PK\6\6" in path.read_bytes()
    assert read_npz(path) == lists(open_tokens(path)) == documents


def test_nanogpt_is_bare_uint16_and_is_refused_for_larger_ids(write, documents, run, tmp_path):
    ran = write("nanogpt")
    if run.tokens.dtype == "uint16":
        assert np.memmap(tmp_path / "v1.0.bin", np.uint16, "r").tolist() == flat(documents)
    else:
        assert ran.status == 2
        assert "holds ids below 65,536" in ran.err
        assert not list(tmp_path.iterdir())


def test_llmc_has_its_header_and_then_the_tokens(write, documents, tmp_path):
    assert write("llmc").json["files"] == [f"{tmp_path}/v1.0.bin"]
    assert read_llmc(tmp_path / "v1.0.bin") == flat(documents)


def test_llmc_is_split_evenly_before_its_count_overflows(write, documents, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(llmc, "MAX_TOKENS", len(flat(documents)) // 3 - 1)
        write("llmc")
    parts = [read_llmc(path) for path in sorted(tmp_path.glob("v1.0*.bin"))]
    assert len(parts) == 4
    assert max(map(len, parts)) - min(map(len, parts)) <= 1
    assert flat(parts) == flat(documents)
    write("llmc")
    assert sorted(path.name for path in tmp_path.glob("[!.]*")) == [
        "v1.0.bin",
        "v1.0.bin.json",
        "v1.0.bin.origins",
    ]


def test_parquet_loads_with_datasets(write, documents, tmp_path, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    files = write("parquet").json["files"]
    loaded = datasets.load_dataset("parquet", data_files=files, cache_dir=str(tmp_path / "cache"))
    assert loaded["train"].to_dict() == {"input_ids": documents}


def test_shards_open_when_copied_alone(small_bpe, tmp_path):
    (home := tmp_path / "home").mkdir()
    run = release_in(home, small_bpe)
    expected = {split: read_npz(*paths) for split, paths in run.tokens.shards.items()}
    export("test@1", "shards", str(home / "out"), split="all", store=run.store)
    copy = shutil.copytree(home / "out", tmp_path / "copy", copy_function=shutil.copyfile)
    shutil.rmtree(home)
    for split, documents in expected.items():
        assert read_npz(*sorted(copy.glob(f"{split}-*.npz"))) == documents
        assert lists(open_tokens(copy, split)) == documents
    tokens = open_tokens(copy)
    assert (tokens.release, list(tokens.sources)) == ("test@1", ["hindi", "english"])
    text = load_tokenizer(tokens.tokenizer).decode(tokens[0], skip_special_tokens=True)
    assert text in example_texts()
    assert invoke("inspect", copy, "--doc", 0, "--json").json["text"].startswith(text)
    assert str(home) not in (copy / "tokenmill.json").read_text()


def test_a_split_is_exported_alone_and_opens_without_being_named(write, run):
    expected = read_npz(*run.tokens.shards["validation"])
    for ran in (write(name, "--split", "validation").json for name in ("shards", "npz")):
        tokens = open_tokens(ran["path"] if ran["format"] == "shards" else ran["files"][0])
        assert (tokens.split, lists(tokens)) == ("validation", expected)


def test_a_seed_gives_every_format_one_order_of_the_same_documents(write, documents, tmp_path):
    shuffled = read_npz(*write("npz", "--shuffle", 0).json["files"])
    assert shuffled != documents
    assert sorted(shuffled) == sorted(documents)
    assert read_megatron(write("megatron", "--shuffle", 0).json["path"]) == shuffled
    assert read_llmc(*write("llmc", "--shuffle", 0).json["files"]) == flat(shuffled)
    tokens = open_tokens(write("shards", "--shuffle", 0).json["path"])
    assert len(list((tmp_path / "v1.0").glob("*.npz"))) > 2
    assert lists(tokens) == shuffled
    with pytest.raises(InputError, match="exported without a shuffle"):
        tokens.windows(4, weights={"hindi": 1})
    assert read_npz(*write("npz", "--shuffle", 1).json["files"]) != shuffled


def test_an_export_has_a_json_beside_it_that_says_what_its_ids_mean(write, run):
    description = json.loads(Path(write("megatron").json["description"]).read_text())
    definition = (run.tokenizer.path / "tokenizer.json").read_bytes()
    assert description["tokenizer"]["sha256"] == hashlib.sha256(definition).hexdigest()
    assert (description["dtype"], description["eod_id"]) == (run.tokens.dtype, run.tokens.eod_id)
    assert (description["format"], description["release"]) == (1, "test@1")


def test_an_npz_from_elsewhere_gets_the_dtype_that_its_ids_need(tmp_path):
    def exported(ids, format_):
        np.savez(tmp_path / "a.npz", ids=np.array(ids, ">i8"), lens=np.array([1, 1], "uint16"))
        return export(str(tmp_path / "a.npz"), format_, str(tmp_path / "out"), shuffle=False)

    assert exported([1, 65_535], "nanogpt").files[0].read_bytes() == b"\1\0\xff\xff"
    assert read_megatron(exported([1, 65_536], "megatron").path) == [[1], [65_536]]
    for ids, format_ in (([1, 65_536], "nanogpt"), ([1, 2**31], "llmc"), ([1, -100], "npz")):
        with pytest.raises(InputError, match=r"holds ids below|holds the id -100"):
            exported(ids, format_)


def test_a_shuffled_export_keeps_its_order_until_the_code_version_is_raised(tmp_path):
    from tokenmill.exports.step import ExportStep

    folder = write_folder(tmp_path / "in", counting([[1] * 4, [1] * 6]))
    path = export(str(folder), "nanogpt", str(tmp_path / "out"), shuffle=0).files[0]
    assert (ExportStep.code_version, np.fromfile(path, "<u2").tolist()) == (
        1,
        [9, 8, 5, 3, 4, 1, 2, 0, 7, 6],
    )
