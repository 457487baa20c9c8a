"""A real Dask cluster on loopback: a scheduler and workers, each in a working folder of its own."""

import os
import socket
import subprocess
import sys
from contextlib import suppress

import psutil

from support import wait_for, with_the_tests

_ON_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class DaskCluster:
    def __init__(self, folder, environment=lambda folder: {}):
        """`environment` gives a worker's further variables, from its working folder."""
        self._folder, self._environment = folder, environment
        self._started = []
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.address = f"tcp://127.0.0.1:{port}"
        self.scheduler = self._start("scheduler", "--port", str(port))
        self._client = None

    @property
    def client(self):
        from distributed import Client

        self._client = self._client or Client(self.address, set_as_default=False, timeout=120)
        return self._client

    def add_workers(self, count=1, **variables):
        expected = len(self.client.nthreads()) + count
        flags = [self.address, "--nthreads", "1", "--no-nanny", "--local-directory", "."]
        workers = [self._start("worker", *flags, **variables) for _ in range(count)]
        wait_for(lambda: len(self.client.nthreads()) == expected)
        return workers

    def kill(self, worker):
        left = len(self.client.nthreads()) - 1
        worker.kill()
        worker.wait()
        wait_for(lambda: len(self.client.nthreads()) == left)

    def close(self):
        if self._client:
            self._client.close()
        for process in self._started:
            with suppress(psutil.NoSuchProcess):
                process.kill()
            process.wait()

    def _start(self, role, *flags, **variables):
        (folder := self._folder / f"{role}-{len(self._started)}").mkdir()
        own = {"PYTHONPATH": with_the_tests(variables.pop("PYTHONPATH", None))}
        with (folder / "log").open("w") as log:
            process = psutil.Popen(
                [sys.executable, "-m", "dask", role, *flags, *_ON_LOOPBACK],
                cwd=folder,
                env={**os.environ, **self._environment(folder), **own, **variables},
                stdout=log,
                stderr=subprocess.STDOUT,
            )
        self._started.append(process)
        return process
