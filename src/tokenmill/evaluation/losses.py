"""Adds to each score how much of its set's text the tokenizer loses."""

from collections.abc import Mapping, Sequence

from tokenmill.checks.sample import SetLinesStep
from tokenmill.checks.text_loss import SetLossStep
from tokenmill.evaluation.metrics import Scored
from tokenmill.evaluation.sets import EvaluationSet
from tokenmill.execution.run import Run
from tokenmill.store import StoredFile


def lines_of(
    run: Run, scored: Sequence[Scored], sets: Sequence[EvaluationSet]
) -> Mapping[str, StoredFile]:
    """Return a sample of the lines of each set that has a score, by the set's name."""
    sizes = {item.score.set: item.score.bytes for item in scored}
    steps = {text.name: SetLinesStep(text, sizes[text.name]) for text in sets if text.name in sizes}
    return dict(zip(steps, run.build(list(steps.values())), strict=True))


def with_losses(run: Run, scored: Sequence[Scored], sets: Sequence[EvaluationSet]) -> list[Scored]:
    """Return the scores with their shares of lost text. An exact score needs no measuring."""
    inexact = {n: item for n, item in enumerate(scored) if not item.score.is_exact}
    lines, measured = lines_of(run, list(inexact.values()), sets), list(scored)
    steps = [
        SetLossStep(s.definition, lines[s.score.set], f"{s.score.tokenizer} on {s.score.set}")
        for s in inexact.values()
    ]
    for (n, item), loss in zip(inexact.items(), run.build(steps), strict=True):
        # The sample may miss a rare unknown token, but those were counted in the whole set.
        unknown = item.score.unknown_rate * item.score.tokens / max(1, item.score.characters)
        measured[n] = item.with_fields(
            lost_share=min(1, max(loss.lost_share, round(unknown, 9))),
            recased_share=sum(found.share for found in loss.findings if found.cause == "case"),
        )
    return measured
