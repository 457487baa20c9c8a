"""Numba's cache and imports, each seen from a new process."""

import json
import os
import subprocess
import sys

import pytest

from support import ROOT

RUN = """
import json, sys
from support import EXAMPLES, run_here

recipe = {"sources": [EXAMPLES / "corpus"], "evaluate": False, "encode": False}
for tokenizer in json.loads(sys.argv[2]):
    run_here({**recipe, "tokenizer": tokenizer}, sys.argv[1])
if "numba" not in sys.modules:
    sys.exit(print("null"))

from numba.extending import is_jitted
from tokenmill.engines import scanner
from tokenmill.tokenizer.train import merge_loop, string_counter

kernels = [f for m in (merge_loop, scanner, string_counter) for f in vars(m).values()]
used = {f.__name__: f for f in kernels if is_jitted(f) and f.signatures}
print(json.dumps({
    name: [f.stats.cache_hits.total(), f.stats.cache_misses.total(), f.targetoptions["nogil"]]
    for name, f in used.items()
}))
"""

PROGRAM = """
from tokenmill.engines.kernels import kernel, subroutine

@subroutine
def twice(number):
    return 2 * number

@kernel
def odd(number):
    return twice(number) + 1

print([odd(2**40), odd.stats.cache_hits.total()])
"""

PACKAGE = {
    "__init__": "",
    "constants": "FACTOR = 2",
    "machine": """
from numba import types
from tokenmill.engines.kernels import instruction

@instruction
def combined(_, one, other):
    return types.int64(one, other), lambda context, builder, signature, given: builder.add(*given)
""",
    "shared": """
from tokenmill.engines.kernels import inlined
from mill.constants import FACTOR
from mill.machine import combined

@inlined
def scaled(number):
    return combined(FACTOR * number, 1)
""",
    "unused": "NUMBER = 1",
    "__main__": """
from tokenmill.engines.kernels import kernel
from mill import shared, unused
from mill.shared import scaled

@kernel
def by_name(number):
    return scaled(number)

@kernel
def by_module(number):
    return shared.scaled(number)

print([[run(10), run.stats.cache_hits.total()] for run in (by_name, by_module)])
""",
}


def python(*arguments, **env):
    env = {**os.environ, "PYTHONPATH": ROOT / "tests", **env}
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, env=env)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_a_second_process_loads_one_version_of_each_kernel_from_the_cache(tmp_path):
    tokenizers = json.dumps([{"vocab_size": 400}, {"vocab_size": 400, "lowercase": True}])
    python("-c", RUN, tmp_path / "first", tokenizers)
    used = python("-c", RUN, tmp_path / "second", tokenizers)
    assert {"_classify", "_scan", "_add", "_unpack", "_index", "_merge"} <= set(used)
    assert used == {name: [1, 0, True] for name in used}


def test_steps_that_run_no_kernel_do_not_import_numba(tmp_path):
    one_shard = RUN.replace("corpus", "corpus/hi.jsonl")  # A kernel adds up several shards.
    one_shard = one_shard.replace('"evaluate"', '"corpus": {"holdout": 0}, "evaluate"')
    python("-c", one_shard, tmp_path, json.dumps([{"kind": "word"}]))  # Its sketch has a kernel.
    loaded = [{"load": "test@1", "add_tokens": ["watermill"]}]
    assert python("-c", one_shard, tmp_path, json.dumps(loaded)) is None


@pytest.mark.parametrize("home_is_writable", [True, False])
def test_a_read_only_installation_uses_the_users_cache_or_none(tmp_path, home_is_writable):
    (program := tmp_path / "program.py").write_text(PROGRAM)
    # A file in place of a folder cannot be written to, even by root.
    (tmp_path / "__pycache__").touch()
    home = tmp_path / "home"
    home.mkdir() if home_is_writable else home.touch()
    env = {"HOME": home, "XDG_CACHE_HOME": home / ".cache", "NUMBA_CACHE_DIR": ""}
    assert python(program, **env) == [2**41 + 1, 0]
    assert python(program, **env) == [2**41 + 1, int(home_is_writable)]


def test_a_kernel_is_compiled_again_when_what_it_takes_from_another_file_changes(tmp_path):
    (package := tmp_path / "mill").mkdir()
    for name, source in PACKAGE.items():
        (package / f"{name}.py").write_text(source)

    def result_after(name, old, new):
        """Edit a file. Return what both kernels give, and whether they came from the cache."""
        path = package / f"{name}.py"
        path.write_text(path.read_text().replace(old, new))
        by_name, by_module = python("-B", "-m", "mill", PYTHONPATH=tmp_path, NUMBA_CACHE_DIR="")
        assert by_name == by_module
        return by_name

    assert result_after("unused", "1", "2") == [21, False]
    assert result_after("unused", "2", "3") == [21, True]
    assert result_after("shared", "number, 1", "number, 5") == [25, False]
    assert result_after("constants", "2", "3") == [35, False]
    assert result_after("machine", "builder.add", "builder.sub") == [25, False]
