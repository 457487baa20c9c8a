"""The stages as tasks of a user's own flow, on a real Prefect server."""

import inspect
import os
import subprocess
import sys
from collections import Counter

from support import EXAMPLES, python_blocks, task_runs, write_jsonl

SCRIPT = """
import sys, threading
import psutil
from tokenmill import tasks
from prefect import flow, task
from prefect.task_runners import ThreadPoolTaskRunner
from tokenmill.core.progress import Progress, reporting_to

class KillsOneWorker(Progress):
    armed = sys.argv[1] == "first"

    def expect(self, stage, size):
        if stage == "encode" and self.armed:
            self.armed = False
            threading.Thread(target=self.kill, args=[psutil.Process().children()]).start()

    def kill(self, idle):  # The stage has another number of workers, so it takes none of those.
        while not (workers := [w for w in psutil.Process().children() if w not in idle]):
            pass
        workers[0].kill()

@task
def fetch_notes():
    return [f"note {n}" for n in range(50)]

@task
def count_tokens(tokens):
    return tokens.count

@flow(flow_run_name=sys.argv[1], task_runner=ThreadPoolTaskRunner(max_workers=1))
def own():
    corpus = tasks.build_corpus(
        [{"name": "notes", "texts": fetch_notes()}, {"name": "hi", "path": sys.argv[2]}],
        store="s",
        workers=2,
    )
    tokenizer = tasks.train_tokenizer.submit(corpus, vocab_size=300, workers=2)
    tokens = tasks.encode_corpus.submit(corpus, tokenizer, workers=1)
    release = tasks.publish_release("own", tokens=tokens)
    print(release, count_tokens(tokens) == release.tokens.count)

with reporting_to(KillsOneWorker()):
    own()
"""


def run_script(script, folder, server, *arguments):
    (folder / "own.py").write_text(script)
    env = {**os.environ, "PREFECT_API_URL": server}
    argv = [sys.executable, "own.py", *arguments]
    return subprocess.run(argv, cwd=folder, env=env, capture_output=True, text=True)


def test_each_stage_is_a_task_with_the_arguments_of_its_function():
    from prefect import Task

    import tokenmill
    from tokenmill import tasks

    assert len(tasks.__all__) == 8
    for name in tasks.__all__:
        task = getattr(tasks, name)
        assert isinstance(task, Task)
        assert task.name == name
        own, function = (inspect.signature(f) for f in (task.fn, getattr(tokenmill, name)))
        *named, others = own.parameters.values()
        assert named == [p for p in function.parameters.values() if p.kind < p.VAR_POSITIONAL]
        assert others.kind == others.VAR_KEYWORD


def test_in_a_users_flow_shards_are_task_runs_that_are_retried_alone_and_then_cached(
    tmp_path, prefect_server
):
    for name in ("first", "second"):
        ran = run_script(SCRIPT, tmp_path, prefect_server, name, EXAMPLES / "corpus" / "hi.jsonl")
        assert ran.stdout == "own@1 True\n", ran.stderr

    # 2 ingest, 2 fingerprint, split, concat, 2 count, train, 4 coverage, 2 encode, index and card;
    # 4 stages; 2 own tasks.
    first, second = (task_runs(prefect_server, name, 17 + 4 + 2) for name in ("first", "second"))
    # Encoding repeats the two checks that training made.
    assert Counter(run["state_name"] for run in first) == {"Completed": 21, "Cached": 2}
    shards = [run for run in first if run["name"] in ("encode notes 0", "encode hi 0")]
    assert sorted(run["run_count"] for run in shards) == [1, 2]
    [stage] = [run for run in first if run["name"] == "encode_corpus"]
    assert stage["run_count"] == 1
    for shard in shards:
        assert stage["id"] in {parent["id"] for parent in shard["task_inputs"]["__parents__"]}
    assert Counter(run["state_name"] for run in second) == {"Cached": 21, "Completed": 2}


FAILING = """
from tokenmill import InputError, tasks
from prefect import flow

@flow(flow_run_name="failing")
def own():
    try:
        tasks.build_corpus(["good.jsonl", "bad.jsonl"], workers=1)
    except InputError as error:
        print(error)

own()
"""


def test_a_bad_shard_fails_its_stage_and_leaves_the_finished_shards_completed(
    tmp_path, prefect_server
):
    write_jsonl(tmp_path / "good.jsonl", ["fine"])
    (tmp_path / "bad.jsonl").write_text('{"text": "fine"}\n{"text": broken\n')
    ran = run_script(FAILING, tmp_path, prefect_server)
    assert "bad.jsonl, line 2: not valid JSON" in ran.stdout, ran.stderr
    runs = task_runs(prefect_server, "failing", 3)
    assert {run["name"]: run["state_name"] for run in runs} == {
        "ingest good 0": "Completed",
        "ingest bad 0": "Failed",
        "build_corpus": "Failed",
    }


def test_the_manuals_flow_runs(tmp_path, prefect_server):
    ran = run_script(python_blocks("python.md")[1], tmp_path, prefect_server)
    assert (tmp_path / "store" / "releases" / "notes" / "1.json").exists(), ran.stderr


CANCELLED = """
import sys
from tokenmill import tasks
from prefect import flow, get_client
from prefect.runtime import flow_run
from prefect.states import Cancelling

@flow(flow_run_name="cancelled-at-its-end")
def own():
    tokenizer = tasks.train_tokenizer(load=sys.argv[1], store="s")
    tasks.publish_release("kept", tokenizer=tokenizer)
    get_client(sync_client=True).set_flow_run_state(flow_run.id, Cancelling())
    tasks.publish_release("late", tokenizer=tokenizer)

own()
"""


def test_a_run_that_is_cancelled_with_nothing_left_to_build_makes_no_release(
    tmp_path, prefect_server, small_bpe
):
    ran = run_script(CANCELLED, tmp_path, prefect_server, small_bpe)
    assert "The run was stopped." in ran.stderr
    assert [path.parent.name for path in tmp_path.glob("s/releases/*/*.json")] == ["kept"]
