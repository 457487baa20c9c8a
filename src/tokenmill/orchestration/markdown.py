"""Results as Markdown for Prefect's UI, which has 580 px for it in a window of 1,280."""

import re
from collections.abc import Iterator, Sequence

from tokenmill.core.results import JobResult, Lines, Result
from tokenmill.core.table import Column, Table, count
from tokenmill.core.text import counted, literal
from tokenmill.corpus.stage import FunnelRow
from tokenmill.evaluation.metrics import Score
from tokenmill.evaluation.tables import NEVER_BEST, tables_by_set, visible
from tokenmill.pipeline.release import RunResult
from tokenmill.pipeline.sweep import SweepResult
from tokenmill.store.location import store_at
from tokenmill.store.releases import Release, find_release

_WIDTH = 52
"""How many characters of a table fit in that width, with the padding of its cells."""
_BOLD = f"The best value on each set is in bold. {NEVER_BEST}"
_FIGURE = re.compile(r"[0-9a-f]+|[0-9][0-9.,% ()]*")
"""A version or a number, which needs no escape, and is never broken so that it can be copied."""
_PATH = re.compile(r"/|s3://|tokenmill ")
_LONG_WORD = re.compile(r"[^\s-]{16,}")
_BREAK = re.compile(r"[/_](?=\w)|[A-Za-z0-9]{12}(?=[A-Za-z0-9]{4})")


def summary_markdown(result: JobResult) -> str:
    """Return a result's summary, with each source's cleaning funnel as a table."""
    blocks = [f"# {literal(getattr(result, 'release', 'Summary'))}"]
    blocks += [f"**Warning.** {_text(warning)}" for warning in result.warnings]
    funnels = []
    for name in ("corpus", "features"):
        if part := getattr(result, name, None):
            funnels += [(source.name, source.funnel) for source in part.sources if source.funnel]
            sources = [source.model_copy(update={"funnel": []}) for source in part.sources]
            result = result.model_copy(update={name: part.model_copy(update={"sources": sources})})
    blocks += _blocks(result.lines())
    if isinstance(result, SweepResult):
        blocks += [table.markdown(_cell) for table in result.advice_tables()]
    for name, funnel in funnels:
        blocks += [f"## Cleaning of {_text(name)}", _funnel_table(funnel).markdown(_cell)]
    blocks.append("## Steps")
    for title in ("built", "cached"):
        counts = {group: getattr(own, title) for group, own in result.stages.items()}
        listed = ", ".join(f"{group} {number}" for group, number in counts.items() if number)
        blocks.append(f"**{title.capitalize()}** {listed or 'nothing'}")
    return "\n\n".join(filter(None, blocks))


def candidates_markdown(result: SweepResult) -> str:
    """Return a sweep's advice, and the tables that it follows from."""
    tables = (table.markdown(_cell) for table in result.advice_tables() or result.tables())
    return "\n\n".join(["# Candidates", *_blocks(result.advice()), *tables])


def _blocks(lines: Lines) -> Iterator[str]:
    """Yield the rows as paragraphs. A path or a command is a block of code, which can be copied."""
    for heading, text in lines:
        title = f"**{literal(heading)}** " if heading else ""
        if _PATH.match(text):
            yield from (title.strip(), f"    {visible(text)}")
        else:
            yield title + _text(text)


def _funnel_table(funnel: Sequence[FunnelRow]) -> Table:
    columns = [Column("Step"), Column("Dropped", count), Column("Left", count), Column("Reasons")]
    reasons = (row.sentence().partition("; ")[2].removeprefix("dropped ") for row in funnel)
    rows = zip(funnel, reasons, strict=True)
    return Table(
        columns, [[row.step, sum(row.dropped.values()), row.left, why] for row, why in rows]
    )


def scores_markdown(scores: Sequence[Score], above: Sequence[str] = ()) -> str:
    """Return a table of the main metrics for each set, with the others folded away beneath it."""
    blocks = ["# Scores", *above, _BOLD]
    for name, table in tables_by_set(scores).items():
        first, *more = _fitted(table)
        blocks += [f"## {_text(name)}", first]
        if more:
            blocks += ["<details><summary>More metrics</summary>", *more, "</details>"]
    return "\n\n".join(blocks)


def differences_markdown(result: Result) -> str:
    """Return a result's tables, and its rows as a block of code, in which each space shows."""
    rows = (f"    {visible(f'{heading} {text}'.strip())}" for heading, text in result.lines())
    return "\n\n".join(
        [*(part for table in result.tables() for part in _fitted(table)), "\n".join(rows)]
    )


def _fitted(table: Table) -> list[str]:
    """Return a table as several that fit in the UI. Each has the first column."""
    return [part.markdown(_cell) for part in table.parts(_WIDTH)]


def _cell(text: str) -> str:
    return text if _FIGURE.fullmatch(text) else _text(text)


def _text(text: str) -> str:
    """Return text as Markdown, with invisible places where a long name or path may break."""
    return literal(_LONG_WORD.sub(lambda word: _BREAK.sub("\\g<0>\u200b", word[0]), text))


def lineage_markdown(result: RunResult) -> str:
    """Return a table of a release's parts, with the version of each and what it was made from."""
    release = find_release(store_at(result.store), result.release)
    columns = list(map(Column, ("Part", "Version", "Made from", "Holds")))
    table = Table(columns, list(_lineage_rows(result, release)))
    released = f"Released {release.created}, in {_text(result.store)}."
    return "\n\n".join([f"# Lineage of {literal(result.release)}", released, table.markdown(_cell)])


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
