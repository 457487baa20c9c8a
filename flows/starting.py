"""From a flow's flat parameters to a plan and a runner."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from prefect.context import FlowRunContext

from tokenmill.context import Context
from tokenmill.plan import Plan
from tokenmill.recipe import EngineChoice, Recipe
from tokenmill.runner import Runner
from tokenmill.store import find_store

_prepared: ContextVar[Plan | None] = ContextVar("plan", default=None)


@contextmanager
def prepared(plan: Plan) -> Iterator[None]:
    """Lets a flow take the plan that its caller has made, instead of listing every file again."""
    token = _prepared.set(plan)
    try:
        yield
    finally:
        _prepared.reset(token)


def start(
    recipe: str | Path | Recipe,
    store: str | Path | None,
    overrides: Mapping[str, object],
    force: Collection[str],
    workers: int | None,
    engine: EngineChoice,
) -> tuple[Plan, Runner]:
    plan = _prepared.get() or Plan(context_of(recipe, store, overrides, force, engine))
    if (flow := FlowRunContext.get()) and flow.flow_run and flow.flow_run.auto_scheduled:
        plan.context.warn(*dangers_of_scheduling(plan.context.recipe))
    return plan, Runner(
        plan.context.store, workers=workers, force=force, tasks=plan.context.recipe.tasks
    )


def context_of(
    recipe: str | Path | Recipe,
    store: str | Path | None,
    overrides: Mapping[str, object],
    force: Collection[str],
    engine: EngineChoice,
) -> Context:
    read = recipe if isinstance(recipe, Recipe) else Recipe.from_file(recipe)
    read = read.with_overrides({k: v for k, v in overrides.items() if v is not None})
    return Context(read, find_store(store, read.folder), engine, force)


def dangers_of_scheduling(recipe: Recipe) -> list[str]:
    if recipe.tokenizer.load or recipe.tokenizer.freeze:
        return []
    return [
        f"{recipe.name} trains its tokenizer on a schedule, so new data will change every id and "
        "all shards will be encoded again. Set tokenizer.freeze: true to keep the ids."
    ]
