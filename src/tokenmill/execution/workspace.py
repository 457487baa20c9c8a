"""The options that say where a run works, such as its store and its workers, and how it starts."""

import errno
import os
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated, NamedTuple, TypedDict

from pydantic import BeforeValidator

from tokenmill.core.errors import InputError, TokenmillError
from tokenmill.core.stages import forced_groups
from tokenmill.execution.pool import WorkerPool
from tokenmill.execution.run import Provenance, Run, StageResult, current_run, running
from tokenmill.execution.runner import RunLog, Runner
from tokenmill.execution.worker_options import choose_workers
from tokenmill.recipe import EngineChoice, Recipe, Stage
from tokenmill.recipe.recipe import check_key
from tokenmill.recipe.section import Section, Text, listed, validate
from tokenmill.recipe.tasks import TaskSettings
from tokenmill.store import Store
from tokenmill.store.local import LocalBackend
from tokenmill.store.location import find_store, named_store

_BAD_PATH = (errno.ENAMETOOLONG, errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP)


class SharedOptions(TypedDict, total=False):
    """Where and how steps run. None of these changes a version."""

    store: str | os.PathLike[str] | None
    """The store. Unset: that of the inputs, else TOKENMILL_STORE, else .tokenmill in `folder`."""
    folder: str | os.PathLike[str] | None
    """Where relative paths start. Unset: the working folder."""
    parent_name: str | None
    """Another name whose frozen tokenizer is preferred."""
    force: bool | str | Collection[str] | None
    """The stages to build again even if they are cached. True: all that this call runs."""
    engine: EngineChoice
    workers: int | None
    cluster: str | None
    tasks: Mapping[str, TaskSettings | Mapping[str, float]] | None
    """Retries and time-outs, as in a recipe."""


class RunOptions(SharedOptions, total=False):
    """The keyword arguments that every stage function takes beside its settings."""

    name: str | None
    """The name of the releases that `freeze`, `max_shrink` and `max_loss` compare with."""


def _stage_names(force: object) -> object:
    return (["all"] if force else []) if isinstance(force, bool) else listed(force)


class _CheckedOptions(Section):
    """The options that a recipe has no key for."""

    store: Text | None = None
    parent_name: Text | None = None
    force: Annotated[tuple[Stage, ...], BeforeValidator(_stage_names)] = ()
    engine: EngineChoice = "auto"
    workers: int | None = None
    cluster: str | None = None


@contextmanager
def open_run(function: str, options: Mapping[str, object], *inputs: object) -> Iterator[Run]:
    """Check a function's options, and yield its run: the enclosing one on that store, or a new one.

    The store and the name default to those of `inputs`, the results of earlier stages. A new run
    of one stage leaves its workers for the next stage.
    """
    upstream = [result.provenance for result in inputs if isinstance(result, StageResult)]
    given = {key: value for key, value in options.items() if value is not None}
    if unknown := sorted(given.keys() - RunOptions.__annotations__):
        known = ", ".join(RunOptions.__annotations__)
        raise InputError(f'{function}: unknown argument "{unknown[0]}". The options are {known}.')
    of_recipe = given.keys() & {"name", "folder", "tasks"}
    shared = {key: check_key(function, key, given.pop(key)) for key in sorted(of_recipe)}
    checked = validate(_CheckedOptions, given, lambda _: function)
    values = {**dict(checked), "force": forced_groups(checked.force), **shared}
    own = {
        key: values[key]
        for key in ("folder", "name", "parent_name", "force", "engine")
        if key in given or key in shared
    }
    if "name" not in own and (name := next(filter(None, (s.name for s in upstream)), None)):
        own["name"] = name
    with _os_errors_explained():
        store = _choose_store(function, checked.store, shared.get("folder", Path.cwd()), upstream)
        if (enclosing := current_run.get()) and str(enclosing.store) == str(store):
            yield replace(enclosing, log=RunLog(), **own)
            return
        workers = choose_workers(store, checked.workers, checked.cluster, shared=function != "run")
        store.prepare()
        with (
            Runner(store, workers, shared.get("tasks")) as runner,
            running(Run(runner, **own)) as run,
        ):
            yield run


class CommandOptions(NamedTuple):
    """Where a one-off command, such as `encode`, runs its stages."""

    store: str | None = None
    workers: WorkerPool | int | None = None
    engine: EngineChoice = "auto"
    cluster: str | None = None


@contextmanager
def start_command(recipe: Recipe, options: CommandOptions) -> Iterator[Run]:
    """Yield the run of a command. It has a temporary store, unless one is named."""
    with tempfile.TemporaryDirectory(prefix="tokenmill-", ignore_cleanup_errors=True) as folder:
        temporary = Store(LocalBackend(Path(folder).resolve(), temporary=True))
        store, pool = named_store(options.store) or temporary, options.workers
        store.prepare()
        workers = (
            pool if isinstance(pool, WorkerPool) else choose_workers(store, pool, options.cluster)
        )
        place = recipe.folder, recipe.name, recipe.parent_name
        runner = Runner(store, workers)
        with runner, running(Run(runner, *place, engine=options.engine)) as run:
            yield run


def _choose_store(
    function: str, location: str | None, folder: Path, upstream: Sequence[Provenance]
) -> Store:
    known = [source.store for source in upstream]
    if enclosing := current_run.get():
        known.append(enclosing.store)
    store = next((store for store in known if location in (None, str(store))), None)
    store = store or find_store(location, folder)
    for source in upstream:
        if str(source.store) != str(store):
            raise InputError(
                f"{function}: one input is in the store {source.store}, and this call uses "
                f"{store}. Use one store for all the stages."
            )
    return store


@contextmanager
def _os_errors_explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        path = f"{str(error.filename)[:200]}: " if error.filename else ""
        cause = f"{path}{error.strerror or error}"
        if error.errno in _BAD_PATH:
            raise InputError(f"{cause}. Check the path and its permissions.") from error
        raise TokenmillError(f"{cause}. Check the space and the permissions there.") from error
