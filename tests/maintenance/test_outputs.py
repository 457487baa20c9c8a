"""A release under plain names: a recipe's `out`, `run --out` and `get`."""

import json
import re
import shlex
import threading
from contextlib import suppress

import pytest

from support import command, read_npz, run_here
from tokenmill import InputError, Recipe, get_release, open_tokens


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def test_the_folder_has_the_stored_shards_and_the_examples_of_its_readme_run(project, monkeypatch):
    result = project.run(out="out", evaluate={}, export={"format": "nanogpt"})
    out = project.folder / "out"
    names = {path.name for path in out.iterdir() if not path.name.startswith(".")}
    assert names - {"recipe.yaml", "recipe-files"} == {
        "README.md",
        "report.html",
        "tokenizer",
        "shards",
        "exports",
    }
    stored, plain = result.tokens.shards["train"], sorted(out.glob("shards/train-*.npz"))
    assert [a.samefile(b) for a, b in zip(stored, plain, strict=True)] == [True] * len(stored)

    monkeypatch.chdir(out)
    blocks, made = re.findall(r"```python\n(.*?)```", (out / "README.md").read_text(), re.S), {}
    for block in blocks:
        exec(block, made)
    documents = read_npz(*stored)
    assert [document.tolist() for document in made["tokens"]] == documents
    assert made["documents"][0].tolist() == documents[0]
    text = made["tokenizer"].decode(documents[0], skip_special_tokens=True)
    assert text in (json.loads(row)["text"] for row in (project.folder / "news.jsonl").open())

    summary = [text for _, text in result.lines()]
    assert {str(out / name) for name in ("tokenizer", "report.html", "shards")} <= set(summary)
    assert not any(".tokenmill/artifacts" in text for text in summary)
    [listed] = project.ask("versions", "--json").json["releases"]
    assert listed["outputs"]["shards"] == str(out / "shards")
    assert project.ask("verify").status == 0


def test_without_out_the_summary_gives_a_command_and_store_may_be_the_project(project, tmp_path):
    result = project.run()
    (elsewhere := tmp_path / "elsewhere").mkdir()
    pasted = shlex.split(dict(result.lines())["To get it"])
    assert command(*pasted[1:], cwd=elsewhere).status == 0
    got = command("get", "test@1", "--out", "b", "--store", project.folder, "--json", cwd=elsewhere)
    documents = [document.tolist() for document in open_tokens(got.json["shards"], "train")]
    assert documents == read_npz(*result.tokens.shards["train"])
    first, second = (contents(elsewhere / name / "shards") for name in ("test-1", "b"))
    assert first == second


def test_a_new_release_replaces_all_of_the_old_one_and_none_of_the_users_files(project):
    out = project.folder / "out"
    project.run(out="out", evaluate={})
    (out / "notes.txt").write_text("mine")
    project.run(sources=["notes"], evaluate=False)
    assert (out / "notes.txt").read_text() == "mine"
    assert not (out / "report.html").exists()
    assert open_tokens(out / "shards", "train").release == "test@2"
    (out / "checkpoints").mkdir()
    get_release("test@1", out, store=project.store)
    assert open_tokens(out / "shards", "train").release == "test@1"
    assert (out / "checkpoints").is_dir()


@pytest.mark.parametrize(
    ("name", "message"),
    [("tokenizer/mine.json", "did not write"), ("README.md", "changed after tokenmill wrote")],
)
def test_a_file_that_the_user_added_or_edited_stops_the_run_before_any_work(project, name, message):
    project.run(out="out")
    (project.folder / "out" / name).write_text("mine")
    before, keys = contents(project.folder / "out"), contents(project.store / "keys")
    with pytest.raises(InputError, match=f"{name}.* {message}"):
        project.grow()
    assert (contents(project.folder / "out"), contents(project.store / "keys")) == (before, keys)


def test_a_folder_with_a_readme_of_its_own_is_refused(project):
    project.run()
    (project.folder / "README.md").write_text("mine")
    with pytest.raises(InputError, match=r"holds README\.md, which tokenmill did not write"):
        get_release("test@1", project.folder, store=project.store)
    assert not (project.folder / "tokenizer").exists()


def test_a_reader_finds_a_whole_release_at_every_moment(project):
    out, done, gaps = project.folder / "out", threading.Event(), []
    project.run(out="out")
    project.grow()

    def watch():
        while not done.is_set():
            paths = out / "README.md", out / "tokenizer", out / "shards" / "train-00000.npz"
            gaps.extend(path for path in paths if not path.exists())

    (watcher := threading.Thread(target=watch)).start()
    try:
        for number in (1, 2) * 3:
            get_release(f"test@{number}", out, store=project.store)
    finally:
        done.set()
        watcher.join()
    assert gaps == []


def test_a_full_disk_leaves_the_old_release(project, small_disk):
    project.run()
    get_release("test@1", small_disk / "out", store=project.store)
    project.grow()
    with suppress(OSError):
        (small_disk / "filler").write_bytes(bytes(600_000))
    before = contents(small_disk / "out")
    assert "disk is full" in project.ask("get", "test@2", "--out", small_disk / "out").err
    assert contents(small_disk / "out") == before


def test_a_trial_leaves_the_recipes_outputs_alone(project):
    project.run(out="out", export={"format": "nanogpt", "out": "data/train"})
    before = [contents(project.folder / name) for name in ("out", "data")]
    trial = Recipe.from_file(project.recipe).with_overrides({"corpus.holdout": 0.5})
    result = run_here(trial, project.store)
    assert [contents(project.folder / name) for name in ("out", "data")] == before
    assert any("left out" in warning for warning in result.warnings)


def test_outputs_inside_a_source_are_not_read_as_text(project):
    project.run(out="notes/out", evaluate={})
    assert not project.run().new_release
