"""A run on this machine, with Prefect only where it has something to do or to show."""

from contextlib import ExitStack, nullcontext, suppress

from tokenmill.conclusion import conclude
from tokenmill.context import Context
from tokenmill.deployments.server_setting import server_is_set
from tokenmill.flows.booting import booting_ahead
from tokenmill.plan import Plan
from tokenmill.recipe import Stage
from tokenmill.result import RunResult
from tokenmill.runner import Lookup, NotBuiltError, Runner
from tokenmill.server_address import server_on
from tokenmill.walk import walk


def run_locally(
    context: Context, force: list[Stage], workers: int | None, cluster: str | None, *, prefect: bool
) -> RunResult:
    """`force`, `workers` and `cluster` are already in the context, and only for Prefect to show."""
    with Runner.of(context) as runner, ExitStack() as stack:
        plan = Plan(context)
        needs_server = prefect and not server_is_set() and not server_on(context.store)
        if needs_server and not force:
            with suppress(NotBuiltError), Lookup(context.store) as lookup:
                return conclude(context, walk(plan, lookup.build), lookup)
        runner.begin(plan.first_steps)  # They run while Prefect is imported, and its server boots.
        if not prefect:
            return conclude(context, walk(plan, runner.build), runner)

        stack.enter_context(booting_ahead() if needs_server else nullcontext())
        from tokenmill.flows.main_job import pipeline
        from tokenmill.flows.starting import prepared

        with prepared(plan, runner):
            return pipeline(
                context.recipe,
                store=str(context.store),
                force=force,
                workers=workers,
                engine=context.engine,
                cluster=cluster,
            )
