"""A workspace is where a stage runs: its store, its workers and the folder of its paths."""

import errno
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Protocol, TypedDict, TypeVar

from pydantic import BeforeValidator, PrivateAttr

from tokenmill.core.errors import InputError, TokenmillError
from tokenmill.core.progress import current_progress
from tokenmill.core.results import Result
from tokenmill.core.stages import STAGES
from tokenmill.execution.attempts import ErrorTypes
from tokenmill.execution.run_log import RunLog
from tokenmill.execution.runner import Runner
from tokenmill.execution.steps import Done, Step
from tokenmill.execution.worker_options import choose_workers
from tokenmill.execution.workers import Workers
from tokenmill.recipe import EngineChoice, Recipe, Stage
from tokenmill.recipe.parser import recipe_from_arguments, validate
from tokenmill.recipe.section import Section, Text, listed
from tokenmill.recipe.tasks import TaskSettings
from tokenmill.store import Store, find_store

T = TypeVar("T")
R = TypeVar("R", bound="StageResult")

_BAD_PATH = (errno.ENAMETOOLONG, errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP)


class SharedOptions(TypedDict, total=False):
    """Where and how steps run. None of these changes a version."""

    store: str | os.PathLike[str] | None
    """Unset: that of the inputs, else TOKENMILL_STORE, else .tokenmill in `folder`."""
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
    names = ["all"] * force if isinstance(force, bool) else listed(force)
    if isinstance(names, Collection) and "all" in names:
        return [*STAGES, *(name for name in names if name != "all")]
    return names


class _CheckedOptions(Section):
    """The options that a recipe has no key for."""

    store: Text | None = None
    parent_name: Text | None = None
    force: Annotated[tuple[Stage, ...], BeforeValidator(_stage_names)] = ()
    engine: EngineChoice = "auto"
    workers: int | None = None
    cluster: str | None = None


class Build(Protocol):
    """Builds steps in parallel, and returns their results."""

    def __call__(self, steps: Sequence[Step[T]], /) -> list[T]: ...


class Provenance(NamedTuple):
    store: Store
    folder: Path
    name: str | None
    logs: tuple[RunLog, ...]
    """Those of all the stages that led to the result. The last is its own."""


class StageResult(Result):
    """What a stage function returns. Its fields are for people, and later stages use the rest."""

    version: str
    _provenance: Provenance | None = PrivateAttr(None)
    _details: Any = PrivateAttr(None)

    @property
    def provenance(self) -> Provenance:
        if self._provenance is None:
            raise InputError(
                f"This {type(self).__name__} was not returned by a stage, so it has no store. "
                "Call its stage again: nothing that is cached is rebuilt."
            )
        return self._provenance

    @property
    def warnings(self) -> list[str]:
        return list(self._provenance.logs[-1].warnings) if self._provenance else []

    @property
    def cached(self) -> bool:
        """Whether its stage found all of its steps in the store."""
        return not any(step.built for step in self.provenance.logs[-1].steps.values())


@dataclass
class Workspace:
    runner: Runner
    folder: Path = field(default_factory=Path.cwd)
    name: str | None = None
    parent_name: str | None = None
    force: Collection[str] = ()
    engine: EngineChoice = "auto"
    upstream: tuple[RunLog, ...] = ()
    log: RunLog = field(default_factory=RunLog)

    @property
    def store(self) -> Store:
        return self.runner.store

    @property
    def workers(self) -> Workers:
        return self.runner.workers

    @property
    def options(self) -> Any:
        """The `RunOptions` that make another stage function run in the same place."""
        return RunOptions(
            store=str(self.store),
            folder=self.folder,
            name=self.name,
            parent_name=self.parent_name,
            force=self.force,
            engine=self.engine,
        )

    def build(self, steps: Sequence[Step[T]]) -> list[T]:
        """Build the steps that are not cached, and return all their results in order.

        Bad input stops further steps from starting. Any other error lets the rest finish first.
        """
        results = []
        for result in self._run(steps, stop_on=InputError):
            if isinstance(result, Exception):
                raise result
            results.append(result)
        return results

    def try_each(self, steps: Sequence[Step[T]]) -> list[T | Exception]:
        """Like `build`, but every step is tried, and one that fails returns its error."""
        return self._run(steps, stop_on=())

    def warn(self, *warnings: str) -> None:
        for log in (self.log, self.runner.log):
            log.warnings |= dict.fromkeys(warnings)

    def once(self, key: object, compute: Callable[[], T]) -> T:
        """Compute a value once in a run, and repeat its warnings on each use.

        A recipe's inputs are checked before any work. This saves listing them again in their stage.
        """
        if key not in self.runner.memo:
            outer, self.log.warnings = self.log.warnings, {}
            try:
                self.runner.memo[key] = compute(), list(self.log.warnings)
            finally:
                self.log.warnings = outer
        value: T = self.runner.memo[key][0]
        self.warn(*self.runner.memo[key][1])
        return value

    def require_name(self, setting: str) -> str:
        """Return the release name, for a setting that compares with the last release."""
        if self.name is None:
            raise InputError(
                f"{setting}: compares with the last release, and no name says which. Pass the "
                'name that you give to publish_release, as in name="hi-en".'
            )
        return self.name

    def include(self, result: StageResult) -> None:
        """Count the steps and warnings of a stage that this one called as its own."""
        self.log = RunLog.merged(self.log, *result.provenance.logs)

    def finish(self, result: R, details: object) -> R:
        """Attach to a stage's result what later stages need of it."""
        result._provenance = Provenance(
            self.store, self.folder, self.name, (*self.upstream, self.log)
        )
        result._details = details
        return result

    def _run(self, steps: Sequence[Step[T]], stop_on: ErrorTypes) -> list[T | Exception]:
        results: list[T | Exception] = []
        for step, result in zip(steps, self.runner.run(steps, self.force, stop_on), strict=True):
            if isinstance(result, Done):
                self.log.add(step, result)
                results.append(step.open(self.store, result.artifact))
            elif result is not None:
                results.append(result)
        return results


current_runner: ContextVar[Runner | None] = ContextVar("runner", default=None)
"""The runner of the enclosing run. Stages on the same store share its workers."""


@contextmanager
def running_on(runner: Runner) -> Iterator[None]:
    """Have the stages in the block use this runner, and close it at the end."""
    token = current_runner.set(runner)
    try:
        with runner:
            yield
    finally:
        current_runner.reset(token)


@contextmanager
def open_workspace(
    function: str, options: Mapping[str, object], *inputs: object
) -> Iterator[Workspace]:
    """Check a stage function's options, and yield its workspace.

    The store and the name default to those of `inputs`, the results of earlier stages.
    """
    upstream = [result.provenance for result in inputs if isinstance(result, StageResult)]
    given = {key: value for key, value in options.items() if value is not None}
    if unknown := sorted(given.keys() - RunOptions.__annotations__):
        known = ", ".join(RunOptions.__annotations__)
        raise InputError(f'{function}: unknown argument "{unknown[0]}". The options are {known}.')
    shared = {key: given.pop(key) for key in ("name", "folder", "tasks") if key in given}
    recipe = recipe_from_arguments(function, **shared)
    checked = validate(_CheckedOptions, given, lambda _: function)
    names = [recipe.name if "name" in shared else None, *(source.name for source in upstream)]
    with _os_errors_explained(), ExitStack() as stack:
        store = _choose_store(function, checked.store, recipe.folder, upstream)
        runner = current_runner.get()
        if runner is None or str(runner.store) != str(store):
            workers = choose_workers(store, checked.workers, checked.cluster)
            store.prepare()
            stack.enter_context(running_on(runner := Runner(store, workers, recipe.tasks)))
        logs = {id(log): log for source in upstream for log in source.logs}
        yield Workspace(
            runner,
            recipe.folder,
            next(filter(None, names), None),
            checked.parent_name,
            checked.force,
            checked.engine,
            tuple(logs.values()),
        )


@contextmanager
def stage_workspace(
    function: str, options: Mapping[str, object], *inputs: object
) -> Iterator[Workspace]:
    """Like `open_workspace`. If the call is no part of a larger run, it shows its own warnings."""
    enclosing = current_runner.get()
    with open_workspace(function, options, *inputs) as workspace:
        yield workspace
    if workspace.runner is not enclosing:
        for warning in workspace.runner.log.warnings:
            current_progress().warn(warning)


def check_arguments(
    function: str, key: str, section: type[Section], arguments: Mapping[str, Any], **more: object
) -> Recipe:
    """Check a stage function's `locals()` as the section `key` of a recipe, and return that recipe.

    An unknown keyword is checked as a key of the section, so the error suggests the nearest one.
    """
    fields = {name: arguments[name] for name in section.model_fields if arguments[name] is not None}
    unknown = {k: v for k, v in arguments["options"].items() if k not in RunOptions.__annotations__}
    return recipe_from_arguments(function, **{key: fields | unknown}, **more)


def expect_result(function: str, argument: str, value: object, kind: type[R], expected: str) -> R:
    """Return the argument if it is a result of that kind, else raise InputError."""
    if not isinstance(value, kind):
        raise InputError(
            f"{function}: {argument} has the type {type(value).__name__}. Pass {expected}."
        )
    return value


def _choose_store(
    function: str, location: str | None, folder: Path, upstream: Sequence[Provenance]
) -> Store:
    known = [source.store for source in upstream]
    if runner := current_runner.get():
        known.append(runner.store)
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
