"""A Prefect server that lasts for one run, or for one `tokenmill serve`.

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

from prefect.settings import get_current_settings

from tokenmill.errors import TokenmillError
from tokenmill.flows.reaching import talking_to
from tokenmill.locks import locked
from tokenmill.progress import current_progress
from tokenmill.server_address import Address

LOOPBACK = "127.0.0.1"
_START_LIMIT = 600
_STOP_LIMIT = 20
_DEFAULTS = {
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION": "false",
}


@contextmanager
def temporary_server() -> Iterator[None]:
    current_progress().say("Starting a temporary Prefect server")
    with own_server(socket.create_server((LOOPBACK, 0)), lasting=False):
        yield


@contextmanager
def own_server(door: socket.socket, *, lasting: bool) -> Iterator[Address]:
    """Serve on a listening socket. A `lasting` server also has the UI and the scheduler."""
    settings = get_current_settings()
    settings.home.mkdir(parents=True, exist_ok=True)
    environment = {
        **_DEFAULTS,
        **(_lasting_defaults(settings.home) if lasting else {}),
        **os.environ,
        **settings.to_environment_variables(exclude_unset=True),
    }
    secret = settings.server.api.auth_string
    host, port = door.getsockname()[:2]
    address = Address({"0.0.0.0": LOOPBACK, "::": "::1"}.get(host, host), port, secret is not None)
    script = Path(__file__).with_name("server_process.py")
    with tempfile.TemporaryFile() as log:
        # Two first starts would race to make the database.
        with door, locked(settings.home / "tokenmill-start.lock"):
            server = subprocess.Popen(
                [sys.executable, "-P", script, str(door.fileno()), *["lasting"] * lasting],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[door.fileno()],
                env=environment,
                start_new_session=True,
            )
            door.close()
            try:
                if not _answers(address):
                    log.seek(0)
                    cause = log.read().decode(errors="replace").strip().rpartition("\n")[2]
                    raise TokenmillError(
                        f"Prefect's server did not start ({cause or 'timed out'}). "
                        "Set PREFECT_API_URL to a running one, or use `run --no-prefect`."
                    )
            except BaseException:
                server.kill()
                server.communicate()
                raise
        try:
            with talking_to(address, secret.get_secret_value() if secret else None):
                yield address
        finally:
            try:
                with suppress(subprocess.TimeoutExpired):
                    server.communicate(timeout=_STOP_LIMIT)
            finally:
                server.kill()
                server.wait()


def _lasting_defaults(home: Path) -> dict[str, str]:
    return {
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        # By default it is unpacked into site-packages, which may be read-only.
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home / "tokenmill-ui"),
        # With leases in memory, a run that died with its server would hold its slot for ever.
        "PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE": (
            "prefect.server.concurrency.lease_storage.filesystem"
        ),
    }


def _answers(address: Address) -> bool:
    """The socket already listens, so the request waits until the server is up, or has died."""
    connection = HTTPConnection(address.host, address.port, timeout=_START_LIMIT)
    try:
        connection.request("GET", "/api/health")
        return connection.getresponse().status == 200
    except (OSError, HTTPException):
        return False
    finally:
        connection.close()
