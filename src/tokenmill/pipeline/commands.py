"""The work behind `train`, `encode` and `features`: some stages, and a copy of their output.

Each command turns its flags into a small recipe. It uses no Prefect, and makes no release.
"""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tokenmill.core.errors import InputError
from tokenmill.core.outputs import check_writable
from tokenmill.core.results import JobResult
from tokenmill.core.urls import is_url
from tokenmill.corpus.result import CorpusResult
from tokenmill.execution.pool import WorkerPool
from tokenmill.execution.runner import Runner
from tokenmill.execution.worker_options import choose_workers
from tokenmill.execution.workspace import Workspace, running_on
from tokenmill.features import folder as feature_folder
from tokenmill.features.result import FeaturesResult
from tokenmill.io.files import find_files
from tokenmill.pipeline.run import run_stages, start_first_steps, start_run
from tokenmill.recipe import EngineChoice, Recipe
from tokenmill.store import Store
from tokenmill.store.local import LocalBackend
from tokenmill.store.location import named_store
from tokenmill.tokenizer import output_folder as tokenizer_folder
from tokenmill.tokenizer.result import TokenizerResult
from tokenmill.tokenizer.stage import add_model_card
from tokenmill.tokens.merged import write_merged
from tokenmill.tokens.result import TokensResult


class CommandOptions(NamedTuple):
    store: str | None = None
    workers: WorkerPool | int | None = None
    engine: EngineChoice = "auto"
    cluster: str | None = None


@contextmanager
def start_command(recipe: Recipe, options: CommandOptions) -> Iterator[Workspace]:
    """Like `start_run`, but on a temporary store unless one is named."""
    with tempfile.TemporaryDirectory(prefix="tokenmill-") as folder:
        temporary = Store(LocalBackend(Path(folder).resolve(), temporary=True))
        store, pool = named_store(options.store) or temporary, options.workers
        store.prepare()
        workers = (
            pool if isinstance(pool, WorkerPool) else choose_workers(store, pool, options.cluster)
        )
        with running_on(Runner(store, workers)), start_run(recipe, engine=options.engine) as run:
            yield run


class EncodeResult(JobResult):
    corpus: CorpusResult
    tokens: TokensResult


def encode_to_npz(recipe: Recipe, out: Path | None, options: CommandOptions) -> EncodeResult:
    """Encode the recipe's sources, and merge the token shards into one npz."""
    out = out or _default_npz(recipe.sources[0].path[0], recipe.folder)
    check_writable(out, folder=False)
    if out.exists() and out.suffix != ".npz":
        raise InputError(f"{out}: exists, and is not an npz. Give --out a name that ends in .npz.")
    with start_command(recipe, options) as workspace:
        start_first_steps(workspace, recipe)
        results = run_stages(workspace, recipe)
        corpus, tokens = results["corpus"], results["tokens"]
        assert corpus and tokens  # noqa: PT018
        workspace.workers.close()  # This frees their memory for the merged file.
        tokenizer = results["tokenizer"].details.stored
        write_merged(workspace.store, tokens.details.tokens, tokenizer, out)
    paths = {"path": out.absolute(), "shards": {"train": [out.absolute()], "validation": []}}
    summary = workspace.runner.log.summary()
    return EncodeResult(**summary, corpus=corpus, tokens=tokens.model_copy(update=paths))


def _default_npz(pattern: str, folder: Path) -> Path:
    """Return <INPUT>_ids.npz. For a glob, INPUT is the folder that the glob starts in."""
    if is_url(pattern):
        raise InputError("A URL has no folder to write beside. Name the npz with --out.")
    first = find_files(pattern, folder)[0]
    path = Path(first.path.removesuffix(first.name) if first.listed else first.path)
    path = path.resolve() if path.name in ("", "..") else path
    return path.with_name(f"{path.name}_ids.npz")


class TrainResult(JobResult):
    corpus: CorpusResult | None
    tokenizer: TokenizerResult


def train_to_folder(recipe: Recipe, out: Path, options: CommandOptions) -> TrainResult:
    """Train the recipe's tokenizer, and copy it with its model card into `out`."""
    tokenizer_folder.check_target(out)
    with start_command(recipe, options) as workspace:
        results = run_stages(workspace, recipe)
        tokenizer = add_model_card(workspace, results["tokenizer"])
        tokenizer_folder.copy_tokenizer(workspace.store, tokenizer.details.stored, tokenizer, out)
    copied = tokenizer.model_copy(update={"path": out.absolute()})
    return TrainResult(**workspace.runner.log.summary(), corpus=results["corpus"], tokenizer=copied)


class FeaturesJobResult(JobResult):
    features: FeaturesResult


def features_to_folder(recipe: Recipe, out: Path, options: CommandOptions) -> FeaturesJobResult:
    """Build the recipe's features, and copy them with their tokenizer into `out`."""
    feature_folder.check_target(out)
    with start_command(recipe, options) as workspace:
        results = run_stages(workspace, recipe)
        add_model_card(workspace, results["tokenizer"])  # `stages.card` is a released JSON field.
        features = results["features"]
        assert features
        shards = feature_folder.copy_features(workspace.store, features.version, out)
    copied = features.model_copy(update={"path": out.absolute(), "shards": shards})
    return FeaturesJobResult(**workspace.runner.log.summary(), features=copied)
