"""From sources to their shards: for the corpus, and for evaluation sets."""

from collections.abc import Sequence
from dataclasses import dataclass

from tokenmill.context import Build, Context
from tokenmill.corpus.ingest import Ingested
from tokenmill.corpus.shards import Shard
from tokenmill.corpus.sources import SourcePlan, plan_source
from tokenmill.errors import InputError
from tokenmill.recipe.sources import CorpusSettings, Source, labels_of


@dataclass(frozen=True)
class ReadSource:
    source: Source
    label: str
    ingested: tuple[Ingested, ...]
    shards: tuple[Shard, ...]
    words: tuple[Shard, ...] = ()
    """For a CoNLL-U set: each sentence's own words, a line each, as one document."""


class Reading:
    """Making one checks the sources. With no `settings` they are evaluation sets.

    Sets are never cleaned, so that their scores can be compared between recipes.
    """

    def __init__(
        self, context: Context, sources: Sequence[Source], settings: CorpusSettings | None = None
    ) -> None:
        self._stage = "ingest" if settings else "sets"
        self._settings = settings or CorpusSettings()
        self._plans = [
            plan_source(source, label, context.recipe.folder, self._settings, context.store)
            for source, label in zip(sources, labels_of(sources), strict=True)
        ]
        context.warn(*(warning for plan in self._plans for warning in plan.warnings))
        if settings and sources:
            _need_text(self._plans, "the corpus")
        for plan in () if settings else self._plans:
            _need_text([plan], f"the set {plan.label}")

    def read(self, build: Build) -> list[ReadSource]:
        plans = list(enumerate(self._plans))
        done = build([s for i, plan in plans for s in plan.steps(i, self._settings, self._stage)])
        read = []
        for index, plan in plans:
            ingested = tuple(one for one in done if one.source == index)
            shards = tuple(shard for one in ingested for shard in one.shards)
            read.append(ReadSource(plan.source, plan.label, ingested, shards))
        return read


def _need_text(plans: Sequence[SourcePlan], what: str) -> None:
    if not any(plan.has_text for plan in plans):
        paths = ", ".join([path for plan in plans for path in plan.source.path][:5])
        raise InputError(
            f"{paths}: no text here, so {what} is empty: every file is blank or binary. "
            "Check the path, and text_field."
        )
