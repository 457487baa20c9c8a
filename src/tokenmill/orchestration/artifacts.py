"""What a run shows in Prefect's UI."""

import base64
from collections.abc import Iterator, Sequence

import httpx
from prefect import get_run_logger
from prefect.artifacts import create_image_artifact, create_markdown_artifact
from prefect.events import emit_event

from tokenmill.core.results import JobResult, Result
from tokenmill.core.text import counted, literal
from tokenmill.evaluation.metrics import Metric
from tokenmill.evaluation.parity.result import ParityResult
from tokenmill.evaluation.parity.summary import HEADINGS, described, rows
from tokenmill.evaluation.report.step import CHART
from tokenmill.evaluation.result import EvaluationResult
from tokenmill.evaluation.score import Score
from tokenmill.evaluation.tables import by_set, cautions, columns, size_of_set
from tokenmill.orchestration.watchdog import current_watchdog
from tokenmill.pipeline.release import RunResult
from tokenmill.pipeline.sweep import SweepResult
from tokenmill.store.location import store_at
from tokenmill.store.releases import Release, find_release


def show_result(result: Result) -> None:
    """Show in the UI what a stage or a whole job returned. A server's failure fails no run."""
    watchdog = current_watchdog.get()
    if watchdog and watchdog.untracked:
        return
    try:
        _show_result(result)
    except httpx.HTTPError as error:
        get_run_logger().warning("An artifact could not be stored (%s).", type(error).__name__)
        if watchdog:
            watchdog.history_is_lost = True


def _show_result(result: Result) -> None:
    if isinstance(result, EvaluationResult):
        show_scores(result)
    if not isinstance(result, JobResult):
        return
    for warning in result.warnings:
        get_run_logger().warning("%s", warning)
    create_markdown_artifact(summary_markdown(result), description="Summary")
    if isinstance(result, RunResult):  # Its scores were shown by their own stage.
        show_lineage(result)
        announce_tokenizer(result)
    elif evaluation := getattr(result, "evaluation", None):
        show_scores(evaluation)
    if isinstance(result, SweepResult):
        show_sweep(result)
    if isinstance(result, ParityResult):
        show_parity(result)


def summary_markdown(result: JobResult) -> str:
    lines = [f"# {literal(getattr(result, 'release', 'Summary'))}", ""]
    lines += [f"**Warning.** {literal(warning)}\n" for warning in result.warnings]
    lines += ["| | |", "|---|---|"]
    lines += [f"| {heading} | {literal(text)} |" for heading, text in result.lines()]
    return "\n".join(lines)


def show_scores(evaluation: EvaluationResult) -> None:
    if not evaluation.results:
        return
    create_markdown_artifact(scores_markdown(evaluation.results), description="Scores")
    chart = base64.b64encode(evaluation.report.with_name(CHART).read_bytes()).decode()
    create_image_artifact(f"data:image/svg+xml;base64,{chart}", description="Chart of the scores")


def scores_markdown(scores: Sequence[Score]) -> str:
    lines = ["# Scores", "", "The best value on each set is in bold."]
    for name, same_set in by_set(scores).items():
        metrics = columns(same_set)
        about = " ".join([f"{size_of_set(same_set[0])}.", *cautions(same_set[0])])
        lines += ["", f"## {literal(name)}", "", about, ""]
        lines.append(_row("Tokenizer", "Vocabulary", *(metric.title for metric in metrics)))
        lines.append(_row("---", *["--:"] * (len(metrics) + 1)))
        for score in same_set:
            label = literal(score.tokenizer) + (" (trained on it)" if score.trained_on_set else "")
            cells = (_cell(metric, score, same_set) for metric in metrics)
            lines.append(_row(label, f"{score.vocab_size:,}", *cells))
    return "\n".join(lines)


def _cell(metric: Metric, score: Score, rows: Sequence[Score]) -> str:
    text = metric.format(metric.of(score)).replace("<", "&lt;")
    return f"**{text}**" if metric.is_best(score, rows) else text


def _row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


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


def show_lineage(result: RunResult) -> None:
    release = find_release(store_at(result.store), result.release)
    lines = [f"# Lineage of {literal(result.release)}", ""]
    lines += [f"Released {release.created}, in {literal(result.store)}.", ""]
    lines += ["| Part | Version | Made from | Holds |", "|---|---|---|---|"]
    lines += [f"| {' | '.join(map(literal, row))} |" for row in _lineage_rows(result, release)]
    create_markdown_artifact("\n".join(lines), description="Lineage")


def _lineage_rows(result: RunResult, release: Release) -> Iterator[tuple[str, str, str, str]]:
    if corpus := result.corpus:
        for source in corpus.sources:
            documents = counted(source.documents, "document")
            yield (
                f"source {source.name}",
                source.commit or "",
                _source_location(release, source.name),
                documents,
            )
        sources = ", ".join(f"source {source.name}" for source in corpus.sources)
        yield "corpus", corpus.version, sources, counted(corpus.shards, "shard")
    tokenizer = result.tokenizer
    loaded = release.recipe.get("tokenizer", {}).get("load")
    origin = loaded or ("corpus" if tokenizer.sample else "an earlier release")
    yield (
        "tokenizer",
        tokenizer.version,
        origin,
        f"{tokenizer.vocab_size:,} {tokenizer.kind} tokens",
    )
    if evaluation := result.evaluation:
        sets = ", ".join(dict.fromkeys(score.set for score in evaluation.results))
        scores = counted(len(evaluation.results), "score")
        yield "evaluation", evaluation.report_version, f"tokenizer, on {sets or 'no set'}", scores
    if tokens := result.tokens:
        yield "tokens", tokens.version, "corpus, tokenizer", counted(tokens.count, "token")
    for export in result.exports:
        yield "export", export.version, "tokens", export.format
    if features := result.features:
        yield "features", features.version, "tokenizer, features.sources", "examples"


def _source_location(release: Release, label: str) -> str:
    """Return a source's path or dataset. Its URLs were recorded without their secrets."""
    source = dict(zip(release.labels, release.recipe.get("sources", ()), strict=False)).get(label)
    location = source and (source.get("dataset") or source.get("path"))
    return ", ".join(location) if isinstance(location, list) else location or ""


def show_parity(result: ParityResult) -> None:
    lines = [f"# Parity of {literal(result.tokenizer)}", "", result.verdict, ""]
    lines += [f"| | {' | '.join(HEADINGS)} |", "|---|" + "--:|" * len(HEADINGS)]
    lines += [f"| {literal(name)} | {' | '.join(cells)} |" for name, *cells in rows(result)]
    lines += [f"\n{literal(reason)}" for reason in result.not_run]
    for heading, sides in map(described, result.differences):
        lines += ["", f"### {literal(heading)}", ""]
        lines += [
            f"- **{literal(name)}** {literal(text.replace('  ', '␣␣'))}" for name, text in sides
        ]
    create_markdown_artifact("\n".join(lines), description="Parity")


def show_sweep(result: SweepResult) -> None:
    table = result.table()
    headings, *rows = (f"| {' | '.join(map(literal, row))} |" for row in table)
    rule = "|---|" + "--:|" * (len(table[0]) - 1)
    lines = [headings, rule, *rows, "", result.CAPTION]
    create_markdown_artifact("\n".join(lines), description="Sweep")
