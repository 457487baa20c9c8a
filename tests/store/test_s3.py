"""Stores and sources on S3. They share one file, so that only one process starts a server."""

import gc
import gzip
import json
import multiprocessing
import os
import pickle
import random
import re
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
from tokenizers import Tokenizer
from typer.testing import CliRunner

import tokenmill
from s3_proxy import Proxy
from seaweed import KEY, READER_KEY, SECRET, pointed_at
from support import (
    ROOT,
    TOKENMILL,
    Ran,
    example_texts,
    read_npz,
    run_here,
    wait_for,
    write_jsonl,
    write_recipe,
)
from tokenmill import InputError, StoreError, TokenmillError
from tokenmill.cli import app
from tokenmill.core.errors import TransientError
from tokenmill.io.files import find_files
from tokenmill.io.remote.files import list_files
from tokenmill.pipeline.maintenance.gc import collect
from tokenmill.store.location import store_at
from tokenmill.store.releases import Release, find_release, publish
from tokenmill.store.s3 import backend as s3_backend
from tokenmill.store.s3 import bucket
from tokenmill.tokens import listing


@pytest.fixture(autouse=True)
def _short_pauses(s3, monkeypatch):
    monkeypatch.setattr(bucket, "PAUSES", (0.01, 0.01, 0.01))
    monkeypatch.setattr(s3_backend, "_POLL_SECONDS", 0.02)


@pytest.fixture
def proxy(seaweed, s3):
    with Proxy(seaweed.port) as proxy, pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", proxy.url)
        yield proxy


def add(store, **files):
    with store.backend.scratch() as folder:
        for name, data in files.items():
            (folder / name).write_bytes(data)
        return store.add(folder, {})


def draft(name, *artifacts):
    versions = [artifact.version for artifact in artifacts]
    return Release("r", {"tokenizer": name}, [], [], name, "", versions, {})


def released_and_superseded(url):
    """The artifact of r@1, which `gc --keep 1` would remove."""
    store = store_at(url)
    old = add(store, a=b"old")
    publish(store, draft("old", old))
    publish(store, draft("new"))
    store.backend.release()
    return old


def invoke(store, *arguments):
    done = CliRunner().invoke(app, [*map(str, arguments), "--store", str(store), "--json"])
    return Ran(done.exit_code, done.stdout, done.stderr)


def artifacts_in(folder):
    files = (path for path in folder.glob("artifacts/*/*"))
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


@pytest.fixture(scope="module")
def both(seaweed, small_bpe, tmp_path_factory):
    """One recipe, run in a folder on local sources, and on S3 on sources there."""
    folder = tmp_path_factory.mktemp("both")
    texts = example_texts()
    write_jsonl(folder / "data" / "text" / "a.jsonl", texts[:36])
    rest = write_jsonl(folder / "b.jsonl", texts[36:]).read_bytes()
    (folder / "data" / "text" / "b.jsonl.gz").write_bytes(gzip.compress(rest))
    shutil.copy(ROOT / "tests" / "fixtures" / "format-1" / "questions.jsonl", folder / "data")

    def recipe(name, data):
        return write_recipe(
            folder / name,
            sources=[{"name": "text", "path": f"{data}/text"}],
            corpus={"holdout": 0.2, "shard_mb": 0.008, "dedup": True},
            tokenizer={"load": small_bpe},
            evaluate=False,
            export=["megatron"],
            features={
                "format": "t5style",
                "holdout": 0,
                "sources": [{"name": "q", "path": f"{data}/questions.jsonl"}],
            },
        )

    with pointed_at(seaweed):
        data, url = seaweed.upload(folder / "data", seaweed.new_prefix()), seaweed.new_prefix()
        local, remote = recipe("near.yaml", "data"), recipe("far.yaml", data)
        results = run_here(local, folder / "store"), run_here(remote, url)
    return SimpleNamespace(
        folder=folder / "store",
        url=url,
        local_recipe=local,
        remote_recipe=remote,
        local=results[0],
        remote=results[1],
    )


@pytest.fixture
def copied(both, seaweed, s3):
    """A copy on S3 of the store in a folder."""
    return seaweed.upload(both.folder, s3)


# Runs


def test_one_recipe_gives_the_same_versions_and_bytes_in_a_folder_and_on_s3(
    both, seaweed, tmp_path
):
    for part in ("corpus", "tokenizer", "tokens", "features"):
        assert getattr(both.remote, part).version == getattr(both.local, part).version
    assert len(both.local.tokens.shards["train"]) > 2
    on_s3 = artifacts_in(seaweed.download(both.url, tmp_path))
    assert artifacts_in(both.folder).items() <= on_s3.items()


def test_results_give_the_addresses_of_objects(both, seaweed, s3):
    remote, local = (json.loads(run.model_dump_json()) for run in (both.remote, both.local))
    for part in ("tokenizer", "tokens", "features", "exports"):
        assert json.dumps(remote[part]) == json.dumps(local[part]).replace(
            str(both.folder), both.url
        )
    shard = both.remote.tokens.shards["train"][0]
    assert seaweed.get(shard) == shard.read_bytes() != b""
    assert type(both.remote).model_validate(remote) == both.remote


def test_a_run_with_nothing_to_do_fetches_no_shard_and_makes_few_requests(both, proxy):
    again = run_here(both.remote_recipe, both.url)
    assert (again.steps.built, again.new_release) == (0, False)
    assert proxy.fetched(".npz", ".parquet", ".bin", "/download", ".jsonl", ".gz") == []
    assert len(proxy.seen) <= 8 * again.steps.cached


def test_a_store_copied_to_s3_is_all_cached_without_being_fetched(both, copied, proxy):
    again = run_here(both.local_recipe, copied)
    assert (again.steps.built, again.release) == (0, "test@1")
    assert proxy.fetched(".npz", ".parquet") == []


def test_a_store_copied_from_s3_is_all_cached(both, seaweed, s3, tmp_path):
    in_use = tokenmill.open_tokens("test@1", store=both.url)
    folder = seaweed.download(both.url, tmp_path / "copy")
    for recipe in (both.local_recipe, both.remote_recipe):
        again = run_here(recipe, folder)
        assert (again.steps.built, again.release) == (0, in_use.release)
    assert invoke(folder, "gc", "--keep", 1).json["removed"] == []


def test_an_object_that_is_overwritten_is_noticed_and_rebuilt(both, copied, seaweed):
    shard = run_here(both.local_recipe, copied).tokens.shards["train"][0]
    good = seaweed.get(shard)
    seaweed.put(shard, good[::-1])
    with pytest.raises(StoreError, match=re.escape(shard.parent)):
        tokenmill.open_tokens("test@1", store=copied)
    assert run_here(both.local_recipe, copied).steps.built == 1
    assert seaweed.get(shard) == good


@pytest.mark.parametrize("finder", ["reader", "verify"])
def test_damage_in_a_copy_is_never_read_and_the_next_run_repairs_it(both, copied, seaweed, finder):
    local = both.local.tokens.shards["train"][0]
    shard = str(local).replace(str(both.folder), copied)
    seaweed.put(shard, local.read_bytes()[:200] + b"\xff\xff" + local.read_bytes()[202:])
    if finder == "reader":
        with pytest.raises(StoreError, match=re.escape(shard)):
            tokenmill.open_tokens("test@1", store=copied)[0]
    else:
        found = invoke(copied, "verify")
        assert found.status == 1
        assert [damage["path"] for damage in json.loads(found.out)["damaged"]] == [shard]
    assert run_here(both.local_recipe, copied).steps.built == 1
    assert seaweed.get(shard) == local.read_bytes()


def test_the_maintenance_commands_work_on_s3(both, copied, seaweed, tmp_path):
    assert invoke(copied, "status", both.local_recipe).json["up_to_date"]
    changed = tokenmill.Recipe.from_file(both.local_recipe).model_dump(
        mode="json", exclude_unset=True
    )
    second = run_here({**changed, "encode": {"append_eod": False}}, copied)
    assert [row["release"] for row in invoke(copied, "versions").json["releases"]] == [
        "test@1",
        "test@2",
    ]
    assert "append_eod" in str(invoke(copied, "diff", "test@1", "test@2").json["settings"])
    shard = second.tokens.shards["train"][0]
    [traced] = json.loads(CliRunner().invoke(app, ["lineage", shard, "--json"]).stdout)["shards"]
    assert (traced["tokens"]["train"], traced["files"]) == (shard, ["a.jsonl"])
    for store, out in ((copied, "remote"), (both.folder, "local")):
        flags = "--format", "nanogpt", "--shuffle", 1, "--out", tmp_path / out
        invoke(store, "export", "test@1", *flags)
    assert (tmp_path / "remote.bin").read_bytes() == (tmp_path / "local.bin").read_bytes()
    views = [invoke(store, "inspect", "test@1", "--doc", 3).json for store in (copied, both.folder)]
    assert views[0] == views[1]

    assert invoke(copied, "pin", "test@1").json["pinned"]
    assert "pinned" in invoke(copied, "gc", "--keep", 1, "--dry-run").json["kept"]["test@1"]
    invoke(copied, "pin", "test@1", "--remove")
    gc.collect()  # The commands ran in this process, and hold until their objects are gone.
    wait_for(lambda: seaweed.names(f"{copied}/holds") == ["probe"], 20)
    assert invoke(copied, "gc", "--keep", 1).json["removed"] == ["test@1"]
    assert seaweed.names(f"{copied}/artifacts/{both.local.tokens.version}") == []
    assert invoke(copied, "gc", "--keep", 1).json["artifacts"] == 0
    assert invoke(copied, "verify").json["ok"]


# Readers


def test_tokens_tokenizer_features_and_corpus_open_from_s3(both, s3, small_bpe):
    plain = Tokenizer.from_file(str(small_bpe / "tokenizer.json"))
    texts = list(tokenmill.open_corpus("test@1", "train", both.url)["text"])
    tokens = tokenmill.open_tokens("test@1", store=both.url)
    assert set(texts) < set(example_texts())
    assert [ids.tolist() for ids in tokens] == [[*plain.encode(text).ids, 0] for text in texts]
    assert (
        Tokenizer.from_file(f"{tokens.tokenizer}/tokenizer.json").get_vocab() == plain.get_vocab()
    )
    assert tokenmill.load_tokenizer("test@1", both.url).get_vocab() == plain.get_vocab()
    remote, local = (
        tokenmill.open_features("test@1", store=store) for store in (both.url, both.folder)
    )
    assert (
        pickle.loads(pickle.dumps(remote))[0]["input_ids"].tolist()
        == local[0]["input_ids"].tolist()
    )


def test_a_shard_is_fetched_when_it_is_first_read_and_only_then(both, proxy):
    tokens = tokenmill.open_tokens("test@1", store=both.url)
    assert proxy.fetched(".npz") == []
    assert tokens[0].tolist() == pickle.loads(pickle.dumps(tokens))[0].tolist()
    assert len(proxy.fetched(".npz")) == 1


def test_packed_windows_and_their_origins_are_those_of_a_local_store(both, s3):
    remote, local = (
        tokenmill.open_tokens("test@1", store=store).windows(200, pack=True)
        for store in (both.url, both.folder)
    )
    assert [w["input_ids"].tolist() for w in remote] == [w["input_ids"].tolist() for w in local]
    numbers = range(len(local))
    assert list(map(remote.documents, numbers)) == list(map(local.documents, numbers)) != []


def test_a_large_release_is_checked_by_one_listing(both, copied, seaweed, proxy, monkeypatch):
    monkeypatch.setattr(listing, "_MANY_PARTS", 0)
    shard = both.local.tokens.shards["train"][-1]
    tokenmill.open_tokens("test@1", store=copied)
    assert not any(shard.parent.name in request.path for request in proxy.seen)
    seaweed.delete(str(shard).replace(str(both.folder), copied))
    with pytest.raises(StoreError, match=shard.parent.name):
        tokenmill.open_tokens("test@1", store=copied)


def test_the_cache_keeps_its_size_limit_and_what_is_in_use_stays(s3, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKENMILL_CACHE_GB", "0.00005")
    store, contents = store_at(s3), [random.Random(n).randbytes(10_000) for n in range(12)]
    files = [add(store, a=data).files["a"] for data in contents]
    kept = store.path(files[0], keep=True)
    for file, data in zip(files, contents, strict=True):
        assert store.path(file).read_bytes() == data
        assert sum(path.stat().st_size for path in tmp_path.glob("cache/files/*/*")) <= 50_000
    assert kept.read_bytes() == contents[0]


def test_a_reader_unmaps_evicted_shards_and_warns_of_a_shuffle(both, s3, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKENMILL_CACHE_GB", "0.000001")
    tokens = tokenmill.open_tokens("test@1", store=both.url)
    assert [ids.tolist() for ids in tokens] == read_npz(*both.local.tokens.shards["train"])
    if (maps := Path("/proc/self/maps")).exists():
        assert 1 <= maps.read_text().count(str(tmp_path)) <= 2
    with pytest.warns(UserWarning, match="TOKENMILL_CACHE_GB"):
        tokens.windows(8)


def test_a_mix_outlasts_the_eviction_of_its_shards(both, s3, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKENMILL_CACHE_GB", "0.000001")
    train = read_npz(*both.local.tokens.shards["train"])
    flags = "--format", "npz", "--tokens", 2 * sum(map(len, train)), "--out", tmp_path / "mix"
    mixed = read_npz(*invoke(both.url, "export", "test@1", *flags).json["files"])
    assert sorted(mixed) == sorted(2 * train)


def test_a_cached_copy_that_was_changed_is_fetched_again(s3):
    store = store_at(s3)
    file = add(store, a=b"right").files["a"]
    store.path(file).write_bytes(b"wrong")
    assert store.path(file).read_bytes() == b"right"


def test_a_forked_loader_reads_with_a_connection_of_its_own(both, s3):
    tokens = tokenmill.open_tokens("test@1", store=both.url)
    expected = read_npz(*both.local.tokens.shards["train"])

    def read_all():
        assert [ids.tolist() for ids in tokens] == expected

    assert tokens[0].tolist() == expected[0]
    children = [multiprocessing.get_context("fork").Process(target=read_all) for _ in range(2)]
    for child in children:
        child.start()
    for child in children:
        child.join(60)
        child.kill()
    assert [child.exitcode for child in children] == [0, 0]
    assert "in use" in collect(store_at(both.url), 1, dry_run=True).kept["test@1"]


def test_credentials_that_only_read_can_open_and_find_but_not_build(both, s3, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", READER_KEY)
    assert len(tokenmill.open_tokens("test@1", store=both.url)[0])
    assert run_here(both.remote_recipe, both.url).steps.built == 0
    with pytest.raises(StoreError, match="read-only"):
        run_here(both.remote_recipe, both.url, force=["encode"])


# Races


def test_racing_writers_of_one_key_leave_one_writers_files(s3, seaweed):
    def write(number):
        store, data = store_at(s3), str(number).encode() * 1000
        store.link("key", add(store, a=data, b=data), {})
        found = store.find("key")
        return {seaweed.get(store.address(file)) for file in found.files.values()}

    with ThreadPoolExecutor(8) as threads:
        assert [len(contents) for contents in threads.map(write, [*range(8)] * 2)] == [1] * 16


def test_racing_runs_never_take_the_same_release_number(s3):
    with ThreadPoolExecutor(6) as threads:
        made = list(threads.map(lambda n: publish(store_at(s3), draft(str(n)))[0], range(12)))
    assert sorted(release.number for release in made) == list(range(1, 13))
    assert all(find_release(store_at(s3), str(release)) == release for release in made)


def test_a_conditional_write_whose_response_is_lost_still_knows_who_won(s3, proxy):
    lost = []

    def lose_one(method, path, status):
        if method == "PUT" and path.endswith("/name") and not lost:
            return lost.append(status)
        return status

    proxy.change_status, backend = lose_one, store_at(s3).backend
    assert (backend.create("name", b"same"), lost.pop()) == (True, 200)
    assert (backend.create("name", b"same"), lost.pop()) == (False, 412)


def test_a_server_that_ignores_conditional_writes_is_refused_before_the_work(both, s3, proxy):
    proxy.change_status = lambda method, path, status: 200 if status == 412 else status
    with pytest.raises(StoreError, match="ignores conditional writes"):
        run_here(both.local_recipe, s3)
    assert not any("artifacts" in request.path for request in proxy.seen)


def test_gc_spares_what_a_worker_holds_for_a_run_until_that_ends(s3):
    old, run = released_and_superseded(s3), store_at(s3)
    assert pickle.loads(pickle.dumps(run)).artifact(old.version)
    assert collect(store_at(s3), 1, dry_run=False).removed == ["r@1"]
    assert run.read(old.files["a"]) == run.backend.read(f"artifacts/{old.version}/a") == b"old"
    run.backend.release()
    with store_at(s3).backend.all_held() as held:
        assert old.version not in held


def test_a_lookup_waits_for_a_gc_that_has_read_the_leases(s3):
    old, collector = released_and_superseded(s3), store_at(s3).backend
    with ThreadPoolExecutor(1) as thread:
        with collector.all_held() as held:
            assert old.version not in held
            looking = thread.submit(store_at(s3).artifact, old.version)
            with pytest.raises(TimeoutError):
                looking.result(0.3)
            collector.remove(f"artifacts/{old.version}/manifest.json")
        assert looking.result() is None


def test_what_dead_holders_and_a_dead_gc_left_expires(s3, seaweed, monkeypatch):
    old = released_and_superseded(s3)
    seaweed.put(f"{s3}/holds/dead.1", f"r@1\n{old.version}".encode())
    assert collect(store_at(s3), 1, dry_run=False).removed == []
    seaweed.put(f"{s3}/holds/gc-dead.alive", b"")
    for name in ("LEASE_SECONDS", "GC_SECONDS"):
        monkeypatch.setattr(s3_backend, name, 2)
    live = store_at(s3)
    live.backend.hold("r@2")  # It waits for that gc to expire, and is itself renewed meanwhile.
    collected = collect(store_at(s3), 1, dry_run=False)
    assert (collected.removed, collected.artifacts) == (["r@1"], 1)
    assert "in use" in collected.kept["r@2"]
    assert not any("dead" in name for name in seaweed.names(s3))


def test_a_run_or_a_gc_that_was_suspended_does_not_go_on_as_if_it_had_not(s3, monkeypatch):
    run, collector = store_at(s3), store_at(s3).backend
    made = add(run, a=b"a")
    with collector.all_held():
        later = SimpleNamespace(time=lambda: time.time() + 3600, sleep=time.sleep)
        monkeypatch.setattr(s3_backend, "time", later)
        with pytest.raises(StoreError, match="lost its connection"):
            collector.remove(f"artifacts/{made.version}/a")
    with pytest.raises(StoreError, match="lost its connection"):
        publish(run, draft("a", made))
    assert publish(run, draft("a", made))[0].number == 1


# The server


def test_listings_and_deletions_go_past_one_page(s3, seaweed):
    names = [f"{n:04}" for n in range(1010)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda name: seaweed.put(f"{s3}/keys/{name}", b""), names))
    backend = store_at(s3).backend
    assert backend.children("keys") == list(backend.stats("keys")) == names
    backend.remove(*(f"keys/{name}" for name in names[1:]))
    assert backend.children("keys") == names[:1]


def test_a_large_file_goes_up_in_parts_and_a_failed_upload_leaves_nothing(
    s3, seaweed, proxy, monkeypatch
):
    monkeypatch.setattr(bucket, "PART_BYTES", 5 << 20)
    store, data = store_at(s3), random.Random(0).randbytes(6 << 20)
    proxy.change_status = lambda method, path, status: 503 if "partNumber=2" in path else status
    with pytest.raises(TransientError, match="503"):
        add(store, a=data)
    assert seaweed.names(f"{s3}/artifacts") == []
    assert not seaweed.client.list_multipart_uploads(Bucket="tests").get("Uploads")
    proxy.change_status = lambda method, path, status: status
    file = add(store, a=data).files["a"]
    assert seaweed.get(store.address(file)) == data
    assert store.artifact(file.version)
    assert proxy.fetched("/a") == []

    shutil.rmtree(os.environ["TOKENMILL_CACHE"])
    with store.open(file) as opened:
        opened.seek(-100, os.SEEK_END)
        assert opened.read(10) == data[-100:-90]
    assert [request.sent for request in proxy.fetched("/a")] == [10]


@pytest.mark.parametrize(
    ("settings", "location", "message"),
    [
        ({"AWS_SECRET_ACCESS_KEY": "hunter2"}, "s3://tests/a", "credentials are refused"),
        ({"AWS_ACCESS_KEY_ID": "hunter2"}, "s3://tests/a", "credentials are refused"),
        ({"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "s3://tests/a", "no AWS cred"),
        ({"AWS_PROFILE": "absent"}, "s3://tests/a", "AWS_PROFILE"),
        ({}, "s3://absent/a", "no such bucket"),
        ({}, "s3://key:hunter2/x@tests/a", "not a usable S3 address"),
        ({}, "gs://key:hunter2@tests/a", "Name a folder, or s3://"),
        ({"TOKENMILL_CACHE_GB": "much"}, "s3://tests/a", "not a size"),
    ],
)
def test_a_wrong_setting_gets_one_message_with_no_secret(
    both, s3, monkeypatch, settings, location, message
):
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    ran = invoke(location, "run", both.local_recipe, "--no-prefect")
    assert ran.status == 2
    assert message in " ".join(ran.err.split())
    assert not any(word in ran.err + ran.out for word in ("hunter2", SECRET, "Traceback"))


def test_without_s3fs_the_message_names_the_extra(s3, monkeypatch):
    monkeypatch.setitem(sys.modules, "s3fs", None)
    monkeypatch.setattr(bucket, "_connections", {})
    with pytest.raises(InputError, match="extra `s3`"):
        store_at(s3)


def test_a_store_pickles_and_compares_by_its_address_and_nothing_records_a_key(
    both, seaweed, s3, tmp_path
):
    store = store_at(f"{both.url}/")
    assert {store, pickle.loads(pickle.dumps(store)), store_at(Path(both.url))} == {store}
    files = [path for path in seaweed.download(both.url, tmp_path).rglob("*") if path.is_file()]
    recorded = b"".join([pickle.dumps(store), *(path.read_bytes() for path in files)])
    for setting in (KEY, SECRET, f":{seaweed.port}/", os.environ["TOKENMILL_CACHE"]):
        assert setting.encode() not in recorded


# Sources


def test_a_url_names_the_files_that_the_same_path_does_on_a_disk(s3, seaweed, tmp_path):
    names = """a.txt b.jsonl a-b/c.txt a+b/हिं%20.txt sub/deep/d.txt sub/e.txt subway.txt .hidden
        sub/.git/f.txt Thumbs.db a_ids.npz store/tokenmill-store.json store/keys/k.txt"""
    for name in names.split():
        write_jsonl(tmp_path / "data" / name, [name])
    seaweed.upload(tmp_path / "data", s3)
    for path in ("", "sub", "sub/", "a.txt", "*.txt", "**/*.txt", "su*", "*/?.txt", "[ab].*"):
        expected = [file.name for file in find_files(path, tmp_path / "data")]
        found = list_files(f"{s3}/{path}", None)
        assert [file.name for file in found] == expected, path
    for file in list_files(s3, None):
        with file.open(whole_file=True) as opened:
            assert json.load(opened)["text"] == file.name
    with pytest.raises(InputError, match="no files here"):
        list_files(f"{s3}/su", None)


def test_an_object_that_changes_is_a_new_input_and_is_never_read_in_two_versions(s3, seaweed):
    seaweed.put(f"{s3}/a.txt", b"a" * 600_000)
    [before] = list_files(f"{s3}/a.txt", None)
    assert list_files(s3, None)[0].identity == before.identity
    with before.open(whole_file=True) as file:
        file.read(10)
        seaweed.put(f"{s3}/a.txt", b"b" * 600_000)
        with pytest.raises(TokenmillError, match="changed while it was being read"):
            file.read()
    assert list_files(f"{s3}/a.txt", None)[0].identity != before.identity


def test_killing_the_server_in_mid_run_loses_nothing(both, seaweed, s3, proxy, tmp_path):
    stopped = threading.Event()

    def kill_at_the_first_shard(method, path, status):
        if method == "PUT" and path.endswith(".parquet") and not stopped.is_set():
            seaweed.kill()
            stopped.set()
            return None
        return status

    proxy.change_status, proxy.handle_error = kill_at_the_first_shard, lambda *_: None
    arguments = [
        *TOKENMILL,
        "run",
        both.remote_recipe,
        "--store",
        s3,
        "--no-prefect",
        "--workers",
        "1",
    ]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, stdout=subprocess.PIPE) as run:
        try:
            assert stopped.wait(120)
        finally:
            seaweed.restart()
        stderr = run.communicate(timeout=300)[1].decode()
    assert run.returncode == 0 or (s3 in stderr and "Traceback" not in stderr), stderr
    resumed = run_here(both.remote_recipe, s3)
    assert (resumed.release, resumed.tokens.version) == ("test@1", both.local.tokens.version)
    on_s3 = artifacts_in(seaweed.download(s3, tmp_path / "copy"))
    assert artifacts_in(both.folder).items() <= on_s3.items()


def test_no_crc_checksum_is_sent_unless_the_user_asks_for_it(s3, proxy, tmp_path, monkeypatch):
    """Google's S3 interface rejects the headers that botocore has added since 1.36."""
    monkeypatch.setattr(bucket, "PART_BYTES", 5 << 20)
    (large := tmp_path / "large").write_bytes(random.Random(0).randbytes(6 << 20))
    objects = bucket.Bucket(s3)
    objects.put("a", b"one")
    assert objects.put_new("b", b"two")
    objects.upload("c", large)
    assert [objects.get(name) for name in "abc"] == [b"one", b"two", large.read_bytes()]
    assert "content-md5" in proxy.header_names
    assert [name for name in proxy.header_names if "checksum" in name or "trailer" in name] == []

    monkeypatch.setenv("AWS_REQUEST_CHECKSUM_CALCULATION", "WHEN_SUPPORTED")
    objects.put("a", b"one")
    assert "x-amz-checksum-crc32" in proxy.header_names
