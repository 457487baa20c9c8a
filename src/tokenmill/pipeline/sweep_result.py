"""What a sweep gives back. `sweep --json` prints it."""

from typing import ClassVar

from pydantic import BaseModel

from tokenmill.core.results import Lines, Work
from tokenmill.corpus.result import CorpusResult
from tokenmill.evaluation.result import EvaluationResult
from tokenmill.evaluation.score import Score
from tokenmill.store import Address


class Candidate(BaseModel):
    """One kind at one size."""

    label: str
    """Its `tokenizer` in the scores."""
    kind: str
    vocab_size: int
    """As asked for. Its scores have the size that it reached."""
    overrides: dict[str, object]
    """What makes a run of the recipe use it: each is a `--set KEY=VALUE`. None removes a key."""
    version: str | None = None
    path: Address | None = None
    error: str | None = None


class SweepResult(Work):
    CAPTION: ClassVar[str] = "Tokens a word (bytes a token). Fewer tokens are better."

    corpus: CorpusResult
    candidates: list[Candidate]
    evaluation: EvaluationResult | None
    """None if no tokenizer was scored."""

    def lines(self) -> Lines:
        yield from super().lines()
        for candidate in self.candidates:
            if candidate.error:
                yield "Failed", f"{candidate.label}: {candidate.error}"
        if last := next((c for c in reversed(self.candidates) if not c.error), None):
            flags = [f"--set {k}={'null' if v is None else v}" for k, v in last.overrides.items()]
            yield "To use one", f"tokenmill run RECIPE {' '.join(flags)}"

    def table(self) -> list[list[str]]:
        """Headings, then a row for each candidate and rival, with a column for each set."""
        scores = self.evaluation.results if self.evaluation else []
        sets = list(dict.fromkeys(score.set for score in scores))
        rows = [["Tokenizer", "Vocabulary", *sets]]
        for label in dict.fromkeys(
            [*(c.label for c in self.candidates), *(s.tokenizer for s in scores)]
        ):
            own = {score.set: score for score in scores if score.tokenizer == label}
            size = next((f"{score.vocab_size:,}" for score in own.values()), "failed")
            rows.append([label, size, *(_cell(own.get(name)) for name in sets)])
        return rows


def _cell(score: Score | None) -> str:
    if score is None or not score.tokens:
        return ""
    fertility = f"{score.fertility:.3f}" if score.word_metrics_apply else "n/a"
    cell = f"{fertility} ({score.bytes_per_token:.2f})"
    # A word vocabulary would otherwise look best just where it loses the most.
    return f"{score.unknown_rate:.1%} unknown, {cell}" if score.unknown_rate >= 0.0005 else cell
