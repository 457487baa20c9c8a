"""The sets that a run scores on."""

from collections.abc import Sequence

from tokenmill.corpus.concat import Corpus
from tokenmill.corpus.ingest import Ingested
from tokenmill.corpus.sources import SourcePlan
from tokenmill.evaluation.scoring import EvaluationSet


def validation_sets(corpus: Corpus, sources: Sequence[SourcePlan]) -> list[EvaluationSet]:
    """One a language. A language with no document held out has a set with no shards."""
    return [
        EvaluationSet(
            f"validation-{language}" if language else "validation",
            language,
            tuple(
                member.shard
                for member in corpus.members
                if sources[member.source].source.language == language
                and member.documents["validation"]
            ),
            float(corpus.holdout),
        )
        for language in dict.fromkeys(plan.source.language for plan in sources)
    ]


def given_sets(ingested: Sequence[Ingested], sets: Sequence[SourcePlan]) -> list[EvaluationSet]:
    return [
        EvaluationSet(
            plan.label,
            plan.source.language,
            tuple(shard for one in ingested if one.source == index for shard in one.shards),
        )
        for index, plan in enumerate(sets)
    ]
