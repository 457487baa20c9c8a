"""A window or a document leads back to its source, file and row, wherever it is read from."""

import html
import json
import shutil
import subprocess
import sys

import pyarrow.parquet as pq
import pytest
from tokenizers import Tokenizer

from support import example_texts, run_here
from token_support import invoke, read_megatron, write_shard
from tokenmill import InputError, open_tokens

MIX = {"tokens": 9000, "weights": {"second": 0.7, "third": 0.3}, "max_epochs": 40}


def write_rows(path, texts):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))


def recipe_in(folder, tokenizer, **sections):
    """Three sources, with blank rows, copies, a file of several shards and a shard of two files."""
    texts = [f"{n} {text[: 30 + n]}" for n, text in enumerate(example_texts()[:45] * 2)]
    write_rows(folder / "first" / "big.jsonl", ["", *texts[:30], texts[0], " ", *texts[30:60]])
    write_rows(folder / "second" / "a.jsonl", [texts[5], *texts[60:64]])
    write_rows(folder / "second" / "नया" / "b.jsonl", ["", *texts[64:72]])
    write_rows(folder / "third" / "a.jsonl", texts[72:])
    return {
        "sources": [{"name": name, "path": name} for name in ("first", "second", "third")],
        "corpus": {"holdout": 0.2, "shard_mb": 0.004, "dedup": True},
        "tokenizer": {"load": str(tokenizer)},
        "evaluate": False,
        "folder": str(folder),
        **sections,
    }


@pytest.fixture(scope="module")
def project(tmp_path_factory, small_bpe):
    folder = tmp_path_factory.mktemp("origins")
    exports = [
        {"format": "shards", "split": "all", "shuffle": 3, "out": "shuffled"},
        {"format": "shards", "split": "all", "mix": MIX, "out": "mixed"},
        {"format": "npz", "out": "one"},
        {"format": "megatron", "mix": MIX, "out": "mega"},
        {"format": "parquet", "mix": MIX, "pack": 128, "out": "packed"},
    ]
    run = run_here(recipe_in(folder, small_bpe, export=exports, out="out"), folder / "store")
    return folder, run


@pytest.fixture(scope="module")
def ids_at(project):
    """The ids of the text that is really in that row of that file."""
    folder, run = project
    plain = Tokenizer.from_file(str(folder / "out" / "tokenizer" / "tokenizer.json"))

    def ids(source, file, row):
        text = json.loads((folder / source / file).read_text().splitlines()[row - 1])["text"]
        return [*plain.encode(text, add_special_tokens=False).ids, run.tokens.eod_id]

    return ids


def assert_traced(tokens, ids_at):
    assert [ids_at(*tokens.origin(n)) for n in range(len(tokens))] == [d.tolist() for d in tokens]
    assert len(tokens) > 5


@pytest.mark.parametrize("split", ["train", "validation"])
@pytest.mark.parametrize(
    "place",
    ["test@1", "out/shards", "shuffled", "mixed", "out/exports/shards", "out/exports/shards-mix"],
)
def test_each_document_has_the_text_of_its_row(project, ids_at, place, split, monkeypatch):
    monkeypatch.chdir(project[0])
    tokens = open_tokens(place, split, "store")
    assert_traced(tokens, ids_at)
    assert tokens.release == "test@1"


def test_an_export_that_is_only_in_the_store_is_traced_through_its_release(project, ids_at):
    folder, run = project
    for export, name in zip(run.exports, ["", "", "train_ids.npz"], strict=False):
        tokens = open_tokens(folder / "store" / "artifacts" / export.version / name)
        assert_traced(tokens, ids_at)
        assert tokens.release == "test@1"


def test_an_export_of_an_export_is_traced_without_the_store(project, ids_at, tmp_path):
    folder, _ = project
    mix = ["--tokens", 3000, "--weight", "third=1", "--max-epochs", 9]
    for source, flags in [("mixed", ["--shuffle", 5]), ("out/shards", mix), ("one_ids.npz", [])]:
        ran = invoke("export", folder / source, "--format", "npz", "--out", tmp_path / "a", *flags)
        assert ran.status == 0, ran.err
        assert_traced(open_tokens(tmp_path / "a_ids.npz"), ids_at)
    shown = invoke("inspect", tmp_path / "a_ids.npz", "--doc", 4, "--json").json
    assert ids_at(shown["source"], shown["file"], shown["row"]) == shown["ids"]


@pytest.mark.parametrize("length", [7, 300])
@pytest.mark.parametrize("pack", [False, True])
@pytest.mark.parametrize("weights", [None, {"third": 1, "second": 2}])
def test_a_window_is_made_of_the_documents_that_it_names(project, ids_at, length, pack, weights):
    tokens = open_tokens(project[0] / "out" / "shards")
    options = {"epoch": 1, "rank": 1, "world_size": 2, "weights": weights, "pack": pack}
    windows = tokens.windows(length, 5, labels=True, **options)
    assert len(windows)
    for number in range(-min(len(windows), 60), 0):
        documents, ids = windows.documents(number), windows[number]["input_ids"].tolist()
        joined = [i for d in documents for i in ids_at(*d[:3])[d.start : d.start + d.length]]
        padding = [tokens.eod_id] * (length - len(joined)) if pack else []
        assert joined + padding == ids
        assert all(d.length and tokens.origin(d.number) == d[:3] for d in documents)


def test_a_trainers_own_format_is_traced_by_inspect(project, ids_at):
    folder, _ = project

    def traced(path, number):
        shown = invoke("inspect", folder / path, "--doc", number, "--json").json
        assert shown["release"] == "test@1"
        return [ids_at(**origin) for origin in shown["documents"]]

    documents = read_megatron(folder / "mega")
    for number in (0, 17, len(documents) - 1):
        assert traced("mega.bin", number) == [documents[number]]
    assert invoke("inspect", folder / "mega.bin", "--doc", len(documents)).status == 2
    for number, row in enumerate(pq.read_table(folder / "packed.parquet").to_pylist()[:20]):
        at = 0
        for ids, size in zip(traced("packed.parquet", number), row["seq_lengths"], strict=False):
            assert row["input_ids"][at : at + size] in (ids[:size], ids[-size:])
            at += size
        assert set(row["labels"][at:]) <= {-100}


def test_a_release_is_traced_without_pyarrow_or_pydantic(project):
    code = (
        "import sys, tokenmill; sys.modules.update(pyarrow=None, pydantic=None)\n"
        "tokens = tokenmill.open_tokens('test@1', store='store')\n"
        "print(tokens.windows(9, None).documents(0)[0].file)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=project[0]) == b"big.jsonl\n"


def test_a_document_that_gave_no_token_does_not_shift_the_rows(tmp_path):
    write_rows(tmp_path / "a.jsonl", [*example_texts()[:20], "\u200b\u200d", "last words"])
    sections = {"tokenizer": {"kind": "wordpiece", "vocab_size": 400}, "evaluate": False}
    recipe = {"sources": str(tmp_path / "a.jsonl"), "corpus": {"holdout": 0}, **sections}
    run = run_here(recipe, tmp_path / "store")
    assert run.tokens.documents_without_tokens == 1
    assert open_tokens("test@1", store=tmp_path / "store").origin(-1)[1:] == ("a.jsonl", 22)


def test_a_copy_follows_its_release_and_its_checksum_follows_its_data(tmp_path, small_bpe):
    exports = [{"format": "megatron", "mix": MIX, "out": "a"}, {"format": "npz", "out": "b"}]
    recipe, store = recipe_in(tmp_path, small_bpe, export=exports), tmp_path / "store"

    def run():
        result = run_here(recipe, store)
        description = json.loads((tmp_path / "a.bin.json").read_text())
        assert description["release"] == result.release
        assert result.release in html.unescape((tmp_path / "a.bin.README.md").read_text())
        return description["checksum"], sum(counts.built for counts in result.stages.values())

    first, _ = run()
    (tmp_path / "third" / "a.jsonl").rename(tmp_path / "third" / "renamed.jsonl")
    assert run() == (first, 0)

    # The same tokens, from other rows.
    path = tmp_path / "first" / "big.jsonl"
    row = min(
        origin.row
        for origin in map(open_tokens(tmp_path / "b_ids.npz").origin, range(40))
        if origin.source == "first"
    )
    path.write_text("\n" * 100 + path.read_text())
    assert run()[0] == first
    moved = open_tokens(tmp_path / "b_ids.npz")
    assert moved.release == "test@2"
    assert min(o.row for o in map(moved.origin, range(40)) if o.source == "first") == row + 100

    write_rows(tmp_path / "third" / "more.jsonl", [f"Another text, {n}." for n in range(9)])
    assert run()[0] != first
    with pytest.raises(InputError, match="holds other tokens"):
        open_tokens(tmp_path / "b_ids.npz", fingerprint=moved.fingerprint)


def test_origins_that_are_absent_or_of_other_tokens_are_refused(project, tmp_path):
    with pytest.raises(InputError, match="does not record where"):
        open_tokens(write_shard(tmp_path / "a.npz", [[1, 2]])).windows(2).documents(0)
    copy = shutil.copytree(project[0] / "shuffled", tmp_path / "copy")
    shutil.copy(project[0] / "mixed" / "tokenmill.origins", copy)
    with pytest.raises(InputError, match="belongs to other tokens"):
        open_tokens(copy).origin(0)
    (copy / "tokenmill.origins").unlink()
    assert invoke("inspect", copy, "--doc", 0, "--json").json["file"] is None
