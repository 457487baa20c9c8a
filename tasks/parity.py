"""A parity check's findings in Prefect's UI."""

from prefect.artifacts import create_markdown_artifact

from tokenmill.evaluation.parity.result import ParityResult
from tokenmill.evaluation.parity.wording import HEADINGS, described, rows
from tokenmill.markdown import literal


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
