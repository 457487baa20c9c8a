"""What `evaluate_tokenizer` returns."""

from typing import Any

from pydantic import Field

from tokenmill.core.results import Lines
from tokenmill.evaluation.score import Score
from tokenmill.execution.workspace import StageResult
from tokenmill.store import Address
from tokenmill.tokenizer.adaptation.kept_ids import KeptIds


class EvaluationResult(StageResult):
    version: str
    """A hash of the scores and gates. Unlike the report, it does not depend on any name."""
    report_version: str = ""
    """The version of the folder that holds the report."""
    report: Address
    results: list[Score]
    kept_ids: list[KeptIds] = Field(default_factory=list)
    """For an extended or pruned tokenizer, on each English set, or else on a built-in sample."""

    @property
    def details(self) -> Any:
        """A `stage.Evaluation`, whose module imports this one."""
        return self._details

    def lines(self) -> Lines:
        yield "Report", str(self.report)
        if len({kept.tokenizer for kept in self.kept_ids}) == 1:  # A sweep has them in its table.
            yield from (("", kept.sentence()) for kept in self.kept_ids if kept.set)

    def notebook_lines(self) -> Lines:
        for score in self.results:
            fertility = f"{score.fertility:.3f} tokens a word, " * score.word_metrics_apply
            size = f"{score.bytes_per_token:.2f} bytes a token"
            yield f"{score.set} ", f"{score.tokenizer}: {fertility}{size}"
        yield from super().notebook_lines()
