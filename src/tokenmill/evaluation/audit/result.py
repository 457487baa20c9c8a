"""What an audit finds."""

from collections.abc import Iterable
from itertools import islice
from typing import Literal

from pydantic import BaseModel

from tokenmill.core.results import JobResult
from tokenmill.core.text import counted

_EXAMPLES = 10


class Finding(BaseModel):
    check: str
    severity: Literal["error", "warning"]
    message: str
    """What is wrong, and the fix."""
    examples: list[str]
    count: int | None = None
    """How many tokens, ids, lines or characters are affected."""
    share: float | None = None
    """Their share of the vocabulary or of the text."""

    @classmethod
    def of(
        cls,
        check: str,
        message: str,
        examples: Iterable[str],
        *,
        error: bool,
        count: int | None = None,
        total: int | None = None,
    ) -> "Finding":
        """Return a finding with the first few examples."""
        return cls(
            check=check,
            severity="error" if error else "warning",
            message=message,
            examples=list(islice(examples, _EXAMPLES)),
            count=count,
            share=count / total if count and total else None,
        )


class Audit(BaseModel):
    findings: list[Finding]
    """The errors come first."""

    @property
    def errors(self) -> int:
        return sum(finding.severity == "error" for finding in self.findings)

    @property
    def verdict(self) -> str:
        warnings = len(self.findings) - self.errors
        return f"{counted(self.errors, 'error')} and {counted(warnings, 'warning')}"


class AuditResult(Audit, JobResult):
    tokenizer: str


def percent(count: float, total: float) -> str:
    share = count / total
    return f"{share:.1%}" if share >= 0.001 else "under 0.1%"
