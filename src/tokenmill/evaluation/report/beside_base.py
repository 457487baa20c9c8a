"""What the report says of extended or pruned tokenizers and their base."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from tokenmill.evaluation.report.background import Names
from tokenmill.evaluation.score import Score
from tokenmill.evaluation.tables import by_set
from tokenmill.store.records import Record
from tokenmill.tokenizer.adaptation.kept_ids import KeptIds

_WORTHWHILE = 0.01
"""The share of a set's tokens that a thousand more new tokens must save."""


@dataclass(frozen=True)
class BesideBase:
    base: str
    """Its `tokenizer` in the scores."""
    kept_ids: tuple[KeptIds, ...]
    new_tokens: dict[str, int] = field(default_factory=dict)
    """In a sweep over that setting, its value for each tokenizer."""

    def shown(self, names: Names) -> "BesideBase":
        return self.renamed(names.tokenizers, names.sets)

    def renamed(self, tokenizers: Mapping[str, str], sets: Mapping[str, str]) -> "BesideBase":
        def renamed(kept: KeptIds) -> KeptIds:
            tokenizer = tokenizers.get(kept.tokenizer, kept.tokenizer)
            text = kept.set and sets.get(kept.set, kept.set)
            return kept.model_copy(update={"tokenizer": tokenizer, "set": text})

        base = tokenizers.get(self.base, self.base)
        return BesideBase(base, tuple(map(renamed, self.kept_ids)), self.new_tokens)

    def record(self) -> Record:
        """Return what it adds to results.json."""
        return {"base": self.base, "kept_ids": [kept.model_dump() for kept in self.kept_ids]}

    def pairs(self, scores: Sequence[Score]) -> list[tuple[Score, Score]]:
        """Return each score of an extended or pruned tokenizer, with its base's on that set."""
        own = {kept.tokenizer for kept in self.kept_ids}
        base = {score.set: score for score in scores if score.tokenizer == self.base}
        return [(score, base[score.set]) for score in scores if score.tokenizer in own]


def returns(scores: Sequence[Score], new_tokens: Mapping[str, int]) -> list[str]:
    """Say what each step up in `new_tokens` saves, on the set that gains most, and when to stop."""
    swept = (score for score in scores if score.tokenizer in new_tokens and score.tokens)
    sets = [sorted(rows, key=lambda s: new_tokens[s.tokenizer]) for rows in by_set(swept).values()]
    if len(rows := min(sets, key=lambda r: r[-1].tokens / r[0].tokens, default=[])) < 2:
        return []
    sentences, enough = [], new_tokens[rows[0].tokenizer]
    for smaller, larger in pairwise(rows):
        start, end = new_tokens[smaller.tokenizer], new_tokens[larger.tokenizer]
        saved = 1 - larger.tokens / smaller.tokens
        rate = saved * 1000 / (end - start)
        sentences.append(
            f"From {start:,} to {end:,} new tokens saves {saved:.1%} of the tokens of "
            f"{larger.set}: {rate:.2%} for each 1,000."
        )
        enough = end if rate >= _WORTHWHILE else enough
    if enough == new_tokens[rows[-1].tokenizer]:
        return [*sentences, f"At {enough:,}, more tokens still pay. Try a larger number."]
    return [*sentences, f"Past {enough:,}, each 1,000 more save less than {_WORTHWHILE:.0%}."]
