"""The record of what a run, or one stage of it, has done."""

import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tokenmill.core.results import Counts
from tokenmill.execution.steps import Done, Step


class StepId(NamedTuple):
    """A step that is requested twice in one run has one id, and so counts once."""

    stage: str
    label: str
    key: str

    @classmethod
    def of(cls, step: Step[object]) -> "StepId":
        return cls(step.stage, step.label, step.key)


class StepRecord(NamedTuple):
    version: str
    built: bool


@dataclass
class RunLog:
    steps: dict[StepId, StepRecord] = field(default_factory=dict)
    warnings: dict[str, None] = field(default_factory=dict)
    """An ordered set."""
    started: float = field(default_factory=time.time)

    def add(self, step: Step[object], done: Done) -> None:
        self.steps[StepId.of(step)] = StepRecord(done.artifact.version, done.built)

    @classmethod
    def merged(cls, *logs: "RunLog") -> "RunLog":
        """Return one log for several. A step counts as built if any of them built it."""
        merged = cls(started=min(log.started for log in logs))
        for log in logs:
            merged.warnings |= log.warnings
            for step, record in log.steps.items():
                if record.built or step not in merged.steps:
                    merged.steps[step] = record
        return merged

    @property
    def counts(self) -> dict[str, Counts]:
        """The steps built and cached, by stage."""
        counts = {stage: Counts() for stage in dict.fromkeys(step.stage for step in self.steps)}
        for step, record in self.steps.items():
            if record.built:
                counts[step.stage].built += 1
            else:
                counts[step.stage].cached += 1
        return counts

    @property
    def versions(self) -> dict[str, str]:
        """The version that each step gave, by its key."""
        return {step.key: record.version for step, record in self.steps.items()}

    def summary(self) -> dict[str, Any]:
        """Return the fields of a `JobResult`."""
        built = sum(record.built for record in self.steps.values())
        steps = Counts(built=built, cached=len(self.steps) - built)
        return {"steps": steps, "stages": self.counts, "warnings": list(self.warnings)}
