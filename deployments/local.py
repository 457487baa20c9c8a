"""A run on this machine, with Prefect only where it has something to do or to show."""

from contextlib import ExitStack, nullcontext, suppress

from tokenmill.execution.runner import Lookup, NotBuiltError, Runner
from tokenmill.execution.workspace import Workspace
from tokenmill.orchestration.server import booting_ahead
from tokenmill.orchestration.server_address import server_is_set, server_on
from tokenmill.pipeline.checks import Plan
from tokenmill.pipeline.release import RunResult, conclude
from tokenmill.pipeline.run import walk
from tokenmill.recipe import Stage


def run_locally(
    context: Workspace,
    force: list[Stage],
    workers: int | None,
    cluster: str | None,
    *,
    prefect: bool,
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
        from tokenmill.orchestration.starting import prepared

        with prepared(plan, runner):
            return pipeline(
                context.recipe,
                store=str(context.store),
                force=force,
                workers=workers,
                engine=context.engine,
                cluster=cluster,
            )
