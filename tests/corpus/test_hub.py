"""The real `datasets` and Hub clients, against a Hub on loopback."""

import gzip
import json
import zipfile

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub import HfFileSystem, constants

from loopback import Loopback
from support import command, run_here, task_runs, write_recipe
from tokenmill import InputError
from tokenmill.io.remote import files as remote_files
from tokenmill.io.remote import http

CARD = """---
configs:
- config_name: hi
  data_files:
  - {split: train, path: hi/train-*}
  - {split: test, path: hi/test-*}
- config_name: en
  data_files:
  - {split: train, path: en/*}
---
"""


def lines(*texts):
    return "".join(json.dumps({"text": text}) + "\n" for text in texts)


def parquet(*texts):
    out = pa.BufferOutputStream()
    pq.write_table(pa.table({"text": texts}), out)
    return out.getvalue().to_pybytes()


FILES = {
    "README.md": CARD,
    "hi/train-0.jsonl": lines("एक", "दो"),
    "hi/train-1.jsonl": lines("तीन"),
    "hi/test-0.jsonl": lines("परीक्षा"),
    "en/0.jsonl.gz": gzip.compress(lines("one", "two").encode(), mtime=0),
}
HINDI = {"dataset": "org/corpus", "subset": "hi", "split": "train"}


@pytest.fixture
def server(tmp_path, monkeypatch):
    with Loopback() as server:
        server.first = server.commit("org/corpus", FILES)
        resolve = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", resolve)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hf" / "hub"))
        monkeypatch.setattr(datasets.config, "HF_ENDPOINT", server.url)
        monkeypatch.setattr(http, "PAUSES", (0, 0, 0))
        monkeypatch.setenv("HF_TOKEN", "hf_loopback")
        HfFileSystem.clear_instance_cache()
        yield server
        HfFileSystem.clear_instance_cache()


def fetched(server):
    return sorted(request.path.split("/", 6)[-1] for request in server.gets((".jsonl", ".gz")))


def test_two_subsets_retry_only_the_failing_file_and_fetch_only_what_is_new(
    server, tmp_path, small_bpe, prefect_server
):
    server.token = "hf_secret_token"
    server.faults["train-1.jsonl"] += [503, 500]
    sources = [HINDI, {"dataset": "org/corpus", "subset": "en"}]
    settings = {"tokenizer": {"load": small_bpe}, "evaluate": False, "corpus": {"holdout": 0}}
    recipe = write_recipe(tmp_path / "r.yaml", name="from-hub", sources=sources, **settings)
    env = {"HF_ENDPOINT": server.url, "HF_HOME": str(tmp_path / "hf"), "HF_TOKEN": server.token}

    first = command("run", recipe, "--json", env={**env, "PREFECT_API_URL": prefect_server})

    assert first.json["tokens"]["documents"]["train"] == 5
    assert {source["commit"] for source in first.json["corpus"]["sources"]} == {server.first}
    assert fetched(server) == ["en/0.jsonl.gz", "hi/train-0.jsonl", *["hi/train-1.jsonl"] * 3]
    runs = task_runs(prefect_server, "from-hub", first.json["steps"]["built"])
    assert {r["name"]: r["run_count"] for r in runs if r["run_count"] > 1} == {
        "download hi/train-1.jsonl": 3
    }
    kept = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert kept.count(FILES["hi/train-0.jsonl"].encode()) == 1
    assert server.token.encode() not in b"".join(kept) + (first.out + first.err).encode()

    server.seen.clear()
    second = server.commit("org/corpus", {"hi/train-2.jsonl": lines("चार")})
    grown = command("run", recipe, "--json", "--no-prefect", env=env).json

    assert fetched(server) == ["hi/train-2.jsonl"]
    assert grown["stages"]["download"] == {"built": 1, "cached": 3}
    assert (grown["release"], grown["corpus"]["sources"][0]["commit"]) == ("from-hub@2", second)


def test_a_revision_pins_and_data_files_choose(server, corpus_of):
    server.commit("org/corpus", {"hi/train-0.jsonl": lines("बदला")})
    assert corpus_of(HINDI).texts == ["बदला", "तीन"]
    assert corpus_of({**HINDI, "revision": server.first}).texts == ["एक", "दो", "तीन"]
    chosen = {"dataset": "org/corpus", "data_files": {"both": "hi/*-0.jsonl"}}
    assert corpus_of(chosen).texts == ["परीक्षा", "बदला"]


def test_text_files_are_read_by_line_as_load_dataset_reads_them(server, corpus_of):
    server.commit("org/plain", {"data/hi-1.txt": "एक\n\nदो\n"})
    assert corpus_of({"dataset": "org/plain"}).texts == ["एक", "दो"]
    assert corpus_of({"dataset": "org/plain", "unit": "file"}).texts == ["एक\n\nदो\n"]


def test_the_head_of_a_dataset_does_not_fetch_its_later_files(server, corpus_of):
    assert corpus_of({**HINDI, "max_documents": 2}).texts == ["एक", "दो"]
    assert set(fetched(server)) == {"hi/train-0.jsonl"}


def test_without_the_hub_the_cached_copy_is_used_with_a_warning(server, corpus_of):
    corpus_of(HINDI)
    server.up = False
    offline = corpus_of(HINDI)
    assert offline.texts == ["एक", "दो", "तीन"]
    assert f"The cached copy of commit {server.first[:12]} is used" in offline.warnings[0]


def test_a_loading_script_is_never_run_and_partial_parquet_is_called_partial(server, corpus_of):
    server.commit("org/old", {"old.py": "raise SystemExit('ran')"})
    server.commit("org/old", {"hi/partial-train/0.parquet": parquet("एक")}, "refs/convert/parquet")
    with pytest.raises(InputError, match=r"loading script.*refs/convert/parquet"):
        corpus_of({"dataset": "org/old"})
    copy = {
        "dataset": "org/old",
        "revision": "refs/convert/parquet",
        "data_files": "hi/*/*.parquet",
    }
    built = corpus_of(copy)
    assert built.texts == ["एक"]
    assert "partial" in built.warnings[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"dataset": "org/none"}, "no such dataset.*HF_TOKEN"),
        ({"revision": "v9"}, 'no revision "v9"'),
        ({"subset": "fr"}, r"'fr' not found.*\['hi', 'en'\]"),
        ({"subset": None}, r"\['hi', 'en'\]"),
        ({"split": "dev"}, r'no split "dev" \(it has train, test\)'),
        ({"split": "train[:1%]"}, "max_documents"),
    ],
)
def test_a_wrong_name_is_refused_with_the_right_ones(server, corpus_of, change, message):
    with pytest.raises(InputError, match=message):
        corpus_of({**HINDI, **change})


def test_sources_of_one_repository_share_its_commit_and_its_listing(server, corpus_of):
    corpus_of(HINDI, {**HINDI, "split": "test", "name": "test"})
    both = [request.path for request in server.seen if "/api/" in request.path]
    server.seen.clear()
    HfFileSystem.clear_instance_cache()
    datasets.load_dataset_builder("org/corpus", "hi", revision=server.first)
    own = [request.path for request in server.seen if "/tree/" in request.path]
    assert sum("/tree/" in path for path in both) == len(own) > 0
    assert sum(path.endswith("/revision/main") for path in both) == 1


def test_a_url_on_the_hub_gets_the_token_and_no_other_host_does(server, corpus_of):
    server.token = "hf_loopback"
    url = f"{server.url}/datasets/org/corpus/resolve/main/hi/test-0.jsonl"
    assert corpus_of(url).texts == ["परीक्षा"]
    with Loopback() as other:
        other.files["a.jsonl"] = other.files["b.jsonl"] = FILES["hi/train-1.jsonl"].encode()
        server.faults["train-1.jsonl"] += [(302, {"Location": f"{other.url}/b.jsonl"})]
        moved = url.replace("test-0", "train-1")
        assert corpus_of(f"{other.url}/a.jsonl", moved).texts == ["तीन", "तीन"]
        assert other.gets("b.jsonl")
        assert not any("Authorization" in request.headers for request in other.seen)


def test_a_file_too_large_for_http_is_left_to_the_hubs_client(server, corpus_of, monkeypatch):
    monkeypatch.setattr(remote_files, "_MAX_WITHOUT_XET", 0)
    assert corpus_of(HINDI).texts == ["एक", "दो", "तीन"]
    assert all("hf_hub" in request.headers["user-agent"] for request in server.gets(".jsonl"))


def test_data_dir_chooses_a_folder_as_in_load_dataset(server, corpus_of, tmp_path):
    files = {"hi/a.jsonl": lines("एक"), "en/a.jsonl": lines("one"), "en/b.jsonl": lines("two")}
    server.commit("org/folders", files)
    for name, content in files.items():
        (path := tmp_path / "local" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
    for dataset, root in [("org/folders", ""), ("local", ""), ("json", "local/")]:
        assert corpus_of({"dataset": dataset, "data_dir": f"{root}hi"}).texts == ["एक"]
        source = {"dataset": dataset, "data_dir": f"{root}en"}
        assert corpus_of(source).texts == ["one", "two"]
        assert corpus_of({**source, "data_files": "b.*"}).texts == ["two"]


@pytest.mark.parametrize("limit", [{}, {"max_documents": 3}])
def test_a_datasets_zip_is_read_by_its_members(server, corpus_of, tmp_path, limit):
    (tmp_path / "local").mkdir()
    with zipfile.ZipFile(path := tmp_path / "local" / "data.zip", "w") as archive:
        archive.writestr("d/b.txt", "three")
        archive.writestr("d/a.txt", "one\ntwo\n")
        archive.writestr("__MACOSX/d/a.txt", "not text")
    server.commit("org/zipped", {"data.zip": path.read_bytes()})
    for dataset in ("org/zipped", "local"):
        assert corpus_of({"dataset": dataset, **limit}).texts == ["one", "two", "three"]


def test_a_dataset_may_be_conllu_or_json_whose_card_names_the_field(server, corpus_of):
    server.commit("org/trees", {"train.conllu": "# text = Go.\n1\tGo." + "\t_" * 8 + "\n"})
    assert corpus_of({"dataset": "org/trees"}).texts == ["Go."]
    card = "---\nconfigs:\n- {config_name: default, data_files: a.json, field: rows}\n---\n"
    server.commit("org/keyed", {"README.md": card, "a.json": '{"rows": [{"text": "one"}]}'})
    assert corpus_of({"dataset": "org/keyed"}).texts == ["one"]


def test_an_output_folder_s_recipe_reads_the_commits_of_its_release(server, tmp_path, small_bpe):
    url = server.url.replace("://", "://ann:hunter2@") + "/datasets/org/corpus/resolve/"
    signed = {"path": f"{url}{server.first}/en/0.jsonl.gz?sig=swordfish"}
    recipe = {
        "folder": tmp_path,
        "out": "out",
        "sources": [HINDI, signed],
        "corpus": {"keep_out": [HINDI | {"split": "test"}]},
        "tokenizer": {"load": small_bpe},
        "evaluate": False,
    }
    outputs = run_here(recipe, tmp_path / "store").outputs
    later = {"hi/train-1.jsonl": lines("चार"), "hi/test-0.jsonl": lines("एक")}
    server.commit("org/corpus", FILES | later)
    rebuild = run_here(outputs.recipe, tmp_path / "fresh").rebuild
    assert (rebuild.same, rebuild.inputs) == (True, [])
    written = b"".join(path.read_bytes() for path in outputs.path.rglob("*") if path.is_file())
    assert b"hunter2" not in written
    assert b"swordfish" not in written
