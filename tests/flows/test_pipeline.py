"""The flows, on a real Prefect server."""

import json
import os
import socket
import subprocess
import sys

import pyarrow as pa
import pytest
from prefect import flow, get_client
from prefect.exceptions import ObjectNotFound
from prefect.runtime import flow_run
from prefect.settings import PREFECT_API_URL, temporary_settings
from tokenizers import Tokenizer
from transformers import AutoTokenizer

from support import (
    EXAMPLES,
    ask_prefect,
    command,
    in_process,
    last_flow_run,
    read_npz,
    run_here,
    task_runs,
    write_jsonl,
    write_recipe,
)
from tokenmill.flows import pipeline
from tokenmill.pipeline.sweep import run_sweep


def versions(result):
    return {
        part: result[part]["version"] for part in ("corpus", "tokenizer", "evaluation", "tokens")
    }


def test_the_flow_gives_the_versions_of_a_run_without_prefect_and_its_tasks_are_then_cached(
    tmp_path, prefect_server
):
    arguments = ["run", EXAMPLES / "hi-en.yaml", "--store", tmp_path / "a", "--json"]
    first = command(*arguments, env={"PREFECT_API_URL": prefect_server}).json
    walked = run_here(EXAMPLES / "hi-en.yaml", tmp_path / "b").model_dump(mode="json")
    assert (versions(first), first["stages"]) == (versions(walked), walked["stages"])

    steps = first["steps"]["built"]
    count = steps + 6  # The stages are tasks too.
    runs = {run["name"]: run for run in task_runs(prefect_server, "demo", count)}
    # Local files need no download.
    states = {run["state_name"] for name, run in runs.items() if name != "download_sources"}
    assert states == {"Completed"}
    upstream = {one["id"] for one in runs["encode hindi 0"]["task_inputs"]["wait_for"]}
    names = {name.split()[0] for name, run in runs.items() if run["id"] in upstream}
    assert names == {"ingest", "train-tokenizer"}

    again = command(*arguments, env={"PREFECT_API_URL": prefect_server}).json
    assert (again["release"], again["steps"]) == ("demo@1", {"built": 0, "cached": steps})
    assert [run["state_name"] for run in task_runs(prefect_server, "demo", count)] == [
        "Cached"
    ] * count
    shown = {"artifacts": {"flow_run_id": {"any_": [last_flow_run(prefect_server, "demo")["id"]]}}}
    keys = {artifact["key"] for artifact in ask_prefect(prefect_server, "artifacts/filter", shown)}
    assert keys == {"demo-summary", "demo-scores", "demo-lineage", "demo-progress"}
    assert (
        last_flow_run(prefect_server, "demo")["state"]["message"] == "demo@1 (unchanged), 0 built"
    )


def test_a_sweep_maps_over_its_candidates_and_builds_what_it_does_without_prefect(
    tmp_path, prefect_server
):
    sections = {"sources": [EXAMPLES / "corpus"], "corpus": {"holdout": 0.2}, "tokenizer": {}}
    recipe = write_recipe(tmp_path / "r.yaml", name="mapped", **sections)
    arguments = ["sweep", recipe, "--vocab-size", "3,300,400", "--workers", "1", "--json"]
    swept = json.loads(command(*arguments, env={"PREFECT_API_URL": prefect_server}).out)
    with in_process(recipe, tmp_path / "plain") as (run, checked):
        plain = run_sweep(run, checked, [], [3, 300, 400]).model_dump(mode="json")

    assert swept["stages"] == plain["stages"]
    assert swept["evaluation"]["results"] == plain["evaluation"]["results"]
    assert [bool(candidate["error"]) for candidate in swept["candidates"]] == [True, False, False]
    # Besides the steps, the tasks are the corpus, the training, two scores and the report.
    names = [
        run["name"] for run in task_runs(prefect_server, "mapped", swept["steps"]["built"] + 5)
    ]
    assert sorted(n for n in names if n.startswith("score ")) == ["score bpe-300", "score bpe-400"]


def test_a_summary_has_its_funnel_as_a_table_and_no_path_that_a_later_release_replaces(
    tmp_path, prefect_server, small_bpe
):
    write_jsonl(tmp_path / "text.jsonl", ["one two", "one two", "three"])
    recipe = write_recipe(
        tmp_path / "r.yaml", name="lasting", sources=["text.jsonl"], tokenizer={"load": small_bpe},
        corpus={"dedup": True, "holdout": 0}, evaluate=False, out="newest",
        export={"format": "megatron", "out": "newest-export/train"},
    )  # fmt: skip
    with temporary_settings({PREFECT_API_URL: prefect_server}):
        result = pipeline(recipe, workers=1)
    wanted = {"artifacts": {"key": {"any_": ["lasting-summary"]}}}
    [summary] = (one["data"] for one in ask_prefect(prefect_server, "artifacts/filter", wanted))
    assert "| dedup | 1 | 2 | 1 duplicate |" in summary
    assert result.outputs.path == tmp_path / "newest"
    assert "newest" not in summary
    assert str(result.tokenizer.path) in summary
    assert "tokenmill get lasting@1" in summary


def test_a_flow_stops_and_releases_nothing_if_the_run_that_called_it_is_deleted(
    tmp_path, prefect_server, small_bpe, monkeypatch
):
    recipe = write_recipe(
        tmp_path / "r.yaml", sources=[EXAMPLES / "corpus"], tokenizer={"load": small_bpe}
    )

    def delete_caller(*_):
        with get_client(sync_client=True) as client:
            client.delete_flow_run(flow_run.parent_flow_run_id)

    monkeypatch.setattr(sys.modules[pipeline.fn.__module__], "check_ids", delete_caller)
    with temporary_settings({PREFECT_API_URL: prefect_server}), pytest.raises(ObjectNotFound):
        flow(lambda: pipeline(recipe, workers=1), name="caller")()
    assert (tmp_path / ".tokenmill" / "artifacts").exists()
    assert not (tmp_path / ".tokenmill" / "releases").exists()


def test_bad_input_is_not_retried_and_makes_no_release(tmp_path, prefect_server, small_bpe):
    (tmp_path / "a.jsonl").write_text('{"text": "fine"}\n{"text": broken\n')
    source = {"name": "{odd} name", "path": "a.jsonl"}
    recipe = write_recipe(
        tmp_path / "r.yaml", name="bad", sources=[source], tokenizer={"load": small_bpe}
    )

    ran = command("run", recipe, env={"PREFECT_API_URL": prefect_server})

    assert ran.status == 2
    assert "a.jsonl, line 2: not valid JSON" in ran.err.splitlines()[-1]
    assert "Traceback" not in ran.err
    failed = [run for run in task_runs(prefect_server, "bad", 4) if run["state_name"] == "Failed"]
    assert {run["name"]: run["run_count"] for run in failed} == {
        "ingest {odd} name 0": 1,
        "build_corpus": 1,
    }
    assert not (tmp_path / ".tokenmill" / "releases").exists()


SCRIPT = """
import json, sys, tokenmill
from tokenmill.flows import build_corpus, pipeline

recipe = tokenmill.Recipe.from_file(sys.argv[1])
corpus = build_corpus(recipe, store=sys.argv[2])
result = pipeline(recipe, store=sys.argv[2], vocab_size=400)
size = len(tokenmill.load_tokenizer(result.release, store=sys.argv[2]))
rows = len(tokenmill.open_corpus(result.release, store=sys.argv[2]))
ingested = result.stages["ingest"].built
print(json.dumps([result.release, size, len(corpus.dataset()), rows, ingested]))
"""


def test_the_flows_run_from_a_script_with_no_main_guard(tmp_path, prefect_server):
    recipe = write_recipe(
        tmp_path / "r.yaml", sources=[EXAMPLES / "corpus"], tokenizer={}, evaluate=False
    )
    (tmp_path / "script.py").write_text(SCRIPT)
    env = {**os.environ, "PREFECT_API_URL": prefect_server}
    out = subprocess.check_output(
        [sys.executable, tmp_path / "script.py", recipe, tmp_path / "s"], env=env
    )
    assert json.loads(out) == ["test-trial@1", 400, 48, 48, 0]


def test_a_server_that_does_not_answer_gives_one_message(tmp_path):
    recipe = write_recipe(
        tmp_path / "r.yaml", sources=[write_jsonl(tmp_path / "a.jsonl", "a")], tokenizer={}
    )
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://me:hunter2@127.0.0.1:{closed.getsockname()[1]}/api"
        ran = command(
            "run", recipe, env={"PREFECT_API_URL": url, "PREFECT_CLIENT_MAX_RETRIES": "0"}
        )
    assert ran.status == 1
    [message] = ran.err.splitlines()
    assert "does not answer" in message
    assert "hunter2" not in message


HEAD = {"hi": None, "en": 500}
"""All of the Hindi and a few megabytes of the English, to keep the test short."""


def test_real_hindi_and_english_become_a_good_tokenizer_and_exact_shards(
    tmp_path, data, prefect_server
):
    corpora = {language: data / "corpus" / f"{language}.jsonl.zst" for language in ("hi", "en")}
    flores = {"hi": "hin_Deva", "en": "eng_Latn"}
    sets = [
        {"name": k, "path": data / f"flores200/{v}.txt", "unit": "line"} for k, v in flores.items()
    ]
    recipe = write_recipe(
        tmp_path / "r.yaml",
        name="real",
        sources=[
            {"path": path, "language": language, "max_documents": HEAD[language]}
            for language, path in corpora.items()
        ],
        tokenizer={"kind": "bpe", "vocab_size": 32_000},
        evaluate={"sets": sets},
    )

    result = command("run", recipe, "--json", env={"PREFECT_API_URL": prefect_server}).json

    fertility = {row["set"]: row["fertility"] for row in result["evaluation"]["results"]}
    assert fertility["hi"] < 2.2
    assert result["tokens"]["engine"] == "native"
    auto = AutoTokenizer.from_pretrained(result["tokenizer"]["path"])
    assert (len(auto), auto.eos_token) == (32_000, "<|endoftext|>")
    tokenizer = Tokenizer.from_str(auto.backend_tokenizer.to_str())
    texts = []
    for shard in (path for paths in result["tokens"]["shards"].values() for path in paths):
        documents = read_npz(shard)
        assert {ids.pop() for ids in documents} == {auto.eos_token_id}
        decoded = tokenizer.decode_batch(documents)
        assert [one.ids for one in tokenizer.encode_batch_fast(decoded)] == documents
        texts += decoded
    expected = []
    for language, path in corpora.items():
        lines = pa.input_stream(str(path)).read().splitlines()
        given = [text for line in lines if (text := json.loads(line)["text"]).strip()]
        expected += given[: HEAD[language]]
    assert sorted(texts) == sorted(expected)
