"""The work behind `encode`. It imports only its own stages, since a small job is mostly imports."""

from collections.abc import Sequence
from concurrent.futures import Future
from contextvars import copy_context
from functools import partial
from pathlib import Path

from tokenmill.core.errors import InputError
from tokenmill.core.output_folder import OutputFolder
from tokenmill.core.outputs import check_writable
from tokenmill.core.results import JobResult
from tokenmill.core.urls import is_url
from tokenmill.corpus.sources import SourceReader
from tokenmill.corpus.stage import CorpusResult, build_corpus, download_sources
from tokenmill.execution.run import Run
from tokenmill.execution.steps import Step
from tokenmill.execution.work_queue import in_daemon_thread
from tokenmill.execution.worker_options import Threads
from tokenmill.execution.workspace import CommandOptions, start_command
from tokenmill.io.files import find_files
from tokenmill.io.locations import locate_sources
from tokenmill.recipe import Recipe
from tokenmill.tokenizer.stage import load_steps, train_tokenizer
from tokenmill.tokens.stage import TokensResult, encode_corpus, write_merged
from tokenmill.tokens.steps import DocumentFraming


class EncodeResult(JobResult):
    """What `tokenmill encode` gives."""

    corpus: CorpusResult
    tokens: TokensResult


def encode_to_npz(
    recipe: Recipe, out: Path | None, options: CommandOptions, *, streamed: bool
) -> EncodeResult:
    """Encode the recipe's source into one npz: as a stream, or by steps that the store keeps."""
    out = out or _default_npz(recipe.sources[0].path[0], recipe.folder)
    check_writable(out, folder=False)
    OutputFolder(out.parent, out.name).check([out.name, f"{out.name}.json"])
    with start_command(recipe, options) as run:
        corpus, tokens = (_stream if streamed else _build_and_merge)(run, recipe, out)
    return EncodeResult(**run.runner.log.summary(), corpus=corpus, tokens=tokens)


def _stream(run: Run, recipe: Recipe, out: Path) -> tuple[CorpusResult, TokensResult]:
    from tokenmill.tokens.stream import stream_to_npz

    assert recipe.encode
    load_steps(run, recipe.tokenizer)  # Mistakes are found in the same order as with a store.
    reader = SourceReader(run, locate_sources(run, recipe.sources), recipe.corpus)
    tokenizer = train_tokenizer(run, None, recipe.tokenizer).details.stored
    small = isinstance(run.workers, Threads) and run.workers.is_small
    return stream_to_npz(run, reader, tokenizer, recipe.encode, out, small=small)


def _build_and_merge(run: Run, recipe: Recipe, out: Path) -> tuple[CorpusResult, TokensResult]:
    assert recipe.encode
    # Local files are ingested while the tokenizer loads. The stages then find both done.
    loading = _build_in_background(run, load_steps(run, recipe.tokenizer))
    reader = SourceReader(run, locate_sources(run, recipe.sources), recipe.corpus)
    ingesting = _build_in_background(run, reader.first_steps)
    loading.result()
    tokenizer = train_tokenizer(run, None, recipe.tokenizer)
    DocumentFraming.of(tokenizer.details.stored, recipe.encode)  # It fails before any download.
    ingesting.result()
    corpus = build_corpus(run, download_sources(run, recipe.sources), recipe.corpus)
    tokens = encode_corpus(run, corpus, tokenizer, recipe.encode)
    run.workers.close()  # This frees their memory for the merged file.
    write_merged(run.store, tokens.details.tokens, tokenizer.details.stored, out)
    paths = {"path": out.absolute(), "shards": {"train": [out.absolute()], "validation": []}}
    return corpus, tokens.model_copy(update=paths)


def _build_in_background(run: Run, steps: Sequence[Step[object]]) -> Future[object]:
    return in_daemon_thread(partial(copy_context().run, run.build, steps))


def _default_npz(pattern: str, folder: Path) -> Path:
    """Return <INPUT>_ids.npz. For a glob, INPUT is the folder that the glob starts in."""
    if is_url(pattern):
        raise InputError("A URL has no folder to write beside. Name the npz with --out.")
    first = find_files(pattern, folder)[0]
    path = Path(first.path.removesuffix(first.name) if first.listed else first.path)
    path = path.resolve() if path.name in ("", "..") else path
    return path.with_name(f"{path.name}_ids.npz")
