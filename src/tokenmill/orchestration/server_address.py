"""How a run finds the server that `tokenmill serve` keeps up on its store."""

import fcntl
import json
import os
import socket
import sys
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tokenmill.core.locks import locked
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


def server_is_set() -> bool:
    if os.environ.get("PREFECT_API_URL"):
        return True
    if not ("prefect" in sys.modules or _profile_may_set_it() or _working_folder_may_set_it()):
        return False
    import tokenmill.orchestration  # noqa: F401 (it turns telemetry off, and must come before Prefect)

    # isort: split
    from prefect.settings import get_current_settings

    return bool(get_current_settings().api.url)


def _profile_may_set_it() -> bool:
    home = Path(os.environ.get("PREFECT_HOME", "~/.prefect"))
    text = _text(Path(os.environ.get("PREFECT_PROFILES_PATH", home / "profiles.toml")).expanduser())
    try:
        profiles = tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        return True
    active = os.environ.get("PREFECT_PROFILE") or profiles.get("active", "ephemeral")
    return active != "ephemeral" or "PREFECT_API_URL" in profiles.get("profiles", {}).get(
        active, {}
    )


def _working_folder_may_set_it() -> bool:
    return (
        Path("prefect.toml").exists()
        or "PREFECT_" in _text(Path(".env")).upper()
        or "tool.prefect" in _text(Path("pyproject.toml"))
    )


def _text(path: Path) -> str:
    return path.read_text(errors="replace") if path.is_file() else ""
