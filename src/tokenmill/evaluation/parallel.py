"""What the same content costs in each language: premiums, and their Gini coefficient."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from tokenmill.core.errors import InputError
from tokenmill.core.text import counted
from tokenmill.evaluation.scoring import Scored
from tokenmill.evaluation.sets import EvaluationSet

_ENGLISH = re.compile(r"(^|[-_/])(en|eng|english)([-_.]|$)", re.IGNORECASE)


@dataclass(frozen=True)
class Translations:
    languages: Mapping[str, str]
    """Of each parallel set, by its name. A set with no language is one of its own."""
    pivot: str

    @classmethod
    def of(cls, languages: Mapping[str, str], pivot: str | None) -> "Translations | None":
        known = list(dict.fromkeys(languages.values()))
        if not known and not pivot:
            return None
        if len(known) < 2:
            raise InputError(
                f"evaluate.sets: premiums need parallel sets in two languages or more, and there "
                f"{f'is only {known[0]}' if known else 'are none'}. Mark each translation with "
                "`parallel: true` (--parallel), or remove parallel and pivot."
            )
        chosen = pivot or next(filter(_ENGLISH.search, known), known[0])
        if chosen not in known and chosen not in languages:
            raise InputError(
                f'evaluate.pivot: no parallel set is in "{chosen}". Name one of {", ".join(known)}.'
            )
        return cls(languages, chosen if chosen in known else languages[chosen])

    def check(self, sets: Sequence[EvaluationSet]) -> None:
        documents: Counter[str] = Counter()
        for text in sets:
            if text.parallel:
                documents[self.languages[text.name]] += sum(s.documents for s in text.shards)
        for language, number in documents.items():
            if number != documents[self.pivot]:
                raise InputError(
                    f"evaluate.sets: the parallel text has {counted(number, 'document')} in "
                    f"{language} and {documents[self.pivot]:,} in {self.pivot}, so it is not the "
                    "same content. Give each language the same documents and the same unit."
                )

    def priced(self, scored: Sequence[Scored]) -> list[Scored]:
        """One tokenizer's scores, with its premiums. Sets of one language are pooled."""
        costs: Counter[str] = Counter()
        for score in (one.score for one in scored if one.score.set in self.languages):
            costs[self.languages[score.set]] += score.tokens
        if not costs[self.pivot]:
            return list(scored)
        return [
            one.with_fields(
                pivot=self.pivot,
                premium=costs[self.languages[one.score.set]] / costs[self.pivot],
                gini=gini(costs.values()),
            )
            if one.score.set in self.languages
            else one
            for one in scored
        ]


def gini(costs: Collection[int]) -> float:
    return sum(abs(a - b) for a in costs for b in costs) / (2 * len(costs) * sum(costs))
