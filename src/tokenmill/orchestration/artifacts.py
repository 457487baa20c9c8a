"""What a run shows in Prefect's UI."""

import base64

import httpx
from prefect import get_run_logger
from prefect.artifacts import create_markdown_artifact
from prefect.events import emit_event

from tokenmill.core.results import JobResult, Result
from tokenmill.core.text import counted, literal, some
from tokenmill.corpus.result import CorpusRun
from tokenmill.evaluation.parity.result import ParityResult
from tokenmill.evaluation.report.step import CHART
from tokenmill.evaluation.result import EvaluationResult
from tokenmill.evaluation.tables import NOT_SCORED
from tokenmill.orchestration.assets import materialize_corpus, materialize_release
from tokenmill.orchestration.fields import for_this_run
from tokenmill.orchestration.markdown import (
    lineage_markdown,
    parity_markdown,
    scores_markdown,
    summary_markdown,
    sweep_markdown,
)
from tokenmill.orchestration.monitor import current_monitor
from tokenmill.orchestration.names import as_key
from tokenmill.orchestration.watchdog import current_watchdog
from tokenmill.pipeline.comparison import ComparisonResult
from tokenmill.pipeline.release import RunResult
from tokenmill.pipeline.sweep import SweepResult


def show_result(result: Result) -> None:
    """Show in the UI what a stage or a whole job returned. A server's failure fails no run."""
    watchdog = current_watchdog.get()
    if (watchdog and watchdog.untracked) or not current_monitor.get(None):
        return
    try:
        _show_result(result)
    except httpx.HTTPError as error:
        get_run_logger().warning("An artifact could not be stored (%s).", type(error).__name__)
        if watchdog:
            watchdog.history_is_lost = True


def _show_result(result: Result) -> None:
    monitor = current_monitor.get()
    if isinstance(result, EvaluationResult):
        show_scores(result, monitor.topic)
    if not isinstance(result, JobResult):
        return
    topic = result.release.partition("@")[0] if isinstance(result, RunResult) else monitor.topic
    for warning in result.warnings:
        monitor.warn(warning)
    summary = (f"{heading:<10} {for_this_run(text)}" for heading, text in result.lines())
    get_run_logger().info("%s", "\n".join(summary))
    _show(topic, "Summary", summary_markdown(result), getattr(result, "release", None))
    if isinstance(result, RunResult):  # Its scores were shown by their own stage.
        _show(topic, "Lineage", lineage_markdown(result), result.release)
        announce_tokenizer(result)
        if result.new_release:
            materialize_release(result)
    elif evaluation := getattr(result, "evaluation", None):
        show_scores(evaluation, topic)
    if isinstance(result, CorpusRun) and not result.corpus.cached:
        materialize_corpus(result.name, result.corpus)
    if isinstance(result, SweepResult):
        _show(topic, "Candidates", sweep_markdown(result))
    if isinstance(result, ParityResult):
        _show(topic, "Differences", parity_markdown(result), result.tokenizer)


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


def show_scores(evaluation: EvaluationResult, topic: str) -> None:
    if not evaluation.results:
        return
    # In Markdown, since the UI prints the whole address of an image artifact beneath it.
    chart = base64.b64encode(evaluation.report.with_name(CHART).read_bytes()).decode()
    latest = current_monitor.get().latest
    labels = {score.tokenizer for score in evaluation.results}
    above = [
        f"{literal(asked)} is {literal(latest[asked])}." for asked in latest if asked in labels
    ]
    above += [f"{literal(text.set)} is {NOT_SCORED}" for text in evaluation.not_scored]
    above.append(f"![Chart of the scores](data:image/svg+xml;base64,{chart})")
    _show(topic, "Scores", scores_markdown(evaluation.results, above))


def announce_tokenizer(result: RunResult) -> None:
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
