import subprocess
import sys

import numpy as np
import pytest

from tokenmill.engines.machine_code import standalone

PROGRAM = """
import sys
import numpy as np
from tokenmill.engines.machine_code import standalone

@standalone
def twice(number):
    return 2 * number

@standalone
def corner(rows, more):
    return twice(rows[len(rows) - 1, 1]) + more

print(corner(np.array([[1, 2], [3, 2**40]]), -1), "numba" in sys.modules)
"""


def test_a_kernel_is_compiled_once_and_again_only_if_its_file_or_its_cache_changes(tmp_path):
    def run():
        done = subprocess.run([sys.executable, program], capture_output=True, text=True, env=env)
        return done.stdout.split() or done.stderr

    (program := tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "__pycache__").touch()  # As unwritable as a shared installation is.
    env = {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    assert run() == [str(2**41 - 1), "True"]
    assert run() == [str(2**41 - 1), "False"]
    [cached] = (tmp_path / "cache/tokenmill").iterdir()
    cached.write_bytes(cached.read_bytes()[:-9])
    assert run() == [str(2**41 - 1), "True"]
    program.write_text(PROGRAM.replace("2 * number", "4 * number"))
    assert run() == [str(2**42 - 1), "True"]


@standalone
def checked(numbers):
    if numbers[0] < 0:
        raise ValueError
    return numbers[0]


def test_a_kernel_that_needs_numbas_runtime_still_runs():
    assert checked(np.array([7])) == 7
    with pytest.raises(TypeError, match="contiguous"):
        checked(np.arange(4)[::2])
