import hashlib
import shutil

import pytest

from support import EXAMPLES, command, example_texts, run_here


def share_of(text):
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8]) / 2**64


def rows_of(result):
    return {(score.set, score.tokenizer): score for score in result.evaluation.results}


def test_the_validation_split_is_scored_for_each_language(toy, written, common_store):
    texts = [f"the {'pick ' * n}" for n in range(60)]
    parts = [("hi", texts[:20]), ("en", texts[20:40]), ("hi", texts[40:])]
    recipe = {
        "sources": [written(part, language=language) for language, part in parts],
        "corpus": {"holdout": 0.3},
        "tokenizer": {"load": toy},
        "encode": False,
    }
    rows = run_here(recipe, common_store).evaluation.results
    assert [(row.set, row.language) for row in rows] == [
        *(("validation-hi", "hi"), ("validation-en", "en"))
    ]
    for row in rows:
        held = [t for lang, part in parts for t in part if lang == row.language]
        held = [text for text in held if share_of(text) < 0.3]
        assert (row.documents, row.words) == (len(held), len(" ".join(held).split()))
        assert row.in_training_split == 0


def test_at_most_10000_validation_documents_are_scored_and_the_hash_picks_them(
    toy, written, common_store
):
    texts = [f"{n} {'the ' * (n % 5)}" for n in range(11_500)]
    recipe = {
        "sources": [written(texts)],
        "corpus": {"holdout": 0.95, "shard_mb": 0.1},
        "tokenizer": {"load": toy},
        "encode": False,
    }
    result = run_here(recipe, common_store)
    [row] = result.evaluation.results
    assert result.corpus.documents["validation"] > 10_000
    assert result.corpus.shards > 1
    lowest = sorted(texts, key=share_of)[:10_000]
    assert (row.documents, row.bytes) == (10_000, len("".join(lowest)))


def test_an_empty_validation_split_is_a_warning(toy, written, common_store):
    recipe = {"sources": [written(["the"])], "corpus": {"holdout": 0}, "tokenizer": {"load": toy}}
    result = run_here(recipe, common_store)
    assert result.evaluation.results == []
    assert any("validation: no document is held out" in warning for warning in result.warnings)
    assert "nothing to score on" in result.evaluation.report.read_text()


def test_documents_that_are_also_in_the_training_split_are_counted_and_flagged(
    demo, written, toy, tmp_path
):
    train = [text for text in example_texts() if share_of(text) >= 0.15]
    held = next(text for text in example_texts() if share_of(text) < 0.15)
    # Both shards have some, one document is there twice, and one differs only until it is cleaned.
    leaked = [train[0], train[0], train[-1], train[1].replace(" ", "  ")]
    sets = [written([*leaked, held, "new"], name="leaky"), written(["new"], name="clean")]
    recipe = demo(sets=sets, compare=[toy])
    recipe["corpus"] |= {"collapse_whitespace": True, "keep_out": False}
    result = run_here(recipe, tmp_path / "store")
    rows = rows_of(result)
    assert [rows[name, toy].in_training_split for name in ("leaky", "clean")] == [4, 0]
    assert {pair for pair, row in rows.items() if row.trained_on_set} == {("leaky", "test")}
    assert (rows["leaky", "test"].seen_in_training, rows["leaky", toy].seen_in_training) == (
        4,
        None,
    )
    assert any("leaky: shares 4 documents with the training split" in w for w in result.warnings)
    assert "Also in the training split: 4 of its 6" in result.evaluation.report.read_text()


def test_a_tokenizer_from_train_is_flagged_when_evaluate_scores_it_on_that_text(tmp_path):
    text, new = EXAMPLES / "eval/hi.txt", EXAMPLES / "eval/en.txt"
    place = ["--workers", 1, "--store", "store"]  # Only a store has the hashes of training text.
    trained = command("train", text, "--out", "tok", "--vocab-size", 300, *place, cwd=tmp_path)
    assert trained.status == 0
    shutil.copy(new, tmp_path / "validation.txt")
    flags = ["--tokenizer", "tok", "--unit", "line", "--report", "out/r.html", *place]
    ran = command("evaluate", text, "validation.txt", *flags, "--json", cwd=tmp_path)
    assert [
        (r["set"], r["seen_in_training"], r["trained_on_set"]) for r in ran.json["results"]
    ] == [*(("hi", 6, True), ("validation", 0, False))]
    assert "tok was trained on the text it is scored on" in ran.err
    assert ran.json["report"] == str(tmp_path / "out/r.html")
    assert "trained on 6 of 6 documents" in (tmp_path / "out/r.html").read_text()


@pytest.mark.parametrize(("target", "cause"), [("notes.txt", "did not write"), (".", "--report")])
def test_a_report_never_replaces_what_is_not_a_page(command_here, tmp_path, target, cause):
    (notes := tmp_path / "notes.txt").write_text("mine")
    ran = command_here("evaluate", notes, "--tokenizer", "x", "--report", tmp_path / target)
    assert (ran.status, cause in ran.err) == (2, True)
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_one_more_tokenizer_or_set_costs_only_its_own_scores(demo, toy, written, tmp_path):
    sets = [{**text, "parallel": True} for text in demo()["evaluate"]["sets"]]
    assert run_here(demo(sets=sets), tmp_path).stages["evaluate"].built == 4
    stages = run_here(demo(sets=sets, compare=[toy]), tmp_path).stages
    built = {name: counts.built for name, counts in stages.items() if counts.built}
    del built["bigram"]  # A comparison has these for every tokenizer, and one tokenizer has none.
    assert built == {"compare": 1, "evaluate": 4, "loss": 4, "audit": 1, "costs": 1, "report": 1}
    more = run_here(demo(sets=[*sets, written(["new"])], compare=[toy]), tmp_path)
    assert more.stages["evaluate"].built == 2


def test_a_tokenizer_named_twice_is_scored_once_and_no_two_sets_share_a_name(
    toy, written, common_store
):
    recipe = {
        "sources": [written(example_texts())],
        "corpus": {"holdout": 0.15},
        "tokenizer": {"load": toy},
        "evaluate": {"sets": [written(["the"], name="validation")], "compare": [toy, toy]},
        "encode": False,
    }
    rows = run_here(recipe, common_store).evaluation.results
    assert [row.set for row in rows] == ["validation", "validation (2)"]
