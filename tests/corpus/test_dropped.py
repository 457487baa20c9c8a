"""What a release says about the documents that it dropped."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest

from support import command, example_texts, run_here, write_jsonl
from tokenmill.core.errors import InputError
from tokenmill.corpus.dropped import list_dropped
from tokenmill.corpus.origins import files_in, read_origins, record_origins
from tokenmill.pipeline.outputs.folder import write_release
from tokenmill.store.location import find_store
from tokenmill.store.releases import find_release, publish

HINDI, ENGLISH = example_texts()[:24], example_texts()[24:]
EXTRA = [
    HINDI[0],
    "<b>A</b> \x1b[31m",
    ENGLISH[1],
    f"{ENGLISH[2]} More.",
    "",
    ENGLISH[3] + " ad",
]


@pytest.fixture
def recipe(tmp_path, small_bpe):
    rows = ({"text": t, "url": f"u/{n}"} for n, t in enumerate([*ENGLISH, *EXTRA], 1))
    (tmp_path / "web.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    write_jsonl(tmp_path / "test.jsonl", [ENGLISH[23]])
    (tmp_path / "rules.py").write_text("def no_ads(d):\n    return not d['text'].endswith(' ad')")
    corpus = {"filters": ["quality", "language", "rules.py:no_ads"], "shard_mb": 0.003}
    return {
        "name": "web",
        "folder": tmp_path,
        "sources": {"name": "<web>", "path": "web.jsonl", "language": "en", "keep_fields": "url"},
        "corpus": corpus | {"dedup": True, "near_dedup": True, "decontaminate": "test.jsonl"},
        "tokenizer": {"load": small_bpe},
    }


def test_inspect_shows_each_dropped_document_with_its_reason_even_after_gc(tmp_path, recipe):
    result = run_here(recipe, store := tmp_path / "store")
    assert command("gc", "--keep", 1, "--store", store).status == 0
    shown = command("inspect", "web@1", "--dropped", "--json", "--store", store).json
    found = {d["row"]: d for d in shown["documents"]}
    assert {row: d["reason"] for row, d in found.items()} == {
        24: "contaminated",
        25: "language",
        26: "too_short",
        27: "duplicate",
        28: "near_duplicate",
        30: "no_ads",
    }
    assert shown["counts"] == {"<web>": result.corpus.skipped}
    assert (found[25]["text"], found[25]["fields"]) == (HINDI[0], {"url": "u/25"})
    assert [found[row]["detail"] for row in (24, 25)] == ["has a passage of test", "hi 100%"]
    assert found[28]["detail"].endswith("like <web>: web.jsonl, row 3")
    printed = command("inspect", "web@1", "--dropped", "--reason", "quality", "--store", store).out
    assert "<b>A</b> \\x1b[31m" in printed
    assert "row 25" not in printed
    assert "url: u/1\n" in command("inspect", "web@1", "--doc", 0, "--store", store).out
    with pytest.raises(InputError, match=r'dropped as "spam".*near_duplicate'):
        list_dropped(find_store(store, tmp_path), "web@1", "spam", 1)


def test_the_summary_and_the_report_have_the_funnel(tmp_path, recipe):
    result = run_here(recipe, tmp_path / "store")
    assert ("", "  27 after language; dropped 1 language") in list(result.lines())
    page = Path(result.evaluation.report).read_text()
    assert "1&nbsp;<bdi>near_duplicate</bdi>" in page
    assert "&lt;web&gt;</bdi> <span>30 rows" in page
    assert "1 document had text of" in page


def test_moving_the_files_makes_no_release_but_a_dropped_file_does(tmp_path, recipe):
    recipe |= {"evaluate": False, "encode": False}
    run_here(recipe, store := tmp_path / "store")
    (tmp_path / "crawl").mkdir()
    (tmp_path / "web.jsonl").rename(tmp_path / "crawl" / "a.jsonl")
    (tmp_path / "rules.py").rename(tmp_path / "other.py")
    recipe["sources"]["path"], recipe["corpus"]["filters"][2] = "crawl", "other.py:no_ads"
    moved = run_here(recipe, store)
    assert (moved.release, moved.steps.built) == ("web@1", 0)
    write_jsonl(tmp_path / "crawl" / "b.jsonl", HINDI)
    assert run_here(recipe, store).release == "web@2"
    shown = list_dropped(find_store(store, tmp_path), "web@2", "language", 100)
    assert [document.text for document in shown.documents] == [HINDI[0], *HINDI]


def test_a_release_with_no_record_of_drops_still_shows_its_duplicates(tmp_path, recipe):
    run_here(recipe | {"corpus": {"dedup": True}}, tmp_path / "store")
    store = find_store(tmp_path / "store", tmp_path)
    release = find_release(store, "web@1")
    files = files_in(store, store.artifact(release.origins))
    origins = record_origins(store, read_origins(store, release), files)
    publish(store, replace(release, name="old", origins=origins.version))
    [document] = list_dropped(store, "old@1", None, 5).documents
    assert (document.reason, document.row, document.text) == ("duplicate", 27, ENGLISH[1])


def test_inspect_shows_rewrites_by_kind_and_the_output_has_none_of_the_old_text(tmp_path, recipe):
    pages = [
        "Call +44 20 7946 0958.",
        f"{ENGLISH[0]}\nWrite to miller@example.org or baker@example.org.\nThat is all.",
        f"Fish &amp; chips. {ENGLISH[1]}",
        f"{ENGLISH[2]} SALE",
    ]
    write_jsonl(tmp_path / "web.jsonl", [*pages, *ENGLISH[3:]])
    (tmp_path / "rules.py").write_text(
        "def calm(d):\n    return 'Call' not in d['text'] and d['text'].replace('SALE', 'sale')"
    )
    recipe["sources"].pop("keep_fields")
    recipe["corpus"] = {"filters": ["repair", "pii", "rules.py:calm"], "holdout": 0.5}
    result = run_here(recipe, store := tmp_path / "store")
    store_here = find_store(store, tmp_path)
    write_release(store_here, find_release(store_here, "web@1"), tmp_path / "out")
    assert ("", "  25 after pii; rewrote 2 (2 email, 1 phone)") in list(result.lines())
    assert command("gc", "--keep", 1, "--store", store).status == 0
    shown = command("inspect", "web@1", "--changed", "--json", "--store", store).json
    assert shown["counts"] == {"<web>": {"entity": 1, "phone": 1, "email": 2, "calm": 1}}
    assert [(d["step"], d["row"], d["before"]) for d in shown["documents"]] == [
        (step, n + 1, pages[n]) for step, n in [("repair", 2), ("pii", 0), ("pii", 1), ("calm", 3)]
    ]
    assert shown["documents"][-1]["after"] == f"{ENGLISH[2]} sale"
    printed = command("inspect", "web@1", "--changed", "--reason", "email", "--store", store).out
    assert re.search(
        r"Before +Write to miller@.*\n *After +Write to <EMAIL> or <EMAIL>.\n", printed
    )
    assert "Call" not in printed
    for file in filter(Path.is_file, (tmp_path / "out").rglob("*")):
        assert not re.search(rb"miller@|7946 0958", file.read_bytes()), file
