import shutil

import pytest
from typer.testing import CliRunner

from support import Ran, example_texts, run_here, write_jsonl, write_recipe
from tokenmill.cli import app


class Project:
    """A recipe over a folder of text files and a JSON Lines file, with its store beside it."""

    def __init__(self, folder, tokenizer):
        self.folder, self.store = folder, folder / ".tokenmill"
        (folder / "notes").mkdir()
        for n, text in enumerate(example_texts()[24:]):
            (folder / "notes" / f"{n:02}.txt").write_text(text)
        write_jsonl(folder / "news.jsonl", example_texts()[:24])
        shutil.copytree(tokenizer, folder / "tok")
        self.sections = {
            "sources": ["news.jsonl", "notes"],
            "corpus": {"holdout": 0.2},
            "tokenizer": {"load": "tok"},
            "evaluate": False,
        }
        self.edit()

    def edit(self, **sections):
        self.sections |= sections
        self.recipe = write_recipe(self.folder / "r.yaml", **self.sections)

    def run(self, force=(), **sections):
        self.edit(**sections)
        return run_here(self.recipe, self.store, force=force)

    def grow(self):
        count = len(list((self.folder / "notes").iterdir()))
        (self.folder / "notes" / f"{count:02}.txt").write_text(f"Zebras {count} " * 200)
        return self.run()

    def ask(self, *arguments):
        done = CliRunner().invoke(app, [*map(str, arguments), "--store", str(self.store)])
        return Ran(done.exit_code, done.stdout, done.stderr)


@pytest.fixture
def project(tmp_path, small_bpe):
    return Project(tmp_path, small_bpe)
