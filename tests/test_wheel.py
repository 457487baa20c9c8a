"""The package as a user installs it."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile

import psutil
import pytest

from support import EXAMPLES, ROOT, wait_for

HOMES = {
    "src/tokenmill": "tokenmill",
    **{n: f"tokenmill/{n}" for n in ("flows", "tasks", "deployments")},
}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    copy = tmp_path_factory.mktemp("source")
    for folder in HOMES:
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, copy)
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation"]
    subprocess.run(build, cwd=copy, check=True, capture_output=True)
    return next((copy / "dist").glob("*.whl"))


def test_the_wheel_holds_every_source_file(wheel):
    expected = {
        f"{home}/{path.relative_to(ROOT / folder)}"
        for folder, home in HOMES.items()
        for path in (ROOT / folder).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    with zipfile.ZipFile(wheel) as archive:
        assert expected - set(archive.namelist()) == set()


def test_the_installed_wheel_runs_the_flow_on_a_temporary_server_and_leaves_no_process(
    wheel, tmp_path
):
    venv.create(tmp_path / "env", with_pip=True)
    python = tmp_path / "env" / "bin" / "python"
    install = [python, "-m", "pip", "install", "--no-deps", "--no-index", "--quiet", wheel]
    subprocess.run(install, check=True)
    # The dependencies are borrowed as a plain folder, so the checkout's own import hook is not run.
    [packages] = (tmp_path / "env").glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    work = shutil.copytree(EXAMPLES, tmp_path / "work", ignore=shutil.ignore_patterns(".*"))
    where = [python, "-c", "import tokenmill; print(tokenmill.__file__)"]
    assert subprocess.check_output(where, cwd=work, text=True).startswith(str(packages))

    arguments = [python.with_name("tokenmill"), "run", "hi-en.yaml", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    run = psutil.Popen(arguments, cwd=work, env=os.environ, text=True, **pipes)
    wait_for(lambda: run.poll() is not None or len(run.children()) > 1, 300)
    children = run.children()
    out, err = run.communicate()

    assert run.returncode == 0, err
    assert "Starting a temporary Prefect server" in err
    assert "Error" not in err
    assert json.loads(out)["release"] == "demo@1"
    assert not any(child.is_running() for child in children)
