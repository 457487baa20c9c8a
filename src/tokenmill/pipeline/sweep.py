"""Train and score several kinds and sizes of tokenizer on one corpus."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol, TypeVar

from tokenmill.core.errors import InputError, TokenmillError
from tokenmill.corpus.stage import BuiltCorpus, CorpusStage
from tokenmill.evaluation.result import EvaluationResult
from tokenmill.evaluation.stage import EvaluationStage
from tokenmill.evaluation.step import Scored
from tokenmill.execution.runner import Runner
from tokenmill.execution.steps import Step
from tokenmill.execution.worker_options import choose_workers
from tokenmill.execution.workspace import Build, Workspace
from tokenmill.pipeline.sweep_result import Candidate, SweepResult
from tokenmill.recipe import EvaluateSettings, Recipe, TokenizerSettings
from tokenmill.recipe.kinds import FAMILIES, OPTIONS
from tokenmill.recipe.tokenizer import MAX_VOCAB_SIZE
from tokenmill.store import find_store
from tokenmill.tokenizer.count_step import Counted
from tokenmill.tokenizer.stage import TokenizerStage
from tokenmill.tokenizer.stored import StoredTokenizer
from tokenmill.tokenizer.train_step import TrainStep

T = TypeVar("T")

MOST_CANDIDATES = 200
_IN_TURN = 5
"""A worker that has just trained cuts this many sizes before another could import transformers."""


class TryEach(Protocol):
    def __call__(self, steps: Sequence[Step[T]], /) -> list[T | Exception]: ...


@dataclass(frozen=True)
class Sweep:
    """Making one finds every input, and raises for whatever is plainly wrong."""

    context: Workspace
    kinds: list[str]
    sizes: list[int]
    corpus: CorpusStage
    tokenizer: TokenizerStage
    evaluation: EvaluationStage

    @classmethod
    def of(
        cls,
        recipe: Recipe,
        store: str | Path | None,
        kinds: Sequence[str],
        sizes: Sequence[int],
        workers: int | None = None,
        cluster: str | None = None,
    ) -> "Sweep":
        _check(recipe, kinds, sizes)
        # What is not swept, such as a tokenizer to load or the encoding, cannot stop a sweep.
        unused = {"load": None, "add_tokens": (), "add_special_tokens": ()}
        wanted = recipe.tokenizer.model_copy(update=unused | ({"like": None} if kinds else {}))
        scoring = recipe.evaluate or EvaluateSettings()
        lean = recipe.model_copy(update={"tokenizer": wanted, "evaluate": scoring, "encode": False})
        found = find_store(store, recipe.folder)
        found.prepare()
        context = Workspace(lean, found, workers=choose_workers(found, workers, cluster))
        stages = CorpusStage(context), TokenizerStage(context), EvaluationStage(context)
        context.recipe = recipe.model_copy(update={"evaluate": scoring})
        return cls(context, list(dict.fromkeys(kinds)), sorted(set(sizes)), *stages)

    def prepare(self, build: Build) -> BuiltCorpus:
        self.tokenizer.load(build)
        self.evaluation.prepare(build)
        corpus = self.corpus.build(build)
        if corpus is None:
            raise ValueError("A sweep's recipe has sources.")
        if not (corpus.documents("validation") or self._sets):
            raise InputError(
                "corpus.holdout: no document is held out and there are no evaluate.sets, so a "
                "sweep has nothing to score on. Raise it, or add a set."
            )
        return corpus

    def train(
        self, build: Build, try_each: TryEach, corpus: BuiltCorpus
    ) -> list[tuple[Candidate, StoredTokenizer | None]]:
        """Every candidate, with its tokenizer or its error."""
        candidates = {candidate.label: candidate for candidate in self._candidates()}
        wanted: dict[str, TokenizerSettings] = {}
        for label, candidate in candidates.items():
            try:
                wanted[label] = self._settings(candidate)
            except InputError as error:
                candidate.error = str(error).removeprefix("override: ")
        ends: dict[str, StoredTokenizer | Exception] = {}
        counts: dict[str, list[Counted | Exception]] = {}
        steps = []
        for label, one in wanted.items():
            if (kind := candidates[label].kind) not in counts:
                counts[kind] = try_each(self.tokenizer.count_steps(corpus, one))
            if faults := [end for end in counts[kind] if isinstance(end, Exception)]:
                ends[label] = faults[0]
            else:
                counted = [end for end in counts[kind] if isinstance(end, Counted)]
                steps.append(self.tokenizer.train_step(corpus, one, label, counted))
        ends |= _largest_first(steps, try_each)
        trained = {}
        for label in wanted:
            end = ends[label]
            if isinstance(end, Exception):
                candidates[label].error = str(end)
                continue
            trained[label] = end
            candidates[label].version = end.version
            candidates[label].path = self.context.store.address(end.version)
            self.context.warn(*end.warnings)
        return [(candidate, trained.get(label)) for label, candidate in candidates.items()]

    def score(
        self,
        build: Build,
        corpus: BuiltCorpus,
        trained: Sequence[tuple[Candidate, StoredTokenizer | None]],
    ) -> EvaluationResult | None:
        whole = [(candidate, tokenizer) for candidate, tokenizer in trained if tokenizer]
        try:
            scored = self._score(build, corpus, [tokenizer for _, tokenizer in whole])
        except TokenmillError:  # Finds whose fault it is. What was scored is cached.
            for candidate, tokenizer in whole:
                try:
                    self._score(build, corpus, [tokenizer])
                except TokenmillError as error:
                    candidate.error = str(error)
            scored = self._score(build, corpus, [t for c, t in whole if not c.error])
        kinds = {c.label: tokenizer.kind for c, tokenizer in whole if not c.error}
        return self.evaluation.report(build, scored, corpus, sweep=kinds) if scored else None

    def result(
        self,
        runner: Runner,
        corpus: BuiltCorpus,
        trained: Sequence[tuple[Candidate, StoredTokenizer | None]],
        evaluation: EvaluationResult | None,
    ) -> SweepResult:
        return SweepResult(
            **runner.work(self.context.warnings),
            corpus=corpus.result(),
            candidates=[candidate for candidate, _ in trained],
            evaluation=evaluation,
        )

    def walk(self, runner: Runner, try_each: TryEach | None = None) -> SweepResult:
        """Without Prefect. The flow `sweep` is the same chain with it."""
        corpus = self.prepare(runner.build)
        trained = self.train(runner.build, try_each or runner.try_each, corpus)
        return self.result(runner, corpus, trained, self.score(runner.build, corpus, trained))

    @property
    def _sets(self) -> bool:
        evaluate = self.context.recipe.evaluate
        return bool(evaluate and evaluate.sets)

    def _score(
        self, build: Build, corpus: BuiltCorpus, tokenizers: Sequence[StoredTokenizer]
    ) -> list[Scored]:
        return self.evaluation.score(build, corpus, tokenizers, trained=True) if tokenizers else []

    def _candidates(self) -> list[Candidate]:
        wanted = self.context.recipe.tokenizer
        candidates = []
        for kind in self.kinds or ["like" if wanted.like else wanted.trained_kind]:
            changes: dict[str, object] = {}
            if self.kinds:
                others = [name for name in OPTIONS if name not in FAMILIES[kind].options]
                changes = {k: None for k in wanted.given() if k in ("load", "like", *others)}
                changes["kind"] = kind
            for size in self.sizes or [wanted.vocab_size]:
                overrides = {
                    f"tokenizer.{k}": v for k, v in (changes | {"vocab_size": size}).items()
                }
                candidates.append(
                    Candidate(
                        label=f"{kind}-{size}", kind=kind, vocab_size=size, overrides=overrides
                    )
                )
        return candidates

    def _settings(self, candidate: Candidate) -> TokenizerSettings:
        """Made as a later run makes them, so that it finds the tokenizer."""
        return self.context.recipe.with_overrides(candidate.overrides).tokenizer


def _largest_first(
    steps: Sequence[TrainStep], try_each: TryEach
) -> dict[str, StoredTokenizer | Exception]:
    """By label. Where a kind allows it, its largest is trained and the others are cut from that."""
    ascending = sorted(steps, key=lambda step: step.wanted.vocab_size)
    largest = {step.wanted.kind: step.title for step in ascending}
    first = [step for step in steps if not step.nests or step.title in largest.values()]
    ends = {step.title: end for step, end in zip(first, try_each(first), strict=True)}
    rest = []
    for step in steps:
        if step.title not in ends:
            larger = ends[largest[step.wanted.kind]]
            rest.append(step if isinstance(larger, Exception) else replace(step, larger=larger))
    for batch in [rest] if len(rest) > _IN_TURN else [[step] for step in rest]:
        ends |= {step.title: end for step, end in zip(batch, try_each(batch), strict=True)}
    return ends


def _check(recipe: Recipe, kinds: Sequence[str], sizes: Sequence[int]) -> None:
    if not recipe.sources:
        raise InputError(f"{recipe.name}: has no sources to train on. Add them.")
    if not (kinds or sizes):
        raise InputError("Nothing to sweep. Give kinds (--kind), sizes (--vocab-size) or both.")
    if recipe.tokenizer.load and not kinds:
        raise InputError(f"{recipe.name}: loads its tokenizer. Give the kinds to train (--kind).")
    for kind in kinds:
        if kind not in FAMILIES:
            raise InputError(f'--kind: there is no "{kind}". Choose from {", ".join(FAMILIES)}.')
    for size in sizes:
        if not 0 < size <= MAX_VOCAB_SIZE:
            raise InputError(
                f"--vocab-size: {size} is not from 1 to {MAX_VOCAB_SIZE:,}. Change it."
            )
    if (many := (len(set(kinds)) or 1) * len(set(sizes))) > MOST_CANDIDATES:
        raise InputError(
            f"A sweep of {many:,} is past the limit of {MOST_CANDIDATES}. Give fewer sizes."
        )
