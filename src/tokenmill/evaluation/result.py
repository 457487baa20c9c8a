"""What a run says about its scores."""

from pathlib import Path

from pydantic import BaseModel

from tokenmill.summary import Lines, Result


class Score(BaseModel):
    """One tokenizer on one set. docs/evaluation.md defines the fields."""

    tokenizer: str
    set: str
    language: str | None
    vocab_size: int
    documents: int
    words: int
    bytes: int
    tokens: int
    fertility: float
    continued_words: float
    seen_in_training: int | None
    """Documents of the set that the tokenizer is known to have trained on. None: no record."""
    trained_on_set: bool


class EvaluationResult(Result):
    version: str
    report: Path
    results: list[Score]

    def lines(self) -> Lines:
        yield "Report", str(self.report)
