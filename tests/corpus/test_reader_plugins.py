"""A reader from another package, found through a real entry point."""

import gzip
import sys

import pytest
import yaml

from support import run_here
from tokenmill import InputError, open_features
from tokenmill.core import registry
from tokenmill.pipeline.starter import write_starter

PLUGIN = """
from tokenmill.io.readers import Failure, Reader

def records(source):
    with source.text() as file:
        for number, line in enumerate(file, 1):
            yield number, dict(pair.split("=") for pair in line.removesuffix("\\n").split("&"))

def read(source):
    for number, record in records(source):
        yield number, record.get("context", Failure("no_context", "no context. Add one."))

def read_binary(source):
    yield 1, source.file.read().replace(b"\\0", b"").decode()

PAIRS = Reader((".pairs",), read, records=records)
PADDED = Reader((".padded",), read_binary, options=())
"""
PAIRS = "question=Who?&context=चक्की&answer=a\r\nquestion=When?&context=two&answer=b\r\n"


@pytest.fixture
def install(tmp_path, monkeypatch):
    """`install(version, **entry points)` makes the package above visible to the registry."""
    (info := tmp_path / "site" / "pairs.dist-info").mkdir(parents=True)
    (info.parent / "pairs_plugin.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(info.parent)

    def forget():
        registry._installed.cache_clear()
        vars(registry.READERS).pop("_entries", None)
        registry.READERS._loaded.clear()
        sys.modules.pop("pairs_plugin", None)

    def install(version="1.0", **entries):
        entries = entries or {"pairs": "PAIRS", "padded": "PADDED"}
        lines = "".join(f"{name} = pairs_plugin:{target}\n" for name, target in entries.items())
        (info / "METADATA").write_text(f"Name: pairs\nVersion: {version}\n")
        (info / "entry_points.txt").write_text(f"[tokenmill.readers]\n{lines}")
        forget()

    install()
    yield install
    forget()


@pytest.mark.usefixtures("install")
def test_a_plugin_reads_by_suffix_in_any_encoding_and_compression(texts_in):
    assert texts_in("a.pairs", PAIRS) == ["चक्की", "two"]
    assert texts_in("A.PAIRS.gz", gzip.compress(PAIRS.encode("utf-16"))) == ["चक्की", "two"]
    assert texts_in("a.padded.gz", gzip.compress(b"\0\0\0\0text")) == ["text"]


@pytest.mark.usefixtures("install")
def test_a_plugins_bad_rows_are_located_or_skipped(texts_in):
    with pytest.raises(InputError, match=r"a\.pairs, line 3: no context\. Add one\."):
        texts_in("a.pairs", PAIRS + "a=b\n")
    with pytest.raises(InputError, match=r"a\.pairs, line 2: not valid UTF-8"):
        texts_in("a.pairs", b"context=a\ncontext=\xe9\n")
    assert texts_in("a.pairs", "a=b\ncontext=kept\n", on_error="skip") == ["kept"]


def test_a_new_version_of_a_plugin_rebuilds_only_what_it_read(install, tmp_path, corpus_of):
    (tmp_path / "a.pairs").write_text(PAIRS)
    (tmp_path / "b.txt").write_text("plain")
    assert corpus_of("a.pairs", "b.txt").built["ingest"] == 2
    assert corpus_of("a.pairs", "b.txt").built["ingest"] == 0
    install("1.1")
    assert corpus_of("a.pairs", "b.txt").built["ingest"] == 1


def test_a_plugin_with_records_gives_features(install, tmp_path, small_bpe):
    (path := tmp_path / "a.pairs").write_text(PAIRS)
    features = {"format": "squad", "sources": [path], "holdout": 0}
    recipe, store = {"tokenizer": {"load": small_bpe}, "features": features}, tmp_path / "store"
    assert len(open_features(run_here(recipe, store).release, store=store)) == 2
    install("1.1")
    assert run_here(recipe, store).stages["features"].built == 1


@pytest.mark.usefixtures("install")
def test_init_accepts_a_plugins_files(tmp_path):
    (path := tmp_path / "notes.pairs").write_text(PAIRS)
    recipe = write_starter([str(path)], tmp_path / "recipe.yaml", None).recipe
    assert yaml.safe_load(recipe.read_text())["sources"] == [{"path": str(path)}]


def test_an_entry_point_that_is_not_a_reader_is_named(install, texts_in):
    install(pairs="read")
    with pytest.raises(
        InputError,
        match=r'"pairs" of pairs==1\.0 must be a tokenmill.plugins.Reader, but .* is a function',
    ):
        texts_in("a.pairs", PAIRS)
    assert texts_in("a.txt", "still read") == ["still read"]
