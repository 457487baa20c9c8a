"""The stage from questions or dialogues to fine-tuning examples: `build_features`."""

from typing import Literal, Unpack

from tokenmill.core.errors import InputError
from tokenmill.execution.workspace import RunOptions, Workspace, check_arguments, stage_workspace
from tokenmill.features.coverage import check_examples
from tokenmill.features.examples import ExampleShard
from tokenmill.features.formats import FORMATS, check_limits, used_settings
from tokenmill.features.markers import MarkedTokenizer, MarkersStep
from tokenmill.features.report import describe, warnings_about
from tokenmill.features.result import FeatureDetails, FeaturesResult
from tokenmill.features.steps import EncodeStep, IndexStep, ReadStep
from tokenmill.io.locations import download_files, locate_sources
from tokenmill.io.parts import pack
from tokenmill.io.scan import scan_record_files
from tokenmill.io.texts import Sources, separate_texts, store_texts
from tokenmill.io.unused_settings import unused_in_source
from tokenmill.recipe import FeatureSettings
from tokenmill.recipe.features import FeatureFormat
from tokenmill.recipe.sources import labels_of
from tokenmill.tokenizer.stage import TokenizerLike, as_tokenizer
from tokenmill.tokenizer.stored import StoredTokenizer


def build_features(
    tokenizer: TokenizerLike,
    sources: Sources | None = None,
    *,
    format: FeatureFormat | None = None,
    max_seq_length: int = 512,
    max_knowledge_length: int = 128,
    max_target_length: int = 128,
    knowledge_window: Literal["head", "answer"] = "head",
    no_answer_text: str = "unanswerable",
    holdout: float = 0.005,
    shard_mb: float = 16,
    **options: Unpack[RunOptions],
) -> FeaturesResult:
    """Turn questions or dialogues into `input_ids` and `labels` for a sequence-to-sequence model.

    The keyword arguments are the keys of a recipe's `features`. `sources` and `format` are needed.

    Args:
        tokenizer: What `train_tokenizer` returned, or a Hub id, a release, a folder or a file.
        sources: Files of records, or a `datasets.Dataset`, as for `build_corpus`.
    """
    raw_sources, records = separate_texts("build_features", sources)
    arguments = {**locals(), "sources": raw_sources}
    settings = check_arguments("build_features", "features", FeatureSettings, arguments).features
    assert settings
    with stage_workspace("build_features", options, tokenizer) as workspace:
        tokenizer = as_tokenizer("build_features", tokenizer, workspace)
        marked = add_markers(workspace, settings, tokenizer.details.stored)
        stored_sources = store_texts(workspace.store, settings.sources, records, records=True)
        settings = settings.model_copy(update={"sources": stored_sources})
        labels = labels_of(settings.sources)
        steps = [
            EncodeStep(shard, marked, settings, workspace.engine, f"{labels[shard.source]} {n}")
            for n, shard in enumerate(read_examples(workspace, settings))
        ]
        shards = workspace.build(steps)
        [index] = workspace.build([IndexStep(tuple(shards), marked, used_settings(settings))])
        result = describe(workspace.store, index.version, settings.format, shards, marked.markers)
        examples, label = [step.shard for step in steps], tokenizer.details.stored.label
        result.text_loss = check_examples(workspace, settings, examples, marked.definition)
        workspace.warn(*(warning for loss in result.text_loss for warning in loss.warnings(label)))
        _warn_of_unused_settings(workspace, settings)
        workspace.warn(*warnings_about(result, settings, shards, labels))
        if repeated := index.notes["repeated_idx"]:
            workspace.warn(
                f"features: idx repeats that of an earlier example in {repeated:,} of them, so it "
                "does not identify them. Number the records again, or leave idx out."
            )
        versions = tuple(shard.version for shard in shards)
        return workspace.finish(result, FeatureDetails(settings, tokenizer, versions))


def add_markers(
    workspace: Workspace, settings: FeatureSettings, tokenizer: StoredTokenizer
) -> MarkedTokenizer:
    """Give the tokenizer the format's marker tokens, and check that the limits leave room."""
    feature_format = FORMATS[settings.format]
    step = MarkersStep(tokenizer, feature_format.markers, feature_format.words)
    [marked] = workspace.build([step])
    check_limits(settings, marked.markers, tokenizer.label)
    return marked


def read_examples(workspace: Workspace, settings: FeatureSettings) -> list[ExampleShard]:
    """Read the sources into shards of examples, which are still text."""
    task, size = FORMATS[settings.format].task, round(settings.shard_mb * 1e6)
    sources = locate_sources(workspace, settings.sources)
    downloaded = download_files(workspace, sources)
    steps = []
    for index, files in enumerate(sources):
        parts = scan_record_files(workspace, files.source, files.label, files.files(downloaded))
        workspace.warn(*unused_in_source(files, parts, workspace.folder))
        steps += [
            ReadStep(tuple(packed), task, files.source.encoding, size, index, f"{files.label} {n}")
            for n, packed in enumerate(pack(parts, size))
        ]
    shards = [shard for output in workspace.build(steps) for shard in output]
    filled = {shard.source for shard in shards}
    empty = [files.label for index, files in enumerate(sources) if index not in filled]
    if not shards:
        raise InputError(
            f"{', '.join(empty)}: no {task} here, so there are no features. Point the path "
            "at JSON, JSON Lines, Parquet, Arrow or CSV files that hold some."
        )
    workspace.warn(*(f"{label}: has no {task}." for label in empty))
    return shards


def _warn_of_unused_settings(workspace: Workspace, settings: FeatureSettings) -> None:
    fields, used = FeatureSettings.model_fields, FORMATS[settings.format].options
    for key in ("max_knowledge_length", "no_answer_text"):
        if key not in used and getattr(settings, key) != fields[key].default:
            workspace.warn(f"features.{key}: the format {settings.format} does not use it.")
