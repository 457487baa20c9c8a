"""What a run shows in Prefect's UI: artifacts, assets, and the event of a new tokenizer."""

import base64
from collections.abc import Iterable

import httpx
from prefect import get_run_logger
from prefect.artifacts import create_markdown_artifact
from prefect.assets import Asset, AssetProperties
from prefect.context import AssetContext
from prefect.events import emit_event
from prefect.states import Completed

from tokenmill.checks.findings import ParityResult
from tokenmill.core.results import JobResult, Result
from tokenmill.core.text import counted, literal, some
from tokenmill.corpus.stage import CorpusResult, CorpusRun
from tokenmill.evaluation.report.step import CHART
from tokenmill.evaluation.stage import EvaluationResult
from tokenmill.evaluation.tables import NOT_SCORED
from tokenmill.orchestration.markdown import (
    candidates_markdown,
    differences_markdown,
    lineage_markdown,
    scores_markdown,
    summary_markdown,
)
from tokenmill.orchestration.monitor import RunMonitor, as_key
from tokenmill.pipeline.comparison import ComparisonResult
from tokenmill.pipeline.release import RunResult
from tokenmill.pipeline.sweep import SweepResult


def show_result(monitor: RunMonitor, result: Result) -> None:
    """Show in the UI what a stage or a whole job returned. A server's failure fails no run."""
    try:
        _show_result(monitor, result)
    except httpx.HTTPError as error:
        get_run_logger().warning("An artifact could not be stored (%s).", type(error).__name__)


def _show_result(monitor: RunMonitor, result: Result) -> None:
    if isinstance(result, EvaluationResult):
        _show_scores(monitor, result)
    if not isinstance(result, JobResult):
        return
    topic = result.release.partition("@")[0] if isinstance(result, RunResult) else monitor.topic
    result = _with_stored_paths(result) if isinstance(result, RunResult) else result
    for warning in result.warnings:
        monitor.warn(warning)
    summary = (f"{heading:<10} {text}" for heading, text in result.lines())
    get_run_logger().info("%s", "\n".join([*summary, result.work]))
    _show(topic, "Summary", summary_markdown(result), getattr(result, "release", None))
    if isinstance(result, RunResult):  # Its scores were shown by their own stage.
        _show(topic, "Lineage", lineage_markdown(result), result.release)
        _announce_tokenizer(result)
        if result.new_release:
            _materialize_release(result)
    elif evaluation := getattr(result, "evaluation", None):
        _show_scores(monitor, evaluation)
    if isinstance(result, CorpusRun) and not result.corpus.cached:
        _materialize_corpus(result.name, result.corpus)
    if isinstance(result, SweepResult):
        _show(topic, "Candidates", candidates_markdown(result))
    if isinstance(result, ParityResult):
        _show(topic, "Differences", differences_markdown(result), result.tokenizer)


def _with_stored_paths(result: RunResult) -> RunResult:
    """Return the result with paths in the store, since a later release replaces those in `out`."""
    exports = []
    for export in result.exports:
        folder = export.provenance.store.address(export.version)
        moved = {"path": folder, "description": folder / export.description.name, "data_path": None}
        moved["readme"] = export.readme and folder / export.readme.name
        exports.append(export.model_copy(update=moved) if export.details.settings.out else export)
    return result.model_copy(update={"outputs": None, "exports": exports})


def _show(topic: str, kind: str, markdown: str, subject: str | None = None) -> None:
    """Store an artifact. The UI lists those that share a key as one history."""
    description = f"{kind} of {literal(subject)}" if subject else kind
    create_markdown_artifact(markdown, f"{as_key(topic)}-{kind.lower()}", description)


def outcome_of(result: object) -> str:
    """Return what a run gave, in one line for its state and its log."""
    if isinstance(result, ParityResult):
        return f"{result.tokenizer}: {result.verdict}"
    if not isinstance(result, JobResult):
        return "Done"
    what = "Done"
    if isinstance(result, RunResult):
        what = f"{result.release} ({'new' if result.new_release else 'unchanged'})"
    elif isinstance(result, CorpusRun):
        documents = counted(sum(result.corpus.documents.values()), "document")
        what = f"The corpus of {result.name} has {documents}"
    elif isinstance(result, SweepResult):
        failed = [candidate.label for candidate in result.candidates if candidate.error]
        candidates = counted(len(result.candidates), "candidate")
        what = f"Scored {len(result.candidates) - len(failed)} of {candidates}"
        what += f" ({some(failed)} failed)" * bool(failed)
    elif isinstance(result, ComparisonResult):
        labels = dict.fromkeys(score.tokenizer for score in result.evaluation.results)
        what = f"Scored {some(list(labels)) or 'nothing'}"
    return f"{what}, {result.steps.built} built"


def _show_scores(monitor: RunMonitor, evaluation: EvaluationResult) -> None:
    if not evaluation.results:
        return
    # In Markdown, since the UI prints the whole address of an image artifact beneath it.
    chart = base64.b64encode(evaluation.report.with_name(CHART).read_bytes()).decode()
    latest = monitor.latest
    labels = {score.tokenizer for score in evaluation.results}
    above = [
        f"{literal(asked)} is {literal(latest[asked])}." for asked in latest if asked in labels
    ]
    above += map(literal, evaluation.verdict)
    above += [f"{literal(text.set)} is {NOT_SCORED}" for text in evaluation.not_scored]
    above.append(f"![Chart of the scores](data:image/svg+xml;base64,{chart})")
    _show(monitor.topic, "Scores", scores_markdown(evaluation.results, above))


def _announce_tokenizer(result: RunResult) -> None:
    """Emit the event that the trigger in deployments/prefect.yaml listens for."""
    name, _, number = result.release.partition("@")
    if not (result.tokenizer_changed or (result.new_release and number == "1")):
        return
    previous = [f"{name}@{int(number) - 1}"] * result.tokenizer_changed
    emit_event(
        "tokenmill.tokenizer.released",
        {"prefect.resource.id": f"tokenmill.recipe.{name}", "prefect.resource.name": name},
        payload={"release": result.release, "tokenizers": [result.release, *previous]},
    )


def _materialize_release(result: RunResult) -> None:
    """Record a new release's parts, each with the assets that it was made from."""
    name, release = result.release.partition("@")[0], {"release": result.release}
    corpus = [_materialize_corpus(name, result.corpus, **release)] if result.corpus else []
    tokenizer = _materialize(
        name,
        "tokenizer",
        corpus if result.tokenizer.sample else [],
        **release,
        version=result.tokenizer.version,
        path=str(result.tokenizer.path),
        kind=result.tokenizer.kind,
        vocab_size=result.tokenizer.vocab_size,
    )
    if tokens := result.tokens:
        _materialize(
            name,
            "shards",
            [*corpus, tokenizer],
            **release,
            version=tokens.version,
            tokens=tokens.count,
            files=sum(map(len, tokens.shards.values())),
        )


def _materialize_corpus(name: str, corpus: CorpusResult, **facts: object) -> Asset:
    return _materialize(
        name, "corpus", [], **facts, version=corpus.version, documents=corpus.documents
    )


def _materialize(name: str, part: str, upstream: Iterable[Asset], **facts: object) -> Asset:
    """Emit the events of `@materialize`, which would need a task and its keys before the run."""
    asset = Asset(
        key=f"tokenmill://{as_key(name)}/{part}", properties=AssetProperties(name=f"{name} {part}")
    )
    AssetContext(
        downstream_assets={asset},
        upstream_assets=set(upstream),
        materialized_by="tokenmill",
        materialization_metadata={asset.key: facts},
    ).emit_events(Completed())
    return asset
