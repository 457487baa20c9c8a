"""Starts runs on a Prefect server and reads what it recorded, as its UI does."""

import json
import re
import time
from uuid import uuid4

import httpx
import pytest
from websockets.exceptions import ConnectionClosedError, InvalidStatus
from websockets.sync.client import connect

PATIENCE = 600


def until(look):
    """Like `wait_for`, but slow enough to leave the server some processor."""
    deadline = time.monotonic() + PATIENCE
    while not (found := look()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(1)
    return found


def assert_guarded(url, secret):
    """Check that each of Prefect's routes needs the secret, and refuses other origins."""
    from prefect.server.api.server import API_ROUTERS

    own, auth = url.removesuffix("/api"), tuple(secret.split(":"))
    routes = [route for router in API_ROUTERS for route in router.routes]
    sockets = [route for route in routes if not hasattr(route, "methods")]
    assert len(routes) > 150
    assert len(sockets) >= 5
    with httpx.Client(base_url=url, trust_env=False, timeout=PATIENCE) as http:
        for route in routes:
            path = re.sub(r"\{.*?\}", str(uuid4()), route.path)
            for method in getattr(route, "methods", ()):
                if path != "/ready":
                    assert http.request(method, path).status_code == 401, path
                foreign = http.request(method, path, auth=auth, headers={"Origin": "null"})
                assert foreign.status_code == 403, path
            if route in sockets:
                _assert_socket_guarded(url.replace("http", "ws", 1) + path, secret)
        assert http.post("flows/filter", auth=("tokenmill", "guess")).status_code == 401
        assert http.post("flows/filter", auth=auth, headers={"Origin": own}).status_code == 200
        preflight = {"Origin": "http://127.0.0.1:1", "Access-Control-Request-Method": "POST"}
        refused = http.options("flows/filter", headers=preflight)
        assert refused.status_code == 403
        assert "access-control-allow-origin" not in refused.headers
        framed = {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"}
        assert http.get(own, headers=framed).status_code == 403


def _assert_socket_guarded(url, secret):
    def sign_in(token, **options):
        with connect(url, subprotocols=["prefect"], proxy=None, open_timeout=60, **options) as line:
            line.send(json.dumps({"type": "auth", "token": token}))
            return json.loads(line.recv(60))

    assert sign_in(secret) == {"type": "auth_success"}
    with pytest.raises(ConnectionClosedError, match="1008"):
        sign_in(None)
    with pytest.raises(InvalidStatus, match="403"):
        sign_in(secret, origin="http://example.org")
    with pytest.raises(InvalidStatus, match="403"):
        connect(url, proxy=None)  # Old clients name no protocol, and send no secret.


class Api:
    def __init__(self, url, secret=None):
        auth = secret and tuple(secret.split(":"))
        self.http = httpx.Client(base_url=url, auth=auth, trust_env=False, timeout=PATIENCE)

    def ask(self, method, route, body=None):
        return self.send(method, route, body).raise_for_status()

    def send(self, method, route, body):
        """Repeat a request while the server's database is busy, as Prefect's own client does."""

        def answered():
            response = self.http.request(method, route, json=body)
            return response.status_code != 503 and response

        return until(answered)

    def get(self, route):
        return self.ask("GET", route).json()

    def post(self, route, **body):
        return self.ask("POST", route, body).json()

    def runs(self, *states):
        wanted = {"state": {"type": {"any_": states}}}
        return self.post("flow_runs/filter", flow_runs=wanted, sort="START_TIME_ASC")

    def runs_of(self, deployment, count):
        """The runs of FLOW/NAME, oldest first, once there are that many."""
        wanted = {"id": {"any_": [self.get(f"deployments/name/{deployment}")["id"]]}}

        def enough():
            runs = self.post("flow_runs/filter", deployments=wanted, sort="EXPECTED_START_TIME_ASC")
            return len(runs) >= count and runs

        return until(enough)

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

    def submit(self, deployment, checked=True, **parameters):
        """Ask for a run of FLOW/NAME, and return the server's response."""
        route = f"deployments/{self.get(f'deployments/name/{deployment}')['id']}/create_flow_run"
        body = {"parameters": parameters, "enforce_parameter_schema": checked}
        return self.send("POST", route, body)

    def start(self, deployment, **parameters):
        return self.submit(deployment, **parameters).raise_for_status().json()

    def state(self, run):
        return self.get(f"flow_runs/{run['id']}")["state"]

    def outcome(self, run):
        state = self.end_of(run)["state"]
        return state["name"], state["message"]

    def press(self, button, run):
        """Send what that button of the UI sends."""
        if button == "Delete":
            self.ask("DELETE", f"flow_runs/{run['id']}")
            return
        if button == "Resume":
            self.post(f"flow_runs/{run['id']}/resume")
            return
        kind, name = {
            "Cancel": ("CANCELLING", "Cancelling"),
            "Pause": ("PAUSED", "Suspended"),
            "Retry": ("SCHEDULED", "AwaitingRetry"),
        }[button]
        details = {"pause_reschedule": button == "Pause"}
        state = {"type": kind, "name": name, "state_details": details}
        self.post(f"flow_runs/{run['id']}/set_state", state=state, force=True)

    def artifacts(self, run):
        return {artifact["key"]: artifact for artifact in self.of(run, "artifacts")}

    def task_states(self, run):
        """The names of the states of a run's tasks, once none is under way."""

        def ended():
            tasks = self.of(run, "task_runs")
            busy = any(task["state_type"] in ("PENDING", "RUNNING") for task in tasks)
            return not busy and {task["state_name"] for task in tasks}

        return until(ended)
