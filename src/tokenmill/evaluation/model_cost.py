"""What a tokenizer costs a given model: its embeddings, its compute, and tokens it cannot learn."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from statistics import fmean
from typing import TYPE_CHECKING

from pydantic import BaseModel

from tokenmill.checks.traits import AllPieces
from tokenmill.corpus.stage import BuiltCorpus
from tokenmill.evaluation.metrics import Score
from tokenmill.evaluation.sets import validation_name
from tokenmill.evaluation.train_text import TrainTextStep, draw, train_bytes
from tokenmill.execution.run import Run
from tokenmill.execution.steps import BuildContext
from tokenmill.recipe import ModelSettings
from tokenmill.store.records import Record
from tokenmill.tokenizer.stored import StoredTokenizer

if TYPE_CHECKING:
    from tokenmill.engines.checked import Engine

SELDOM = 100
"""A token is rare if training shows it fewer times than this, as in Gowda and May (2020)."""
MAX_BYTES = 250_000_000
"""The most text in which tokens are counted."""
_OPERATIONS = 6
"""The floating-point operations for one parameter and one token, forward and backward."""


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


@dataclass(frozen=True)
class FrequencyStep(TrainTextStep[tuple[int, list[tuple[int, int]]]]):
    """Counts how often each token occurs in the train split.

    A tokenizer's value is the number of tokens in the text, and then each number of occurrences
    with how many of the tokens to be learnt have it.
    """

    kind = "rare-tokens"
    code_version = 2

    base: StoredTokenizer | None
    """The tokenizer that they extend or prune, whose tokens a model has learnt already."""

    def inputs(self) -> Record:
        return super().inputs() | {"base": self.base and self.base.definition.sha256}

    def measure(self, context: BuildContext, engine: "Engine", start: int) -> Iterator[object]:
        import numpy as np

        read, first = context.store.read, self.tokenizers[start]
        known = set(AllPieces(read(self.base.definition)).pieces.values() if self.base else ())

        def value(tokenizer: StoredTokenizer) -> object:
            own = AllPieces(read(tokenizer.definition))
            new = (
                n for n, piece in own.pieces.items() if n not in own.added and piece not in known
            )
            to_learn = counts[[n for n in new if len(own.token_bytes(n)) > 1]]
            return int(counts.sum()), sorted(Counter(to_learn.tolist()).items())

        counts = np.zeros(first.largest_id + 1, np.int64)
        for encoded in self.encoded(context, engine):
            counts += np.bincount(encoded.ids, minlength=len(counts))
        yield value(first)
        for smaller, parts in self.cuts(context.store, start):
            counts = np.bincount(parts.ids, np.repeat(counts, parts.lens)).astype(np.int64)
            yield value(smaller)


def model_costs(
    run: Run,
    corpus: BuiltCorpus,
    model: ModelSettings,
    scores: Mapping[str, Sequence[Score]],
    counted: Sequence[tuple[tuple[StoredTokenizer, ...], StoredTokenizer | None]],
) -> dict[str, ModelCost]:
    """Return the cost of each tokenizer of `scores`, by its label.

    Args:
        counted: The families of tokenizers whose rare tokens are counted, each with its base.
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
        steps = [FrequencyStep(family, train, "auto", base) for family, base in counted]
        labels = (own.label for step in steps for own in step.tokenizers)
        for label, (tokens, rows) in zip(labels, chain(*run.build(steps)), strict=True):
            cost, least = costs[label], SELDOM * tokens / model.train_tokens
            cost.rare_tokens = sum(number for count, number in rows if count < least)
            cost.rare_share = cost.rare_tokens / max(sum(number for _, number in rows), 1)
            cost.epochs = model.train_tokens / max(sizes.total() * per_byte[label], 1)
    return costs


def _tokens_per_byte(scores: Sequence[Score], sizes: Mapping[str | None, int]) -> float:
    """Return what new text like the corpus takes: each language counts by its size there.

    With no validation split, each set counts the same.
    """
    by_name = {validation_name(language): size for language, size in sizes.items()}
    weights = [by_name.get(score.set, 0) for score in scores]
    return fmean([s.tokens / s.bytes for s in scores], weights if any(weights) else None)
