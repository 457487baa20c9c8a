"""What a tokenizer costs a given model: its embeddings, its compute, and tokens it cannot learn."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING, NamedTuple

from pydantic import BaseModel

from tokenmill.checks.traits import AllPieces
from tokenmill.corpus.sampling import ShardSample
from tokenmill.corpus.stage import BuiltCorpus
from tokenmill.engines.bans import is_trusted, with_engine
from tokenmill.evaluation.metrics import Score
from tokenmill.evaluation.sets import validation_name
from tokenmill.evaluation.train_text import draw, encoded_batches, train_bytes
from tokenmill.execution.run import Run
from tokenmill.execution.steps import BuildContext, Outcome, Step
from tokenmill.recipe import ModelSettings
from tokenmill.store import Artifact, Store
from tokenmill.store.records import FORMAT, Record
from tokenmill.tokenizer.stored import StoredTokenizer

if TYPE_CHECKING:
    from tokenmill.engines.checked import Engine

SELDOM = 100
"""A token is rare if training shows it fewer times than this, as in Gowda and May (2020)."""
MAX_BYTES = 250_000_000
"""The most text in which tokens are counted."""
_OPERATIONS = 6
"""The floating-point operations for one parameter and one token, forward and backward."""
_COUNTS = "counts.json"


class ModelCost(BaseModel):
    """What one tokenizer costs the model. A figure is None without the flag that it needs."""

    embedding_share: float | None = None
    """The share of the model's parameters that are embeddings, with input and output tied."""
    flops_per_byte: float | None = None
    """The training compute for each byte of text, in floating-point operations."""
    rare_tokens: int | None = None
    """How many tokens training shows fewer than 100 times. Special tokens, single bytes and the
    tokens of a base are not counted."""
    rare_share: float | None = None
    """The rare tokens, as a share of those that are counted."""
    epochs: float | None = None
    """How many times training would go through the train split, if it had no other text."""


class Frequencies(NamedTuple):
    """How often the tokens of a vocabulary occur in some text."""

    tokens: int
    tokens_by_count: list[tuple[int, int]]
    """Each number of occurrences, with how many of the tokens to be learnt have it."""


@dataclass(frozen=True)
class FrequencyStep(Step[Frequencies]):
    """Counts how often each token of one tokenizer occurs in the train split."""

    kind = "rare-tokens"
    code_version = 1

    tokenizer: StoredTokenizer
    base: StoredTokenizer | None
    """The tokenizer that it extends or prunes, whose tokens a model has learnt already."""
    train: tuple[ShardSample, ...]

    @property
    def label(self) -> str:
        return self.tokenizer.label

    @property
    def size(self) -> int:
        return sum(part.shard.bytes for part in self.train)

    @property
    def needs(self) -> Sequence[str]:
        return [*super().needs, *(v for part in self.train for v in part.shard.versions)]

    def settings(self) -> Record:
        return {}

    def inputs(self) -> object:
        return {
            "tokenizer": self.tokenizer.definition.sha256,
            "base": self.base and self.base.definition.sha256,
            "train": [part.identity() for part in self.train],
        }

    def is_valid(self, store: Store, artifact: Artifact) -> bool:
        return is_trusted(store, artifact, self.tokenizer.definition)

    def build(self, context: BuildContext) -> Outcome:
        from tokenmill.engines.checked import Engine

        return with_engine(
            lambda: Engine(context.store, self.tokenizer.definition),
            lambda engine: self._count(context, engine),
        )

    def _count(self, context: BuildContext, engine: "Engine") -> Outcome:
        import numpy as np

        counts = np.zeros(self.tokenizer.largest_id + 1, np.int64)
        for encoded in encoded_batches(context, engine, self.train):
            counts += np.bincount(encoded.ids, minlength=len(counts))
        by_count = Counter(counts[list(self._to_learn(context.store))].tolist())
        record = {"format": FORMAT, "tokens": int(counts.sum()), "counts": sorted(by_count.items())}
        (context.folder / _COUNTS).write_text(json.dumps(record))
        return Outcome({}, {"engine": engine.name})

    def _to_learn(self, store: Store) -> Iterator[int]:
        """Yield the ids that the choice of a vocabulary adds to what a model has to learn."""
        own = AllPieces(store.read(self.tokenizer.definition))
        known = set(
            AllPieces(store.read(self.base.definition)).pieces.values() if self.base else ()
        )
        for id_, piece in own.pieces.items():
            if id_ not in own.added and piece not in known and len(own.token_bytes(id_)) > 1:
                yield id_

    def open(self, store: Store, artifact: Artifact) -> Frequencies:
        record = json.loads(store.read(artifact.files[_COUNTS]))
        return Frequencies(record["tokens"], record["counts"])


def model_costs(
    run: Run,
    corpus: BuiltCorpus,
    model: ModelSettings,
    scores: Mapping[str, Sequence[Score]],
    counted: Sequence[tuple[StoredTokenizer, StoredTokenizer | None]],
) -> dict[str, ModelCost]:
    """Return the cost of each tokenizer of `scores`, by its label.

    Args:
        counted: The tokenizers whose rare tokens are counted, each with its base.
    """
    costs, sizes = {label: ModelCost() for label in scores}, train_bytes(corpus)
    per_byte = {label: _tokens_per_byte(own, sizes) for label, own in scores.items()}
    if model.model_size:
        for label, cost in costs.items():
            embeddings = scores[label][0].vocab_size * model.width
            cost.embedding_share = embeddings / (model.model_size + embeddings)
            cost.flops_per_byte = _OPERATIONS * (model.model_size + embeddings) * per_byte[label]
    if model.train_tokens:
        train = tuple(draw(run, corpus, sizes, MAX_BYTES).values())
        steps = [FrequencyStep(tokenizer, base, train) for tokenizer, base in counted]
        for step, found in zip(steps, run.build(steps), strict=True):
            cost, rows = costs[step.label], found.tokens_by_count
            least = SELDOM * found.tokens / model.train_tokens
            cost.rare_tokens = sum(number for count, number in rows if count < least)
            cost.rare_share = cost.rare_tokens / max(sum(number for _, number in rows), 1)
            cost.epochs = model.train_tokens / max(sizes.total() * per_byte[step.label], 1)
    return costs


def _tokens_per_byte(scores: Sequence[Score], sizes: Mapping[str | None, int]) -> float:
    """Return what new text like the corpus takes: each language counts by its size there.

    With no validation split, each set counts the same.
    """
    by_name = {validation_name(language): size for language, size in sizes.items()}
    weights = [by_name.get(score.set, 0) for score in scores]
    return fmean([s.tokens / s.bytes for s in scores], weights if any(weights) else None)
