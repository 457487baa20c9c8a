"""A sweep trains and scores several kinds, sizes and settings of tokenizer on one corpus."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, cast

from pydantic import PrivateAttr

from tokenmill.checks.costs import Trained
from tokenmill.checks.text_loss import warn_of_script_damage
from tokenmill.core.errors import InputError, StoppedError, TokenmillError
from tokenmill.core.results import JobResult, Lines
from tokenmill.core.table import Column, Strong, Table, percent
from tokenmill.core.text import some
from tokenmill.corpus.stage import BuiltCorpus, CorpusResult, build_corpus
from tokenmill.evaluation.advice import Adviser, Entrant, Recommendation, SweepSummary, returns
from tokenmill.evaluation.metrics import Score, by_tokenizer
from tokenmill.evaluation.model_cost import model_costs
from tokenmill.evaluation.stage import EvaluationResult, Evaluator, build_report
from tokenmill.evaluation.train_text import in_families
from tokenmill.execution.run import Run
from tokenmill.pipeline.variations import (
    Candidate,
    Grid,
    Vary,
    candidates_of,
    command_for,
    recipes_of,
    short_key,
    with_values,
)
from tokenmill.recipe import ModelSettings, Recipe, TokenizerSettings
from tokenmill.tokenizer.adapt.added_tokens import AddTokensStep, additions
from tokenmill.tokenizer.adapt.steps import load_base
from tokenmill.tokenizer.stage import load_like, train_each
from tokenmill.tokenizer.stored import StoredTokenizer
from tokenmill.tokenizer.train.balance_sets import BalanceSets

_CAPTION = "A set has tokens a word (bytes a token)."


class SweepResult(JobResult):
    """What a sweep gives."""

    corpus: CorpusResult
    candidates: list[Candidate]
    """Each combination of settings that was tried."""
    evaluation: EvaluationResult | None
    """The scores and the report, or None if no tokenizer was scored."""
    recommendation: Recommendation | None = None
    """The candidate that is advised, and why. None if none meets the recipe's gates."""
    model_width: int | None = None
    """The hidden size that the embeddings and the compute are for."""
    _summary: SweepSummary | None = PrivateAttr(None)

    def lines(self) -> Lines:
        yield from super().lines()
        for candidate in self.candidates:
            if candidate.error:
                yield "Failed", f"{candidate.label}: {candidate.error}"
            yield from (("Gate", f"{candidate.label}: {why}.") for why in candidate.failed_gates)
        scores = self.evaluation.results if self.evaluation else []
        for number, sentence in enumerate(returns(scores, _new_tokens(self.candidates))):
            yield "" if number else "New tokens", sentence
        yield from self.advice()

    def advice(self) -> Lines:
        """Yield the rows of the summary that say which candidate to use, why and how."""
        if summary := self._summary:
            choice = summary.recommendation
            yield "Advice", f"{summary.headline} {choice.reason}" if choice else summary.headline
            if choice:
                yield "The rule", choice.rule
                yield "To use it", summary.commands[choice.label]

    def advice_tables(self) -> list[Table]:
        """Return the tables of the figures that the advice follows from."""
        return list(self._summary.tables()) if self._summary else []

    def tables(self) -> Iterator[Table]:
        """Yield one table: each set, and then the columns of `advice_tables`."""
        (first, *others), *by_set = self.table()
        columns, captions = [Column(first), *(Column(title, str) for title in others)], [_CAPTION]
        rows: dict[object, list[object]] = {row[0]: [*row] for row in by_set}
        for table in self.advice_tables():
            start = 2 if table.columns[1].title == others[0] else 1  # Both have the vocabulary.
            columns += table.columns[start:]
            captions.append(table.caption)
            for label, *cells in cast(list[list[object]], table.rows):
                rows[label.value if isinstance(label, Strong) else label] += cells[start - 1 :]
        filled = [row + [""] * (len(columns) - len(row)) for row in rows.values()]
        yield Table(columns, filled, " ".join(captions))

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
            shares = {item.tokenizer: percent(item.share) for item in kept if item.set == name}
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
    if score.unknown_rate >= 0.0005:
        return f"{percent(score.unknown_rate)} unknown, {cell}"
    return f"loses text, {cell}" if score.loses_text else cell


class Trial(NamedTuple):
    """A candidate with its tokenizer, which is None if the candidate has failed."""

    candidate: Candidate
    tokenizer: StoredTokenizer | None


def run_sweep(
    run: Run,
    recipe: Recipe,
    kinds: Sequence[str],
    sizes: Sequence[int],
    new_tokens: Sequence[int] = (),
    vary: Vary = (),
    model: ModelSettings | None = None,
) -> SweepResult:
    """Train and score every candidate without Prefect. The flow `sweep` is the same chain."""
    grid = Grid.of(kinds, sizes, new_tokens, vary)
    candidates = plan_sweep(run, recipe, grid)
    corpus = build_corpus(run, recipe.sources, recipe.corpus)
    trials = train_candidates(run, recipe, candidates, corpus)
    try:  # Scoring them all at once keeps the workers busy.
        _score(run, recipe, [trial.tokenizer for trial in trials if trial.tokenizer], corpus)
    except TokenmillError:  # Find out which of them fail. What was scored is cached.
        trials = [score_candidate(run, recipe, trial, corpus) for trial in trials]
    return report_sweep(run, recipe, grid, trials, corpus, model or ModelSettings())


def plan_sweep(run: Run, recipe: Recipe, grid: Grid) -> list[Candidate]:
    """Return the candidates, once the tokenizers and sets that they need are loaded."""
    candidates = {own.label: own for own in candidates_of(recipe.tokenizer, grid)}
    recipes = recipes_of(recipe, candidates.values())
    _evaluator(run, recipe, recipes)
    others = [label for label, own in recipes.items() if own.tokenizer.pattern != "qwen35"]
    if others and recipe.tokenizer.pattern == "qwen35":
        run.warn(f"{some(others)}: not with pattern qwen35, so llama.cpp may give other ids.")
    for label, own in recipes.items():
        load_like(run, own.tokenizer)
        if own.tokenizer.balanced:
            BalanceSets(run, own.tokenizer, own.sources).read()
        if base := load_base(run, own.tokenizer):
            candidate = candidates[label]
            candidate.kind = base.kind
            if own.tokenizer.extend:
                candidate.vocab_size = base.vocab_size + (candidate.new_tokens or 0)
    return list(candidates.values())


def train_candidates(
    run: Run, recipe: Recipe, candidates: Sequence[Candidate], corpus: CorpusResult
) -> list[Trial]:
    """Train the candidates together, so that they share counts, and small sizes are cut from large.

    One that fails gets its error, and does not stop the others.
    """
    if not (corpus.documents["validation"] or (recipe.evaluate and recipe.evaluate.sets)):
        raise InputError(
            "corpus.holdout: no document is held out and there are no evaluate.sets, so a "
            "sweep has nothing to score on. Raise it, or add a set."
        )
    by_label = {candidate.label: candidate.model_copy() for candidate in candidates}
    recipes = recipes_of(recipe, by_label.values())
    tokenizers: dict[str, StoredTokenizer] = {}
    for weights, text in _corpora(run, recipe, recipes, corpus).items():
        same = {label: own.tokenizer for label, own in recipes.items() if _weights(own) == weights}
        tokenizers |= _train(run, text, same, by_label)
    return [Trial(candidate, tokenizers.get(label)) for label, candidate in by_label.items()]


def score_candidate(run: Run, recipe: Recipe, trial: Trial, corpus: CorpusResult) -> Trial:
    """Score one candidate on every set. Return it with its error, if that fails."""
    try:
        _score(run, recipe, [trial.tokenizer] if trial.tokenizer else [], corpus)
    except StoppedError:
        raise
    except TokenmillError as error:
        return Trial(trial.candidate.model_copy(update={"error": str(error)}), None)
    return trial


def report_sweep(
    run: Run,
    recipe: Recipe,
    grid: Grid,
    trials: Sequence[Trial],
    corpus: CorpusResult,
    model: ModelSettings,
) -> SweepResult:
    """Set the candidates' scores beside those of `compare`, advise one, and write the report.

    Of two trials of one candidate, the later one counts.
    """
    trials = list({trial.candidate.label: trial for trial in trials}.values())
    candidates = {trial.candidate.label: trial.candidate for trial in trials}
    trained = [trial.tokenizer for trial in trials if trial.tokenizer]
    recipes, text = recipes_of(recipe, candidates.values()), corpus.details
    evaluator, evaluation, summary = _evaluator(run, recipe, recipes), None, None
    lines = {t.label: with_values(t.kind, candidates[t.label].varied) for t in trained}
    if trained and (scored := evaluator.score(text, trained, trained=True, families=lines)):
        scores = [item.score for item in scored]
        families = in_families(trained, lines)
        bases = [(own, load_base(run, recipes[own[0].label].tokenizer)) for own in families]
        costs = model_costs(run, text, model, by_tokenizer(scores), bases)
        for tokenizer in trained:
            label, verdicts = tokenizer.label, evaluator.check_gates(text, tokenizer, scored)
            found = dict(costs[label]) | {
                "failed_gates": [failure for verdict in verdicts for failure in verdict.failures],
                "command": command_for(recipe, candidates[label].overrides, str(run.store)),
            }
            candidates[label] = candidates[label].model_copy(update=found)
        entrants = {k: Entrant(c.vocab_size, c.failed_gates) for k, c in candidates.items()}
        adviser = Adviser(scores, entrants, evaluator.bigrams.bits, costs)
        summary = _summary(adviser, list(candidates.values()), model)
        scored = evaluator.bigrams.added_to(scored, summary.subject)
        corpora, how = _corpora(run, recipe, recipes, corpus), {}
        for label in lines:
            own, size = recipes[label], candidates[label].vocab_size
            how[label] = Trained(corpora[_weights(own)], own.tokenizer, size)
        varied = [short_key(key) for key in grid.variations]
        report = evaluator.report_step(scored, text, lines, trained=how, varied=varied)
        if beside_base := evaluator.beside_base(text, trained, scored):
            beside_base = replace(beside_base, new_tokens=_new_tokens(candidates.values()))
        evaluation = build_report(run, replace(report, beside_base=beside_base, sweep=summary))
    result = SweepResult(
        **run.runner.log.summary(),
        corpus=corpus,
        candidates=list(candidates.values()),
        evaluation=evaluation,
        recommendation=summary.recommendation if summary else None,
        model_width=model.width if model.model_size else None,
    )
    result._summary = summary
    return result


def _evaluator(run: Run, recipe: Recipe, recipes: Mapping[str, Recipe]) -> Evaluator:
    """Return an evaluator that is ready to score. It compares the candidates' base, if only one."""
    evaluator = Evaluator.of(run, recipe)
    loaded = (load_base(run, own.tokenizer) for own in recipes.values())
    bases = list({base.label: base for base in loaded if base}.values())
    evaluator.prepare(bases[0] if len(bases) == 1 else None)
    return evaluator


def _score(
    run: Run, recipe: Recipe, tokenizers: Sequence[StoredTokenizer], corpus: CorpusResult
) -> None:
    """Build the scores of these tokenizers, but not those of the recipe's `compare`."""
    if tokenizers:
        settings = recipe.evaluate and recipe.evaluate.model_copy(update={"compare": ()})
        evaluator = _evaluator(run, recipe.model_copy(update={"evaluate": settings}), {})
        evaluator.score(corpus.details, tokenizers, trained=True, bigrams=False)


def _corpora(
    run: Run, recipe: Recipe, recipes: Mapping[str, Recipe], corpus: CorpusResult
) -> dict[tuple[float, ...], BuiltCorpus]:
    """Return a corpus for each choice of the sources' weights. All of them have the same shards."""
    corpora = {_weights(recipe): corpus.details}
    for own in recipes.values():
        if _weights(own) not in corpora:
            corpora[_weights(own)] = build_corpus(run, own.sources, own.corpus).details
    return corpora


def _summary(
    adviser: Adviser, candidates: Sequence[Candidate], model: ModelSettings
) -> SweepSummary:
    choice = adviser.recommend(_new_tokens(c for c in candidates if not c.error))
    subject = choice.label if choice else next(c.label for c in candidates if not c.error)
    return SweepSummary(
        recommendation=choice,
        subject=subject,
        rows=adviser.rows(subject),
        model=model,
        commands={c.label: c.command for c in candidates if c.command},
        failed={c.label: c.error for c in candidates if c.error},
        failed_gates={c.label: c.failed_gates for c in candidates if c.failed_gates},
    )


def _weights(recipe: Recipe) -> tuple[float, ...]:
    return tuple(source.weight for source in recipe.sources)


def _train(
    run: Run,
    corpus: BuiltCorpus,
    settings: Mapping[str, TokenizerSettings],
    candidates: Mapping[str, Candidate],
) -> dict[str, StoredTokenizer]:
    """Return the tokenizers that trained. Each candidate gets its version or its error."""
    results, trained = train_each(run, corpus, settings), {}
    for label, own in settings.items():
        candidate, result = candidates[label], results[label]
        if additions(own) and isinstance(result, StoredTokenizer):
            [result] = run.try_each([AddTokensStep(result, own)])
        if isinstance(result, Exception):
            candidate.error = str(result)
            continue
        candidate.version, candidate.path = result.version, run.store.address(result.version)
        run.warn(*result.warnings)
        warn_of_script_damage(run, corpus, result)
        trained[label] = result
    return trained
