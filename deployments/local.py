"""A run on this machine, with Prefect only where it has something to do or to show."""

from contextlib import suppress

from tokenmill.conclusion import conclude
from tokenmill.deployments.server_setting import server_is_set
from tokenmill.plan import Plan
from tokenmill.recipe import Stage
from tokenmill.result import RunResult
from tokenmill.runner import Lookup, NotBuiltError, Runner
from tokenmill.server_address import server_on
from tokenmill.walk import walk


def run_locally(plan: Plan, *, workers: int | None, force: list[Stage], prefect: bool) -> RunResult:
    context = plan.context
    if not prefect:
        with Runner(
            context.store, workers=workers, force=force, tasks=context.recipe.tasks
        ) as runner:
            return conclude(context, walk(plan, runner.build), runner)
    if not force and not server_is_set() and not server_on(context.store):
        with suppress(NotBuiltError), Lookup(context.store) as lookup:
            return conclude(context, walk(plan, lookup.build), lookup)

    from tokenmill.flows import pipeline
    from tokenmill.flows.starting import prepared

    with prepared(plan):
        return pipeline(
            context.recipe,
            store=str(context.store),
            force=force,
            workers=workers,
            engine=context.engine,
        )
