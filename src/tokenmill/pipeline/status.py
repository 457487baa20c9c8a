"""What a run would build, and why."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress

from pydantic import BaseModel

from tokenmill.core.errors import InputError, TokenmillError, TransientError
from tokenmill.core.network import parallel_map
from tokenmill.core.results import Lines, Result
from tokenmill.core.text import counted, some
from tokenmill.core.urls import redact_urls
from tokenmill.corpus.ingest import IngestStep
from tokenmill.corpus.origins import short_hash
from tokenmill.execution.runner import Lookup, NotBuiltError
from tokenmill.execution.steps import Step
from tokenmill.io.remote.files import DownloadStep
from tokenmill.pipeline.changes import FileChanges, changed_settings, fingerprints, released_files
from tokenmill.pipeline.release import add_card_and_report
from tokenmill.pipeline.run import run_stages, start_run
from tokenmill.recipe import Recipe
from tokenmill.recipe.sources import labels_of
from tokenmill.store import Store
from tokenmill.store.records import Record
from tokenmill.store.releases import all_releases

_SECTIONS = {
    "ingest": ("sources", "corpus"),
    "tokenizer": ("tokenizer",),
    "evaluate": ("evaluate",),
    "encode": ("encode",),
    "export": ("export", "mix"),
    "features": ("features",),
}
"""The recipe's sections that are compared for a stage, while earlier ones are still to be built."""


class StageStatus(BaseModel):
    """The state of one group of steps. Its counts are None until the earlier ones are built."""

    to_build: int | None = 0
    """The number of steps that a run would build."""
    cached: int | None = 0
    """The number of steps that the store has."""
    reasons: list[str] = []
    """What has changed since the last release."""


class Status(Result):
    """What `tokenmill status` gives."""

    up_to_date: bool
    """Whether a run would build nothing and succeed."""
    release: str | None
    """The last release."""
    stages: dict[str, StageStatus]
    failure: str | None = None
    """The message of a check, such as a gate, that a run would fail before it builds anything."""
    warnings: list[str]

    def lines(self) -> Lines:
        state = "nothing to build" if self.up_to_date else "a run has work to do"
        state = "a run would fail" if self.failure else state
        yield "Status", f"{state}; the last release is {self.release or 'not made yet'}"
        if self.failure:
            yield "Fails", self.failure
        for name, stage in self.stages.items():
            if stage.to_build is None:
                yield name, "depends on the steps above"
            else:
                build = f"{counted(stage.to_build, 'step')} to build, " if stage.to_build else ""
                yield name, f"{build}{stage.cached} cached"
            yield from (("", f"  {reason}") for reason in stage.reasons)


class _LookupPastChecks(Lookup):
    """Passes over missing checks, so that the status names the main step that is to be built."""

    def optional(self) -> AbstractContextManager[None, bool]:
        return suppress(NotBuiltError)


def status(recipe: Recipe, store: str | None) -> Status:
    """Follow the recipe's stages as far as the store has their steps, and explain the rest."""
    with start_run(recipe, store=store) as started:
        run, stopped, failure = started.looking_up(_LookupPastChecks), None, None
        try:
            add_card_and_report(run, recipe.name, run_stages(run, recipe))
        except NotBuiltError as error:
            stopped = error
        except (InputError, TransientError):  # Then status itself could not do its work.
            raise
        except TokenmillError as error:
            failure = str(error)
    stages = {name: StageStatus(cached=n.cached) for name, n in run.runner.log.counts.items()}
    changes = _Changes(run.store, recipe)
    if stopped:
        stage = stages.setdefault(stopped.missing[0].group, StageStatus())
        stage.to_build = len(stopped.missing)
        stage.cached = (stage.cached or 0) + len(stopped.steps) - len(stopped.missing)
        stage.reasons = list(dict.fromkeys(changes.reasons(stopped.steps, stopped.missing)))
    if stopped or failure:
        stages |= {name: later for name, later in changes.later_stages() if name not in stages}
    return Status(
        up_to_date=not (stopped or failure or any(item.is_latest for item in changes.damaged)),
        release=changes.latest,
        stages=stages,
        failure=failure,
        warnings=[*map(str, changes.damaged), *run.runner.log.warnings],
    )


class _Changes:
    """Compares a recipe and its missing steps with the last release."""

    def __init__(self, store: Store, recipe: Recipe) -> None:
        self._store, self._recipe = store, recipe
        intact, self.damaged = all_releases(store, recipe.name)
        self.last = intact[-1] if intact else None

    @property
    def latest(self) -> str | None:
        """The newest release, even if its record is damaged."""
        if self.damaged and self.damaged[-1].is_latest:
            return self.damaged[-1].release
        return str(self.last) if self.last else None

    def later_stages(self) -> Iterator[tuple[str, StageStatus]]:
        """Yield each main stage of the recipe, with the settings of it that changed."""
        now = {
            key: redact_urls(value) for key, value in self._recipe.model_dump(mode="json").items()
        }
        before = self.last.recipe if self.last else now
        implied = {"export"} if self._recipe.mix else set()
        for name, sections in _SECTIONS.items():
            if now[sections[0]] or name in implied:
                pair = ({key: recipe.get(key) for key in sections} for recipe in (before, now))
                reasons = list(map(str, changed_settings(*pair)))
                yield name, StageStatus(to_build=None, cached=None, reasons=reasons)

    def reasons(self, steps: Sequence[Step[object]], missing: Sequence[Step[object]]) -> list[str]:
        if self.last is None:
            return ["no release can be read" if self.damaged else "nothing is released yet"]
        keys = self.last.steps
        records = parallel_map(self._store.read_record, (f"keys/{key}.json" for key in keys))
        earlier = list(filter(None, records))
        files = self._changed_files([step for step in steps if isinstance(step, IngestStep)])
        reasons, unexplained = list(files), []
        per_step = parallel_map(
            lambda step: self._own_reasons(step, [e for e in earlier if e["kind"] == step.kind]),
            missing,
        )
        for step, own in zip(missing, per_step, strict=True):
            reasons += own
            if not (own or files):
                unexplained.append(step.label or step.kind)
        new = "new or changed" if isinstance(missing[0], DownloadStep) else "its input changed"
        return reasons + [f"{new}: {some(unexplained, 5)}"] * bool(unexplained)

    def _own_reasons(self, step: Step[object], earlier: list[Record]) -> list[str]:
        if record := self._store.read_record(f"keys/{step.key}.json"):
            if self._store.artifact(record["version"]):
                return ["its cached result has since been found wrong"]
            return [f"damaged or missing: {self._store.address(record['version'])}"]
        if not earlier:
            return []
        if (version := earlier[0]["code_version"]) != step.code_version:
            return [f"the {step.kind} code changed, from version {version} to {step.code_version}"]
        same_input = [
            record for record in earlier if not changed_settings(record["inputs"], step.inputs())
        ]
        options = (
            changed_settings(record["settings"], step.settings())
            for record in same_input or earlier
        )
        fewest = min(options, key=len)
        reasons = [str(change) for change in fewest]
        inputs = step.inputs()
        if isinstance(inputs, dict) and not same_input and "tokenizer" in inputs:
            known = {str(record["inputs"].get("tokenizer")) for record in earlier}
            reasons += ["the tokenizer changed"] * (str(inputs["tokenizer"]) not in known)
        return reasons

    def _changed_files(self, steps: Sequence[IngestStep]) -> list[str]:
        if not (self.last and steps and steps[0].group == "ingest" and steps[0].head is None):
            return []
        if self._store.artifact(self.last.origins) is None:
            return []
        before = released_files(self._store, self.last)
        labels, reasons = labels_of(self._recipe.sources), []
        for source in sorted({step.source for step in steps}):
            parts = (part for step in steps if step.source == source for part in step.parts)
            now = fingerprints((part.name, short_hash(part.sha256)) for part in parts)
            changes = FileChanges.between(before.get(labels[source], {}), now)
            reasons += [f"{labels[source]}: {sentence}" for sentence in changes.sentences()]
        return reasons
