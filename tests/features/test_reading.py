import csv
import gzip
import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tokenmill import InputError

PASSAGE = "चक्की नदी पर है।\u2028It was built in 1911."
ROWS = [("q1", "Where?", "नदी"), ("q2", 'When, "roughly"?', "1911"), ("q3", "Who?", None)]
INPUTS = [f"question: {question} context: {PASSAGE}" for _, question, _ in ROWS]
LABELS = [f"{answer}<|endoftext|>" for answer in ("नदी", "1911", "unanswerable")]
FLAT = [{"id": i, "question": q, "context": PASSAGE, "answer": a} for i, q, a in ROWS]
GOOD = json.dumps(FLAT[0]) + "\n"


def lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def columns():
    return [
        {"id": i, "title": "t", "context": PASSAGE, "question": q, "answers": answers}
        for i, q, a in ROWS
        for answers in [{"text": [a] if a else [], "answer_start": [PASSAGE.find(a)] if a else []}]
    ]


def squad():
    qas = [
        {"id": i, "question": q, "answers": [{"text": a, "answer_start": PASSAGE.find(a)}]}
        if a
        else {"id": i, "question": q, "is_impossible": True, "plausible_answers": [{"text": "x"}]}
        for i, q, a in ROWS
    ]
    return {"version": "v2.0", "data": [{"paragraphs": [{"context": PASSAGE, "qas": qas}]}]}


def cmrc():
    qas = [{"query_id": i, "query_text": q, "answers": [a] if a else []} for i, q, a in ROWS]
    return [{"context_id": "c", "context_text": PASSAGE, "qas": qas}]


def write_table(path, records, above="", **dialect):
    with path.open("w", newline="") as file:
        file.write(above)
        writer = csv.DictWriter(file, list(records[0]), **dialect)
        writer.writeheader()
        writer.writerows(records)


def write_arrow(path):
    table = pa.Table.from_pylist(columns())
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write(table)


def save_to_disk(path):
    from datasets import Dataset

    Dataset.from_list(columns()).save_to_disk(path)


WRITERS = {
    "flat.jsonl": lambda p: p.write_text(lines(FLAT)),
    "lines.json": lambda p: p.write_text(lines(columns())),
    "joined.json": lambda p: p.write_text("".join(f"\ufeff{lines([row])}" for row in FLAT)),
    "no-suffix": lambda p: p.write_text(lines(FLAT)),
    "array.json": lambda p: p.write_text(json.dumps(FLAT, indent=1)),
    "array.jsonl": lambda p: p.write_text(json.dumps(FLAT, indent=1)),
    "wrapped.json": lambda p: p.write_text(json.dumps({"data": columns()})),
    "squad.json": lambda p: p.write_text(json.dumps(squad(), indent=2)),
    "squad.json.gz": lambda p: p.write_bytes(gzip.compress(json.dumps(squad()).encode())),
    "cmrc.json": lambda p: p.write_text(json.dumps(cmrc())),
    "windows.jsonl": lambda p: p.write_text(f"\n{lines(FLAT)}\n", "utf-8-sig", newline="\r\n"),
    "utf16.json": lambda p: p.write_text(json.dumps(squad(), indent=1), "utf-16"),
    "capitals.jsonl": lambda p: p.write_text(
        lines({name.title(): value for name, value in row.items()} for row in FLAT)
    ),
    "hub.parquet": lambda p: pq.write_table(pa.Table.from_pylist(columns()), p),
    "hub.arrow": write_arrow,
    "saved": save_to_disk,
    "flat.csv": lambda p: write_table(p, FLAT),
    "titled.csv": lambda p: write_table(p, FLAT, "Questions;;\r\n\r\n", delimiter=";"),
    "nested.tsv": lambda p: write_table(p, columns(), delimiter="\t"),
}


def check(built):
    assert (built.texts("input_ids"), built.texts("labels")) == (INPUTS, LABELS)
    assert built.column("no_answer") == [False, False, True]
    assert [built.open().source_id(idx) for idx in built.column("idx")] == ["q1", "q2", "q3"]


@pytest.mark.parametrize("name", WRITERS)
def test_every_layout_and_format_gives_the_same_examples(build, tmp_path, name):
    WRITERS[name](tmp_path / name)
    check(build(sources=[tmp_path / name], format="squad"))


def test_a_datasets_source_is_read_by_its_split(build, tmp_path):
    (folder := tmp_path / "squad").mkdir()
    WRITERS["hub.parquet"](folder / "validation-00000-of-00001.parquet")
    pq.write_table(pa.Table.from_pylist(columns()[:1]), folder / "train-00000-of-00001.parquet")
    check(build(sources=[{"dataset": folder, "split": "validation"}], format="squad"))


def test_a_url_is_downloaded_and_errors_name_it(build, tmp_path):
    WRITERS["squad.json"](tmp_path / "squad.json")
    (tmp_path / "bad.jsonl").write_text(GOOD + "{}")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        try:
            check(build(sources=[f"{url}/squad.json"], format="squad"))
            with pytest.raises(InputError, match=f"{url}/bad.jsonl, line 2"):
                build(sources=[f"{url}/bad.jsonl"])
        finally:
            server.shutdown()


def test_a_source_can_give_its_encoding_format_and_hash(build, tmp_path):
    (path := tmp_path / "old.dat").write_text("question,context,answer\nq,c,café\n", "cp1252")
    source = {"path": path, "format": "csv", "encoding": "cp1252"}
    assert build(sources=[source], format="squad").texts("labels") == ["café<|endoftext|>"]
    with pytest.raises(InputError, match="its sha256 is"):
        build(sources=[{**source, "sha256": "0" * 64}])


def test_a_numeric_answer_is_the_text_that_was_typed(build, tmp_path):
    typed = ["0", "[1911]", "4.90", "[1e3]", '[{"text": 7.0}]', "false", "12345678901234567890"]
    path = tmp_path / "numbers.jsonl"
    path.write_text("".join(f'{{"question":"q","context":"c","answer":{a}}}\n' for a in typed))
    labels = build(sources=[path], format="squad").texts("labels")
    expected = ["0", "1911", "4.90", "1e3", "7.0", "false", "12345678901234567890"]
    assert labels == [f"{text}<|endoftext|>" for text in expected]


def test_an_unanswerable_question_gets_the_stated_label_and_a_flag(build):
    answers = [[], "", None, [""], float("nan"), "无答案"]
    records = [{"question": "q", "context": "c", "answer": answer} for answer in answers]
    built = build(records, no_answer_text="无答案")
    assert built.texts("labels") == ["<extra_id_0>无答案<|endoftext|>"] * 6
    assert built.column("no_answer") == [True] * 5 + [False]
    assert built.result.unanswerable == 5


def test_each_kdconv_message_but_the_first_is_a_target_with_its_own_triples(build):
    triples = [{"name": "mill", "attrname": a, "attrvalue": v} for a, v in (("age", 9), ("x", "y"))]
    messages = [{"message": "A"}, {"message": "B", "attrs": triples}, {"message": "C"}]
    built = build([{"name": "mill", "messages": messages}], format="dialog")
    assert built.texts("input_ids") == [
        "[CTSTART]A[CTEND][KNSTART]mill age 9 mill x y[KNEND]",
        "[CTSTART]AB[CTEND][KNSTART][KNEND]",
    ]
    assert built.texts("labels") == ["B<|endoftext|>", "C<|endoftext|>"]
    assert built.open().source_id(1) == "mill#2"


def test_turns_in_a_csv_cell_are_a_list(build, tmp_path):
    row = {"context": json.dumps(["A", "B"]), "knowledge": "k", "target": "t"}
    write_table(tmp_path / "d.csv", [row])
    built = build(sources=[tmp_path / "d.csv"], format="dialog")
    assert built.column("token_type_ids") == [[0, 0, 1, 0, 2, 2, 2]]


BAD = {
    "a.jsonl": (
        GOOD + '\n{"query": "q", "context": "c"}',
        r'a.jsonl, line 3: no field "question" \(it has "query", "context"\)',
    ),
    "b.json": (
        json.dumps(squad()).replace('"question": "Who?"', '"text": 1'),
        r'b.json, record 1, row 1, paragraph 1, question 3: no field "question" '
        r'\(it has "id", "text"',
    ),
    "c.json": (
        json.dumps([FLAT[0], {"question": "q", "context": "c"}]),
        'c.json, record 2: no field "answer"',
    ),
    "d.jsonl": (GOOD + GOOD[:30], "d.jsonl, line 2: not valid JSON"),
    "e.json": ('{\n"data": [\n{"paragraphs" []}]}', "e.json, record 1: not valid JSON at line 3"),
    "f.jsonl": (GOOD.replace("Where", "\\ud83d"), 'line 1: "question" is not valid Unicode'),
    "g.jsonl": (GOOD.encode().replace(b"Where", b"\xe9"), '"question" is not valid Unicode'),
    "h.jsonl": (lines([{**FLAT[0], "context": ["a"]}]), '"context" is a list. Make it a string'),
    "i.jsonl": (lines([{**FLAT[0], "question": None}]), '"question" is null'),
    "j.jsonl": (lines([{**FLAT[0], "context": "a" * 4_000_001}]), "limit of 4 million"),
    "k.jsonl.gz": (gzip.compress(GOOD.encode() * 99)[:-9], "k.jsonl.gz: .* cut off"),
    "l.parquet": (b"PAR1 and no more", "l.parquet, row 1: not a complete Parquet file"),
    "m.json": ("[" * 99_999, "nested too deeply"),
    "n.jsonl": ("\n", "no questions here"),
    "o.json": (lines([{"messages": []}]), "for dialogues, set format: dialog"),
    "p.csv": ("question,context,answer\nq,c, d,a\n", "line 2: 4 cells, where the header has 3"),
    "q.csv": ("question,context,answer\nq,c,['a' 'b']\n", "holds a list that is not JSON"),
    "s.csv": (
        "question,passage,answer\nq,c,a\n",
        r'line 1: no field "context" \(it has "question"',
    ),
    "r.jsonl": (GOOD + "7", "line 2: a single value, not an object"),
}


@pytest.mark.parametrize("name", BAD)
def test_bad_input_is_refused_with_its_location_and_cause(build, tmp_path, name):
    content, message = BAD[name]
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(InputError, match=message):
        build(sources=[tmp_path / name])


def test_a_json_value_past_the_limit_is_refused(build, tmp_path, monkeypatch):
    monkeypatch.setattr("tokenmill.io.readers.json.MAX_RECORD_BYTES", 200)
    (tmp_path / "big.json").write_text(json.dumps({"data": FLAT * 1000}, indent=3))
    with pytest.raises(InputError, match=r"big\.json, record 1: .*over 256 MiB.*JSON Lines"):
        build(sources=[tmp_path / "big.json"])


def test_other_files_in_a_folder_are_left_out_with_a_warning(build, tmp_path):
    (tmp_path / "README.md").write_text("About the questions")
    WRITERS["flat.jsonl"](tmp_path / "flat.jsonl")
    built = build(sources=[tmp_path], format="squad")
    check(built)
    assert any("README.md" in warning for warning in built.run.warnings)
