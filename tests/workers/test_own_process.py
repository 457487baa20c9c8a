"""A short job is built in the command's own process, and gives what workers give."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest

from support import building_on, command, example_texts, run_here, with_the_tests, write_jsonl
from tokenmill.core.errors import StoppedError
from tokenmill.execution import worker_options
from tokenmill.execution.worker_options import SERIAL_BYTES, THREADED_BYTES, ThisProcess
from tokenmill.store.location import store_at
from where_step import WhereStep


@pytest.fixture
def here(tmp_path, monkeypatch):
    """Yield a run on `ThisProcess`, which must leave the tests' process as it was."""
    monkeypatch.setattr(worker_options, "block_heavy_imports", lambda: None)
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "false")
    monkeypatch.setenv("RAYON_NUM_THREADS", "1")
    monkeypatch.setenv("PYTHONPATH", with_the_tests())
    (store := store_at(tmp_path / "store")).prepare()
    with building_on(store, ThisProcess(2)) as run:
        yield run


def test_steps_stay_here_on_all_cores_until_workers_would_be_sooner(here):
    ours = [os.getpid(), 2]
    half = THREADED_BYTES // 2
    assert here.build([WhereStep(name, half, is_threaded=True) for name in "ab"]) == [ours] * 2
    assert here.build([WhereStep("alone", THREADED_BYTES)]) == [ours]
    assert here.build([WhereStep(name, SERIAL_BYTES // 2) for name in "cd"]) == [ours] * 2

    later = here.build([WhereStep(name, SERIAL_BYTES) for name in "ef"])
    later += here.build([WhereStep("small", 1)])
    assert os.getpid() not in [pid for pid, _ in later]


def test_a_run_stops_without_waiting_for_a_step_that_never_reports(here):
    started, released = threading.Event(), threading.Event()

    @dataclass(frozen=True)
    class Stuck(WhereStep):
        def build(self, context):
            started.set()
            released.wait()
            raise StoppedError

    with ThreadPoolExecutor(1) as thread:
        building = thread.submit(here.build, [Stuck("stuck", 1)])
        try:
            assert started.wait(60)
            here.workers.close()
            assert isinstance(building.exception(60), StoppedError)
        finally:
            released.set()


def test_train_and_evaluate_with_no_store_give_the_results_of_a_run(tmp_path):
    texts = [f"{n} {text}\n{text[::-1]}" for n in range(30) for text in example_texts()]
    text = str(write_jsonl(tmp_path / "text.jsonl", texts))
    other = str(write_jsonl(tmp_path / "other.jsonl", [*texts[:5], *example_texts()]))
    recipe = {"sources": [text], "corpus": {"holdout": 0}, "tokenizer": {"vocab_size": 700}}
    recipe |= {"encode": False, "evaluate": False}
    expected = run_here(recipe, store := tmp_path / ".tokenmill")
    recipe |= {"tokenizer": {"load": "test@1"}, "evaluate": {"sets": [other]}}
    [expected_score] = run_here(recipe, store).evaluation.results
    watch = {"cwd": tmp_path, "env": {"PYTHONPROFILEIMPORTTIME": "1"}}

    trained = command("train", text, "--vocab-size", 700, "--out", "bpe", "--json", **watch)
    scored = command("evaluate", other, "--tokenizer", "test@1", "--json", **watch)

    assert "tokenmill.tokenizer.train.merges" in trained.err  # A worker's imports are not shown.
    assert "tokenmill.evaluation.segmenter" in scored.err
    assert trained.json["tokenizer"]["version"] == expected.tokenizer.version
    [score] = scored.json["results"]
    assert score["seen_in_training"] == 5
    assert score | {"in_training_split": 0} == expected_score.model_dump(mode="json")
