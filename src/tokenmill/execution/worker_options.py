"""Turns --workers and --cluster into the workers that run the steps."""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib.util import find_spec

from tokenmill.core.errors import InputError
from tokenmill.core.urls import without_secrets
from tokenmill.execution.pool import WorkerPool
from tokenmill.execution.workers import Workers
from tokenmill.store import Store

LOCAL = "local"
_ADDRESS = re.compile(r"(tcp|tls)://([\w.-]+|\[[0-9a-fA-F:.]+\]):(?P<port>[0-9]{1,5})/?", re.ASCII)


def choose_workers(store: Store, count: int | None, cluster: str | None = None) -> Workers:
    _check_count(count)
    if not cluster:
        return WorkerPool(count)
    check_cluster(cluster)
    from tokenmill.execution.cluster import Cluster

    return Cluster(cluster.rstrip("/"), store, count)


@contextmanager
def head_start(count: int | None) -> Iterator[WorkerPool]:
    """Yield local workers, which start up while the caller imports and lists its input."""
    _check_count(count)
    with closing(WorkerPool(count)) as pool:
        pool.warm(2)
        yield pool


def _check_count(count: int | None) -> None:
    if count is not None and count < 1:
        raise InputError(f"workers: {count} is too few. Ask for 1 or more.")


def check_cluster(cluster: str) -> None:
    address = _ADDRESS.fullmatch(cluster)
    if cluster != LOCAL and not (address and 0 < int(address["port"]) < 2**16):
        raise InputError(
            f"--cluster {without_secrets(cluster)}: not the address of a Dask scheduler. "
            f"Give tcp://HOST:PORT, tls://HOST:PORT or {LOCAL}."
        )
    if find_spec("distributed") is None:
        raise InputError(
            "--cluster needs Dask, which is not installed. Install tokenmill with its extra "
            "`dask`: pip install '.[dask]' in its folder."
        )
