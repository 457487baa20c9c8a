"""`tokenmill push`, with the Hub's own client and a Hub on loopback."""

import json
import os
import subprocess
import sys

import pytest
from tokenizers import Tokenizer

from support import command
from writable_hub import TOKEN, WritableHub

REPO = "org/name"
LOAD = (
    "from transformers import AutoTokenizer;"
    f"print(AutoTokenizer.from_pretrained('{REPO}')('The mill turns.')['input_ids'])"
)


@pytest.fixture
def remote(project):
    with WritableHub() as hub:
        hub.env = hub.environment(project.folder / "hf")

        def push(*flags, release="test@latest", **env):
            arguments = "push", release, REPO, "--json", *flags
            return command(*arguments, cwd=project.folder, env=hub.env | env)

        hub.push = push
        yield hub


def test_the_tokenizer_and_its_card_load_from_a_new_private_repository(project, remote):
    project.run()
    pushed = remote.push().json
    files = remote.files_of(REPO)
    assert (pushed["release"], pushed["private"], remote.private) == ("test@1", True, {REPO: True})
    assert b"BPE tokenizer, 600 tokens" in files["README.md"]
    assert not [name for name in files if name.endswith((".npz", ".html"))]
    assert not any(TOKEN.encode() in data or b"/tmp/" in data for data in files.values())
    printed = subprocess.check_output([sys.executable, "-c", LOAD], env=os.environ | remote.env)
    original = Tokenizer.from_file(str(project.folder / "tok" / "tokenizer.json"))
    assert json.loads(printed) == original.encode("The mill turns.").ids
    assert remote.push().json["commit"] == pushed["commit"]


def test_shards_go_if_asked_and_never_stay_beside_another_release(project, remote):
    def npz():
        return sorted(data for name, data in remote.files_of(REPO).items() if name.endswith(".npz"))

    def stored(result):
        return sorted(p.read_bytes() for paths in result.tokens.shards.values() for p in paths)

    first = project.run()
    assert not remote.push("--shards", "--public").json["private"]
    assert remote.push("--public").json["warnings"] == []
    assert npz() == stored(first)
    assert not any(name.endswith(".origins") for name in remote.files_of(REPO))
    second = project.run(sources=["notes"])
    assert "holds the shards of test@1" in remote.push("--public").err
    remote.commit(REPO, {"README.md": "My own words", "LICENSE": "MIT"})
    assert "so it was kept" in remote.push("--shards", "--public").json["warnings"][0]
    assert npz() == stored(second) != stored(first)
    assert [remote.files_of(REPO)[n] for n in ("README.md", "LICENSE")] == [b"My own words", b"MIT"]


def test_a_model_a_bad_token_and_a_failed_commit_each_leave_the_repository_alone(project, remote):
    project.run()
    refused = remote.push(HF_TOKEN="hf_other")
    assert (refused.status, "Set HF_TOKEN" in refused.err) == (2, True)
    remote.faults["commit"].append(412)
    assert "the repository has not changed" in remote.push().err
    remote.commit(REPO, {"config.json": "{}"})
    assert "holds config.json, which tokenmill did not push" in remote.push().err
    assert sorted(remote.files_of(REPO)) == [".gitattributes", "config.json"]
    assert "Write it as ORG/NAME" in project.ask("push", "test@1", "name").err


def test_nothing_goes_to_a_public_repository_without_the_flag(project, remote):
    project.run()
    remote.commit(REPO, {"LICENSE": "MIT"})
    refused = remote.push("--shards")
    assert (refused.status, "is public" in refused.err, "--public" in refused.err) == (
        2,
        True,
        True,
    )
    assert (list(remote.files_of(REPO)), remote.large_files) == (["LICENSE"], {})


def test_no_hashes_or_paths_are_pushed_and_hashes_of_an_older_push_are_removed(project, remote):
    for name in ("secret-a", "secret-b"):
        (project.folder / name).mkdir()
        (project.folder / name / "text.txt").write_text(f"Some words of {len(name)} {name[-1]}")
    paths = [str(project.folder / name / "text.txt") for name in ("secret-a", "secret-b")]
    project.run(sources=["notes", *paths], tokenizer={"vocab_size": 300}, evaluate={"sets": paths})
    remote.push("--shards")
    files = dict(remote.files_of(REPO))
    assert [name for name, data in files.items() if b"secret-" in data or b"sketch" in data] == []

    record = json.loads(files["tokenmill-release.json"])
    older = dict.fromkeys(("training_sketch.npy", "shards/training_sketch.npy"), "hashes")
    record["files"] += older
    remote.commit(REPO, {**older, "tokenmill-release.json": json.dumps(record)})
    assert "earlier commits still have it" in remote.push().json["warnings"][0]
    assert remote.files_of(REPO) == files

    remote.commit(REPO, {"tokenizer_config.json": '{"chat_template": "mine"}'})
    assert "tokenizer_config.json changed after tokenmill pushed" in remote.push().err


def test_paths_and_credentials_in_a_loaded_config_are_not_pushed(project, remote):
    path, secret = project.folder / "tok" / "tokenizer_config.json", "hf_" + "x" * 34
    config = json.loads(path.read_text())
    path.write_text(json.dumps(config | {"_name_or_path": "/home/me", "token": secret}))
    project.run()
    assert remote.push("--shards").status == 0
    files = dict(remote.files_of(REPO))
    assert not any(b"/home/me" in data or secret.encode() in data for data in files.values())
    project.run(tokenizer={"load": "tok", "add_tokens": [secret]})
    assert "looks like a Hugging Face access token" in remote.push("--shards").err
    assert remote.files_of(REPO) == files


def test_nothing_of_the_recipe_or_its_filters_is_pushed(project, remote):
    (project.folder / "private_rules.py").write_text("def keep(d):\n    return 'CODE' != d")
    sources = [str(project.folder / "news.jsonl"), "notes"]
    project.run(sources=sources, corpus={"filters": "private_rules.py:keep"}, out="out")
    remote.push("--shards")
    everything = b"".join(name.encode() + data for name, data in remote.files_of(REPO).items())
    private = (str(project.folder), "private_rules", "'CODE'", "news.jsonl", "recipe.yaml")
    assert [text for text in private if text.encode() in everything] == []
    assert b"shards/train-00000.npz" in everything
