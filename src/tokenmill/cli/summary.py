"""The closing summary: what was built, what was cached, the scores, and where the results are."""

import re
from collections.abc import Iterator, Sequence

from pydantic import BaseModel
from rich import box, filesize
from rich.console import Console
from rich.table import Table

from tokenmill.result import (
    CorpusResult,
    Counts,
    EvaluationResult,
    RunResult,
    Score,
    TokenizerResult,
    TokensResult,
)

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """Users' text with its control characters spelt out, so that it cannot drive the terminal."""
    return _CONTROLS.sub(lambda control: ascii(control[0])[1:-1], text)


def print_summary(result: BaseModel, *, only_warnings: bool = False) -> None:
    parts = dict(result)
    out, err = _console(stderr=False), _console(stderr=True)
    warnings = list(parts["warnings"])
    if isinstance(result, RunResult) and not only_warnings:
        if result.tokenizer_changed:
            out.print(printable(warnings.pop(0)), style="bold yellow")
        state = "new" if result.new_release else "unchanged"
        out.print(f"{result.release} ({state}) in {result.seconds:.1f} s", style="bold")
    if not only_warnings:
        for heading, text in _lines(parts):
            out.print(f"{heading:<11}{printable(text)}")
        evaluation = parts.get("evaluation")
        if scores := (evaluation.results if evaluation else parts.get("results")):
            out.print()
            out.print(_table(scores), soft_wrap=False)
    for warning in warnings:
        err.print(f"Warning: {printable(warning)}", style="yellow")


def _console(*, stderr: bool) -> Console:
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)
    if not console.is_terminal:
        console.width = 200
    return console


def _lines(parts: dict[str, object]) -> Iterator[tuple[str, str]]:
    for part in parts.values():
        match part:
            case dict():
                yield from _stage_lines(part)
            case CorpusResult():
                yield "Corpus", _corpus_line(part)
            case TokenizerResult():
                settings = ", ".join(f"{name} {value}" for name, value in part.settings.items())
                yield "Tokenizer", f"{part.vocab_size:,} tokens ({settings})"
                yield "", str(part.path)
            case EvaluationResult():
                yield "Report", str(part.report)
            case TokensResult():
                yield from _token_lines(part)


def _stage_lines(stages: dict[str, Counts]) -> Iterator[tuple[str, str]]:
    built = [f"{name} {counts.built}" for name, counts in stages.items() if counts.built]
    cached = [f"{name} {counts.cached}" for name, counts in stages.items() if counts.cached]
    yield "Built", ", ".join(built) or "nothing"
    yield "Cached", ", ".join(cached) or "nothing"


def _corpus_line(corpus: CorpusResult) -> str:
    line = f"{corpus.documents['train']:,} train and {corpus.documents['validation']:,} validation "
    line += f"documents, {filesize.decimal(corpus.bytes)} in {_count(corpus.shards, 'shard')}"
    skipped = [f"{n:,} {reason.replace('_', ' ')}" for reason, n in corpus.skipped.items() if n]
    return line + (f"; skipped {', '.join(skipped)}" if skipped else "")


def _token_lines(tokens: TokensResult) -> Iterator[tuple[str, str]]:
    files = _count(sum(map(len, tokens.shards.values())), "npz file")
    why = f" ({tokens.engine_reason})" if tokens.engine_reason else ""
    yield "Tokens", f"{tokens.count:,} as {tokens.dtype} in {files}, on {tokens.engine}{why}"
    yield "", str(tokens.path)
    if count := tokens.documents_spelling_special:
        yield "", f"{_count(count, 'document')} spelt a special token, which was encoded as text"
    if count := tokens.documents_without_tokens:
        yield "", f"left out {_count(count, 'document')} that gave no token"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _table(scores: Sequence[Score]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for heading in ("Set", "Tokenizer"):
        table.add_column(heading, overflow="fold")
    for heading in ("Vocabulary", "Words", "Fertility", "Continued words"):
        table.add_column(heading, justify="right")
    for score in scores:
        table.add_row(
            printable(score.set),
            printable(score.tokenizer) + (" (trained on it)" if score.trained_on_set else ""),
            f"{score.vocab_size:,}",
            f"{score.words:,}",
            f"{score.fertility:.3f}",
            f"{score.continued_words:.1%}",
        )
    return table
