"""A Prefect server that lasts for one run.

Prefect can start one itself, but that one outlives a killed run, gives up after 20 seconds, and
loses task history at exit. This one shares its database, so `prefect server start` shows the runs.
"""

import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings

from tokenmill.errors import TokenmillError
from tokenmill.locks import locked
from tokenmill.progress import current_progress

_HOST = "127.0.0.1"
_START_LIMIT = 180
_STOP_LIMIT = 20
_DEFAULTS = {
    "PREFECT_UI_ENABLED": "false",
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION": "false",
}


@contextmanager
def temporary_server() -> Iterator[None]:
    current_progress().say("Starting a temporary Prefect server")
    settings = get_current_settings()
    settings.home.mkdir(parents=True, exist_ok=True)
    environment = {
        **_DEFAULTS,
        **os.environ,
        **settings.to_environment_variables(exclude_unset=True),
    }
    with tempfile.TemporaryFile() as log:
        # Two first starts would race to make the database.
        with (
            locked(settings.home / "tokenmill-start.lock"),
            socket.create_server((_HOST, 0)) as door,
        ):
            port = door.getsockname()[1]
            server = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    Path(__file__).with_name("server_process.py"),
                    str(door.fileno()),
                ],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[door.fileno()],
                env=environment,
                start_new_session=True,
            )
            door.close()
            try:
                if not _answers(port):
                    log.seek(0)
                    cause = log.read().decode(errors="replace").strip().rpartition("\n")[2]
                    raise TokenmillError(
                        f"The temporary Prefect server did not start ({cause or 'timed out'}). "
                        "Set PREFECT_API_URL to a running one, or run with --no-prefect."
                    )
            except BaseException:
                server.kill()
                server.communicate()
                raise
        try:
            with temporary_settings({PREFECT_API_URL: f"http://{_HOST}:{port}/api"}):
                try:
                    yield
                finally:
                    APILogWorker.drain_all(timeout=_STOP_LIMIT)
                    EventsWorker.drain_all(timeout=_STOP_LIMIT)
        finally:
            with suppress(subprocess.TimeoutExpired):
                server.communicate(timeout=_STOP_LIMIT)
            server.kill()
            server.wait()


def _answers(port: int) -> bool:
    """The socket already listens, so the request waits until the server is up, or has died."""
    connection = HTTPConnection(_HOST, port, timeout=_START_LIMIT)
    try:
        connection.request("GET", "/api/health")
        return connection.getresponse().status == 200
    except (OSError, HTTPException):
        return False
    finally:
        connection.close()
