"""One `tokenmill serve`, from its first scheduled run to its SIGTERM. The tests run in order."""

import html
import json
import os
import re
import shutil
import subprocess
import time
from collections import Counter
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from prefect_api import PATIENCE, Api, assert_guarded, until
from support import (
    TOKENMILL,
    absent,
    example_texts,
    in_process,
    read_npz,
    run_here,
    write_jsonl,
    write_recipe,
)
from tokenmill import load_tokenizer
from tokenmill.pipeline.run import run_stages

RULES = """
import pathlib, time

def keep(document):
    hold = pathlib.Path({hold!r})
    while hold.exists():
        hold.with_name("held").touch()
        time.sleep(0.1)
    return True
"""


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    for number, texts in enumerate((example_texts()[:20], example_texts()[20:40])):
        write_jsonl(folder / "data" / f"{number}.jsonl", texts)
    sections = {
        "name": "news",
        "sources": [{"name": "wire", "path": "data"}],
        "corpus": {"holdout": 0.2, "shard_mb": 0.01},
        "tokenizer": {"vocab_size": 600},
        "evaluate": False,
    }
    recipe, store = write_recipe(folder / "r.yaml", **sections), folder / ".tokenmill"
    first = run_here(recipe, store)
    # Its filter waits for as long as there is a file called `hold`.
    (folder / "rules.py").write_text(RULES.format(hold=str(folder / "hold")))
    coded = {
        **sections,
        "name": "coded",
        "sources": ["data/0.jsonl"],
        "corpus": {"filters": [{"function": "rules.py:keep"}]},
        "tokenizer": {"load": "news@1"},
    }
    write_recipe(folder / "coded.yaml", **coded)
    (home := tmp_path_factory.mktemp("home")).chmod(0o755)  # No other test's runs are in it.
    (home / "prefect.db").touch(mode=0o644)
    env = {**os.environ, "PREFECT_HOME": str(home)}
    served = SimpleNamespace(**locals(), process=None, log=folder / "log")
    try:
        start_serving(served, recipe, "--port", "0")
        yield served
    finally:
        with suppress(psutil.NoSuchProcess):
            for one in [served.process, *served.process.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    one.kill()


def start_serving(served, *arguments):
    line = [*TOKENMILL, "serve", *arguments, "--every", "5", "--workers", "1", "--json"]
    out = served.folder / "out"
    with out.open("w") as printed, served.log.open("a") as logged:
        served.process = psutil.Popen(line, env=served.env, stdout=printed, stderr=logged)
    until(lambda: out.read_text().endswith("}\n") or served.process.poll() is not None)
    assert served.process.poll() is None, served.log.read_text()
    served.said = json.loads(out.read_text())
    served.secret = Path(served.said["secret_file"]).read_text().strip()
    served.api = Api(served.said["api"], served.secret)
    served.deployment = served.api.get("deployments/name/pipeline/news")


def end_schedule(served):
    [schedule] = [item for item in served.deployment["schedules"] if item["slug"]]
    served.api.ask("DELETE", f"deployments/{served.deployment['id']}/schedules/{schedule['id']}")

    def is_idle():
        runs = served.api.runs("SCHEDULED", "PENDING", "RUNNING")
        return all("-02-29T00:00:00" in run["expected_start_time"] for run in runs)

    until(is_idle)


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
    end_schedule(served)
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
    after = api.tasks(grown, len(before) + 4)
    built = {name for name, state in after.items() if state != "Cached"}
    assert built == {"ingest wire 3", "concat", "encode wire 3", "coverage wire 3", "index"} | {
        "fingerprint wire 3",
        "split",
        "build_corpus",
        "encode_corpus",
        "publish_release",
    }
    old, new = (json.loads((releases / f"{n}.json").read_text()) for n in (1, 2))
    assert old["parts"]["tokenizer"] == new["parts"]["tokenizer"]
    assert "pipeline/news: news@1 (unchanged), 0 built" in served.log.read_text()
    assert served.said["warnings"] == []


def test_a_run_that_is_due_while_the_last_still_runs_is_skipped(served):
    dropped = Counter(run["state"]["message"] for run in served.api.runs("CANCELLED"))
    assert list(dropped) == ["Skipped: it was due while news still ran."]
    done = served.api.runs("COMPLETED")
    assert all(a["end_time"] <= b["start_time"] for a, b in pairwise(done))


def test_the_server_refuses_a_request_with_no_secret_or_from_another_origin(served):
    assert_guarded(served.said["api"], served.secret)


def test_the_secret_and_the_database_are_for_this_user_alone(served):
    password = served.secret.partition(":")[2]
    processes = [served.process, *served.process.children(recursive=True)]
    assert not any(password in " ".join(one.cmdline()) for one in processes)
    files = [p for top in (served.folder, served.home) for p in top.rglob("*") if p.is_file()]
    holders = [path for path in files if password.encode() in path.read_bytes()]
    assert holders == [Path(served.said["secret_file"])]
    private = [*served.home.glob("prefect.db*"), *served.home.glob("tokenmill/*")]
    private += served.store.glob("locks/server-*")
    assert len(private) >= 5
    assert {path.stat().st_mode & 0o777 for path in private} == {0o600}
    listening = [c.laddr.ip for one in processes for c in one.net_connections() if not c.raddr]
    assert set(listening) == {"127.0.0.1"}


@contextmanager
def signed_in(served):
    """A page of the UI, 1,280 px wide, which asks no other host for anything."""
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        absent("chromium is not installed")
    rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    ui, asked = served.said["ui"], []
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=["--disable-gpu", rules])
        page = browser.new_page(viewport={"width": 1280, "height": 1000}, base_url=ui)
        page.set_default_timeout(PATIENCE * 1000 / 4)
        page.on("request", lambda request: asked.append(request.url))
        page.goto(served.said["sign_in"], wait_until="commit")
        page.get_by_role("link", name="Deployments").first.wait_for()
        assert "#" not in page.url
        yield page
    assert [url for url in asked if not url.startswith((ui, "data:", "blob:", "file:"))] == []


def submit_form(served, page, flow, fields):
    deployment = served.api.get(f"deployments/name/{flow}/news")
    page.goto(f"/v2/deployments/deployment/{deployment['id']}")
    page.get_by_role("button", name="Run", exact=True).click()
    page.get_by_role("menuitem", name="Custom run").click()
    for label, value in fields.items():
        page.get_by_label(label).fill(value)
    with page.expect_response("**/create_flow_run") as answer:
        page.get_by_role("button", name="Submit").click()
    assert answer.value.ok, answer.value.text()
    run = answer.value.json()
    page.goto("about:blank")  # An open page keeps the server busy.
    return run


def test_a_person_fills_in_the_forms_and_finds_the_results(served, small_bpe):
    api, evaluate = served.api, {"compare": [small_bpe, "news@latest"]}
    write_recipe(served.recipe, **served.sections | {"evaluate": evaluate})  # It is read afresh.
    with signed_in(served) as page:
        run = submit_form(served, page, "pipeline", {"Vocabulary size": "450"})
        sweep = submit_form(served, page, "sweep", {"Model size": "1B", "Training tokens": "2B"})
        run, sweep = api.end_of(run), api.end_of(sweep)
        assert (run["name"], run["state_name"]) == ("news vocab_size=450", "Completed")
        assert (sweep["name"], sweep["state_name"]) == ("news", "Completed")
        assert sweep["state"]["message"].startswith("Scored 2 of 2 candidates")

        page.goto(f"/v2/runs/flow-run/{run['id']}?tab=Details")
        page.get_by_text("news-trial@1 (new)").first.wait_for()
        page.get_by_role("tab", name="Artifacts").click()
        for kind in ("summary", "scores", "lineage", "progress"):
            page.get_by_text(f"news-trial-{kind}").first.wait_for()
        shown = api.artifacts(run) | api.artifacts(sweep)
        for key in ("trial-summary", "trial-lineage", "sweep-candidates", "trial-scores"):
            page.goto(f"/v2/artifacts/artifact/{shown[f'news-{key}']['id']}")
            (markdown := page.get_by_test_id("markdown-display")).locator("p").first.wait_for()
            for folded in markdown.locator("summary").all():
                folded.click()
            assert markdown.evaluate("box => box.scrollWidth - box.clientWidth") == 0, key
            if key == "sweep-candidates":
                assert "Advice Use bpe-" in markdown.inner_text()
                assert "Embeddings (share)" in markdown.locator("th").all_inner_texts()
        assert markdown.locator("img").evaluate("chart => chart.naturalWidth") > 0
        assert "base64" not in page.inner_text("body")
        assert "news@latest is news@2." in markdown.inner_text()

    assert len(load_tokenizer("news-trial@1", store=served.store)) == 450
    release = json.loads((served.store / "releases" / "news-trial" / "1.json").read_text())
    for part in ("corpus", "tokenizer", "evaluation", "tokens"):
        assert f"| {part} | {release['parts'][part]} |" in shown["news-trial-lineage"]["data"]
    assert shown["news-trial-progress"]["data"] == 100
    logs = api.of(run, "logs")
    assert run["state"]["message"] in [line["message"] for line in logs]
    from_workers = [line for line in logs if line["message"].startswith("Worker ")]
    assert from_workers
    assert all(line["task_run_id"] for line in from_workers)


def test_a_release_is_three_assets_and_its_log_names_its_files(served):
    api = served.api
    wanted = {"event": {"name": ["prefect.asset.materialization.succeeded"]}}
    events = api.post("events/filter", filter=wanted)["events"]
    assets = {
        event["resource"]["prefect.resource.id"].removeprefix("tokenmill://news/"): event
        for event in events
        if event["payload"].get("release") == "news@2"
    }
    made_from = {
        part: {
            r["prefect.resource.id"]
            for r in event["related"]
            if r["prefect.resource.role"] == "asset"
        }
        for part, event in assets.items()
    }
    corpus, tokenizer = "tokenmill://news/corpus", "tokenmill://news/tokenizer"
    assert made_from["shards"] == {corpus, tokenizer}
    parts = json.loads((served.store / "releases" / "news" / "2.json").read_text())["parts"]
    versions = {part: event["payload"]["version"] for part, event in assets.items()}
    assert versions == {
        p: parts[p.replace("shards", "tokens")] for p in ("corpus", "tokenizer", "shards")
    }

    [run] = [r for r in api.runs("COMPLETED") if r["state"]["message"].startswith("news@2 (new)")]
    lines = [line["message"] for line in api.of(run, "logs")]
    assert f"Reading {served.folder / 'data' / '2.jsonl'}" in lines
    shards = [file for line in lines for file in re.findall(r"/\S+\.npz", line)]
    assert shards
    assert all(map(read_npz, shards))
    history = api.post("artifacts/filter", artifacts={"key": {"any_": ["news-summary"]}})
    assert {html.unescape(artifact["description"]) for artifact in history} == {
        "Summary of news@1",
        "Summary of news@2",
    }


def test_the_other_forms_run_with_their_defaults_and_show_which_release_is_the_latest(served):
    api = served.api
    write_recipe(served.recipe, **served.sections)
    runs = [api.start(f"{flow}/news") for flow in ("build-corpus", "compare-tokenizers", "parity")]
    states, messages = zip(*map(api.outcome, runs), strict=True)
    assert states == ("Completed",) * 3, messages
    assert messages[0].startswith("The corpus of news has 48 documents")
    assert messages[1].startswith("Scored news@2,")
    assert messages[2].startswith("news@2: No id differs")
    assert api.end_of(runs[2])["name"] == "news@2"


def test_a_relative_path_in_a_form_starts_at_the_recipes_folder(served):
    api, folder = served.api, served.folder
    runs = [
        api.start(
            "compare-tokenizers/news", recipe="r.yaml", store=".tokenmill", report="a/r.html"
        ),
        api.start("parity/news", store=".tokenmill", inputs=["data/0.jsonl"]),
    ]
    states, messages = zip(*map(api.outcome, runs), strict=True)
    assert states == ("Completed",) * 2, messages
    assert "news@2" in (folder / "a" / "r.html").read_text()


def test_a_misspelt_parameter_is_refused_when_it_is_submitted(served):
    answer = served.api.submit("pipeline/news", vocab_sise=500)
    assert answer.status_code == 409
    assert "'vocab_sise' was unexpected" in answer.text


def test_a_sweep_with_no_working_candidate_fails(served):
    state, message = served.api.outcome(served.api.start("sweep/news", vocab_sizes=[3, 4]))
    assert state == "Failed"
    assert "Every candidate failed. bpe-3: " in message


def test_a_function_is_refused_in_a_parameter(served):
    """The same recipe runs from a file, in the tests below."""
    api, recipe = served.api, {**served.coded, "folder": str(served.folder)}
    assert api.submit("pipeline/news", recipe=recipe).status_code == 409
    state, message = api.outcome(api.start("pipeline/news", recipe=recipe, checked=False))
    assert state == "Failed"
    assert "a filter with a function runs code" in message
    assert not (served.store / "releases" / "coded").exists()


@pytest.mark.parametrize("ending", ["cancelled", "deleted"])
def test_a_local_run_finds_the_server_and_ending_it_there_stops_its_worker(served, ending):
    """It finds the secret through the store, or through the URL that is set."""
    env = served.env | ({"PREFECT_API_URL": served.said["api"]} if ending == "deleted" else {})
    line = [*TOKENMILL, "run", served.recipe, "--force", "ingest", "--workers", "1"]
    local = psutil.Popen(line, env=env, stderr=subprocess.PIPE, text=True)
    worker = frozen_worker(local)
    [run] = served.api.runs("RUNNING")

    served.api.press("Cancel" if ending == "cancelled" else "Delete", run)

    said = local.communicate(timeout=PATIENCE)[1]
    assert said.splitlines()[-1].startswith(f"Error: The run was {ending}"), said
    assert "Traceback" not in said
    assert (local.returncode, gone(worker)) == (1, True)
    if ending == "cancelled":
        assert f"Reporting to the Prefect server at {served.said['ui']}" in said
        assert served.api.end_of(run)["state_name"] == "Cancelled"
        assert served.api.task_states(run) <= {"Completed", "Cached", "Cancelled"}


def start_stuck_run(served):
    """Return a run that has read its file again and now waits in its filter, and its processes."""
    (served.folder / "held").unlink(missing_ok=True)
    (served.folder / "hold").touch()
    recipe = str(served.folder / "coded.yaml")
    run = served.api.start("pipeline/news", recipe=recipe, force=["ingest", "clean"])
    until((served.folder / "held").exists)
    until(lambda: any("filter" in a["description"] for a in served.api.of(run, "artifacts")))
    return run, served.process.children(recursive=True)


def test_cancel_releases_nothing_the_next_run_waits_and_retry_goes_on_from_there(served):
    api = served.api
    with in_process(served.folder / "coded.yaml", served.store) as (run, recipe):
        run_stages(run, recipe)  # So each step is cached, and built only if it is forced.
    run, processes = start_stuck_run(served)
    waiting = api.start("pipeline/news", cluster="nowhere")
    until(lambda: api.state(waiting)["name"] == "AwaitingConcurrencySlot")

    api.press("Cancel", run)

    assert api.outcome(run)[0] == "Cancelled"
    until(lambda: sum(not gone(process) for process in processes) == 1)  # The server.
    assert api.task_states(run) == {"Completed", "Cached", "Cancelled"}
    assert api.artifacts(run)["coded-progress"]["description"].startswith("Stopped in filter")
    assert not (served.store / "releases" / "coded").exists()
    # The waiting run had its turn.
    assert "nowhere: not the address" in api.outcome(waiting)[1]

    (served.folder / "hold").unlink()
    api.press("Retry", run)

    state, message = api.outcome(run)
    assert (state, message.partition(",")[0]) == ("Completed", "coded@1 (new)")
    summary = html.unescape(api.artifacts(run)["coded-summary"]["data"])
    built, cached = (re.search(rf"\*\*{row}\*\* (.*)", summary)[1] for row in ("Built", "Cached"))
    assert ("filter 1" in built, "ingest" in built, "ingest 1" in cached) == (True, False, True)


def test_pause_stops_the_run_at_once_and_resume_leaves_no_task_running(served):
    api = served.api
    run, processes = start_stuck_run(served)

    api.press("Pause", run)

    until(lambda: sum(not gone(process) for process in processes) == 1)  # The server.
    until(lambda: api.task_states(run) == {"Completed", "Cached", "Cancelled"})
    assert api.state(run)["name"] == "Suspended"
    assert api.artifacts(run)["coded-progress"]["description"].startswith("Paused in filter")

    (served.folder / "hold").unlink()
    api.press("Resume", run)

    assert api.outcome(run)[0] == "Completed"
    assert api.task_states(run) == {"Completed", "Cached", "Cancelled"}


def test_a_run_that_is_deleted_stops_and_releases_nothing(served):
    write_recipe(served.folder / "coded.yaml", **served.coded | {"encode": False})  # It is new.
    run, processes = start_stuck_run(served)
    served.api.press("Delete", run)
    until(lambda: sum(not gone(process) for process in processes) == 1)  # The server.
    assert "pipeline/coded: cancelled" in served.log.read_text()
    assert not (served.store / "releases" / "coded" / "2.json").exists()


def test_after_sigkill_the_next_serve_ends_the_run_as_crashed_and_the_schedule_goes_on(served):
    run, processes = start_stuck_run(served)
    before = {one["id"] for one in served.api.runs("COMPLETED")}

    yearly = {"schedule": {"cron": "0 0 29 2 *"}}
    served.api.ask("POST", f"deployments/{served.deployment['id']}/schedules", [yearly])
    sweep = served.api.get("deployments/name/sweep/news")
    served.api.ask("POST", f"deployments/{sweep['id']}/pause_deployment")
    old_secret = served.secret

    served.process.kill()
    served.process.wait()
    until(lambda: all(map(gone, processes)))
    start_serving(served, served.recipe, "--port", served.said["ui"].rpartition(":")[2])

    api = served.api
    assert api.state(run)["name"] == "Crashed"
    assert served.said["warnings"] == [
        "The last `serve` was killed during the run coded, which is now Crashed."
    ]
    assert served.secret != old_secret
    assert sorted(served.said["schedules"]["pipeline/news"]) == [
        'at "0 0 29 2 *" (UTC)',
        "every 5 s",
    ]
    assert api.get("deployments/name/sweep/news")["paused"]
    assert "Crashed" in api.task_states(run)
    assert api.artifacts(run)["coded-progress"]["description"].startswith("Crashed in filter")
    assert served.deployment["global_concurrency_limit"]["active_slots"] == 0
    [scheduled, *_] = until(lambda: [r for r in api.runs("COMPLETED") if r["id"] not in before])
    assert scheduled["auto_scheduled"]
    end_schedule(served)


def test_sigterm_in_the_middle_of_a_run_leaves_no_process(served):
    _, descendants = start_stuck_run(served)
    assert len(descendants) >= 3  # The server, the run and its worker.

    served.process.terminate()

    assert served.process.wait(PATIENCE) == 0
    assert [one for one in descendants if not gone(one)] == []
    assert list(served.store.glob("locks/server-*")) == []
    assert not Path(served.said["secret_file"]).exists()
    assert "Traceback" not in served.log.read_text()
