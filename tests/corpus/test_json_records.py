"""Records under a key, and records too large to parse."""

import json

import datasets
import pytest
import yaml

from support import command, read_npz
from tokenmill import InputError
from tokenmill.io.readers import csv, jsonl
from tokenmill.pipeline.starter import write_starter

TEXTS = ["the mill turns", "चक्की", "the river runs"]
ROWS = [{"id": n, "text": text} for n, text in enumerate(TEXTS)]
KEYED = {"version": "1.0", "tags": ["a"], "data": ROWS, "count": 3}


@pytest.mark.parametrize("indent", [None, 1])
def test_field_reads_the_records_that_load_dataset_reads(tmp_path, corpus_of, indent):
    (path := tmp_path / "a.json").write_text(json.dumps(KEYED, indent=indent))
    with pytest.raises(InputError, match=r"a\.json.*set field: data \(--field"):
        corpus_of("a.json")
    loaded = datasets.Dataset.from_json(str(path), field="data", cache_dir=str(tmp_path / "hf"))
    assert corpus_of({"path": "a.json", "field": "data"}).texts == list(loaded["text"]) == TEXTS


@pytest.mark.parametrize(
    ("content", "field"),
    [
        ({"result": {"rows": ROWS}}, "result.rows"),
        ({"data": [ROWS[0] | {"notes": ["long " * 99]}, *ROWS[1:]]}, "data"),
        ({"a.b": ROWS}, "a.b"),
        ({"text": TEXTS, "id": [1, 2, 3]}, "text"),
        ({"data": [{"title": "t", "parts": ROWS[:2]}, {"parts": ROWS[2:]}]}, "data.parts"),
        ([{"page": 1, "items": ROWS[:1]}, {"page": 2, "items": ROWS[1:]}], "items"),
    ],
)
def test_the_suggested_field_reads_all_of_the_text(texts_in, content, field):
    with pytest.raises(InputError, match=rf"set field: {field} \("):
        texts_in("a.json", json.dumps(content))
    assert texts_in("a.jsonl", f"{json.dumps(content)}\n" * 2, field=field) == TEXTS * 2


@pytest.mark.parametrize("orient", ["columns", "index", "split"])
def test_no_setting_is_suggested_that_would_read_one_row_of_many(texts_in, orient):
    table = datasets.Dataset.from_list(ROWS).to_pandas()
    with pytest.raises(InputError, match='orient="records"'):
        texts_in("a.json", table.to_json(orient=orient))


def test_a_wrong_or_unused_field_is_reported(tmp_path, corpus_of, texts_in):
    with pytest.raises(InputError, match=r'no field "rows" \(it has "version", "tags", "data"'):
        texts_in("a.json", json.dumps(KEYED), field="rows", on_error="skip")
    with pytest.raises(InputError, match="not valid JSON"):
        texts_in("a.json", json.dumps(KEYED)[:-1], field="data", on_error="skip")
    (tmp_path / "a.csv").write_text("text\na\n")
    assert "field has no effect" in corpus_of({"path": "a.csv", "field": "data"}).warnings[0]


def test_another_field_of_the_same_file_is_another_shard(tmp_path, corpus_of):
    (tmp_path / "a.json").write_text(json.dumps({"train": ["a"], "test": ["b"]}))
    assert corpus_of({"path": "a.json", "field": "train"}).texts == ["a"]
    assert corpus_of({"path": "a.json", "field": "test"}).texts == ["b"]


def test_init_finds_the_field_and_the_text_field(tmp_path):
    content = {"version": "1.0", "data": [{"id": "1", "body": text} for text in TEXTS]}
    (path := tmp_path / "a.json").write_text(json.dumps(content))
    recipe = write_starter([str(path)], tmp_path / "recipe.yaml", None).recipe
    [source] = yaml.safe_load(recipe.read_text())["sources"]
    assert source == {"path": str(path), "field": "data", "text_field": "body"}


def test_the_field_flag_sets_the_key(tmp_path, small_bpe):
    (tmp_path / "a.json").write_text(json.dumps(KEYED))
    flags = "--field", "data", "--tokenizer", small_bpe, "--out", "a.npz", "--json"
    assert command("encode", "a.json", *flags, cwd=tmp_path).json
    assert len(read_npz(tmp_path / "a.npz")) == len(TEXTS)


@pytest.mark.parametrize("layout", ['{"text": "a", "x": [%s]}\n', '[{"text": "a", "x": [%s]}]'])
def test_a_record_with_too_many_values_is_refused(texts_in, monkeypatch, layout):
    monkeypatch.setattr(jsonl, "MAX_RECORD_VALUES", 1000)
    with pytest.raises(InputError, match=r"a\.json, \w+ 1: the record has too many values"):
        texts_in("a.json", layout % ("{}," * 200_000 + "{}"))
    in_a_string = json.dumps('\\",{[:' * 200_000 + "\\")
    assert texts_in("a.json", layout % in_a_string) == ["a"]


def test_a_table_with_too_many_columns_is_refused(texts_in, monkeypatch):
    monkeypatch.setattr(csv, "MAX_RECORD_VALUES", 1000)
    wide = "," * 5_000_000
    with pytest.raises(InputError, match=r"a\.csv, line 1: too many columns"):
        texts_in("a.csv", f"text{wide}\na\n")
    with pytest.raises(InputError, match=r"a\.csv, line 3: too many columns"):
        texts_in("a.csv", f"id,text\n1,a\n2,b{wide}\n")
