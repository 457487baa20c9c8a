"""How steps are grouped into jobs, bounded, and started ahead of their jobs."""

import threading
from collections import Counter
from concurrent.futures import Future
from pathlib import Path

import psutil
import pytest

from faulty_step import FaultyStep
from support import wait_for, with_the_tests
from tokenmill import InputError
from tokenmill.core.errors import TransientError
from tokenmill.execution import runner
from tokenmill.execution.pool import WorkerPool
from tokenmill.execution.runner import Runner
from tokenmill.execution.steps import perform
from tokenmill.execution.worker_options import head_start
from tokenmill.recipe.tasks import TaskSettings
from tokenmill.store.location import store_at


class Threads(WorkerPool):
    """Builds in the caller's thread, counts the attempts, and fails as it is told to."""

    def __init__(self, size, faults=None):
        super().__init__(size)
        self.faults, self.tried = faults or {}, Counter()
        self.running = self.most_at_once = 0
        self._counting = threading.Lock()

    def run(self, order, watch):
        name = order.step.name
        with self._counting:
            self.tried[name] += 1
            self.running += 1
            self.most_at_once = max(self.most_at_once, self.running)
        try:
            watch.log(f"working on {name}")
            if self.faults.get(name):
                raise self.faults[name].pop()
            return perform(order.step, order.store, force=order.force, advance=watch.advance)
        finally:
            with self._counting:
                self.running -= 1


class Tracker(list):
    """Stands where Prefect does: it notes each job's size, and tries it up to three times."""

    def __call__(self, job):
        self.append(len(job.steps))
        future = Future()

        def work():
            for left in (2, 1, 0):
                try:
                    return future.set_result(job.attempt())
                except Exception as error:
                    if not (left and isinstance(error, TransientError)):
                        return future.set_exception(error)
            return None

        threading.Thread(target=work).start()
        return future


@pytest.fixture
def store(tmp_path):
    (made := store_at(tmp_path)).prepare()
    return made


@pytest.fixture
def _groups_past_twenty(monkeypatch):
    monkeypatch.setattr(runner, "MOST_TASKS", 20)
    monkeypatch.setattr(runner, "_GROUPS", 5)


def steps(count):
    return [FaultyStep(str(n), Path()) for n in range(count)]


@pytest.mark.usefixtures("_groups_past_twenty")
def test_a_group_retries_only_its_failed_steps_and_each_step_is_cached_on_its_own(store):
    workers, jobs = Threads(3, {"7": [TransientError("lost")] * 2}), Tracker()
    with Runner(store, workers=workers) as run:
        assert run.build(steps(50), jobs) == [str(n) for n in range(50)]
    assert jobs == [10] * 5
    assert workers.tried == {str(n): 3 if n == 7 else 1 for n in range(50)}
    assert workers.most_at_once <= 3

    workers, jobs = Threads(3), Tracker()
    with Runner(store, workers=workers) as run:
        assert run.build(steps(53)[::-1], jobs) == [str(n) for n in range(53)][::-1]
    assert sorted(jobs) == [1, 1, 1, 50]
    assert workers.tried == {"50": 1, "51": 1, "52": 1}
    assert (run.counts["encode"].built, run.counts["encode"].cached) == (3, 50)


@pytest.mark.usefixtures("_groups_past_twenty")
def test_in_a_group_a_lasting_fault_lets_the_rest_finish_and_bad_input_does_not(store):
    workers = Threads(1, {"3": [TransientError("3 is lost")] * 3})
    with Runner(store, workers=workers) as run, pytest.raises(TransientError, match="3 is lost"):
        run.build(steps(50), Tracker())
    assert len(workers.tried) == 50

    workers = Threads(1, {"3": [InputError("3 is bad")]})
    with (
        Runner(store, workers=workers, force=["encode"]) as run,
        pytest.raises(InputError, match="3 is bad"),
    ):
        run.build(steps(50), Tracker())
    assert workers.tried["3"] == 1
    assert "49" not in workers.tried


def test_a_step_begun_early_counts_as_built_and_its_job_gets_its_log_and_its_fault(store):
    workers, said = Threads(1, {"1": [TransientError("lost")]}), []
    with Runner(store, workers=workers, tasks={"default": TaskSettings(backoff=0)}) as run:
        run.progress.log = lambda stage, line: said.append(line)
        run.progress.retry = lambda stage, lost, error: said.append(str(error))
        run.begin(steps(2))
        wait_for(lambda: len(workers.tried) == 2 and not workers.running)
        assert run.build(steps(3)) == ["0", "1", "2"]
    assert workers.tried == {"0": 1, "1": 2, "2": 1}
    assert (run.counts["encode"].built, run.counts["encode"].cached) == (3, 0)
    assert [line for line in said if "ahead" not in line] == [
        *("working on 0", "working on 1", "lost", "working on 1", "working on 2")
    ]


def test_workers_that_start_ahead_have_telemetry_off_and_do_the_steps(store, tmp_path, monkeypatch):
    monkeypatch.delenv("HF_HUB_DISABLE_TELEMETRY")
    monkeypatch.setenv("PYTHONPATH", with_the_tests())
    before, said = set(psutil.Process().children()), []
    with head_start(2) as pool, Runner(store, workers=pool) as run:
        ahead = set(psutil.Process().children()) - before
        run.progress.log = lambda stage, line: said.append(line)
        assert run.build([FaultyStep(name, tmp_path) for name in "abc"]) == list("abc")
        assert [one.environ()["HF_HUB_DISABLE_TELEMETRY"] for one in ahead] == ["1", "1"]
    workers = {int(line.split()[1]) for line in said if line.startswith("Worker ")}
    assert workers == {one.pid for one in ahead}
    assert not any(one.is_running() for one in ahead)
