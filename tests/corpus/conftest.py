import itertools
import json

import pyarrow as pa
import pytest

from support import in_process
from tokenmill import build_corpus
from tokenmill.corpus.stage import record_corpus


@pytest.fixture
def corpus_of(tmp_path):
    """`corpus_of(*sources, **corpus settings)` builds a corpus, whose documents are `.texts`."""

    class Built:
        def __init__(self, *sources, store="store", **settings):
            recipe = {"sources": sources, "corpus": settings, "tokenizer": {}, "folder": tmp_path}
            with in_process(recipe, tmp_path / f".{store}") as (run, checked):
                corpus = build_corpus(checked.sources, **dict(checked.corpus))
                self.run = record_corpus(run, checked.name, corpus)
            self.result, self.warnings = self.run.corpus, self.run.warnings
            self.built = {stage: counts.built for stage, counts in self.run.stages.items()}

        @property
        def texts(self):
            return list(self.run.dataset()["text"])

    return Built


@pytest.fixture(scope="session")
def real_texts(data):
    """`real_texts("corpus/hi")` gives that file's documents, and `"hin_Deva"` FLORES's lines."""

    def read(name):
        if "/" not in name:
            return (data / "flores200" / f"{name}.txt").read_text().splitlines()
        lines = pa.input_stream(data / f"{name}.jsonl.zst", "zstd").read().splitlines()
        return [json.loads(line)["text"] for line in lines]

    return read


@pytest.fixture
def texts_in(tmp_path, corpus_of):
    """`texts_in(name, content, **source fields)` writes a file and gives its documents."""
    folders = (tmp_path / f"case-{n}" for n in itertools.count())

    def read(name, content, **fields):
        (folder := next(folders)).mkdir()
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return corpus_of({"path": folder / name, **fields}).texts

    return read


@pytest.fixture(scope="session")
def udhr(data):
    """The rows of the Universal Declaration of Human Rights, by a code such as `hin_Deva`."""
    rows = {}
    for line in pa.input_stream(data / "udhr.jsonl.zst", "zstd").read().splitlines():
        row = json.loads(line)
        rows.setdefault(row["language"], []).append(row["text"])
    return rows
