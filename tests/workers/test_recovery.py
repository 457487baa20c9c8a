"""Real worker processes, really killed."""

import json
import subprocess
import time
from contextlib import suppress

import psutil
import pytest

from support import TOKENMILL, command, example_texts, run_here, wait_for, write_jsonl, write_recipe
from tokenmill.pipeline.maintenance.gc import collect
from tokenmill.store.location import store_at


@pytest.fixture(scope="module")
def job(tmp_path_factory, small_bpe):
    """A recipe of six shards that each take a moment to encode, and its undisturbed result."""
    folder = tmp_path_factory.mktemp("job")
    texts = [f"{n} {text}" for n in range(60) for text in example_texts()]
    recipe = write_recipe(
        folder / "r.yaml",
        sources=[write_jsonl(folder / "a.jsonl", texts)],
        corpus={"shard_mb": 0.3},
        tokenizer={"load": small_bpe},
        evaluate=False,
    )
    return recipe, run_here(recipe, folder / "store")


def arguments(recipe, store, workers):
    flags = ["--no-prefect", "--json", "--engine", "reference", "--workers", str(workers)]
    return ["run", recipe, "--store", store, *flags]


def start(*arguments):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return psutil.Popen([*TOKENMILL, *arguments], text=True, **pipes)


def encoded_so_far(store):
    return sum(json.loads(key.read_text())["kind"] == "encode" for key in store.glob("keys/*"))


def suspend_in_mid_shard(run, store):
    """Suspend and return the run's workers, while they encode a shard that is not the first."""
    wait_for(lambda: encoded_so_far(store))

    def freeze():
        workers = run.children()
        for worker in workers:
            worker.suspend()
        if any(store.glob("locks/*")) and encoded_so_far(store) < 5:
            return workers
        for worker in workers:
            worker.resume()
        return None

    return wait_for(freeze)


def test_a_worker_killed_in_mid_shard_is_retried_and_the_run_succeeds(job, tmp_path):
    recipe, undisturbed = job
    run = start(*arguments(recipe, tmp_path, workers=1))
    [worker] = suspend_in_mid_shard(run, tmp_path)
    worker.kill()
    out, err = run.communicate()
    assert run.returncode == 0, err
    assert "its worker was ended by SIGKILL" in err
    assert json.loads(out)["tokens"]["version"] == undisturbed.tokens.version


def test_after_kill_9_no_worker_lives_on_and_the_next_run_keeps_what_was_finished(job, tmp_path):
    recipe, undisturbed = job
    run = start(*arguments(recipe, tmp_path, workers=1))
    workers = suspend_in_mid_shard(run, tmp_path)
    run.kill()
    run.communicate()
    for worker in workers:
        with suppress(psutil.NoSuchProcess):
            worker.resume()
    wait_for(lambda: all(not w.is_running() or w.status() == "zombie" for w in workers))
    finished = encoded_so_far(tmp_path)
    assert not (tmp_path / "releases").exists()

    again = command(*arguments(recipe, tmp_path, workers=2)).json

    assert again["stages"]["encode"] == {"built": 6 - finished, "cached": finished}
    assert 0 < finished < 6
    assert again["tokens"]["version"] == undisturbed.tokens.version
    assert list(tmp_path.glob("scratch/*")) == []


def test_two_runs_at_once_beside_gc_build_each_step_once_and_share_one_release(job, tmp_path):
    recipe, undisturbed = job
    runs = [start(*arguments(recipe, tmp_path, workers)) for workers in (1, 2)]
    wait_for((tmp_path / "tokenmill-store.json").exists)
    while any(run.poll() is None for run in runs):
        collect(store_at(tmp_path), keep=1, dry_run=False)
        time.sleep(0.02)
    results = [json.loads(run.communicate()[0]) for run in runs]
    assert sum(result["steps"]["built"] for result in results) == undisturbed.steps.built
    assert {(r["release"], r["tokens"]["version"]) for r in results} == {
        ("test@1", undisturbed.tokens.version)
    }
