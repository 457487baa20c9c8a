"""`tokenmill run` and `sweep`: a run on this machine, with Prefect only where it is of use."""

import gc
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from typing import Any, TypeVar, cast

from tokenmill.core.errors import SweepError
from tokenmill.execution.run import Run
from tokenmill.execution.runner import NotBuiltError
from tokenmill.orchestration.server import temporary_process
from tokenmill.orchestration.server_address import server_is_set, server_on
from tokenmill.pipeline.release import RunResult
from tokenmill.pipeline.run import check_inputs, run_and_release, start_run
from tokenmill.pipeline.sweep import SweepResult, run_sweep
from tokenmill.pipeline.variations import Vary, check_grid, sizes_around
from tokenmill.recipe import ModelSettings, Recipe

R = TypeVar("R")


def run_locally(recipe: Recipe, *, prefect: bool, **options: Any) -> RunResult:
    """Build a recipe and release it. `options` are the parameters of the flow `pipeline`."""

    def plain(run: Run) -> RunResult:
        return run_and_release(run, recipe)

    with start_run(recipe, **options) as run:
        if not prefect:
            return plain(run)
        check_inputs(run, recipe)  # A mistake is reported before any server is waited for.
        return _as_flow(run, plain, "pipeline", recipe=recipe, **options)


def sweep_locally(
    recipe: Recipe,
    kinds: list[str],
    sizes: list[int],
    new_tokens: Sequence[int] = (),
    vary: Vary = (),
    *,
    prefect: bool,
    model: ModelSettings | None = None,
    **options: Any,
) -> SweepResult:
    """Run a sweep. `options` are the other parameters of the flow `sweep`."""

    def plain(run: Run) -> SweepResult:
        return run_sweep(run, recipe, kinds, sizes, new_tokens, vary, model)

    if model and model.given() and not (kinds or sizes or new_tokens or vary):
        _, sizes, new_tokens, _ = sizes_around(recipe.tokenizer)
    check_grid(recipe, kinds, sizes, new_tokens, vary)
    grid = {"kinds": kinds, "vocab_sizes": sizes, "new_tokens": list(new_tokens), "vary": vary}
    grid |= dict(model or {})
    with start_run(recipe, **options) as run:
        if not prefect:
            return plain(run)
        try:
            return _as_flow(run, plain, "sweep", recipe=recipe, **grid, **options)
        except SweepError as error:  # The command lists the failures, as it does with no flow.
            return cast(SweepResult, error.result)


def _as_flow(run: Run, plain: Callable[[Run], R], flow: str, /, **parameters: Any) -> R:
    """Call a flow, which joins the run. No server is started if `plain` finds everything cached."""
    needs_server = not server_is_set() and not server_on(run.store)
    if needs_server and not run.force:
        with suppress(NotBuiltError):
            return plain(run.looking_up())
    with temporary_process({}) if needs_server else nullcontext() as booting:
        from tokenmill import flows  # The server boots while this imports Prefect.

        gc.freeze()  # Going through Prefect's objects at exit would take most of a second.
        parameters["store"] = str(run.store)
        return cast(R, getattr(flows, flow).call_on(booting, **parameters))
