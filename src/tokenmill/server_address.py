"""How a run finds the server that `tokenmill serve` keeps up on its store."""

import fcntl
import json
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from tokenmill.locks import locked
from tokenmill.store import Store

_FORMAT = 1
_AUTH_STRINGS = ("PREFECT_API_AUTH_STRING", "PREFECT_SERVER_API_AUTH_STRING")


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    guarded: bool
    """The server asks for an auth string."""

    @property
    def url(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"http://{host}:{self.port}"


@contextmanager
def announced(store: Store, address: Address) -> Iterator[None]:
    """The address is in a lock's file, so that a killed server leaves none that is believed."""
    path = store.backend.local_path(f"locks/server-{socket.gethostname()}-{os.getpid()}.lock")
    path.parent.mkdir(parents=True, exist_ok=True)
    with locked(path):
        path.write_text(json.dumps({"format": _FORMAT, "address": vars(address)}))
        yield


def server_on(store: Store) -> Address | None:
    """A live server that this user started on this machine, and can sign in to."""
    for path in store.backend.local_path("locks").glob(f"server-{socket.gethostname()}-*.lock"):
        with suppress(OSError, ValueError), path.open() as file:
            if os.fstat(file.fileno()).st_uid != os.getuid():
                continue
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                record = json.load(file)
                address = Address(**record["address"]) if record["format"] == _FORMAT else None
                if address and (not address.guarded or auth_string()):
                    return address
    return None


def auth_string() -> str | None:
    return next(filter(None, map(os.environ.get, _AUTH_STRINGS)), None)
