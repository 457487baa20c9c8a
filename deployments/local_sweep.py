"""A sweep on this machine, with Prefect only where it has something to do or to show."""

from contextlib import nullcontext, suppress
from typing import cast

from tokenmill.execution.runner import Lookup, NotBuiltError, Runner
from tokenmill.orchestration.server import booting_ahead
from tokenmill.orchestration.server_address import server_is_set, server_on
from tokenmill.pipeline.sweep import Sweep, TryEach
from tokenmill.pipeline.sweep_result import SweepResult


def sweep_locally(
    plan: Sweep, workers: int | None, cluster: str | None, *, prefect: bool
) -> SweepResult:
    store = plan.context.store
    needs_server = prefect and not server_is_set() and not server_on(store)
    with Runner.of(plan.context) as runner:
        if not prefect:
            return plan.walk(runner)
        if needs_server:
            with suppress(NotBuiltError), Lookup(store) as lookup:
                return plan.walk(lookup, cast(TryEach, lookup.build))

    with booting_ahead() if needs_server else nullcontext():
        from tokenmill.flows.sweeping import sweep

        kinds = plan.kinds
        return sweep(plan.context.recipe, kinds, plan.sizes, str(store), workers, cluster)
