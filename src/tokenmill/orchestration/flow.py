"""Flows that find a Prefect server for themselves when they are called, and report to its UI."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import datetime
from functools import wraps
from inspect import signature
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

from prefect import Flow
from prefect.context import FlowRunContext
from prefect.exceptions import CancelledRun
from prefect.runtime import flow_run
from prefect.settings import get_current_settings
from prefect.states import Cancelled

from tokenmill.core.errors import InputError, TokenmillError
from tokenmill.core.progress import current_progress, reporting_to
from tokenmill.core.urls import scrubbed
from tokenmill.orchestration.connection import faults_explained, talking_to, temporary_server
from tokenmill.orchestration.monitor import RunWatch
from tokenmill.orchestration.server_address import auth_string, server_on
from tokenmill.pipeline.release import RunResult
from tokenmill.recipe import Recipe
from tokenmill.store.location import find_store, named_store

P = ParamSpec("P")
R = TypeVar("R")

_OVERRIDES = ("kind", "vocab_size", "max_seq_length")


class ServedFlow(Flow[P, R]):
    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """What the server records of a run's parameters. A recipe's URLs may hold secrets."""
        return {k: scrubbed(v) for k, v in super().serialize_parameters(parameters).items()}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        given = dict(zip(signature(self.fn).parameters, args, strict=False)) | kwargs
        way_out = "Start it, unset PREFECT_API_URL, or run with --no-prefect."
        with _server_for(given), faults_explained(get_current_settings().api.url or "", way_out):
            try:
                return super().__call__(*args, **kwargs)
            except CancelledRun as error:
                raise TokenmillError(
                    "The run was cancelled on Prefect's server. The next one goes on from there."
                ) from error


def served_flow(function: Callable[P, R]) -> Flow[P, R]:
    return ServedFlow(
        _watched(function),
        flow_run_name=_run_name,
        description=(function.__doc__ or "").partition("\n")[0],
        persist_result=False,
    )


def _server_for(parameters: dict[str, Any]) -> AbstractContextManager[object]:
    """The server that is set, else one that is up on the store, else a temporary one."""
    if get_current_settings().api.url:
        return nullcontext()
    recipe, location = _recipe_in(parameters), parameters.get("store")
    store = find_store(location, recipe.folder) if recipe else named_store(location)
    if address := store and server_on(store):
        current_progress().say(f"Reporting to the Prefect server at {address.url}")
        return talking_to(address, auth_string())
    return temporary_server()


def _watched(function: Callable[P, R]) -> Callable[P, R]:
    @wraps(function)
    def watched(*args: P.args, **kwargs: P.kwargs) -> R:
        context = FlowRunContext.get()
        if context is None or (run := context.flow_run) is None:
            return function(*args, **kwargs)
        watch = RunWatch(current_progress(), run, cast(Any, context.client))
        try:
            with watch, reporting_to(watch):
                result = function(*args, **kwargs)
        except Exception as error:
            if watch.cancelled:
                return cast(R, Cancelled(message="Its workers were stopped."))
            _tell_operator(context, f"failed: {error}")
            raise
        if isinstance(result, RunResult):
            state = "new" if result.new_release else "unchanged"
            _tell_operator(context, f"{result.release} ({state}), {result.steps.built} built")
        else:
            _tell_operator(context, "done")
        return result

    return watched


def _tell_operator(context: FlowRunContext, outcome: str) -> None:
    """One line for each run of a deployment, in the log of `serve` or of the worker."""
    if context.flow and context.flow_run and context.flow_run.deployment_id:
        line = f"{datetime.now():%F %T} {context.flow.name}/{context.flow_run.name}: {outcome}"
        print("".join(c if c.isprintable() else " " for c in line), file=sys.stderr, flush=True)


def _recipe_in(parameters: dict[str, Any]) -> Recipe | None:
    recipe = parameters.get("recipe")
    if isinstance(recipe, str | Path):
        with suppress(InputError):  # The run itself fails with this, where the UI shows it.
            return Recipe.from_file(recipe)
    return recipe if isinstance(recipe, Recipe) else None


def _run_name() -> str:
    given = flow_run.parameters
    recipe = _recipe_in(given)
    name = recipe.name if recipe else Path(str(given.get("recipe") or given["tokenizer"])).stem
    return " ".join([name, *(f"{key}={given[key]}" for key in _OVERRIDES if given.get(key))])
