"""What the report calls each tokenizer and set. A release must not change when a file moves."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath

from tokenmill.evaluation.score import Score
from tokenmill.evaluation.sets import EvaluationSet
from tokenmill.recipe import Recipe


@dataclass(frozen=True)
class Names:
    tokenizers: Mapping[str, str]
    sets: Mapping[str, str]
    from_paths: frozenset[str]
    """The labels that come from paths."""

    def shown(self, score: Score) -> Score:
        names = {
            "tokenizer": self.tokenizers[score.tokenizer],
            "set": self.sets[score.set],
            "pivot": self.sets.get(score.pivot or "", score.pivot),
        }
        return score.model_copy(update=names)

    def for_key(self) -> "Names":
        """With a number in place of each name that comes from a path."""
        tokenizers, sets = (
            {k: f"#{n}" if k in self.from_paths else v for n, (k, v) in enumerate(names.items())}
            for names in (self.tokenizers, self.sets)
        )
        return Names(tokenizers, sets, frozenset())


def names_in(scores: Sequence[Score], recipe: Recipe, sets: Sequence[EvaluationSet]) -> Names:
    given = (recipe.tokenizer.load, *(recipe.evaluate.compare if recipe.evaluate else ()))
    paths = {
        one for one in given if one and os.path.lexists(recipe.folder / Path(one).expanduser())
    }
    paths |= {text.name for text in sets if text.named_by_path}
    tokenizers = _shortened([score.tokenizer for score in scores], paths)
    return Names(tokenizers, _shortened([score.set for score in scores], paths), frozenset(paths))


def _shortened(labels: Sequence[str], paths: set[str]) -> dict[str, str]:
    """Paths go by as few of their last parts as tell all the labels apart."""
    whole = {label: label for label in labels}
    parts = {label: PurePath(label).parts for label in labels if label in paths}
    for label, path in parts.items():
        parts[label] = path[:-1] if path[1:] and path[-1] == "tokenizer.json" else path
    for depth in range(1, max(map(len, parts.values()), default=0) + 1):
        short = whole | {label: str(PurePath(*path[-depth:])) for label, path in parts.items()}
        if len(set(short.values())) == len(short):
            return short
    return whole
