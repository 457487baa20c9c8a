"""What a run would build, and why."""

from collections.abc import Sequence
from typing import TypeVar

from pydantic import BaseModel

from tokenmill.core.parallel import parallel_map
from tokenmill.core.results import Lines, Result
from tokenmill.core.text import counted, some
from tokenmill.core.urls import scrubbed
from tokenmill.corpus.ingest import IngestStep
from tokenmill.corpus.origins import short
from tokenmill.execution.runner import NotBuiltError
from tokenmill.execution.steps import Step
from tokenmill.execution.workspace import Workspace
from tokenmill.io.remote.download import DownloadStep
from tokenmill.pipeline.checks import Plan
from tokenmill.pipeline.maintenance.changes import (
    FileChanges,
    changed_settings,
    fingerprints,
    released_files,
)
from tokenmill.pipeline.run import walk
from tokenmill.recipe.sources import labels_of
from tokenmill.store.records import Record
from tokenmill.store.releases import latest_release

T = TypeVar("T")

_SECTIONS = {
    "ingest": ("sources", "corpus"),
    "tokenizer": ("tokenizer",),
    "evaluate": ("evaluate",),
    "encode": ("encode",),
    "export": ("export",),
    "features": ("features",),
}
"""The main stages in order, and the parts of a recipe that each one heeds."""


class StageStatus(BaseModel):
    """The counts are None for a stage whose steps are known only once earlier ones are built."""

    to_build: int | None = 0
    cached: int | None = 0
    reasons: list[str] = []


class Status(Result):
    up_to_date: bool
    release: str | None
    """The last one."""
    stages: dict[str, StageStatus]
    warnings: list[str]

    def lines(self) -> Lines:
        state = "nothing to build" if self.up_to_date else "a run has work to do"
        yield "Status", f"{state}; the last release is {self.release or 'yet to be made'}"
        for name, stage in self.stages.items():
            if stage.to_build is None:
                yield name, "depends on the steps above"
            else:
                build = f"{counted(stage.to_build, 'step')} to build, " if stage.to_build else ""
                yield name, f"{build}{stage.cached} cached"
            yield from (("", f"  {reason}") for reason in stage.reasons)


def status(context: Workspace) -> Status:
    plan, survey = Plan(context), _Survey(context)
    try:
        walk(plan, survey.build)
    except NotBuiltError:
        survey.add_later_stages()
    return Status(
        up_to_date=not any(stage.to_build for stage in survey.stages.values()),
        release=str(survey.last) if survey.last else None,
        stages=survey.stages,
        warnings=context.warnings,
    )


class _Survey:
    """Walks as far as the store allows, and compares the missing steps with the last release's."""

    def __init__(self, context: Workspace) -> None:
        self._context, self._store = context, context.store
        self.last = latest_release(context.store, context.recipe.name)
        self.stages: dict[str, StageStatus] = {}

    def build(self, steps: Sequence[Step[T]]) -> list[T]:
        found = parallel_map(lambda step: step.find(self._store), steps)
        missing = [step for step, artifact in zip(steps, found, strict=True) if artifact is None]
        absent = {id(step) for step in missing}
        for step in steps:
            stage = self.stages.setdefault(step.stage, StageStatus())
            stage.to_build = (stage.to_build or 0) + (id(step) in absent)
            stage.cached = (stage.cached or 0) + (id(step) not in absent)
        if missing:
            reasons = self._reasons(steps, missing) if self.last else ["nothing is released yet"]
            self.stages[missing[0].stage].reasons = list(dict.fromkeys(reasons))
            raise NotBuiltError(missing[0].stage)
        pairs = zip(steps, filter(None, found), strict=True)
        return [step.open(self._store, artifact) for step, artifact in pairs]

    def add_later_stages(self) -> None:
        recipe = self._context.recipe
        now = {key: scrubbed(value) for key, value in recipe.model_dump(mode="json").items()}
        for stage, sections in _SECTIONS.items():
            if stage not in self.stages and now[sections[0]]:
                then = self.last.recipe if self.last else now
                pair = ({name: one.get(name) for name in sections} for one in (then, now))
                reasons = list(map(str, changed_settings(*pair)))
                self.stages[stage] = StageStatus(to_build=None, cached=None, reasons=reasons)

    def _reasons(self, steps: Sequence[Step[object]], missing: Sequence[Step[object]]) -> list[str]:
        keys = self.last.steps if self.last else {}
        records = parallel_map(self._store.read_record, (f"keys/{key}.json" for key in keys))
        earlier = list(filter(None, records))
        files = self._changed_files([step for step in steps if isinstance(step, IngestStep)])
        reasons, unexplained = list(files), []
        owns = parallel_map(
            lambda step: self._own_reasons(step, [e for e in earlier if e["kind"] == step.kind]),
            missing,
        )
        for step, own in zip(missing, owns, strict=True):
            reasons += own
            if not (own or files):
                unexplained.append(step.label or step.kind)
        new = "new or changed" if isinstance(missing[0], DownloadStep) else "its input changed"
        return reasons + [f"{new}: {some(unexplained, 5)}"] * bool(unexplained)

    def _own_reasons(self, step: Step[object], earlier: list[Record]) -> list[str]:
        if record := self._store.read_record(f"keys/{step.key}.json"):
            if self._store.artifact(record["version"]):
                return ["it was built by an engine that has since been found wrong"]
            return [f"damaged or missing: {self._store.address(record['version'])}"]
        if not earlier:
            return []
        if (version := earlier[0]["code_version"]) != step.code_version:
            return [f"the {step.kind} code changed, from version {version} to {step.code_version}"]
        same_input = [one for one in earlier if not changed_settings(one["inputs"], step.inputs())]
        options = (
            changed_settings(one["settings"], step.settings()) for one in same_input or earlier
        )
        fewest = min(options, key=len)
        reasons = [str(change) for change in fewest]
        inputs = step.inputs()
        if isinstance(inputs, dict) and not same_input and "tokenizer" in inputs:
            known = {str(one["inputs"].get("tokenizer")) for one in earlier}
            reasons += ["the tokenizer changed"] * (str(inputs["tokenizer"]) not in known)
        return reasons

    def _changed_files(self, steps: Sequence[IngestStep]) -> list[str]:
        if not (self.last and steps and steps[0].stage == "ingest" and steps[0].head is None):
            return []
        if self._store.artifact(self.last.origins) is None:
            return []
        before = dict(zip(self.last.labels, released_files(self._store, self.last), strict=True))
        labels, reasons = labels_of(self._context.recipe.sources), []
        for source in sorted({step.source for step in steps}):
            parts = (part for step in steps if step.source == source for part in step.parts)
            now = fingerprints((part.name, short(part.sha256)) for part in parts)
            changes = FileChanges.between(before.get(labels[source], {}), now)
            reasons += [f"{labels[source]}: {sentence}" for sentence in changes.sentences()]
        return reasons
