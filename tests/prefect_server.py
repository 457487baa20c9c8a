"""One real Prefect server for all the tests that need it, up only while they run."""

import os
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import pytest

from tokenmill.core.locks import locked


class Server:
    def __init__(self):
        self.url = self._process = None

    def start(self, log):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        url = f"http://127.0.0.1:{port}/api"
        environment = {
            **os.environ,
            "PREFECT_SERVER_UI_API_URL": "/api",
            "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
            "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION": "false",
        }
        start = ["-m", "prefect", "server", "start", "--host", "127.0.0.1", "--port", str(port)]
        (home := Path(os.environ["PREFECT_HOME"])).mkdir(exist_ok=True)
        with log.open("w") as out, locked(home / "tokenmill-start.lock"):
            self._process = subprocess.Popen(
                [sys.executable, *start], env=environment, stdout=out, stderr=out
            )
            deadline = time.monotonic() + 240
            while not _responds(f"{url}/health"):
                if self._process.poll() is not None or time.monotonic() > deadline:
                    self.stop()
                    pytest.fail(f"Prefect's server did not start:\n{log.read_text()}")
                time.sleep(0.2)
        self.url = url

    def stop(self):
        if self._process:
            self._process.terminate()
            self._process.wait(60)
        self.url = self._process = None


def _responds(url):
    try:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=5).close()
    except OSError:
        return False
    return True
