"""A Prefect server that lasts for one run, or for one `tokenmill serve`.

Prefect can start one itself, but that one outlives a killed run, gives up after 20 seconds, and
loses task history at exit. This one shares its database, so `prefect server start` shows the runs.
"""

import os
import socket
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from prefect.settings import get_current_settings

from tokenmill.flows.booting import ServerProcess, temporary_process
from tokenmill.flows.reaching import talking_to
from tokenmill.server_address import Address


def temporary_server() -> AbstractContextManager[Address]:
    return _using(temporary_process(_settings_in_force()))


def lasting_server(door: socket.socket) -> AbstractContextManager[Address]:
    """On a listening socket, with the UI and the scheduler."""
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
    settings = {**defaults, **os.environ, **_settings_in_force()}
    return _using(ServerProcess(door, settings, lasting=True))


def _settings_in_force() -> dict[str, str]:
    return get_current_settings().to_environment_variables(exclude_unset=True)


@contextmanager
def _using(server: ServerProcess) -> Iterator[Address]:
    with server:
        server.wait_until_up()
        secret = get_current_settings().server.api.auth_string
        address = Address(server.host, server.port, secret is not None)
        with talking_to(address, secret.get_secret_value() if secret else None):
            yield address
