"""What a run shows in Prefect's UI."""

import re
import string

from prefect import get_run_logger
from prefect.artifacts import create_markdown_artifact

from tokenmill.result import RunResult

_MARKUP = re.compile(f"[{re.escape(string.punctuation)}]")


def show_summary(result: RunResult) -> None:
    for warning in result.warnings:
        get_run_logger().warning("%s", warning)
    create_markdown_artifact(summary_markdown(result), description="Summary")


def summary_markdown(result: RunResult) -> str:
    lines = [f"# {literal(result.release)}", ""]
    lines += [f"**Warning.** {literal(warning)}\n" for warning in result.warnings]
    lines += ["| Stage | Built | Cached |", "|---|--:|--:|"]
    lines += [f"| {name} | {n.built} | {n.cached} |" for name, n in result.stages.items()]
    if result.evaluation and result.evaluation.results:
        lines += ["", "| Set | Tokenizer | Fertility | Continued words |", "|---|---|--:|--:|"]
        lines += [
            f"| {literal(s.set)} | {literal(s.tokenizer)} | {s.fertility:.3f} "
            f"| {s.continued_words:.1%} |"
            for s in result.evaluation.results
        ]
    lines += ["", f"Tokenizer: {literal(str(result.tokenizer.path))}"]
    if tokens := result.tokens:
        lines += ["", f"{tokens.count:,} tokens, by {tokens.engine}: {literal(str(tokens.path))}"]
    return "\n".join(lines)


def literal(text: str) -> str:
    """Users' text, made so that Markdown shows it as it is."""
    return _MARKUP.sub(lambda mark: f"&#{ord(mark[0])};", " ".join(text.split()))
