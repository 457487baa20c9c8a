"""What a run and its worker say to each other. These are pickled over pipes, and never stored."""

from dataclasses import dataclass

from tokenmill.errors import TokenmillError
from tokenmill.steps import Step
from tokenmill.store import Store


@dataclass(frozen=True)
class Order:
    step: Step[object]
    store: Store
    force: bool
    alone: bool
    """No other step runs beside it, so it may use a thread for each worker."""
    quiet: bool = False
    """It is one of a large group, whose log need not say where each step ran."""


@dataclass(frozen=True)
class Advanced:
    size: int


@dataclass(frozen=True)
class Failed:
    error: TokenmillError
    traceback: str
