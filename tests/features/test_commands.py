import json
import os
import subprocess
import sys
import urllib.request

from support import EXAMPLES, command, run_here, write_recipe
from tokenmill import open_features

QUESTIONS = EXAMPLES / "qa" / "questions.jsonl"


def test_the_command_writes_every_example_to_train_in_input_order(
    tokenizer_folders, build, tmp_path
):
    store = build(sources=[QUESTIONS], tokenizer="t5").store  # Loading a tokenizer takes seconds.
    (first := tmp_path / "z.jsonl").write_text('{"id":"z","question":"q","context":"c","answer":1}')
    flags = [
        "--tokenizer",
        tokenizer_folders["t5"],
        "--format",
        "t5style",
        "--max-seq-length",
        20,
        "--json",
    ]
    printed = command(
        "features", first, QUESTIONS, "--out", "out", "--store", store, *flags, cwd=tmp_path
    ).json
    assert printed["features"]["examples"] == {"train": 9, "validation": 0}
    assert all(
        path.startswith(f"{tmp_path}/out/") for path in printed["features"]["shards"]["train"]
    )
    examples = open_features(tmp_path / "out")
    ids = [json.loads(line)["id"] for line in QUESTIONS.read_text().splitlines()]
    assert [examples.source_id(example["idx"]) for example in examples] == ["z", *ids]
    assert max(len(example["input_ids"]) for example in examples) == 20
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "z.jsonl"]


def test_limits_that_cannot_work_end_the_command_with_2_and_write_nothing(tmp_path):
    flags = ["--tokenizer", "nowhere", "--format", "dialog", "--max-seq-length", 64]
    ran = command("features", QUESTIONS, "--out", tmp_path / "out", *flags)
    assert (ran.status, list(tmp_path.iterdir())) == (2, [])
    assert "max_seq_length (64) leaves no room" in ran.err


def test_the_flow_builds_what_the_walk_builds_as_named_tasks(
    tokenizer_folders, prefect_server, tmp_path
):
    section = {"format": "squad", "sources": [QUESTIONS], "holdout": 0.3}
    recipe = write_recipe(
        tmp_path / "qa.yaml", tokenizer={"load": tokenizer_folders["t5"]}, features=section
    )
    walked = run_here(recipe, tmp_path / ".tokenmill")
    script = (
        "import sys; from tokenmill.flows import build_features\n"
        "print(build_features(sys.argv[1], force=['features']).model_dump_json())"
    )
    environment = {**os.environ, "PREFECT_API_URL": prefect_server}
    done = subprocess.run(
        [sys.executable, "-c", script, recipe], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    flowed = json.loads(done.stdout)
    assert (flowed["release"], flowed["features"]["version"]) == ("test@1", walked.features.version)
    assert flowed["stages"]["features"] == {"built": 4, "cached": 0}
    request = urllib.request.Request(
        f"{prefect_server}/task_runs/filter", b'{"sort": "END_TIME_DESC"}'
    )
    request.add_header("Content-Type", "application/json")
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
        names = {run["name"] for run in json.load(answer)}
    assert {"read-examples questions 0", "features questions 0", "index-features"} <= names
