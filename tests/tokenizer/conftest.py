from pathlib import Path

import pytest

from support import EXAMPLES, run_here, write_jsonl


@pytest.fixture
def run_with(tmp_path):
    """`run_with(**tokenizer)` runs a recipe on the demo's text, or on `texts`."""

    def run(texts=None, *, store="store", encode=False, **tokenizer):
        path = EXAMPLES / "corpus" if texts is None else write_jsonl(tmp_path / "t.jsonl", texts)
        recipe = {
            "folder": tmp_path,
            "sources": [{"path": path}],
            "corpus": {"holdout": 0},
            "tokenizer": tokenizer,
            "evaluate": False,
            "encode": encode,
        }
        return run_here(recipe, tmp_path / store)

    return run


@pytest.fixture(scope="session")
def auto():
    """The tokenizer of a result or a folder, as a user loads it."""
    from transformers import AutoTokenizer

    return lambda of: AutoTokenizer.from_pretrained(
        of if isinstance(of, Path) else of.tokenizer.path
    )


@pytest.fixture(scope="session")
def flores(data):
    """Every fiftieth line of each language."""
    files = sorted((data / "flores200").glob("*.txt"))
    return [line for file in files for line in file.read_text().split("\n")[:-1:50]]
