"""llama.cpp for the tests: its programs, and its source for the converter."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from support import ROOT, absent


@pytest.fixture
def llama_programs(monkeypatch):
    """Puts llama.cpp's programs on PATH."""
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{ROOT / 'build/llama.cpp/bin'}")
    if not shutil.which("llama-tokenize"):
        absent("llama-tokenize is not on PATH")


@pytest.fixture
def llama_source(llama_programs):
    """The folder of llama.cpp's source."""
    folder = Path(os.environ.get("TOKENMILL_TEST_LLAMA_CPP", ROOT / "build/llama.cpp-source"))
    if not (folder / "convert_hf_to_gguf.py").is_file():
        absent(f"no source of llama.cpp at {folder}; set TOKENMILL_TEST_LLAMA_CPP")
    return folder


def llama_ids(file, text, *flags):
    command = ["llama-tokenize", "-m", file, "--stdin", "--ids", "--no-escape", *flags]
    ran = subprocess.run(command, input=text.encode(), capture_output=True, check=True)
    return json.loads(ran.stdout)


def llama_ids_of_each(file, lines, tokenizer, separator):
    """The ids of each line, from one run in which a special token stands between the lines."""
    found = [[]]
    for id_ in llama_ids(file, separator.join(lines), "--no-bos"):
        if id_ == tokenizer.token_to_id(separator):
            found.append([])
        else:
            found[-1].append(id_)
    return found


def share_of_same_ids(file, lines, tokenizer, separator="<|endoftext|>"):
    ours = tokenizer.encode_batch(lines, add_special_tokens=False)
    theirs = llama_ids_of_each(file, lines, tokenizer, separator)
    return sum(a.ids == b for a, b in zip(ours, theirs, strict=True)) / len(lines)


def completion(words):
    """Return what `llama-completion` prints.

    On a busy machine it may exit before its logging thread has written all of that, so it is run
    again until its output has the blank line that ends it.
    """
    for _ in range(10):
        ran = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, check=True)
        if ran.stdout.endswith(b"\n\n"):
            return ran.stdout.rstrip(b"\n").decode(errors="replace")
    pytest.fail(f"llama-completion's output was cut short each time: {ran.stdout!r}")
