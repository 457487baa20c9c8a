"""The recipe's `tasks`: how often each stage's steps are tried, and for how long."""

from collections.abc import Mapping
from typing import Literal

from pydantic import Field

from tokenmill.recipe.section import Section

TaskGroup = Literal[
    "default",
    "download",
    "ingest",
    "concat",
    "tokenizer",
    "evaluate",
    "encode",
    "export",
    "features",
]

_GROUPS = {
    "sets": "ingest",
    "dedup": "concat",
    "like": "tokenizer",
    "count": "tokenizer",
    "compare": "tokenizer",
    "card": "tokenizer",
    "overlap": "evaluate",
    "report": "evaluate",
    "index": "encode",
}
_LONGEST_PAUSE = 600


class TaskSettings(Section):
    retries: int = Field(default=3, ge=0, le=50)
    """Further attempts after a fault that may pass. Bad input is never retried."""
    backoff: float = Field(default=1, ge=0)
    """Seconds before the first retry. Each pause is four times the last, up to ten minutes."""
    timeout: float | None = Field(default=None, gt=0, le=10**8)
    """Seconds after which one attempt at one step is stopped."""

    @property
    def pauses(self) -> list[float]:
        longest = max(self.backoff, _LONGEST_PAUSE)
        return [min(self.backoff * 4**n, longest) for n in range(self.retries)]


def settings_for(stage: str, tasks: Mapping[TaskGroup, TaskSettings]) -> TaskSettings:
    """The stage's own settings, over the recipe's default ones."""
    given = {str(group): one.model_dump(exclude_unset=True) for group, one in tasks.items()}
    return TaskSettings(**given.get("default", {}) | given.get(_GROUPS.get(stage, stage), {}))
