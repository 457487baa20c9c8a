"""Whether a cluster's workers would do just what this machine does, checked before any work."""

import asyncio
import hashlib
import pickle
import sys
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from tokenmill.core.errors import InputError, TokenmillError
from tokenmill.store import Store
from tokenmill.store.store import memo_name

_PACKAGES = ("tokenmill", "tokenizers", "transformers", "fastokens", "sentencepiece", "pyarrow")
_SOURCE = "tokenmill's source"
_SAME = "Install the same versions on every machine."


@cache
def installation() -> dict[str, str]:
    """What decides the bytes that a step writes. Two commits may share a version number."""
    package, source = Path(__file__).parent.parent, hashlib.sha256()
    # Prefect's side runs no step, and lies elsewhere in an editable install.
    for path in sorted(package.rglob("*.py")):
        if path.relative_to(package).parts[0] not in ("flows", "tasks", "deployments"):
            source.update(path.read_bytes().replace(b"\r\n", b"\n"))
    versions = {name: version(name) for name in _PACKAGES}
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    return {**versions, "Python": python, _SOURCE: source.hexdigest()[:12]}


def difference(theirs: Mapping[str, object], ours: Mapping[str, str]) -> str | None:
    for name, wanted in ours.items():
        if (found := theirs.get(name)) != wanted:
            has = f"{name} {found}" if isinstance(found, str) else f"no {name}"
            return f"has {has}, and this machine has {wanted}. {_SAME}"
    return None


def check_cluster_is_fit(client: Any, store: Store, paths: Sequence[str]) -> None:
    ours = installation()
    # Through the standard library first, since our own functions may not be there to call.
    own = {"tokenmill": ours["tokenmill"]}
    try:
        client.run_on_scheduler(version, "tokenmill")
    except ImportError:
        raise InputError(f"Dask's scheduler: {difference({}, own)}") from None
    found = client.run(version, "tokenmill", on_error="return")
    _refuse({worker: difference({"tokenmill": one}, own) for worker, one in found.items()})
    _on_each(client, partial(_differs_from, ours))

    topic = ["cluster", uuid.uuid4().hex]
    store.write_record(memo_name(topic), {"seen": False})
    try:
        _on_each(client, partial(_lacks_store, store, topic))
    finally:
        with suppress(OSError, TokenmillError):
            store.backend.remove(memo_name(topic))
    check_paths(client, paths)


def check_paths(client: Any, paths: Sequence[str]) -> None:
    if sizes := {path: _size(path) for path in paths}:
        _on_each(client, partial(_lacks_files, sizes))


def _on_each(client: Any, check: Callable[[], str | None]) -> None:
    _refuse(client.run(_off_the_loop, pickle.dumps(check), on_error="return"))


async def _off_the_loop(check: bytes) -> str | None:
    """A worker whose event loop waits on a disk or on S3 is taken for dead."""
    objection: str | None = await asyncio.to_thread(lambda: pickle.loads(check)())
    return objection


def _refuse(objections: Mapping[str, object]) -> None:
    # A worker that left in the meantime objects to nothing.
    unfit = {
        w: why for w, why in sorted(objections.items()) if why and not isinstance(why, OSError)
    }
    for worker, why in unfit.items():
        others = f" (and {len(unfit) - 1:,} more)" if len(unfit) > 1 else ""
        said = why if isinstance(why, str) else f"cannot run tokenmill ({why!r}). {_SAME}"
        raise InputError(f"Dask worker {worker}{others}: {said}")


def _differs_from(ours: Mapping[str, str]) -> str | None:
    return difference(installation(), ours)


def _lacks_store(store: Store, topic: object) -> str | None:
    """The driver has just written this record, so a folder of the same name does not pass."""
    fix = "Mount it there at the same path, or use an s3:// store that its AWS settings reach."
    try:
        if store.backend.read(memo_name(topic)) is None:
            return f"cannot see the store {store}. {fix}"
        store.write_record(memo_name(topic), {"seen": True})
    except (OSError, TokenmillError) as error:
        return f"cannot use the store {store} ({error})"
    return None


def _lacks_files(sizes: Mapping[str, int | None]) -> str | None:
    for path, size in sizes.items():
        if (found := _size(path)) is None or (size is not None and found < size):
            return (
                f"{'cannot see' if found is None else 'sees another file at'} {path}. Mount it "
                "there at the same path, or give it as a URL, such as s3://."
            )
    return None


def _size(path: str) -> int | None:
    """0 for a folder, and None for what cannot be read."""
    try:
        if Path(path).is_dir():
            return 0
        with Path(path).open("rb") as file:
            return file.seek(0, 2)
    except OSError:
        return None
