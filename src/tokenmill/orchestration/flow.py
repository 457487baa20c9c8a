"""`@served`, which makes a flow find or start a Prefect server, and what else the flows share."""

import copy
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, chdir, contextmanager, nullcontext, suppress
from datetime import datetime
from functools import wraps
from inspect import signature, unwrap
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, Unpack, cast
from uuid import UUID

from httpx import HTTPStatusError
from prefect import Flow, get_client, get_run_logger
from prefect.client.orchestration import SyncPrefectClient
from prefect.context import FlowRunContext, SyncClientContext
from prefect.exceptions import CancelledRun, ObjectNotFound, Pause
from prefect.results import ResultStore
from prefect.runtime import flow_run
from prefect.settings import get_current_settings
from prefect.states import Cancelled, Completed

from tokenmill.core.errors import InputError, StoppedError, TokenmillError
from tokenmill.core.progress import current_progress
from tokenmill.core.results import JobResult
from tokenmill.core.urls import redact_urls, user_path
from tokenmill.execution.run import Run
from tokenmill.execution.workspace import SharedOptions
from tokenmill.orchestration.artifacts import outcome_of
from tokenmill.orchestration.connection import (
    host_of,
    server_error,
    server_errors_explained,
    signed_in,
    temporary_server,
    using_server,
)
from tokenmill.orchestration.leftovers import close_crashed_run, exit_with_serve
from tokenmill.orchestration.monitor import is_cancelled, says_deleted
from tokenmill.orchestration.server import ServerProcess
from tokenmill.orchestration.server_address import server_on
from tokenmill.orchestration.task_runs import tracking
from tokenmill.orchestration.watchdog import Watchdog
from tokenmill.pipeline.run import start_run
from tokenmill.recipe import Recipe
from tokenmill.store import Store
from tokenmill.store.location import find_store, named_store
from tokenmill.store.releases import REFERENCE, find_release, numbers

P = ParamSpec("P")
R = TypeVar("R")

_OVERRIDES = ("kind", "vocab_size", "max_seq_length")


def served(flow: Flow[P, R]) -> "ServedFlow[P, R]":
    """Make a flow find or start a server when it is called, and go on if that server is lost.

    The state of each of its runs then says what the run gave.
    """
    exit_with_serve()  # A run's process gets here before Prefect marks the run as Running.
    result: ServedFlow[P, R] = ServedFlow.__new__(ServedFlow)
    vars(result).update(vars(flow))
    result.fn = _reporting(flow.fn)
    result.description = (flow.description or "").partition("\n")[0]
    result.on_crashed(close_crashed_run)
    return result


@contextmanager
def start_flow_run(
    recipe: Recipe, topic: str | None = None, **options: Unpack[SharedOptions]
) -> Iterator[Run]:
    """Yield the run of a recipe, which the tasks in the block join.

    Args:
        topic: What follows the recipe's name in the keys of the run's artifacts. A flow has keys of
            its own, so that the history of a key compares like with like.
    """
    topic = f"{recipe.name}-{topic}" if topic else recipe.name
    with start_run(recipe, **options) as started, tracking(started, topic) as run:
        yield run


def run_name() -> str:
    """Return the name of the current flow run: its recipe or tokenizer, and what it overrides."""
    given = flow_run.parameters
    recipe = _recipe_in(given)
    name = recipe.name if recipe else short_name(given.get("recipe") or given.get("tokenizer"))
    with suppress(TokenmillError):  # The run itself fails with this.
        if name.endswith("@latest") and (store := named_store(given.get("store"))):
            name = str(find_release(store, name))
    return " ".join([name, *(f"{key}={given[key]}" for key in _OVERRIDES if given.get(key))])


def short_name(reference: object) -> str:
    """Return a release such as hi-en@3 as it is, and of a path or a Hub id only its last part."""
    text = str(reference or "")
    return text if REFERENCE.fullmatch(text) else Path(text).stem


def pinned(references: Sequence[str], store: Store | None, folder: Path) -> list[str]:
    """In a deployment's run, turn each NAME@latest into NAME@N, which its results then show."""
    context = FlowRunContext.get()
    if not (context and context.flow_run and context.flow_run.deployment_id and store):
        return list(references)

    def pin(reference: str) -> str:
        match = REFERENCE.fullmatch(reference)
        if not match or match["number"] != "latest" or os.path.lexists(folder / reference):
            return reference
        if not numbers(store, name := match["name"]):
            raise InputError(
                f"{reference}: {name} has no release in {store} yet. Run the deployment "
                f"pipeline/{name} first, or name another tokenizer."
            )
        release = str(find_release(store, reference))
        get_run_logger().info("%s is %s", reference, release)
        return release

    return list(map(pin, references))


class ServedFlow(Flow[P, R]):
    """A flow that finds or starts its own server. `@served` makes one from a plain flow."""

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """Return the parameters that the server records, without the secrets in URLs."""
        return {k: redact_urls(v) for k, v in super().serialize_parameters(parameters).items()}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.call_on(None, *args, **kwargs)

    def call_on(self, booting: ServerProcess | None, /, *args: Any, **kwargs: Any) -> Any:
        """Call the flow. If it needs a temporary server, it takes the one that is booting."""
        given = dict(zip(signature(self.fn).parameters, args, strict=False)) | kwargs
        advice = "Start it, unset PREFECT_API_URL, or run with --no-prefect."
        watchdog = Watchdog()
        with (
            _server_for(given, watchdog, booting),
            server_errors_explained(url := get_current_settings().api.url or "", advice),
        ):
            if SyncClientContext.get():  # In the user's own flow, Prefect's rules hold.
                return self._run_as_flow(args, kwargs)
            with watchdog.watching():
                result = self._run_despite_server(watchdog, url, args, kwargs)
        if watchdog.history_is_lost:
            warning = (
                f"Prefect's server at {host_of(url)} stopped answering, so its history of this run "
                "is incomplete, and may still say Running. The results in the store are complete."
            )
            current_progress().warn(warning)
            if isinstance(result, JobResult):
                result.warnings.append(warning)
        return result

    def _run_as_flow(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        try:
            return super().__call__(*args, **kwargs)
        except CancelledRun as error:
            raise TokenmillError(
                "The run was cancelled on Prefect's server. The next one continues from there."
            ) from error

    def _run_despite_server(
        self, watchdog: Watchdog, url: str, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        """Return or raise what the flow's function did, even if the server cannot be told."""
        outcomes: list[Future[Any]] = []
        recording = copy.copy(self)
        recording.fn = _reporting(unwrap(self.fn), outcomes, watchdog)
        try:
            return recording._run_as_flow(args, kwargs)
        except Exception as error:
            cause = server_error(error, url)
            if cause is None or kwargs.get("return_state"):
                raise
            if says_deleted(cause):
                raise TokenmillError(
                    "The run was deleted on Prefect's server. The next one continues from there."
                ) from error
            if watchdog.interrupted:
                raise KeyboardInterrupt from None
            refused = isinstance(cause, HTTPStatusError) and cause.response.is_client_error
            if not outcomes and (refused or not watchdog.has_answered):
                raise
        watchdog.history_is_lost = True
        if outcomes:
            return outcomes[-1].result(0)
        # The server was lost before the flow run could start, so its tasks run without one.
        client, results = get_client(sync_client=True), ResultStore()
        with (
            self.task_runner.duplicate() as threads,
            FlowRunContext(client=client, task_runner=threads, result_store=results),
        ):
            return self.fn(*args, **kwargs)


def _server_for(
    parameters: dict[str, Any], watchdog: Watchdog, booting: ServerProcess | None
) -> AbstractContextManager[object]:
    """Use the server that is set, else one that is up on the store, else a temporary one."""
    if get_current_settings().api.url:
        return signed_in()
    recipe, location = _recipe_in(parameters), parameters.get("store")
    store = find_store(location, recipe.folder) if recipe else named_store(location)
    if address := store and server_on(store):
        current_progress().say(f"Reporting to the Prefect server at {address.url}")
        return using_server(address)
    return temporary_server(watchdog.is_down, booting)


def _reporting(
    function: Callable[P, R],
    outcomes: list[Future[Any]] | None = None,
    watchdog: Watchdog | None = None,
) -> Callable[P, R]:
    """Wrap a flow's function, so that it ends its run in a state that says what happened.

    Args:
        outcomes: Gets what the function returned or raised, at each attempt.
        watchdog: Is told if the user interrupts the function.
    """

    @wraps(function)
    def report(*args: P.args, **kwargs: P.kwargs) -> R:
        context = FlowRunContext.get()
        # As `flow.fn` in the user's own flow, it does not decide the state of the run.
        if not (context and context.flow and unwrap(context.flow.fn) is function):
            _refuse_code(context, [*args, *kwargs.values()])
            return function(*args, **kwargs)
        outcome = Future[R]()
        if outcomes is not None:
            outcomes.append(outcome)
        try:
            result = _call_as_deployed(context, function, args, kwargs)
        except Exception as error:
            outcome.set_exception(error)
            if isinstance(error, StoppedError):
                _log_outcome(context, "cancelled")
                return cast(R, Cancelled(message="Its workers were stopped."))
            _log_outcome(context, f"failed: {error}")
            raise
        except Pause:
            _log_outcome(context, "paused")
            raise
        except BaseException:
            if watchdog:
                watchdog.interrupted = True
            raise
        outcome.set_result(result)
        get_run_logger().info("%s", message := outcome_of(result))
        _log_outcome(context, message)
        if is_cancelled():  # The server lets a run that is Cancelling end only as Cancelled.
            return cast(R, Cancelled(message=f"Cancelled at its end: {message}"))
        return cast(R, Completed(message=message, data=result))

    return report


def _call_as_deployed(
    context: FlowRunContext,
    function: Callable[..., R],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> R:
    """Call a flow's function. A deployment's run works in the folder of its recipe."""
    if not (deployment := context.flow_run and context.flow_run.deployment_id):
        return function(*args, **kwargs)
    call = signature(function).bind(*args, **kwargs)
    _refuse_code(context, call.arguments.values())
    with _in_recipe_folder(deployment, call.arguments):
        return function(*call.args, **call.kwargs)


def _refuse_code(context: FlowRunContext | None, parameters: Iterable[object]) -> None:
    """Raise InputError if a deployment's parameters would choose the code that it runs."""
    is_deployed = context and context.flow_run and context.flow_run.deployment_id
    if is_deployed and any(isinstance(one, Recipe) and one.has_functions for one in parameters):
        raise InputError(
            "recipe: a filter with a function runs code, so it cannot be given in a form or as a "
            "deployment's parameter. Put the recipe in a file, and give that file's path."
        )


def _log_outcome(context: FlowRunContext, outcome: str) -> None:
    """Print one line for each run of a deployment, in the log of `serve` or of the worker."""
    if context.flow and context.flow_run and context.flow_run.deployment_id:
        line = f"{datetime.now():%F %T} {context.flow.name}/{context.flow_run.name}: {outcome}"
        print("".join(c if c.isprintable() else " " for c in line), file=sys.stderr, flush=True)


def _recipe_in(parameters: dict[str, Any]) -> Recipe | None:
    recipe = parameters.get("recipe")
    if isinstance(recipe, str | Path):
        with suppress(InputError):  # The run itself fails with this, where the UI shows it.
            return Recipe.from_file(recipe)
    return recipe if isinstance(recipe, Recipe) else None


@contextmanager
def _in_recipe_folder(deployment: UUID, arguments: MutableMapping[str, Any]) -> Iterator[None]:
    """Work in the folder of the run's recipe, and make the argument `recipe` absolute.

    A deployment's run has a process of its own. A worker starts it in a temporary folder.
    """
    recipe = arguments.get("recipe")
    if recipe is None or (isinstance(recipe, str | Path) and not user_path(recipe).is_absolute()):
        with get_client(sync_client=True) as client:
            deployed = _deployed_recipe(client, deployment)
        if recipe is not None:
            arguments["recipe"] = (deployed.parent if deployed else Path.cwd()) / recipe
        recipe = arguments.get("recipe", deployed)
    folder = recipe and _folder_of(recipe)
    with chdir(folder) if folder and folder.is_dir() else nullcontext():
        yield


def _deployed_recipe(client: SyncPrefectClient, deployment: UUID) -> Path | None:
    """Return the recipe that was deployed. `parity` takes none, so it has that of `pipeline`."""
    own = client.read_deployment(deployment)
    parameters = own.parameters
    if "recipe" not in parameters:
        with suppress(ObjectNotFound):
            parameters = client.read_deployment_by_name(f"pipeline/{own.name}").parameters
    path = parameters.get("recipe")
    return Path(path) if isinstance(path, str) and Path(path).is_absolute() else None


def _folder_of(recipe: Recipe | str | Path) -> Path:
    if isinstance(recipe, Recipe):
        return recipe.folder
    with suppress(InputError):  # A run that needs the recipe fails with this itself.
        return Recipe.from_file(recipe).folder
    return user_path(recipe).parent
