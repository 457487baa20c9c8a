"""Whether the user has pointed Prefect at a server. Importing Prefect to ask takes seconds."""

import os
import sys
import tomllib
from pathlib import Path


def server_is_set() -> bool:
    if os.environ.get("PREFECT_API_URL"):
        return True
    if not ("prefect" in sys.modules or _profile_may_set_it() or _working_folder_may_set_it()):
        return False
    import tokenmill.tasks  # noqa: F401 (it turns telemetry off, and must come before Prefect)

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
