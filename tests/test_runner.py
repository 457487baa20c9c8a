"""How steps are grouped into jobs, bounded, forced, and only looked up."""

import threading
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from faulty_step import FaultyStep
from support import building_on, with_the_tests
from tokenmill import InputError
from tokenmill.core.errors import TransientError
from tokenmill.core.stages import STEP_GROUPS, forced_groups
from tokenmill.execution import jobs as grouping
from tokenmill.execution.pool import WorkerPool
from tokenmill.execution.runner import NotBuiltError
from tokenmill.execution.steps import perform
from tokenmill.execution.worker_options import head_start
from tokenmill.store.location import store_at


class Threads(WorkerPool):
    """Builds in the caller's thread, counts the attempts, and fails as it is told to."""

    def __init__(self, size, errors=None):
        super().__init__(size)
        self.errors, self.tried = errors or {}, Counter()
        self.running = self.most_at_once = 0
        self._counting = threading.Lock()

    def run(self, request, watch):
        name = request.step.name
        with self._counting:
            self.tried[name] += 1
            self.running += 1
            self.most_at_once = max(self.most_at_once, self.running)
        try:
            watch.log(f"working on {name}")
            if self.errors.get(name):
                raise self.errors[name].pop()
            return perform(request.step, request.store, force=request.force, advance=watch.advance)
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
    monkeypatch.setattr(grouping, "MAX_TASKS", 20)
    monkeypatch.setattr(grouping, "_GROUPS", 5)


def steps(count):
    return [FaultyStep(str(n), Path()) for n in range(count)]


@pytest.mark.usefixtures("_groups_past_twenty")
def test_a_group_retries_only_its_failed_steps_and_each_step_is_cached_on_its_own(store):
    workers, jobs = Threads(3, {"7": [TransientError("lost")] * 2}), Tracker()
    with building_on(store, workers, tracker=jobs) as run:
        assert run.build(steps(50)) == [str(n) for n in range(50)]
    assert jobs == [10] * 5
    assert workers.tried == {str(n): 3 if n == 7 else 1 for n in range(50)}
    assert workers.most_at_once <= 3

    workers, jobs = Threads(3), Tracker()
    with building_on(store, workers, tracker=jobs) as run:
        assert run.build(steps(53)[::-1]) == [str(n) for n in range(53)][::-1]
    assert sorted(jobs) == [1, 1, 1, 50]
    assert workers.tried == {"50": 1, "51": 1, "52": 1}
    assert (run.log.counts["encode"].built, run.log.counts["encode"].cached) == (3, 50)


@pytest.mark.usefixtures("_groups_past_twenty")
def test_in_a_group_a_permanent_error_lets_the_rest_finish_and_bad_input_does_not(store):
    workers = Threads(1, {"3": [TransientError("3 is lost")] * 3})
    with (
        building_on(store, workers, tracker=Tracker()) as run,
        pytest.raises(TransientError, match="3 is lost"),
    ):
        run.build(steps(50))
    assert len(workers.tried) == 50

    workers = Threads(1, {"3": [InputError("3 is bad")]})
    with (
        building_on(store, workers, force=["encode"], tracker=Tracker()) as run,
        pytest.raises(InputError, match="3 is bad"),
    ):
        run.build(steps(50))
    assert workers.tried["3"] == 1
    assert "49" not in workers.tried


def test_cached_shards_share_one_task_and_each_new_shard_has_its_own(store):
    with building_on(store, Threads(2)) as run:
        run.build(steps(30))
    for count, sizes in [(3, [1, 1, 1]), (30, [30]), (33, [30, 1, 1, 1])]:
        with building_on(store, Threads(2), tracker=(jobs := Tracker())) as run:
            assert run.build(steps(count)) == [str(n) for n in range(count)]
        assert jobs == sizes


def test_a_run_that_looks_up_builds_nothing_and_names_the_missing_steps(store):
    with building_on(store, Threads(1)) as run:
        run.build(steps(2))
    with building_on(store, workers := Threads(1)) as run:
        lookup = run.looking_up()
        assert lookup.build(steps(2)) == ["0", "1"]
        with pytest.raises(NotBuiltError) as stopped, lookup.optional():
            lookup.build(steps(4))
    assert [step.name for step in stopped.value.missing] == ["2", "3"]
    assert not workers.tried
    assert not run.runner.log.steps


def test_two_threads_that_ask_for_the_same_steps_build_them_once(store):
    workers, jobs = Threads(2), Tracker()
    with building_on(store, workers, force=["encode"], tracker=jobs) as run:
        both = list(ThreadPoolExecutor(2).map(run.build, [steps(3), steps(3)]))
    assert both == [["0", "1", "2"]] * 2
    assert (jobs, workers.tried) == ([1, 1, 1], dict.fromkeys("012", 1))
    assert run.runner.log.counts["encode"].built == 3


@pytest.mark.parametrize(
    ("names", "groups"),
    [
        (["tokenizer"], {"count", "tokenizer", "card"}),
        (["concat", "report"], {"split", "concat", "sites", "report"}),
        (["compare"], {"compare"}),
        (["all"], set(STEP_GROUPS)),
    ],
)
def test_forcing_a_stage_forces_its_steps_but_loads_no_other_tokenizer_again(names, groups):
    assert forced_groups(names) == groups


def test_workers_that_start_ahead_have_telemetry_off_and_do_the_steps(store, tmp_path, monkeypatch):
    monkeypatch.delenv("HF_HUB_DISABLE_TELEMETRY")
    monkeypatch.setenv("PYTHONPATH", with_the_tests())
    before, logged = set(psutil.Process().children()), []
    with (
        head_start(2) as pool,
        building_on(store, pool, log=lambda stage, line: logged.append(line)) as run,
    ):
        ahead = set(psutil.Process().children()) - before
        assert run.build([FaultyStep(name, tmp_path) for name in "abc"]) == list("abc")
        assert [worker.environ()["HF_HUB_DISABLE_TELEMETRY"] for worker in ahead] == ["1", "1"]
    workers = {int(line.split()[1]) for line in logged if line.startswith("Worker ")}
    assert workers == {worker.pid for worker in ahead}
    assert not any(worker.is_running() for worker in ahead)
