"""What `serve` and `deploy` refuse, and what they would register."""

import signal
import socket

import pytest
import yaml
from typer.testing import CliRunner

from support import EXAMPLES, write_recipe
from tokenmill import Recipe
from tokenmill.cli import app
from tokenmill.deployments.definitions import deployments_of, nightly
from tokenmill.deployments.request import WorkerOptions, read_targets
from tokenmill.orchestration.flow import schedule_warnings
from tokenmill.orchestration.server_address import Address, announced, server_on
from tokenmill.store.location import store_at

SOURCES = [EXAMPLES / "corpus"]
FEATURES = {"format": "t5style", "sources": [{"path": "questions.jsonl"}]}


@pytest.fixture
def tokenmill(tmp_path, monkeypatch):
    """Runs a command in this process, beside the recipes r.yaml, same.yaml and odd.yaml."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    for file, name in (("r", "test"), ("same", "test"), ("odd", "r&d")):
        write_recipe(tmp_path / f"{file}.yaml", name=name, sources=SOURCES, tokenizer={})
    handler = signal.getsignal(signal.SIGTERM)
    yield lambda line: CliRunner().invoke(app, line)
    signal.signal(signal.SIGTERM, handler)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("serve r.yaml --cron '0 2 * * *' --every 5", "Give one of them"),
        ("serve r.yaml --cron nightly", '--cron "nightly": not a cron expression'),
        ("serve r.yaml --cron ''", "not a cron expression"),
        ("serve r.yaml --every 0", "--every 0: give seconds"),
        ("serve r.yaml --timezone Mars/Olympus", "no such zone"),
        ("serve r.yaml same.yaml", 'it is called "test", and so is'),
        ("serve odd.yaml", 'name "r&d": Prefect takes no name'),
        ("serve r.yaml --host 0.0.0.0", "Set PREFECT_SERVER_API_AUTH_STRING"),
        ("deploy r.yaml --pool a/b", '--pool "a/b"'),
        ("deploy r.yaml --pool p --no-schedule --every 5", "contradicts"),
        ("deploy r.yaml --pool p", "PREFECT_API_URL is not set"),
    ],
)
def test_a_bad_request_is_refused_before_a_server_starts(tokenmill, monkeypatch, line, words):
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it would listen"))
    ran = tokenmill(line)
    assert ran.exit_code == 2
    [message] = ran.stderr.splitlines()
    assert words in message


def test_a_port_that_is_taken_is_named(tokenmill):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        ran = tokenmill(f"serve r.yaml --port {port}")
    assert ran.exit_code == 2
    assert f"port {port}: cannot listen there (Address already in use)" in ran.stderr


@pytest.mark.parametrize("line", ["serve r.yaml", "deploy r.yaml --pool p", "run r.yaml"])
def test_a_server_that_does_not_answer_gives_one_message_and_no_release(tokenmill, tmp_path, line):
    from prefect.settings import PREFECT_API_URL, PREFECT_CLIENT_MAX_RETRIES, temporary_settings

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{closed.getsockname()[1]}"
        url = f"http://me:hunter2@{place}/api"
        with temporary_settings({PREFECT_API_URL: url, PREFECT_CLIENT_MAX_RETRIES: 0}):
            ran = tokenmill(line)
    assert ran.exit_code == 1
    [message] = ran.stderr.splitlines()
    assert message.startswith(f"Error: Prefect's server at {place} does not answer. Start it")
    assert not (tmp_path / ".tokenmill" / "releases").exists()


@pytest.mark.parametrize(
    ("sections", "flows"),
    [
        ({"sources": SOURCES, "tokenizer": {}}, "build-corpus sweep compare-tokenizers parity"),
        (
            {"sources": SOURCES, "tokenizer": {"load": "t"}},
            "build-corpus compare-tokenizers parity",
        ),
        ({"features": FEATURES, "tokenizer": {"load": "t"}}, "parity build-features"),
    ],
)
def test_a_recipe_gets_the_flows_that_apply_to_it_each_with_a_plain_form(tmp_path, sections, flows):
    [target] = read_targets([write_recipe(tmp_path / "{{ $x }}: r.yaml", **sections)], None)
    made = deployments_of(target, nightly("UTC"), WorkerOptions(), "pool")

    assert [one.full_name for one in made] == [f"{f}/test" for f in ["pipeline", *flows.split()]]
    assert [one.flow_name for one in made if one.schedules] == ["pipeline"]
    assert made[0].parameters == {
        "recipe": str(tmp_path / "{{ $x }}: r.yaml"),
        "store": str(tmp_path / ".tokenmill"),
    }
    for one in made:
        fields = one._parameter_openapi_schema.properties
        assert one.parameters.keys() <= fields.keys()
        for field in fields.values():
            assert field.get("items", field)["type"] in ("string", "integer", "boolean")
            assert field["title"][0].isupper()
            assert field["description"].endswith(".")
        assert "$ref" not in yaml.safe_dump(fields)


@pytest.mark.parametrize(
    ("tokenizer", "warnings"), [({}, 1), ({"freeze": True}, 0), ({"load": "t"}, 0)]
)
def test_scheduling_is_a_danger_only_where_new_data_would_retrain(tmp_path, tokenizer, warnings):
    recipe = write_recipe(tmp_path / "r.yaml", sources=SOURCES, tokenizer=tokenizer)
    assert len(schedule_warnings(Recipe.from_file(recipe))) == warnings


def test_only_a_live_server_that_can_be_signed_in_to_is_found_on_a_store(tmp_path, monkeypatch):
    store, address = store_at(tmp_path), Address("127.0.0.1", 4321, guarded=True)
    with announced(store, address):
        assert server_on(store) is None
        monkeypatch.setenv("PREFECT_API_AUTH_STRING", "me:secret")
        assert server_on(store) == address
        [file] = (tmp_path / "locks").iterdir()
        left_by_a_kill = file.read_text()
    file.write_text(left_by_a_kill)
    assert server_on(store) is None
