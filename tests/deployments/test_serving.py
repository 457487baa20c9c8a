"""One `tokenmill serve`, from its first scheduled run to its SIGTERM. The tests run in order."""

import json
import os
import shutil
import subprocess
import time
from collections import Counter
from contextlib import suppress
from itertools import pairwise
from types import SimpleNamespace

import httpx
import psutil
import pytest

from support import TOKENMILL, absent, example_texts, run_here, write_jsonl, write_recipe
from tokenmill import load_tokenizer

SECRET = "me:correct-horse"
PATIENCE = 600


def until(look):
    """Like `wait_for`, but slow enough to leave the server some processor."""
    deadline = time.monotonic() + PATIENCE
    while not (found := look()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(1)
    return found


class Api:
    def __init__(self, url):
        auth = tuple(SECRET.split(":"))
        self.http = httpx.Client(base_url=url, auth=auth, trust_env=False, timeout=PATIENCE)

    def ask(self, method, route, body=None):
        return self.http.request(method, route, json=body).raise_for_status()

    def get(self, route):
        return self.ask("GET", route).json()

    def post(self, route, **body):
        return self.ask("POST", route, body).json()

    def runs(self, *states):
        wanted = {"state": {"type": {"any_": states}}}
        return self.post("flow_runs/filter", flow_runs=wanted, sort="START_TIME_ASC")

    def of(self, run, things):
        if things == "logs":
            return self.post("logs/filter", logs={"flow_run_id": {"any_": [run["id"]]}})
        return self.post(f"{things}/filter", flow_runs={"id": {"any_": [run["id"]]}})

    def tasks(self, run, count):
        def ended():
            tasks = self.of(run, "task_runs")
            return sum(task["end_time"] is not None for task in tasks) >= count and tasks

        return {task["name"]: task["state_name"] for task in until(ended)}

    def end_of(self, run):
        def ended():
            now = self.get(f"flow_runs/{run['id']}")
            return now["state_type"] in ("COMPLETED", "FAILED", "CRASHED", "CANCELLED") and now

        return until(ended)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    for number, texts in enumerate((example_texts()[:20], example_texts()[20:40])):
        write_jsonl(folder / "data" / f"{number}.jsonl", texts)
    sections = {
        "name": "news",
        "sources": [{"name": "wire", "path": "data"}],
        "corpus": {"holdout": 0.2, "shard_mb": 0.01},
        "tokenizer": {"vocab_size": 600, "freeze": True},
        "evaluate": False,
    }
    recipe, store = write_recipe(folder / "r.yaml", **sections), folder / ".tokenmill"
    first = run_here(recipe, store)
    env = {**os.environ, "PREFECT_SERVER_API_AUTH_STRING": SECRET}
    env["PREFECT_HOME"] = str(tmp_path_factory.mktemp("home"))  # No other test's runs are in it.
    line = ["serve", recipe, "--every", "5", "--port", "0", "--workers", "1", "--json"]
    out, log = folder / "out", folder / "log"
    with out.open("w") as printed, log.open("w") as logged:
        process = psutil.Popen([*TOKENMILL, *line], env=env, stdout=printed, stderr=logged)
    try:
        until(lambda: out.read_text().endswith("}\n") or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        said = json.loads(out.read_text())
        api = Api(said["api"])
        deployment = api.get("deployments/name/pipeline/news")
        yield SimpleNamespace(**locals())
    finally:
        with suppress(psutil.NoSuchProcess):
            for one in [process, *process.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    one.kill()


def frozen_worker(ancestor):
    """The first worker that `ancestor` comes to have, stopped so that its step never ends."""
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline and not gone(ancestor):
        for process in ancestor.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if "-m tokenmill.execution.worker_process" in " ".join(process.cmdline()):
                    process.suspend()
                    return process
        time.sleep(0.05)
    pytest.fail("no worker started")


def gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_a_schedule_fires_by_itself_and_builds_only_what_is_new(served):
    api, releases = served.api, served.store / "releases" / "news"
    idle = until(lambda: api.runs("COMPLETED", "FAILED", "CRASHED"))[0]
    assert (idle["name"], idle["state_name"], idle["auto_scheduled"]) == ("news", "Completed", True)
    assert [file.name for file in releases.iterdir()] == ["1.json"]

    added = write_jsonl(served.folder / "new.jsonl", example_texts()[40:])
    added.rename(served.folder / "data" / "2.jsonl")
    worker = frozen_worker(served.process)  # This run then lasts until the next one is due.
    until(lambda: api.runs("CANCELLED"))
    worker.resume()
    until(lambda: (releases / "2.json").exists())
    [schedule] = served.deployment["schedules"]
    route = f"deployments/{served.deployment['id']}/schedules/{schedule['id']}"
    api.ask("DELETE", route)
    until(lambda: not api.runs("SCHEDULED", "PENDING", "RUNNING"))
    until(lambda: len(served.process.children()) == 1)  # Only the server is left.

    # A frozen tokenizer needs no counts.
    steps = served.first.steps.built - served.first.stages["count"].built
    before = api.tasks(idle, steps + 5)  # The stages are tasks too.
    assert set(before.values()) == {"Cached"}
    grown = next(
        run
        for run in api.runs("COMPLETED")
        if any("news&#64;2" in str(one["data"]) for one in api.of(run, "artifacts"))
    )
    after = api.tasks(grown, len(before) + 2)
    built = {name for name, state in after.items() if state != "Cached"}
    assert built == {"ingest wire 3", "concat", "encode wire 3", "index"} | {
        "build_corpus",
        "encode_corpus",
        "publish_release",
    }
    old, new = (json.loads((releases / f"{n}.json").read_text()) for n in (1, 2))
    assert old["parts"]["tokenizer"] == new["parts"]["tokenizer"]
    assert "pipeline/news: news@1 (unchanged), 0 built" in served.log.read_text()
    assert served.said["warnings"] == []


def test_a_run_that_is_due_while_the_last_still_runs_is_dropped(served):
    dropped = Counter(run["state"]["message"] for run in served.api.runs("CANCELLED"))
    assert list(dropped) == ["Deployment concurrency limit reached."]
    done = served.api.runs("COMPLETED")
    assert all(a["end_time"] <= b["start_time"] for a, b in pairwise(done))


def test_the_server_asks_for_its_auth_string_which_is_written_nowhere(served):
    assert httpx.post(f"{served.said['api']}/flows/filter", trust_env=False).status_code == 401
    processes = [served.process, *served.process.children(recursive=True)]
    assert not any("correct-horse" in " ".join(one.cmdline()) for one in processes)
    files = [path for path in served.folder.rglob("*") if path.is_file()]
    assert not any(b"correct-horse" in path.read_bytes() for path in files)
    listening = [c.laddr.ip for one in processes for c in one.net_connections() if not c.raddr]
    assert set(listening) == {"127.0.0.1"}


def test_a_person_changes_the_vocabulary_size_in_the_form_and_finds_the_artifacts(served):
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        absent("chromium is not installed")
    write_recipe(served.recipe, **served.sections | {"evaluate": True})  # It is read afresh.
    rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    api, ui, asked = served.api, served.said["ui"], []
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=["--disable-gpu", rules])
        page = browser.new_page(viewport={"width": 1280, "height": 1000})
        page.set_default_timeout(PATIENCE * 1000 / 4)
        page.on("request", lambda request: asked.append(request.url))
        page.goto(ui)
        page.locator("input[type=password]").fill(SECRET)
        page.keyboard.press("Enter")
        page.locator("input[type=password]").wait_for(state="detached")
        page.goto(f"{ui}/v2/deployments/deployment/{served.deployment['id']}")
        page.get_by_role("button", name="Run", exact=True).click()
        page.get_by_role("menuitem", name="Custom run").click()
        page.get_by_label("Vocabulary size").fill("450")
        with page.expect_response("**/create_flow_run") as answer:
            page.get_by_role("button", name="Submit").click()
        assert answer.value.ok, answer.value.text()
        run = answer.value.json()
        page.goto("about:blank")  # An open page keeps the server busy.
        run = api.end_of(run)
        assert (run["name"], run["state_name"]) == ("news vocab_size=450", "Completed")

        page.goto(f"{ui}/v2/runs/flow-run/{run['id']}")
        page.get_by_text("Completed").first.wait_for()
        page.get_by_role("tab", name="Artifacts").click()
        for artifact in ("Summary", "Scores", "Lineage", "Progress"):
            page.get_by_text(artifact).first.wait_for()

    assert [url for url in asked if not url.startswith((ui, "data:", "blob:"))] == []
    assert len(load_tokenizer("news-trial@1", store=served.store)) == 450
    shown = {one["description"].split(":")[0]: one["data"] for one in api.of(run, "artifacts")}
    release = json.loads((served.store / "releases" / "news-trial" / "1.json").read_text())
    for part in ("corpus", "tokenizer", "evaluation", "tokens"):
        assert f"| {part} | {release['parts'][part]} |" in shown["Lineage"]
    assert shown["Progress"] == 100
    from_workers = [line for line in api.of(run, "logs") if line["message"].startswith("Worker ")]
    assert from_workers
    assert all(line["task_run_id"] for line in from_workers)


def test_a_local_run_finds_the_server_and_cancelling_it_there_stops_its_worker(served):
    line = [*TOKENMILL, "run", served.recipe, "--force", "ingest", "--workers", "1"]
    local = psutil.Popen(line, env=served.env, stderr=subprocess.PIPE, text=True)
    worker = frozen_worker(local)
    [run] = until(lambda: served.api.runs("RUNNING"))  # The worker starts ahead of the flow.

    served.api.post(f"flow_runs/{run['id']}/set_state", state={"type": "CANCELLING"})

    said = local.communicate(timeout=PATIENCE)[1]
    assert f"Reporting to the Prefect server at {served.said['ui']}" in said
    assert said.splitlines()[-1].startswith("Error: The run was cancelled"), said
    assert (local.returncode, served.api.end_of(run)["state_name"]) == (1, "Cancelled")
    assert gone(worker)


def start_stuck_run(served):
    route = f"deployments/{served.deployment['id']}/create_flow_run"
    return served.api.post(route, parameters={"force": ["ingest"]}), frozen_worker(served.process)


def test_cancelling_a_run_of_a_deployment_stops_its_worker(served):
    run, worker = start_stuck_run(served)
    served.api.post(f"flow_runs/{run['id']}/set_state", state={"type": "CANCELLING"})
    assert served.api.end_of(run)["state_name"] == "Cancelled"
    until(lambda: gone(worker))


def test_sigterm_in_the_middle_of_a_run_leaves_no_process(served):
    start_stuck_run(served)
    descendants = served.process.children(recursive=True)
    assert len(descendants) >= 3  # The server, the run and its worker.

    served.process.terminate()

    assert served.process.wait(PATIENCE) == 0
    assert [one for one in descendants if not gone(one)] == []
    assert list(served.store.glob("locks/server-*")) == []
    assert "Traceback" not in served.log.read_text()
