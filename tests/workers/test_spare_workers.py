"""Stages that a program calls in turn share their workers, unless that could change a result."""

import json
import subprocess
import sys

SCRIPT = """
import json, os, time
from pathlib import Path
import psutil
import tokenmill as tm

seen = {}

def build(name, **keys):
    corpus = tm.build_corpus({"texts": [name, "two"]}, holdout=0, workers=1, store=STORE, **keys)
    seen[name] = {child.pid for child in psutil.Process().children()}
    return corpus.documents["train"]

STORE = Path("store").absolute()
build("first")
build("second")
os.environ["A_SETTING"] = "changed"
build("with another environment")
os.chdir("store")
build("in another folder")
os.chdir("..")
psutil.wait_procs(psutil.Process().children(), timeout=60)
seen["later"] = psutil.Process().children()

Path("rules.py").write_text("import limits\\ndef keep(row): return limits.keep(row['text'])")
kept = []
for word in ("two", "three"):
    Path("limits.py").write_text(f"def keep(text): return text != {word!r}")
    kept.append(build("with a filter", filters=[{"function": "rules.py:keep"}]))
print(json.dumps([{name: sorted(pids) for name, pids in seen.items()}, kept]))
"""


def test_a_worker_serves_the_next_stage_only_if_a_new_one_would_be_the_same(tmp_path):
    ran = subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True)
    assert ran.returncode == 0, ran.stderr.decode()
    seen, kept = json.loads(ran.stdout)

    assert len(seen["first"]) == 1
    assert seen["second"] == seen["first"]
    assert set(seen["with another environment"]) - set(seen["second"])
    assert set(seen["in another folder"]) - set(seen["with another environment"])
    assert seen["later"] == seen["with a filter"] == []
    assert kept == [1, 2]
