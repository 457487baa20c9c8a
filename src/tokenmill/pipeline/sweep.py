"""A sweep trains and scores several kinds and sizes of tokenizer on one corpus."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import ClassVar

from pydantic import BaseModel

from tokenmill.core.errors import InputError, TokenmillError
from tokenmill.core.registry import KINDS
from tokenmill.core.results import JobResult, Lines
from tokenmill.corpus.result import BuiltCorpus, CorpusResult
from tokenmill.corpus.stage import build_corpus
from tokenmill.evaluation.report.beside_base import returns
from tokenmill.evaluation.result import EvaluationResult
from tokenmill.evaluation.score import Score
from tokenmill.evaluation.stage import Evaluator
from tokenmill.execution.workspace import Workspace
from tokenmill.recipe import Recipe, TokenizerSettings
from tokenmill.recipe.balance import BALANCE_KEYS, BALANCED_KIND
from tokenmill.recipe.kinds import OPTIONS, get_kind
from tokenmill.recipe.tokenizer import ADAPT_KEYS, MAX_VOCAB_SIZE
from tokenmill.store import Address
from tokenmill.tokenizer.adaptation.stage import load_base
from tokenmill.tokenizer.balance_sets import BalanceSets
from tokenmill.tokenizer.coverage import warn_of_script_damage
from tokenmill.tokenizer.stage import load_like, train_each
from tokenmill.tokenizer.stored import StoredTokenizer

MAX_CANDIDATES = 200


class Candidate(BaseModel):
    """One kind at one size."""

    label: str
    """Its `tokenizer` in the scores."""
    kind: str
    vocab_size: int
    """As asked for. Its scores have the size that it reached."""
    overrides: dict[str, object]
    """What makes a run of the recipe use it: each is a `--set KEY=VALUE`. None removes a key."""
    new_tokens: int | None = None
    version: str | None = None
    path: Address | None = None
    error: str | None = None


class SweepResult(JobResult):
    CAPTION: ClassVar[str] = (
        "Tokens a word (bytes a token). Fewer tokens are cheaper, but need not give a lower loss."
    )

    corpus: CorpusResult
    candidates: list[Candidate]
    evaluation: EvaluationResult | None
    """None if no tokenizer was scored."""

    def lines(self) -> Lines:
        yield from super().lines()
        for candidate in self.candidates:
            if candidate.error:
                yield "Failed", f"{candidate.label}: {candidate.error}"
        scores = self.evaluation.results if self.evaluation else []
        for number, sentence in enumerate(returns(scores, _new_tokens(self.candidates))):
            yield "" if number else "New tokens", sentence
        if last := next((c for c in reversed(self.candidates) if not c.error), None):
            flags = [f"--set {k}={'null' if v is None else v}" for k, v in last.overrides.items()]
            yield "To use one", f"tokenmill run RECIPE {' '.join(flags)}"

    def table(self) -> list[list[str]]:
        """Return the headings, then a row for each tokenizer, with a column for each set."""
        scores = self.evaluation.results if self.evaluation else []
        sets = list(dict.fromkeys(score.set for score in scores))
        rows = [["Tokenizer", "Vocabulary", *sets]]
        for label in dict.fromkeys(
            [*(c.label for c in self.candidates), *(s.tokenizer for s in scores)]
        ):
            own = {score.set: score for score in scores if score.tokenizer == label}
            size = next((f"{score.vocab_size:,}" for score in own.values()), "failed")
            rows.append([label, size, *(_cell(own.get(name)) for name in sets)])
        kept = self.evaluation.kept_ids if self.evaluation else []
        for name in dict.fromkeys(item.set for item in kept):
            shares = {item.tokenizer: f"{item.share:.1%}" for item in kept if item.set == name}
            rows[0].append(f"Lines unchanged in {name or 'a built-in English sample'}")
            for row in rows[1:]:
                row.append(shares.get(row[0], ""))
        return rows


def _new_tokens(candidates: Iterable[Candidate]) -> dict[str, int]:
    """Return each candidate's `new_tokens`, if the candidates differ in that alone."""
    numbers = {c.label: c.new_tokens for c in candidates if c.new_tokens}
    return numbers if len(set(numbers.values())) == len(numbers) > 1 else {}


def _cell(score: Score | None) -> str:
    if score is None or not score.tokens:
        return ""
    fertility = f"{score.fertility:.3f}" if score.word_metrics_apply else "n/a"
    cell = f"{fertility} ({score.bytes_per_token:.2f})"
    # A word vocabulary would otherwise look best just where it loses the most.
    return f"{score.unknown_rate:.1%} unknown, {cell}" if score.unknown_rate >= 0.0005 else cell


def run_sweep(
    workspace: Workspace,
    recipe: Recipe,
    kinds: Sequence[str],
    sizes: Sequence[int],
    new_tokens: Sequence[int] = (),
) -> SweepResult:
    """Train and score every kind at every size. A candidate that fails does not stop the others."""
    evaluator, settings, base = Evaluator.of(workspace, recipe), recipe.tokenizer, None
    if not kinds:
        load_like(workspace, settings)
        base = load_base(workspace, settings)
    if settings.balanced and (not kinds or BALANCED_KIND in kinds):
        BalanceSets(workspace, settings, recipe.sources).read()
    evaluator.prepare(base)
    corpus = build_corpus(recipe.sources, **dict(recipe.corpus), **workspace.options)
    if not (corpus.documents["validation"] or (recipe.evaluate and recipe.evaluate.sets)):
        raise InputError(
            "corpus.holdout: no document is held out and there are no evaluate.sets, so a "
            "sweep has nothing to score on. Raise it, or add a set."
        )
    sizes, new_tokens = sorted(set(sizes)), sorted(set(new_tokens))
    grid = (
        _adapted(settings, base, sizes, new_tokens) if base else _candidates(settings, kinds, sizes)
    )
    candidates = {candidate.label: candidate for candidate in grid}
    trained = _train(workspace, recipe, corpus.details, candidates)
    try:
        scored = evaluator.score(corpus.details, trained, trained=True) if trained else []
    except TokenmillError:  # Find out which of them fail. What was scored is cached.
        for tokenizer in trained:
            try:
                evaluator.score(corpus.details, [tokenizer], trained=True)
            except TokenmillError as error:
                candidates[tokenizer.label].error = str(error)
        trained = [tokenizer for tokenizer in trained if not candidates[tokenizer.label].error]
        scored = evaluator.score(corpus.details, trained, trained=True) if trained else []
    swept = {tokenizer.label: tokenizer.kind for tokenizer in trained}
    reports = [evaluator.report_step(scored, corpus.details, swept)] if scored else []
    if beside_base := evaluator.beside_base(corpus.details, trained, scored):
        beside_base = replace(beside_base, new_tokens=_new_tokens(candidates.values()))
        reports = [replace(report, beside_base=beside_base) for report in reports]
    evaluation = next(iter(workspace.build(reports)), None)
    return SweepResult(
        **workspace.runner.log.summary(),
        corpus=corpus,
        candidates=list(candidates.values()),
        evaluation=evaluation,
    )


def _candidates(
    settings: TokenizerSettings, kinds: Sequence[str], sizes: Sequence[int]
) -> Iterator[Candidate]:
    for kind in kinds or ["like" if settings.like else settings.trained_kind]:
        changes: dict[str, object] = {}
        if kinds:
            unused = [
                "load",
                "like",
                *(() if kind == BALANCED_KIND else BALANCE_KEYS),
                *ADAPT_KEYS,
                *(key for key in OPTIONS if key not in get_kind(kind).options),
            ]
            changes = {key: None for key in settings.given() if key in unused}
            changes["kind"] = kind
        for size in sizes or [settings.vocab_size]:
            overrides = {f"tokenizer.{k}": v for k, v in (changes | {"vocab_size": size}).items()}
            yield Candidate(label=f"{kind}-{size}", kind=kind, vocab_size=size, overrides=overrides)


def _adapted(
    settings: TokenizerSettings,
    base: StoredTokenizer,
    sizes: Sequence[int],
    new_tokens: Sequence[int],
) -> Iterator[Candidate]:
    for size in sizes or [settings.vocab_size]:
        for new in new_tokens or [settings.new_tokens or 0]:
            changes = {"vocab_size": size} if settings.prune else {}
            changes |= {"new_tokens": new} if new else {}
            names = [f"prune-{size}"] * bool(settings.prune) + [f"extend-{new}"] * bool(new)
            yield Candidate(
                label="-".join(names),
                kind=base.kind,
                vocab_size=size if settings.prune else base.vocab_size + new,
                new_tokens=new or None,
                overrides={f"tokenizer.{key}": value for key, value in changes.items()},
            )


def _train(
    workspace: Workspace, recipe: Recipe, corpus: BuiltCorpus, candidates: dict[str, Candidate]
) -> list[StoredTokenizer]:
    """Return the tokenizers that trained. Each candidate gets its version or its error."""
    settings = {}
    for label, candidate in candidates.items():
        try:  # A later run applies the overrides in the same way, and so finds the tokenizer.
            settings[label] = recipe.with_overrides(candidate.overrides).tokenizer
        except InputError as error:
            candidate.error = str(error).removeprefix("override: ")
    results, trained = train_each(workspace, corpus, settings), []
    for label in settings:
        candidate, result = candidates[label], results[label]
        if isinstance(result, Exception):
            candidate.error = str(result)
            continue
        candidate.version, candidate.path = result.version, workspace.store.address(result.version)
        workspace.warn(*result.warnings)
        warn_of_script_damage(workspace, corpus, result)
        trained.append(result)
    return trained


def check_grid(
    recipe: Recipe, kinds: Sequence[str], sizes: Sequence[int], new_tokens: Sequence[int] = ()
) -> None:
    """Raise InputError if these kinds and sizes cannot be swept."""
    if not recipe.sources:
        raise InputError(f"{recipe.name}: has no sources to train on. Add them.")
    if new_tokens and (kinds or not recipe.tokenizer.base):
        raise InputError(
            "--new-tokens: adds to an existing tokenizer, whose kind stays. Set tokenizer.extend "
            "in the recipe, and give no --kind."
        )
    if recipe.tokenizer.extend and not kinds and (sizes or not new_tokens):
        raise InputError(
            f"{recipe.name}: extends a tokenizer, so its size follows from new_tokens. Give "
            "--new-tokens, as in 4000,8000,16000, and no --vocab-size."
        )
    if not (kinds or sizes or new_tokens):
        raise InputError("Nothing to sweep. Give kinds (--kind), sizes (--vocab-size) or both.")
    if recipe.tokenizer.load and not kinds:
        raise InputError(f"{recipe.name}: loads its tokenizer. Give the kinds to train (--kind).")
    for kind in kinds:
        if kind not in KINDS:
            raise InputError(f'--kind: there is no "{kind}". Choose from {", ".join(KINDS)}.')
    for flag, numbers in (("--vocab-size", sizes), ("--new-tokens", new_tokens)):
        for size in numbers:
            if not 0 < size <= MAX_VOCAB_SIZE:
                raise InputError(f"{flag}: {size} is not from 1 to {MAX_VOCAB_SIZE:,}. Change it.")
    count = math.prod(len(set(values)) or 1 for values in (kinds, sizes, new_tokens))
    if count > MAX_CANDIDATES:
        raise InputError(
            f"A sweep of {count:,} is past the limit of {MAX_CANDIDATES}. Give fewer sizes."
        )
