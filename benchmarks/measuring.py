"""Wall time and peak memory of a `tokenmill run`, with all of its processes."""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil


class Measured(NamedTuple):
    seconds: float
    peak_mb: float
    result: dict[str, Any]


def run_recipe(recipe: dict[str, object], folder: Path, *flags: str) -> Measured:
    """Memory is the sum of resident sizes, so pages that processes share count more than once."""
    (folder / "recipe.yaml").write_text(json.dumps(recipe))
    command = [sys.executable, "-m", "tokenmill", "run", "recipe.yaml", "--json", *flags]
    peak, started = 0, time.perf_counter()
    with tempfile.TemporaryFile() as out:
        run = psutil.Popen(command, cwd=folder, stdout=out, stderr=subprocess.DEVNULL)
        while run.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(p.memory_info().rss for p in [run, *run.children(True)]))
            time.sleep(0.05)
        seconds = time.perf_counter() - started
        out.seek(0)
        result = json.load(out)
    if run.returncode:
        sys.exit(result["error"])
    return Measured(seconds, peak / 1e6, result)
