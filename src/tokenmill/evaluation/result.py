"""What a run says about its scores."""

from tokenmill.core.results import Lines, Result
from tokenmill.evaluation.score import Score
from tokenmill.store import Address


class EvaluationResult(Result):
    version: str
    report: Address
    results: list[Score]

    def lines(self) -> Lines:
        yield "Report", str(self.report)
