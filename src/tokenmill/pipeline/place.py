"""Where a single job runs, and its recipe."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tokenmill.execution.pool import WorkerPool
from tokenmill.execution.runner import Runner
from tokenmill.execution.worker_options import choose_workers
from tokenmill.execution.workers import Workers
from tokenmill.execution.workspace import Workspace
from tokenmill.recipe import EngineChoice, Recipe
from tokenmill.recipe.parser import checked
from tokenmill.store import Store
from tokenmill.store.local import LocalBackend
from tokenmill.store.location import named_store, nearest_store
from tokenmill.store.releases import REFERENCE


@dataclass(frozen=True)
class Place:
    """With no store named, a job gets a temporary one."""

    store: str | None = None
    workers: WorkerPool | int | None = None
    cluster: str | None = None

    @contextmanager
    def working_on(
        self, recipe: Recipe, engine: EngineChoice = "auto"
    ) -> Iterator[tuple[Workspace, Runner]]:
        rivals = recipe.evaluate.compare if recipe.evaluate else ()
        names = [
            name for name in (*dict(recipe.tokenizer).values(), *rivals) if isinstance(name, str)
        ]
        wanted = [name for name in names if REFERENCE.fullmatch(name) and not Path(name).exists()]
        releases = nearest_store(self.store, wanted[0]) if wanted else None
        with tempfile.TemporaryDirectory(prefix="tokenmill-") as folder:
            store = named_store(self.store) or Store(
                LocalBackend(Path(folder).resolve(), temporary=True)
            )
            store.prepare()
            workers: Workers = (
                self.workers
                if isinstance(self.workers, WorkerPool)
                else choose_workers(store, self.workers, self.cluster)
            )
            context = Workspace(recipe, store, engine, releases=releases, workers=workers)
            with Runner.of(context) as runner:
                yield context, runner


def recipe_from_flags(sections: Mapping[str, object]) -> Recipe:
    fields = {"name": "tokenizer", "evaluate": False, "encode": False, **sections}
    return checked(fields, lambda _: "command line")
