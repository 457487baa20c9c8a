"""What a second run rebuilds, and what it leaves alone."""

import json
import os
import shutil

import pytest

from support import EXAMPLES, example_texts, read_npz, run_here, write_jsonl, write_recipe
from tokenmill import Recipe, StoreError, load_tokenizer
from tokenmill.io import scan as survey
from tokenmill.store import store as store_module


@pytest.fixture
def project(tmp_path, small_bpe):
    """A recipe with a loaded tokenizer and three sources."""
    folder = tmp_path / "project"
    texts = example_texts()
    write_jsonl(folder / "a.jsonl", texts[:16])
    write_jsonl(folder / "b.jsonl", texts[16:32])
    (folder / "c").mkdir()
    for n, text in enumerate(texts[32:]):
        (folder / "c" / f"{n:02}.txt").write_text(text)
    shutil.copytree(small_bpe, folder / "tok")
    return write_recipe(
        folder / "r.yaml",
        sources=["a.jsonl", "b.jsonl", "c"],
        corpus={"holdout": 0.2},
        tokenizer={"load": "tok"},
        evaluate=False,
    )


def run(recipe, **options):
    return run_here(recipe, recipe.parent / ".tokenmill", **options)


def built(result):
    return {stage: counts.built for stage, counts in result.stages.items() if counts.built}


def token_bytes(result):
    return [path.read_bytes() for paths in result.tokens.shards.values() for path in paths]


def test_a_second_run_builds_nothing_and_hashes_nothing(project, monkeypatch):
    first = run(project)
    run(project)  # Files written a moment before the first run were too fresh to be remembered.
    monkeypatch.setattr(survey, "open", pytest.fail, raising=False)
    monkeypatch.setattr(store_module, "digest_of_file", pytest.fail)

    again = run(project)

    assert (again.steps.built, again.steps.cached) == (0, first.steps.built)
    assert (again.release, again.new_release) == ("test@1", False)


def test_editing_one_file_rebuilds_only_its_shard_even_if_size_and_mtime_stay(project):
    first = run(project)
    run(project)
    path = project.parent / "c" / "03.txt"
    before = path.stat()
    path.write_text(path.read_text().swapcase())
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    edited = run(project)

    assert (built(edited)["ingest"], built(edited)["encode"]) == (1, 1)
    assert "tokenizer" not in built(edited)
    assert edited.tokens.shards["train"][:2] == first.tokens.shards["train"][:2]
    assert (edited.release, edited.tokenizer_changed) == ("test@2", False)


def test_the_same_documents_saved_another_way_are_not_encoded_again(project):
    run(project)
    path = project.parent / "a.jsonl"
    path.write_text("\n" + path.read_text().replace("{", '{"id": 1, '))
    again = built(run(project))
    assert again["ingest"] == 1
    assert "encode" not in again


def test_touching_renaming_and_moving_rebuild_nothing_and_change_no_byte(project, tmp_path):
    recipe = Recipe.from_file(project).with_overrides({"name": "test", "evaluate": True})
    first = run_here(recipe, project.parent / ".tokenmill")
    before = token_bytes(first)
    moved = tmp_path / "elsewhere [new]"
    shutil.copytree(project.parent, moved, copy_function=shutil.copyfile)
    shutil.rmtree(project.parent)
    (moved / "a.jsonl").rename(moved / "renamed.jsonl")
    (moved / "c").rename(moved / "d")
    changes = {"sources": ["renamed.jsonl", "b.jsonl", "d"], "tokenizer.load": str(moved / "tok")}

    again = run_here(
        recipe.with_overrides({"name": "test", "folder": moved, **changes}), moved / ".tokenmill"
    )

    assert (built(again), again.release) == ({}, "test@1")
    assert token_bytes(again) == before


def test_editing_the_tokenizer_in_place_encodes_again_and_says_so_first(project):
    first = run(project)
    path = project.parent / "tok" / "tokenizer.json"
    spec = json.loads(path.read_text())
    spec["model"]["merges"] = spec["model"]["merges"][:100]
    path.write_text(json.dumps(spec))

    edited = run(project)

    assert built(edited)["encode"] == 3
    assert "ingest" not in built(edited)
    assert edited.tokens.count > first.tokens.count
    assert edited.tokenizer_changed
    assert edited.warnings[0].startswith("The tokenizer changed: ids in test@2")


def test_changing_append_eod_encodes_again_as_a_trial_and_does_not_retrain(tmp_path):
    recipe = Recipe.from_file(EXAMPLES / "hi-en.yaml")
    first = run_here(recipe, tmp_path)
    bare = run_here(recipe.with_overrides({"encode.append_eod": False}), tmp_path)
    assert bare.stages["tokenizer"].built == bare.stages["evaluate"].built == 0
    assert bare.stages["encode"].built == 2
    assert first.tokens.count - bare.tokens.count == 48
    assert (bare.release, run_here(recipe, tmp_path).release) == ("demo-trial@1", "demo@1")


def test_forcing_a_stage_builds_it_again_and_nothing_after_it(project):
    run(project)
    forced = run(project, force=["ingest"])
    assert (built(forced), forced.release) == ({"ingest": 3}, "test@1")


def flip_a_byte(path):
    before, data = path.stat(), bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


DAMAGE = {
    "deleted": lambda path: path.unlink(),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-1]),
    "one bit": flip_a_byte,
    "folder gone": lambda path: shutil.rmtree(path.parent),
    "manifest gone": lambda path: path.with_name("manifest.json").unlink(),
    "manifest edited": lambda path: flip_a_byte(path.with_name("manifest.json")),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("stage", ["ingest", "encode"])
def test_a_damaged_shard_shuts_its_release_and_is_rebuilt_alone(project, stage, damage):
    first = run(project)
    before = token_bytes(first)
    parquet = min(project.parent.rglob("*.parquet"))
    DAMAGE[damage](first.tokens.shards["train"][1] if stage == "encode" else parquet)
    with pytest.raises(StoreError, match=r"test@1: .*damaged"):
        load_tokenizer("test@1", store=first.store)

    mended = run(project)

    assert (built(mended), mended.release) == ({stage: 1}, "test@1")
    assert token_bytes(mended) == before


def test_a_release_keeps_its_own_tokenizer_and_can_be_loaded_by_another_recipe(tmp_path):
    recipe = Recipe.from_file(EXAMPLES / "hi-en.yaml").with_overrides(
        {"name": "demo", "evaluate": False}
    )
    first = run_here(recipe, tmp_path)
    run_here(recipe.with_overrides({"name": "demo", "tokenizer.vocab_size": 500}), tmp_path)

    sizes = [len(load_tokenizer(name, store=tmp_path)) for name in ("demo@1", "demo@latest")]
    reused = run_here(recipe.with_overrides({"tokenizer.load": "demo@1"}), tmp_path)

    assert sizes == [1200, 500]
    assert reused.stages["encode"].built == 0
    assert read_npz(*reused.tokens.shards["train"]) == read_npz(*first.tokens.shards["train"])
