"""Connects to a Prefect server, starts one where none is set, and explains failures.

Prefect can start a temporary server itself, but that one outlives a killed run, gives up after 20
seconds, and loses task history at exit. Ours shares Prefect's database, so `prefect server start`
shows its runs later.
"""

import os
import socket
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from urllib.parse import urlsplit
from urllib.request import getproxies

import httpx
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import (
    PREFECT_API_AUTH_STRING,
    PREFECT_API_URL,
    get_current_settings,
    temporary_settings,
)

from tokenmill.core.errors import TokenmillError
from tokenmill.orchestration.server import ServerProcess, temporary_process
from tokenmill.orchestration.server_address import Address

_DRAIN_LIMIT = 20


@contextmanager
def using_server(address: Address, auth_string: str | None) -> Iterator[None]:
    """Point Prefect at a server on this machine."""
    proxies = getproxies()
    if proxies.keys() & {"http", "all"} and proxies.get("no") != "*":
        # A proxy would be sent the auth string, and could not reach this machine's loopback.
        direct = [*filter(None, proxies.get("no", "").split(",")), address.host]
        os.environ["no_proxy"] = ",".join(dict.fromkeys(direct))
    credentials = auth_string if address.guarded else None
    with temporary_settings(
        {PREFECT_API_URL: f"{address.url}/api", PREFECT_API_AUTH_STRING: credentials}
    ):
        try:
            yield
        finally:  # What is still queued can be sent only while these settings hold.
            APILogWorker.drain_all(timeout=_DRAIN_LIMIT)
            EventsWorker.drain_all(timeout=_DRAIN_LIMIT)


@contextmanager
def server_errors_explained(url: str, advice: str) -> Iterator[None]:
    """Turn a failure to use the server at `url` into one message."""
    host = urlsplit(url).netloc.rpartition("@")[2]
    try:
        yield
    except TokenmillError:
        raise
    except Exception as error:
        cause = _http_error(error)
        if cause is None or cause.request.url.netloc != httpx.URL(url).netloc:
            raise
        if not isinstance(cause, httpx.HTTPStatusError):
            problem = f"does not answer. {advice}"
        elif (status := cause.response.status_code) in (401, 403):
            problem = (
                "refuses the request. Set PREFECT_API_AUTH_STRING or PREFECT_API_KEY to match."
            )
        elif status in (404, 405):
            problem = f"answers {status}. Check PREFECT_API_URL, which usually ends in /api."
        elif status >= 500:
            problem = f"answers {status}. See its log."
        else:
            raise
        raise TokenmillError(f"Prefect's server at {host} {problem}") from error


def _http_error(error: BaseException | None) -> httpx.HTTPError | None:
    if error is None or isinstance(error, httpx.HTTPError):
        return error
    inner = error.exceptions[0] if isinstance(error, ExceptionGroup) else error.__cause__
    return _http_error(inner)


def temporary_server() -> AbstractContextManager[Address]:
    return _started(temporary_process(_current_settings()))


def persistent_server(listener: socket.socket) -> AbstractContextManager[Address]:
    """Start a server on a listening socket, with the UI and the scheduler."""
    defaults = {
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        # By default it is unpacked into site-packages, which may be read-only.
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(get_current_settings().home / "tokenmill-ui"),
        # With leases in memory, a run that died with its server would hold its slot for ever.
        "PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE": (
            "prefect.server.concurrency.lease_storage.filesystem"
        ),
    }
    settings = {**defaults, **os.environ, **_current_settings()}
    return _started(ServerProcess(listener, settings, persistent=True))


def _current_settings() -> dict[str, str]:
    return get_current_settings().to_environment_variables(exclude_unset=True)


@contextmanager
def _started(server: ServerProcess) -> Iterator[Address]:
    with server:
        server.wait_until_up()
        secret = get_current_settings().server.api.auth_string
        address = Address(server.host, server.port, secret is not None)
        with using_server(address, secret.get_secret_value() if secret else None):
            yield address
