"""Flows that find a Prefect server for themselves when they are called."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, ParamSpec, TypeVar
from urllib.parse import urlsplit

from prefect import Flow
from prefect.runtime import flow_run
from prefect.settings import get_current_settings
from tokenmill.flows.temporary_server import temporary_server

from tokenmill.errors import TokenmillError
from tokenmill.recipe import Recipe
from tokenmill.urls import scrubbed

P = ParamSpec("P")
R = TypeVar("R")


class ServedFlow(Flow[P, R]):
    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """What the server records of a run's parameters. A recipe's URLs may hold secrets."""
        return {k: scrubbed(v) for k, v in super().serialize_parameters(parameters).items()}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        url = get_current_settings().api.url
        if not url:
            with temporary_server():
                return super().__call__(*args, **kwargs)
        try:
            return super().__call__(*args, **kwargs)
        except RuntimeError as error:
            if "Failed to reach API" not in str(error):
                raise
            raise TokenmillError(
                f"Prefect's server at {urlsplit(url).netloc.rpartition('@')[2]} does not answer. "
                "Start it, unset PREFECT_API_URL, or run with --no-prefect."
            ) from error


def served_flow(function: Callable[P, R]) -> Flow[P, R]:
    return ServedFlow(
        function,
        flow_run_name=_run_name,
        description=(function.__doc__ or "").partition("\n")[0],
        persist_result=False,
    )


def _run_name() -> str:
    recipe = flow_run.parameters.get("recipe") or flow_run.parameters["tokenizer"]
    return recipe.name if isinstance(recipe, Recipe) else Path(str(recipe)).stem
