"""How the documents that a filter measured are spread about each of its thresholds."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from pydantic import BaseModel

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

SHARES = tuple(n / 20 for n in range(1, 20))


class Spread(BaseModel):
    """A histogram of one rule's measure. It has only the documents that the rule applies to."""

    setting: str
    """The setting that holds the threshold."""
    threshold: float
    is_minimum: bool
    """Whether a document is dropped below the threshold, and not above it."""
    edges: list[float]
    """The values between the bins. A document at an edge is in the bin that it would keep."""
    documents: list[int]
    """The documents in each bin that break no other rule of the filter."""
    dropped_anyway: list[int]
    """The documents in each bin that another rule of the filter drops."""

    def plus(self, other: "Spread") -> "Spread":
        counts = ("documents", "dropped_anyway")
        pairs = {
            name: zip(getattr(self, name), getattr(other, name), strict=True) for name in counts
        }
        return self.model_copy(update={name: list(map(sum, own)) for name, own in pairs.items()})


class Measure(NamedTuple):
    """One rule's measure of each document in a batch. It is NaN where the rule does not apply."""

    setting: str
    threshold: float
    is_minimum: bool
    edges: Sequence[float]
    """The round values that a user might try in place of the threshold."""
    values: "NDArray[np.float64]"

    @property
    def is_broken(self) -> "NDArray[np.bool_]":
        return self.values < self.threshold if self.is_minimum else self.values > self.threshold


def spreads_of(
    measures: Sequence[Measure], other_rules: "NDArray[np.bool_] | int" = 0
) -> list[Spread]:
    """Return each measure's histogram. `other_rules` marks what a rule with no measure drops."""
    import numpy as np

    broken = np.sum([measure.is_broken for measure in measures], axis=0) + other_rules
    found = []
    for measure in measures:
        edges, applies = sorted({*measure.edges, measure.threshold}), ~np.isnan(measure.values)
        bins = np.searchsorted(edges, measure.values, "right" if measure.is_minimum else "left")
        anyway = broken > measure.is_broken
        alone, others = (
            np.bincount(bins[applies & own], minlength=len(edges) + 1).tolist()
            for own in (~anyway, anyway)
        )
        found.append(
            Spread(
                setting=measure.setting,
                threshold=measure.threshold,
                is_minimum=measure.is_minimum,
                edges=edges,
                documents=alone,
                dropped_anyway=others,
            )
        )
    return found


def summed(spreads: Iterable[Spread]) -> list[Spread]:
    """Return one histogram for each setting."""
    totals: dict[str, Spread] = {}
    for own in spreads:
        totals[own.setting] = totals[own.setting].plus(own) if own.setting in totals else own
    return list(totals.values())
