"""`diff` by documents, and `search`."""

import json
import random
import shutil
from collections import Counter

import pyarrow.parquet as pq
import pytest
from tokenizers import Tokenizer

from support import ROOT, write_jsonl
from tokenmill import open_tokens
from tokenmill.pipeline.changes import changed_settings
from tokenmill.pipeline.maintenance import document_diff
from tokenmill.store import Store

SCRUB = "def scrub(d):\n    return d['text'].replace({!r}, '<PHONE>')\n"


def texts(count, start=0):
    return [f"Page {n} has " + "more text " * (3 + n % 5) for n in range(start, start + count)]


def write_pages(path, rows):
    lines = (
        {"text": text, "url": f"https://site{n % 3}.example/é/{n}"} for n, text in enumerate(rows)
    )
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))


def reasons(diff):
    return {(g["change"], g["source"], g["reason"]): g["documents"] for g in diff["reasons"]}


def test_an_edited_filter_shows_as_changed_documents_with_the_part_that_changed(project):
    rows = texts(30)
    rows[4], rows[20] = f"{'Long. ' * 90}Call 555-0100 now.", "Or 555-0100."
    write_pages(project.folder / "news.jsonl", rows)
    for number in ("555-0100", "555-0199"):
        (project.folder / "rules.py").write_text(SCRUB.format(number))
        project.run(corpus={"filters": ["rules.py:scrub"]})

    diff = project.ask("diff", "test@1", "test@2", "--json").json

    assert diff["documents"] == {"added": 0, "removed": 0, "changed": 2}
    assert reasons(diff) == {("changed", "news", "scrub"): 2}
    assert diff["other_inputs"]["filter scrub"]["changed"] == ["rules.py"]
    first, second = diff["reasons"][0]["examples"]
    assert (first["file"], first["row"], second["row"]) == ("news.jsonl", 5, 21)
    assert first["before"].endswith("Call <PHONE> now.")
    assert first["text"].endswith("Call 555-0100 now.")
    assert len(first["text"]) < 250
    printed = project.ask("diff", "test@1", "test@2").out
    assert "no difference" not in printed
    assert "+ Or 555-0100." in printed
    assert "no difference" in project.ask("diff", "test@2", "test@latest").out


def test_added_and_removed_documents_are_counted_by_source_and_reason(project):
    write_pages(project.folder / "news.jsonl", [*texts(9), texts(1)[0], "Tiny"])
    (project.folder / "rules.py").write_text("def block(d):\n    return '/0' not in d['url']\n")
    news = {"path": "news.jsonl", "keep_fields": "url"}
    project.run(sources=[news, "notes"], corpus={"dedup": True})
    (project.folder / "notes" / "03.txt").unlink()
    (project.folder / "notes" / "04.txt").rename(project.folder / "notes" / "99.txt")
    (project.folder / "notes" / "05.txt").write_text("Another text.")
    write_jsonl(project.folder / "more.jsonl", texts(2, 100))
    sources = ["more.jsonl", news | {"filters": "rules.py:block"}, "notes"]
    project.run(sources=sources, corpus={"dedup": True, "min_chars": 5})

    diff = project.ask("diff", "test@1", "test@2", "--json").json

    assert reasons(diff) == {
        ("added", "more", "source added"): 2,
        ("added", "news", "was duplicate"): 1,
        ("removed", "news", "block"): 1,
        ("removed", "news", "other settings"): 1,
        ("removed", "notes", "file removed"): 1,
        ("changed", "notes", "file changed"): 1,
    }
    assert diff["documents"] == {"added": 3, "removed": 3, "changed": 1}
    keys = [change["key"] for change in diff["settings"]]
    assert sorted(keys) == [
        "corpus.min_chars",
        "sources.more.jsonl",
        "sources.news.jsonl.filters.block",
    ]


@pytest.mark.parametrize("seed", range(3))
def test_the_counts_are_those_of_a_comparison_in_memory(project, monkeypatch, seed):
    monkeypatch.setattr(document_diff, "ROWS_PER_BUCKET", 40)
    draw, old = random.Random(seed), texts(150) + texts(20)
    new = [text for text in old if draw.random() < 0.9]
    for text in texts(15, 500):
        new.insert(draw.randrange(len(new)), text)
    for rows in (old, new):
        write_jsonl(project.folder / "news.jsonl", rows)
        project.run(corpus={"shard_mb": 0.002}, encode=False)

    counts = project.ask("diff", "test@1", "test@2", "--json").json["documents"]

    assert counts["added"] + counts["changed"] == (Counter(new) - Counter(old)).total()
    assert counts["removed"] + counts["changed"] == (Counter(old) - Counter(new)).total()


def test_diff_reads_no_shard_that_both_releases_have(project, monkeypatch):
    write_jsonl(project.folder / "news.jsonl", texts(200))
    first = project.run(corpus={"shard_mb": 0.002, "dedup": True}, encode=False)
    write_jsonl(project.folder / "news.jsonl", texts(201))
    second = project.run()
    old, new = ({m.shard.file for m in run.corpus.details.members} for run in (first, second))
    touched = set()
    for name in ("read", "open"):
        real = getattr(Store, name)
        monkeypatch.setattr(Store, name, lambda s, f, real=real: touched.add(f) or real(s, f))

    diff = project.ask("diff", "test@1", "test@2", "--json").json

    assert diff["documents"] == {"added": 1, "removed": 0, "changed": 0}
    assert len(old & new) > 5
    assert touched & (old | new) == old ^ new


def test_releases_that_differ_in_no_document_or_setting_still_differ(project):
    write_jsonl(project.folder / "news.jsonl", texts(9))
    project.run()
    config = project.folder / "tok" / "tokenizer_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"model_max_length": 9}))
    project.run()
    assert "tokenizer" in project.ask("diff", "test@1", "test@2", "--json").json["parts"]
    assert "no difference" not in project.ask("diff", "test@1", "test@2").out


def test_filters_are_matched_by_name():
    quality, language = (
        {"quality": {"min_words": 2, "max_words": 9}},
        {"language": {"threshold": 1}},
    )

    def changes(before, after):
        return list(map(str, changed_settings({"filters": before}, {"filters": after})))

    own = {"function": "rules.py:keep"}
    assert changes([language, quality], [own, language, quality]) == ["filters.keep was added"]
    assert changes([language, quality], [{"quality": {"min_words": 3, "max_words": 9}}]) == [
        "filters.language was removed",
        "filters.quality.min_words changed from 2 to 3",
    ]
    assert changes([own, quality], [quality, own]) == [
        'filters changed from ["keep", "quality"] to ["quality", "keep"]'
    ]


def test_search_gives_the_place_and_the_number_that_the_reader_uses(project):
    rows = [text + " नमस्ते (a.*b)" * (n % 7 == 0) for n, text in enumerate(texts(120))]
    write_pages(project.folder / "news.jsonl", [rows[0], *rows])
    sources = ["notes", {"path": "news.jsonl", "keep_fields": "url"}]
    run = project.run(sources=sources, corpus={"dedup": True, "holdout": 0.3, "shard_mb": 0.002})

    found = project.ask("search", "test@1", "नमस्ते (a.*b)", "--json").json

    assert (found["matches"], found["sources"]) == (18, {"news": 18})
    assert [d["row"] for d in found["documents"]] == [1, *range(9, 122, 7)]
    assert {d["split"] for d in found["documents"]} == {"train", "validation"}

    tokenizer = Tokenizer.from_file(str(project.folder / "tok" / "tokenizer.json"))
    for document in found["documents"]:
        tokens = open_tokens(run.release, split=document["split"], store=project.store)
        assert tokenizer.decode(tokens[document["number"]].tolist()) == document["text"]
        assert document["fields"]["url"].endswith(f"/{document['row'] - 1}")

    def matches(*arguments):
        return project.ask("search", "test@1", *arguments, "--json").json["matches"]

    assert matches("site1.example/é", "--field", "url") == 39
    assert (matches("PAGE 11"), matches("PAGE 11", "--ignore-case")) == (0, 11)
    few = project.ask("search", "test@1", "has more text", "--limit", 2, "--json").json
    assert (few["matches"], len(few["documents"])) == (120, 2)
    assert "and 100 more" in project.ask("search", "test@1", "has more text").out
    assert "they have url" in project.ask("search", "test@1", "x", "--field", "link").err


def test_search_counts_past_a_document_that_gave_no_token(project):
    write_jsonl(project.folder / "news.jsonl", ["first one", "\u200b", "third one"])
    (project.folder / "vocab.txt").write_text("[UNK]\n[SEP]\n[CLS]\nfirst\nthird\none\n")
    tokenizer = {"load": "vocab.txt", "kind": "wordpiece", "lowercase": True}
    project.run(sources="news.jsonl", corpus={"holdout": 0}, tokenizer=tokenizer)
    numbers = [
        project.ask("search", "test@1", text, "--json").json["documents"][0]["number"]
        for text in ("first", "\u200b", "third")
    ]
    assert numbers == [0, None, 1]


def test_what_is_excluded_is_gone_from_the_new_release(project):
    write_pages(project.folder / "news.jsonl", [*texts(6), texts(2)[1]])
    project.run(corpus={"dedup": True})
    project.run(corpus={"dedup": True, "exclude": {"sites": "site1.example"}})

    def matches(release, *arguments):
        return project.ask("search", release, *arguments, "--json").json["matches"]

    assert (matches("test@1", "Page 1 "), matches("test@2", "Page 1 ")) == (1, 0)
    assert matches("test@2", "site1.example", "--field", "url") == 0
    diff = project.ask("diff", "test@1", "test@2", "--json").json
    assert reasons(diff) == {("removed", "news", "excluded"): 2}


def test_the_manual_s_steps_erase_what_search_found_from_the_store(project):
    def holders():
        files = [path for path in project.folder.rglob("*") if path.is_file()]
        shards = (path for path in files if path.suffix == ".parquet")
        unpacked = [path for path in shards if "Ann Doe" in str(pq.read_table(path).to_pylist())]
        return unpacked + [path for path in files if b"Ann Doe" in path.read_bytes()]

    rows, news = [*texts(30), "All about Ann Doe"], project.folder / "news.jsonl"
    write_pages(news, rows)
    project.run(sources={"path": "news.jsonl", "keep_fields": "url"}, out="out", evaluate=True)
    found = project.ask("search", "test@1", "Ann Doe", "--json").json
    write_jsonl(project.folder / "urls.jsonl", [d["fields"]["url"] for d in found["documents"]])
    project.run(corpus={"exclude": {"documents": "urls.jsonl"}})
    assert project.ask("search", "test@2", "Ann Doe", "--json").json["matches"] == 0
    assert any(path.is_relative_to(project.store) for path in holders())
    write_pages(news, rows[:-1])
    assert project.run().release == "test@3"
    assert project.ask("gc", "--keep", 1).status == 0
    assert holders() == []


def test_versions_shows_documents_and_tokens(project):
    run = project.run()
    [row] = [line for line in project.ask("versions").out.splitlines() if "test@1" in line]
    assert {"48", f"{run.tokens.count:,}"} <= {*row.split()}


@pytest.mark.parametrize("version", ["91bf76d", "c4faeab"])
def test_search_and_diff_work_on_what_older_versions_stored(project, version):
    shutil.copytree(ROOT / "tests" / "fixtures" / version / "store", project.store)
    listed = [r for r in project.ask("versions", "--json").json["releases"] if r["documents"]]
    for row in listed:
        found = project.ask("search", row["release"], " ", "--json").json
        assert found["matches"] == row["documents"]
        last = found["documents"][-1]
        place = "--doc", last["number"], "--split", last["split"]
        if row["tokens"]:
            shown = project.ask("inspect", row["release"], *place, "--json").json
            assert (shown["file"], shown["row"]) == (last["file"], last["row"])
        counts = project.ask("diff", listed[0]["release"], row["release"], "--json").json[
            "documents"
        ]
        assert counts["added"] - counts["removed"] == row["documents"] - listed[0]["documents"]
    assert listed
