"""What users stored with the commits 91bf76d and c4faeab opens whole, and their recipes still run.

Each folder in fixtures/ has the recipes, the store and the outputs of that commit, and is never
rewritten. Expected values are read from its files. These tests use only public interfaces,
except to make a run a scheduled one.
"""

import json
import pickle
import re
import shutil
from functools import partialmethod

import numpy as np
import pytest
import yaml
from tokenizers import Tokenizer
from typer.testing import CliRunner

import tokenmill
from loopback import Loopback
from support import ROOT, ask_prefect, command, read_npz, run_here, wait_for
from tokenmill.cli import app
from tokenmill.execution.run import Run

FIXTURES = ROOT / "tests" / "fixtures"
RECIPES = {
    "91bf76d": [
        "trained",
        "loaded",
        "unigram",
        "wordpiece",
        "word",
        "like",
        "frozen",
        "downloaded",
    ],
    "c4faeab": ["cleaned", "chats"],
}
EACH_RECIPE = [(commit, name) for commit, names in RECIPES.items() for name in names]
FLOWS = {"build_corpus", "build_features", "compare_tokenizers", "parity", "pipeline", "sweep"}
EVENT = "tokenmill.tokenizer.released"

NEW_CHECKS = {"fingerprint", "split", "set-fingerprints", "keep-out", "letters", "coverage"}
DESCRIPTIONS = {"report", "card", "set-sample", "set-lines", "set-loss", "costs", "audit"}
MAY_BE_BUILT = {
    "trained": {"copy-export", "read-examples", "example-documents", "dedup"}
    | {"features", "index-features"},
    "loaded": {"load"},
    "like": {"load"},
    "downloaded": {"load"},
    "cleaned": {"copy-export", "filter", "sites", "shard-sites"},
    "chats": {"load", "chat-template", "read-chats", "chat-features", "index-features"},
}
"""Steps whose code has changed since, and copies to a folder that has moved. None trains."""
NEW_DEFAULTS = {
    "trained": {"export"},
    "cleaned": {"export"},
    "unigram": {"encode", "index"},
    "wordpiece": {"encode", "index"},
}
"""Exports are now shuffled, and documents start with the BOS that their tokenizer adds."""


@pytest.fixture
def folder(commit, tmp_path, monkeypatch):
    """A copy of a commit's fixture, which is the current folder."""
    monkeypatch.chdir(copy := shutil.copytree(FIXTURES / commit, tmp_path / commit))
    return copy


def ask(*arguments):
    ran = CliRunner().invoke(app, [*arguments, "--store", "store", "--json"])
    assert ran.exit_code == 0, ran.output
    return json.loads(ran.stdout)


def last_release(folder, name):
    """Return the name and the record of a recipe's last release."""
    record = json.loads(max(folder.glob(f"store/releases/{name}/*.json")).read_text())
    return f"{name}@{record['number']}", record


def ids_of(release, split="train"):
    return [ids.tolist() for ids in tokenmill.open_tokens(release, split, "store")]


def examples_of(place, split="train", store="store"):
    examples = tokenmill.open_features(place, split=split, store=store)
    return [(one["input_ids"].tolist(), one["labels"].tolist()) for one in examples]


@pytest.mark.parametrize(("commit", "name"), EACH_RECIPE)
def test_each_release_opens_and_has_the_ids_of_its_text(folder, name):
    release, record = last_release(folder, name)
    artifacts, parts = folder / "store" / "artifacts", record["parts"]
    plain = Tokenizer.from_file(str(artifacts / parts["tokenizer"] / "tokenizer.json"))
    assert tokenmill.load_tokenizer(release, "store").get_vocab() == plain.get_vocab()
    assert ask("lineage", release)["tokenizer"]["version"] == parts["tokenizer"]
    assert ask("get", release, "--out", "got")
    assert Tokenizer.from_file("got/tokenizer/tokenizer.json").get_vocab() == plain.get_vocab()
    if "features" in parts:
        assert examples_of(release) == examples_of("got/features", store=None) != []
    if "tokens" not in parts:
        return

    corpus = tokenmill.open_corpus(release, store="store")
    shown = ask("inspect", release)
    assert len(corpus) == shown["documents"] == sum(record["documents"])
    assert shown["tokens"] == record["facts"]["tokens"]
    texts = [row["text"] for row in corpus if row["split"] == "train"]
    expected = [[*plain.encode(t, add_special_tokens=False).ids, shown["eod_id"]] for t in texts]
    assert ids_of(release) == expected != []
    assert read_npz(*sorted(folder.glob("got/shards/train-*.npz"))) == expected
    ask("export", release, "--format", "npz", "--out", "again/train")
    assert sorted(read_npz("again/train_ids.npz")) == sorted(expected)


@pytest.mark.parametrize("commit", RECIPES)
def test_the_store_is_intact_and_its_history_can_be_read_and_collected(folder, commit):
    verified = ask("verify")
    assert (verified["ok"], verified["damaged"]) == (True, [])
    manifests = folder.glob("store/artifacts/*/manifest.json")
    assert verified["files"] >= sum(len(json.loads(m.read_text())["files"]) for m in manifests)
    releases = {f"{path.parent.name}@{path.stem}" for path in folder.glob("store/releases/*/*")}
    assert {row["release"] for row in ask("versions")["releases"]} == releases
    first, second = (f"{name}@1" for name in RECIPES[commit][:2])
    assert "tokenizer.load" in [one["key"] for one in ask("diff", first, second)["settings"]]

    before = ids_of(first)
    assert ask("gc", "--keep", "1")["removed"] == []  # frozen@1 is pinned.
    assert ask("verify")["ok"]
    assert ids_of(first) == before


@pytest.mark.parametrize("commit", ["c4faeab"])
def test_dropped_documents_are_shown_with_their_reasons(folder):
    dropped = ask("inspect", "cleaned@1", "--dropped")["documents"]
    assert {one["fields"]["url"].rpartition("/")[2]: one["reason"] for one in dropped} == {
        "copy": "duplicate",
        "near-copy": "near_duplicate",
        "hindi": "language",
        "filler": "boilerplate",
        "test-set": "contaminated",
    }


@pytest.mark.parametrize("commit", ["c4faeab"])
def test_an_output_folder_and_its_export_open(folder):
    shards = [ids.tolist() for ids in tokenmill.open_tokens("out/shards", "train")]
    assert shards == read_npz(*sorted(folder.glob("out/shards/train-*.npz"))) == ids_of("cleaned@1")
    exported = tokenmill.open_tokens("out/exports/npz-validation/validation_ids.npz")
    assert [ids.tolist() for ids in exported] == ids_of("cleaned@1", "validation") != []
    chats = examples_of("chats-out/features", store=None)
    assert chats == examples_of("chats@1")
    plain = Tokenizer.from_file("chats-out/features/tokenizer.json")
    assert "What is note 0?" in plain.decode(chats[0][0])


def with_the_old_defaults(recipe):
    """Take the upgrade steps of CHANGELOG.md that keep the ids as they were."""
    exports = [{"format": e} if isinstance(e, str) else e for e in recipe.get("export", [])]
    recipe["export"] = [
        e if "mix" in recipe and "split" not in e else {"shuffle": False} | e for e in exports
    ]
    if "sources" in recipe:
        recipe["encode"] = {"prepend_bos": False}
    if recipe.get("tokenizer", {}).get("kind") == "unigram":
        recipe["tokenizer"]["freeze"] = True
    if recipe.get("features", {}).get("format") == "t5style":
        recipe["features"]["max_knowledge_length"] = 128
    return recipe


def run_again(folder, name, change=dict):
    """Run a fixture's recipe, and return its result and the kinds of the steps that it built."""
    keys = set(folder.glob("store/keys/*"))
    with Loopback() as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("NO_PROXY", "127.0.0.1")
        server.files["text/hi.jsonl"] = (folder / "text" / "hi.jsonl").read_bytes()
        text = re.sub(r"http://[\d.:]+", server.url, (folder / f"{name}.yaml").read_text())
        result = run_here(change(yaml.safe_load(text)), folder / "store")
    new_keys = set(folder.glob("store/keys/*")) - keys
    built = {json.loads(key.read_text())["kind"] for key in new_keys}
    return result, built - NEW_CHECKS - DESCRIPTIONS - MAY_BE_BUILT.get(name, set())


@pytest.mark.parametrize(("commit", "name"), [p for p in EACH_RECIPE if p[1] != "unigram"])
def test_an_unchanged_recipe_keeps_its_tokenizer_and_its_ids(folder, name):
    release, old = last_release(folder, name)
    result, built = run_again(folder, name)
    parts = last_release(folder, name)[1]["parts"]

    assert built <= NEW_DEFAULTS.get(name, set())
    assert not result.tokenizer_changed
    gains_bos = name == "wordpiece"
    for part in ("corpus", "tokenizer") if gains_bos else ("corpus", "tokenizer", "tokens"):
        assert parts.get(part) == old["parts"].get(part)
    if gains_bos:
        bos = tokenmill.load_tokenizer(release, "store")("")["input_ids"][0]
        assert ids_of(result.release) == [[bos, *ids] for ids in ids_of(release)]


@pytest.mark.parametrize("commit", ["91bf76d"])
def test_an_unfrozen_unigram_is_trained_again_and_the_run_says_that_its_ids_changed(folder):
    before = ids_of("unigram@1")
    result, built = run_again(folder, "unigram")

    assert built == {"train", "encode", "index"}
    assert (result.release, result.tokenizer_changed) == ("unigram@2", True)
    assert "ids in unigram@2 do not mean what they meant in unigram@1" in result.warnings[0]
    assert ids_of("unigram@1") == before


@pytest.mark.parametrize("commit", ["91bf76d"])
def test_a_scheduled_unigram_keeps_the_tokenizer_of_the_old_trainer(folder, monkeypatch):
    monkeypatch.setattr(Run, "__init__", partialmethod(Run.__init__, scheduled=True))
    result, built = run_again(folder, "unigram")

    assert "train" not in built
    assert not result.tokenizer_changed


@pytest.mark.parametrize("commit", ["91bf76d"])
def test_a_frozen_unigram_that_is_damaged_is_not_replaced_by_the_new_trainers(folder):
    version = last_release(folder, "unigram")[1]["parts"]["tokenizer"]
    (folder / "store" / "artifacts" / version / "tokenizer.json").unlink()

    with pytest.raises(tokenmill.TokenmillError, match="frozen but damaged"):
        run_again(folder, "unigram", with_the_old_defaults)
    assert last_release(folder, "unigram")[0] == "unigram@1"


@pytest.mark.parametrize(
    ("commit", "name"), [pair for pair in EACH_RECIPE if pair[1] in (*NEW_DEFAULTS, "chats")]
)
def test_with_the_old_defaults_a_recipe_keeps_its_shards_exports_and_examples(folder, name):
    release, old = last_release(folder, name)
    result, built = run_again(folder, name, with_the_old_defaults)
    parts = last_release(folder, name)[1]["parts"]

    assert built == set()
    kept = old["parts"].keys() - {"evaluation", "card", "features"}
    assert {part: parts[part] for part in kept} == {part: old["parts"][part] for part in kept}
    if "features" in parts:
        for split in ("train", "validation") if name == "chats" else ("train",):
            assert examples_of(result.release, split) == examples_of(release, split)


@pytest.mark.parametrize("commit", ["c4faeab"])
def test_a_run_replaces_an_old_output_folder_and_an_old_export(folder):
    exported = (folder / "exported" / "train.bin").read_bytes()

    def change(recipe):
        sources, export = recipe["sources"][:2], recipe["export"][:1]
        return recipe | {"sources": sources, "export": export, "tokenizer": {"vocab_size": 300}}

    result, _ = run_again(folder, "cleaned", change)

    assert result.release == "cleaned@2"
    assert "cleaned@2" in (folder / "out" / "README.md").read_text()
    assert Tokenizer.from_file("out/tokenizer/tokenizer.json").get_vocab_size() == 300
    assert read_npz(*sorted(folder.glob("out/shards/train-*.npz"))) == ids_of("cleaned@2")
    assert not (folder / "out" / "exports" / "npz-validation").exists()
    assert (folder / "exported" / "train.bin").read_bytes() != exported
    assert np.fromfile("exported/train.bin", np.uint16).max() < 300


@pytest.mark.parametrize("commit", ["91bf76d"])
@pytest.mark.parametrize(
    "line",
    [
        "train text/en.jsonl --vocab-size 300 --out out/tokenizer",
        "encode text/en.jsonl --tokenizer out/tokenizer --out out/en_ids.npz",
        "export trained@1 --format megatron --out out/megatron --store store --no-shuffle",
        "features questions.jsonl --format t5style --tokenizer out/tokenizer --out out/features "
        "--max-knowledge-length 128",
    ],
    ids=lambda line: line.split()[0],
)
def test_a_command_replaces_its_old_output_with_the_same_ids(folder, commit, line):
    assert command(*line.split(), "--json", cwd=folder).json
    for old in (FIXTURES / commit).glob("out/**/*"):
        if old.suffix in (".npz", ".bin", ".idx") or old.name == "tokenizer.json":
            assert (folder / old.relative_to(FIXTURES / commit)).read_bytes() == old.read_bytes()


def test_a_pickled_vocab_loads_and_works():
    vocab = pickle.loads((FIXTURES / "91bf76d" / "vocab.pickle").read_bytes())
    assert type(vocab) is tokenmill.Vocab
    assert vocab.get_itos() == ["<unk>", "the", "mill"]
    assert vocab.lookup_indices(["mill", "river"]) == [2, 0]


def test_prefect_yaml_keeps_its_entry_points_and_its_event():
    from prefect.flows import load_flow_from_entrypoint

    text = (ROOT / "deployments" / "prefect.yaml").read_text()
    deployments = {entry["entrypoint"]: entry for entry in yaml.safe_load(text)["deployments"]}
    for name in FLOWS:
        assert f"tokenmill.flows.{name}" in deployments
        assert load_flow_from_entrypoint(f"tokenmill.flows.{name}").name == name.replace("_", "-")
    assert deployments["tokenmill.flows.compare_tokenizers"]["triggers"][0]["expect"] == [EVENT]


@pytest.mark.parametrize("commit", ["91bf76d"])
def test_a_new_tokenizer_still_emits_its_event(folder, prefect_server):
    arguments = "run", "loaded.yaml", "--set", "name=emitter", "--store", "store", "--json"
    assert command(*arguments, cwd=folder, env={"PREFECT_API_URL": prefect_server}).json
    query = {"event": {"name": [EVENT]}, "resource": {"id": ["tokenmill.recipe.emitter"]}}
    [event] = wait_for(
        lambda: ask_prefect(prefect_server, "events/filter", {"filter": query})["events"]
    )
    assert event["payload"] == {"release": "emitter@1", "tokenizers": ["emitter@1"]}
