"""What `status`, `verify` and `gc` say when a run would fail, or a release's record is damaged."""

import json

import pytest

from support import example_texts, write_jsonl
from tokenmill import StoreError, TokenmillError


@pytest.mark.parametrize(
    "sections",
    [
        {"evaluate": {"require": {"metric": "fertility", "max": 0.5}}},
        {"corpus": {"holdout": 0.2, "max_shrink": 0.1}},
        {"tokenizer": {"kind": "word", "vocab_size": 20}, "encode": {"max_unknown": 0.01}},
    ],
    ids=["gate", "max_shrink", "max_unknown"],
)
def test_status_gives_the_message_of_the_check_that_stopped_the_run(project, sections):
    project.run()
    write_jsonl(project.folder / "news.jsonl", example_texts()[:12])
    with pytest.raises(TokenmillError, match=r"require|max_shrink|max_unknown") as raised:
        project.run(**sections)

    status = project.ask("status", project.recipe, "--json").json

    assert (status["up_to_date"], status["release"]) == (False, "test@1")
    assert status["failure"] == str(raised.value)
    assert status["stages"]["ingest"]["cached"] == 2
    assert "a run would fail" in project.ask("status", project.recipe).out


@pytest.mark.parametrize("number", [1, 2])
def test_a_damaged_record_gets_one_advice_which_works(project, number):
    project.run()
    project.grow()
    (record := project.store / "releases" / "test" / f"{number}.json").write_text("{")

    [damage] = json.loads(project.ask("verify", "--json").out)["damaged"]
    assert (damage["path"], damage["releases"]) == (str(record), [f"test@{number}"])
    status = project.ask("status", project.recipe, "--json").json
    assert (status["release"], status["up_to_date"]) == ("test@2", number == 1)
    for message in (
        status["warnings"][0],
        project.ask("verify").out,
        project.ask("verify", f"test@{number}").err,
        project.ask("gc", "--keep", "1").err,
        project.ask("versions").err,
    ):
        assert str(record) in message
        assert damage["advice"] in message

    assert ("first run the recipe" in damage["advice"]) == (number == 2)
    if number == 2:
        result = project.run()
        assert result.release == "test@3"
        assert "It is not known whether test@3 has the same ids" in result.warnings[0]
    record.unlink()
    assert project.ask("verify").status == project.ask("gc", "--keep", "1").status == 0


def test_the_advice_for_a_frozen_tokenizer_works(project):
    project.run(tokenizer={"vocab_size": 300, "freeze": True})
    (project.store / "releases" / "test" / "1.json").write_text("")
    with pytest.raises(StoreError, match="--force tokenizer"):
        project.run()
    assert "--force tokenizer" in project.ask("status", project.recipe, "--json").json["failure"]
    assert project.run(force=["tokenizer"]).release == "test@2"
