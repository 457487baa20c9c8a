import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datasets import Dataset

from tokenmill import build_corpus

ROWS = [
    {"text": "one", "url": "https://a.example", "id": 1, "meta": {"score": 0.5}, "other": 1},
    {"text": " ", "url": "https://blank.example", "id": 2, "meta": {"score": 0.0}, "other": 1},
    {"text": "दो", "url": None, "id": 2**60 + 1, "meta": {"score": 2.0}, "other": 1},
]
KEPT = ["url", "id", "meta.score"]
EXPECTED = {"url": ["https://a.example", None], "id": [1, 2**60 + 1], "meta.score": [0.5, 2.0]}
WRITERS = {
    "a.jsonl": lambda path: path.write_text("".join(json.dumps(row) + "\n" for row in ROWS)),
    "a.json": lambda path: path.write_text(json.dumps(ROWS, indent=1)),
    "a.parquet": lambda path: pq.write_table(pa.Table.from_pylist(ROWS), path),
}


def kept_columns(dataset):
    usual = ["text", "source", "language", "split", "file", "row"]
    return dataset.remove_columns(usual).to_dict()


@pytest.mark.parametrize("name", WRITERS)
def test_kept_fields_are_columns_with_their_own_types(tmp_path, corpus_of, name):
    WRITERS[name](tmp_path / name)
    built = corpus_of({"path": name, "keep_fields": KEPT})
    assert kept_columns(built.run.dataset()) == EXPECTED
    assert (built.texts, built.warnings) == (["one", "दो"], [])


@pytest.mark.parametrize("texts", [ROWS, Dataset.from_list(ROWS)])
def test_python_rows_keep_fields_too(tmp_path, texts):
    corpus = build_corpus({"texts": texts, "keep_fields": KEPT}, store=tmp_path, workers=1)
    assert kept_columns(corpus.dataset()) == EXPECTED


def test_cells_of_a_table_stay_the_text_that_was_typed(tmp_path, corpus_of):
    (tmp_path / "a.csv").write_text("ID ;text\n007;one\n")
    built = corpus_of({"path": "a.csv", "keep_fields": "id"})
    assert kept_columns(built.run.dataset()) == {"id": ["007"]}


def test_values_of_mixed_types_are_kept_as_text(tmp_path, corpus_of):
    values = ["1", '"two"', "[3, 4.5]", str(10**30), '"\\ud83d"']
    lines = (f'{{"text": "{n}", "source": {value}}}\n' for n, value in enumerate(values))
    (tmp_path / "a.jsonl").write_text("".join(lines))
    rows = corpus_of({"name": "web", "path": "a.jsonl", "keep_fields": "source"}).run.dataset()
    assert list(rows["fields.source"]) == ["1", "two", "[3, 4.5]", str(10**30), "\\ud83d"]
    assert set(rows["source"]) == {"web"}


def test_a_field_that_no_document_has_is_a_warning(tmp_path, corpus_of):
    WRITERS["a.jsonl"](tmp_path / "a.jsonl")
    for _ in range(2):
        [warning] = corpus_of({"path": "a.jsonl", "keep_fields": ["id", "uri"]}).warnings
        assert "no document has uri" in warning
