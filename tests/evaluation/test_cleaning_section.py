"""The report's section on cleaning: the funnel, the sites and the thresholds."""

import json
from pathlib import Path

import pytest

from support import example_texts, run_here

TEXTS = example_texts()[24:]
HOSTS = ["WWW.big.example:8080"] * 14 + ["<b>.example"] * 6 + ["small.example"] * 4


@pytest.fixture
def recipe(tmp_path, small_bpe):
    rows = [{"text": t, "url": f"https://{h}/a"} for t, h in zip(TEXTS, HOSTS, strict=True)]
    rows += [rows[-1], {"text": "Home", "url": "https://menu.example"}, {"text": "No URL is here."}]
    (tmp_path / "web.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    corpus = {"dedup": True, "holdout": 0.3, "shard_mb": 0.003}
    fields = {"sources": {"path": "web.jsonl"}, "tokenizer": {"load": small_bpe}, "encode": False}
    return {"name": "web", "folder": tmp_path, "corpus": corpus, **fields}


def test_dedup_alone_has_its_funnel_in_the_result_the_summary_and_the_report(tmp_path, recipe):
    result = run_here(recipe, tmp_path / "store")
    rows = result.model_dump(mode="json")["corpus"]["sources"][0]["funnel"]
    assert [(row["step"], row["left"]) for row in rows] == [("read", 27), ("dedup", 26)]
    assert ("", "  26 after dedup; dropped 1 duplicate") in list(result.lines())
    page = Path(result.evaluation.report).read_text()
    assert "1&nbsp;<bdi>duplicate</bdi>" in page
    assert "Sites with" not in page


def test_the_sites_and_the_thresholds_are_counted_and_fit_a_phone(tmp_path, recipe, opened):
    recipe["sources"]["keep_fields"], recipe["corpus"]["filters"] = "url", "quality"
    result = run_here(recipe, tmp_path / "store")
    parts = {"big.example": TEXTS[:14], "<b>.example": TEXTS[14:20], "small.example": TEXTS[20:]}
    assert [(s.site, s.documents, s.bytes) for s in result.corpus.sites.largest] == [
        (site, len(own), len("".join(own).encode())) for site, own in parts.items()
    ]
    page, *_ = opened(Path(result.evaluation.report))
    text = page.locator("#cleaning").inner_text().replace("\u200b", "")
    assert "text from 3 sites" in text
    assert "<b>.example" in text
    assert "Drops 2, 1 by this rule alone. At 10: 1 fewer." in text
    assert page.locator("#cleaning .spread .limit").count() == 16
    page.set_viewport_size({"width": 400, "height": 800})
    cut_off = "boxes => boxes.filter(box => box.scrollWidth > box.clientWidth + 1).length"
    assert page.locator("html, #cleaning .wide, .spread").evaluate_all(cut_off) == 0
