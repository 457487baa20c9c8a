"""What every stage of one run is given."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, TypeVar

from tokenmill.execution.pool import WorkerPool
from tokenmill.execution.steps import Step
from tokenmill.execution.workers import Workers
from tokenmill.recipe import EngineChoice, Recipe
from tokenmill.store import Store

T = TypeVar("T")


class Build(Protocol):
    """Does steps side by side, as Prefect tasks or without Prefect, and gives their results."""

    def __call__(self, steps: Sequence[Step[T]], /) -> list[T]: ...


@dataclass
class Workspace:
    recipe: Recipe
    store: Store
    engine: EngineChoice = "auto"
    force: Collection[str] = ()
    releases: Store | None = None
    """Where a release such as hi-en@3 is looked up, if not in `store`."""
    workers: Workers = field(default_factory=WorkerPool)
    """`Runner.of` takes them over, and closes them."""
    started: float = field(default_factory=time.monotonic)
    warnings: list[str] = field(default_factory=list)

    @property
    def folder(self) -> Path:
        """Where relative paths start."""
        return self.recipe.folder

    def warn(self, *warnings: str) -> None:
        """Each is said once, though a walk that only looks may come before the one that builds."""
        self.warnings += [one for one in dict.fromkeys(warnings) if one not in self.warnings]
