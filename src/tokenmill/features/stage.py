"""The stage from question and dialogue files to feature shards."""

from dataclasses import dataclass

from tokenmill.core.errors import InputError
from tokenmill.execution.workspace import Build, Workspace
from tokenmill.features.examples import ExampleShard
from tokenmill.features.formats import FORMATS, check_limits, used_settings
from tokenmill.features.markers import MarkedTokenizer, MarkersStep
from tokenmill.features.report import describe, warnings_about
from tokenmill.features.result import FeaturesResult
from tokenmill.features.steps import EncodeStep, IndexStep, ReadStep
from tokenmill.io.locations import SourceFiles
from tokenmill.io.parts import pack
from tokenmill.io.scan import scan_record_files
from tokenmill.recipe import FeatureSettings
from tokenmill.recipe.sources import labels_of
from tokenmill.tokenizer.stored import StoredTokenizer


@dataclass(frozen=True)
class Features:
    result: FeaturesResult
    versions: tuple[str, ...]
    """Every artifact that has to be whole for the features to open."""


class FeatureStage:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._wanted = workspace, workspace.recipe.features
        sources = self._wanted.sources if self._wanted else ()
        self._labels = labels_of(sources)
        self._located = [
            SourceFiles(workspace, source, label)
            for source, label in zip(sources, self._labels, strict=True)
        ]
        self._marked: MarkedTokenizer | None = None
        self._examples: list[ExampleShard] = []
        if self._wanted:
            self._warn_of_unheeded(self._wanted)

    def prepare(self, build: Build, tokenizer: StoredTokenizer | None) -> None:
        """Finds limits that are too small, and bad records, before the long stages run."""
        if wanted := self._wanted:
            self._marked = self._mark(build, wanted, tokenizer) if tokenizer else None
            self._examples = self._read(build, wanted)

    def build(self, build: Build, tokenizer: StoredTokenizer) -> Features | None:
        workspace, wanted, labels = self._workspace, self._wanted, self._labels
        if wanted is None:
            return None
        marked = self._marked or self._mark(build, wanted, tokenizer)
        examples = self._examples or self._read(build, wanted)
        self._marked, self._examples = None, []  # A plan may be walked again.
        shards = build(
            [
                EncodeStep(shard, marked, wanted, workspace.engine, f"{labels[shard.source]} {n}")
                for n, shard in enumerate(examples)
            ]
        )
        [index] = build([IndexStep(tuple(shards), marked, used_settings(wanted))])
        result = describe(workspace.store, index.version, wanted.format, shards, marked.markers)
        workspace.warn(*warnings_about(result, wanted, shards, labels))
        if repeated := index.notes["repeated_idx"]:
            workspace.warn(
                f"features: idx repeats that of an earlier example in {repeated:,} of them, so it "
                "does not tell them apart. Number the records anew, or leave idx out."
            )
        return Features(result, tuple(shard.version for shard in shards))

    def _mark(
        self, build: Build, wanted: FeatureSettings, tokenizer: StoredTokenizer
    ) -> MarkedTokenizer:
        form = FORMATS[wanted.format]
        [marked] = build([MarkersStep(tokenizer, form.markers, form.words)])
        check_limits(wanted, marked.markers, tokenizer.label)
        return marked

    def _read(self, build: Build, wanted: FeatureSettings) -> list[ExampleShard]:
        task, size = FORMATS[wanted.format].task, round(wanted.shard_mb * 1e6)
        steps = []
        for index, (place, label) in enumerate(zip(self._located, self._labels, strict=True)):
            parts = scan_record_files(self._workspace, place.source, label, place.files(build))
            steps += [
                ReadStep(tuple(packed), task, place.source.encoding, size, index, f"{label} {n}")
                for n, packed in enumerate(pack(parts, size))
            ]
        shards = [shard for read in build(steps) for shard in read]
        filled = {shard.source for shard in shards}
        empty = [label for index, label in enumerate(self._labels) if index not in filled]
        if not shards:
            raise InputError(
                f"{', '.join(empty)}: no {task} here, so there are no features. Point the path "
                "at JSON, JSON Lines, Parquet, Arrow or CSV files that hold some."
            )
        self._workspace.warn(*(f"{label}: has no {task}." for label in empty))
        return shards

    def _warn_of_unheeded(self, wanted: FeatureSettings) -> None:
        fields, options = FeatureSettings.model_fields, FORMATS[wanted.format].options
        for key in ("max_knowledge_length", "no_answer_text"):
            if key not in options and getattr(wanted, key) != fields[key].default:
                self._workspace.warn(f"features.{key}: the format {wanted.format} does not use it.")
