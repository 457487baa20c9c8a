"""Build a recipe's corpus alone."""

from typing import TYPE_CHECKING, Literal

from tokenmill.core.errors import InputError
from tokenmill.core.results import Work
from tokenmill.corpus.dataset import corpus_record, open_corpus
from tokenmill.corpus.result import CorpusResult
from tokenmill.corpus.stage import CorpusStage
from tokenmill.execution.runner import Runner
from tokenmill.execution.workspace import Build, Workspace

if TYPE_CHECKING:
    from datasets import Dataset


class CorpusRun(Work):
    name: str
    store: str
    corpus: CorpusResult

    def dataset(self, split: Literal["train", "validation"] | None = None) -> "Dataset":
        """The same as `tokenmill.open_corpus(self.name, split, self.store)`."""
        return open_corpus(self.name, split, self.store)


def build_corpus(context: Workspace, runner: Runner, build: Build) -> CorpusRun:
    """It makes no release, so NAME@latest keeps its tokenizer and its tokens."""
    store, name = context.store, context.recipe.name
    store.prepare()
    corpus = CorpusStage(context).build(build)
    if corpus is None:
        raise InputError(f"{name}: has no sources, so it has no corpus. Add them to the recipe.")
    record = {
        "corpus": corpus.version,
        "origins": corpus.record_origins(store).version,
        "labels": [[read.label, read.source.language] for read in corpus.sources],
    }
    store.write_record(corpus_record(name), record)
    work = runner.work(context.warnings)
    return CorpusRun(**work, name=name, store=str(store), corpus=corpus.result())
