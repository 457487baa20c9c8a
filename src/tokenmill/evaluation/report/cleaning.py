"""The figures in the report's section on cleaning. They hold no document's text."""

from dataclasses import dataclass

from tokenmill.corpus.stage import BuiltCorpus, funnel_of
from tokenmill.store.records import Record


@dataclass(frozen=True)
class CleaningFigures:
    """What cleaning did to the corpus."""

    funnels: list[list[Record]]
    """The levels of each source's funnel, as JSON."""
    contaminated: list[tuple[str, int]]
    """Each set's name, and the number of documents that were dropped for overlapping it."""


def cleaning_figures(corpus: BuiltCorpus) -> CleaningFigures | None:
    """Return the section's figures, or None if no cleaning step ran."""
    if not any(corpus.funnel.source_changes):
        return None
    funnels = (funnel_of(corpus.funnel, index) for index in range(len(corpus.sources)))
    settings = corpus.settings
    named = {source.name for source in (*settings.sets, *settings.sets_kept_out)}
    sets = enumerate(corpus.funnel.contaminated.items(), 1)
    return CleaningFigures(
        [[level.model_dump() for level in levels] for levels in funnels],
        [(label if label in named else f"set {number}", count) for number, (label, count) in sets],
    )
