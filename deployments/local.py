"""A run on this machine, with Prefect only where it has something to do or to show."""

from contextlib import suppress

from tokenmill.deployments.server_setting import server_is_set

from tokenmill.conclusion import conclude
from tokenmill.plan import Plan
from tokenmill.recipe import Stage
from tokenmill.result import RunResult
from tokenmill.runner import Runner
from tokenmill.walk import Lookup, NotBuiltError, walk


def run_locally(plan: Plan, *, workers: int | None, force: list[Stage], prefect: bool) -> RunResult:
    if not prefect:
        with Runner(plan.store, workers=workers, force=force) as runner:
            return conclude(plan, walk(plan, runner), runner.counts)
    if not force and not server_is_set():
        with suppress(NotBuiltError), Lookup(plan.store) as lookup:
            return conclude(plan, walk(plan, lookup), lookup.counts)

    from tokenmill.flows import pipeline
    from tokenmill.flows.starting import prepared

    with prepared(plan):
        return pipeline(
            plan.recipe, store=str(plan.store), force=force, workers=workers, engine=plan.engine
        )
