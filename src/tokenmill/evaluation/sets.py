"""The sets that a run scores on."""

from collections.abc import Sequence

from tokenmill.corpus.reading import ReadSource
from tokenmill.corpus.stage import BuiltCorpus
from tokenmill.evaluation.scoring import EvaluationSet


def validation_sets(corpus: BuiltCorpus) -> list[EvaluationSet]:
    """One a language. A language with no document held out has a set with no shards."""
    languages = [read.source.language for read in corpus.sources]
    return [
        EvaluationSet(
            f"validation-{language}" if language else "validation",
            language,
            tuple(
                member.shard
                for member in corpus.members
                if languages[member.source] == language and member.documents["validation"]
            ),
            float(corpus.holdout),
        )
        for language in dict.fromkeys(languages)
    ]


def given_sets(sets: Sequence[ReadSource]) -> list[EvaluationSet]:
    return [EvaluationSet(read.label, read.source.language, read.shards) for read in sets]
