"""From a flow's flat parameters to a plan and a runner."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

from prefect.context import FlowRunContext

from tokenmill.core.progress import current_progress
from tokenmill.execution.runner import Runner
from tokenmill.execution.worker_options import choose_workers
from tokenmill.execution.workspace import Workspace
from tokenmill.pipeline.checks import Plan
from tokenmill.recipe import EngineChoice, Recipe
from tokenmill.store import find_store

_prepared: ContextVar[tuple[Plan, Runner] | None] = ContextVar("prepared", default=None)


class Parameters(NamedTuple):
    """Those that every flow of a recipe takes."""

    recipe: str | Path | Recipe
    store: str | Path | None
    force: Collection[str] | None
    workers: int | None
    cluster: str | None
    engine: EngineChoice = "auto"

    def context(self, overrides: Mapping[str, object] | None = None) -> Workspace:
        read = self.recipe if isinstance(self.recipe, Recipe) else Recipe.from_file(self.recipe)
        read = read.with_overrides({k: v for k, v in (overrides or {}).items() if v is not None})
        store = find_store(self.store, read.folder)
        workers = choose_workers(store, self.workers, self.cluster)
        return Workspace(read, store, self.engine, self.force or (), workers=workers)


@contextmanager
def prepared(plan: Plan, runner: Runner) -> Iterator[None]:
    """Lets a flow take over from its caller, who has listed the files and set the workers going."""
    token = _prepared.set((plan, runner))
    try:
        yield
    finally:
        _prepared.reset(token)


@contextmanager
def started(given: Parameters, overrides: Mapping[str, object]) -> Iterator[tuple[Plan, Runner]]:
    ready = _prepared.get()
    context = ready[0].context if ready else given.context(overrides)
    with ready[1] if ready else Runner.of(context) as runner:
        runner.progress = current_progress()
        plan = ready[0] if ready else Plan(context)
        if (flow := FlowRunContext.get()) and flow.flow_run and flow.flow_run.auto_scheduled:
            context.warn(*dangers_of_scheduling(context.recipe))
        yield plan, runner


def dangers_of_scheduling(recipe: Recipe) -> list[str]:
    if recipe.tokenizer.load or recipe.tokenizer.freeze:
        return []
    return [
        f"{recipe.name} trains its tokenizer on a schedule, so new data will change every id and "
        "all shards will be encoded again. Set tokenizer.freeze: true to keep the ids."
    ]
