"""`evaluate_tokenizer`, the stage that scores tokenizers, writes the report and checks gates."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import NamedTuple

from pydantic import Field

from tokenmill.checks.audit import audit_each
from tokenmill.checks.costs import Cost, Trained, explain
from tokenmill.checks.parity import check_format
from tokenmill.core.errors import InputError, TokenmillError
from tokenmill.core.results import Lines
from tokenmill.core.table import Table
from tokenmill.core.text import counted
from tokenmill.corpus.cleaning import Cleaning
from tokenmill.corpus.sources import IngestedSource, SourceReader, download, naming_long_documents
from tokenmill.corpus.stage import BuiltCorpus, CorpusResult
from tokenmill.evaluation import gates
from tokenmill.evaluation.bigram import Bigrams
from tokenmill.evaluation.gates import Verdict
from tokenmill.evaluation.losses import lines_of, with_losses
from tokenmill.evaluation.metrics import BIGRAM_BITS_PER_BYTE, Score, Scored, Unscored
from tokenmill.evaluation.report.contents import BesideBase, MixTable, background_of, names_in
from tokenmill.evaluation.report.step import ReportStep, evaluation_version, recorded_verdicts
from tokenmill.evaluation.sets import (
    ENGLISH,
    EvaluationSet,
    Translations,
    count_overlap,
    distinct,
    given_sets,
    validation_name,
    validation_sets,
)
from tokenmill.evaluation.step import ScoreStep
from tokenmill.evaluation.tables import NOT_SCORED, remarks, summary_table
from tokenmill.evaluation.verdict import verdict_lines
from tokenmill.execution.run import Run, StageResult
from tokenmill.io.locations import locate_sources
from tokenmill.recipe import EvaluateSettings, Recipe, Source, TokenizerSettings
from tokenmill.store import Address, StoredFile
from tokenmill.store.records import Record
from tokenmill.store.releases import Release, intact_part, latest_release
from tokenmill.tokenizer.adapt.kept_ids import KeptIds, KeptIdsStep
from tokenmill.tokenizer.freeze import was_trained_on
from tokenmill.tokenizer.load.step import load_steps_to_compare
from tokenmill.tokenizer.result import TokenizerResult
from tokenmill.tokenizer.stored import StoredTokenizer

_ON_THE_CARD = {
    "set",
    "fertility",
    "word_metrics_apply",
    "bytes_per_token",
    "unknown_rate",
    "round_trip",
    "trained_on_set",
}


class Evaluation(NamedTuple):
    """What `publish_release` needs of an evaluation."""

    settings: EvaluateSettings
    tokenizer: TokenizerResult
    corpus: CorpusResult | None
    report: ReportStep

    def card_scores(self) -> list[Record]:
        """Return the card's rows. An unnamed set gets a number, since no key may hold a path."""
        label, sets = self.tokenizer.details.stored.label, self.settings.sets
        own = [scored.score for scored in self.report.scored if scored.score.tokenizer == label]
        rows = [score.model_dump(mode="json", include=_ON_THE_CARD) for score in own]
        if beside := self.report.beside_base:
            base = [
                item.score for item in self.report.scored if item.score.tokenizer == beside.base
            ]
            kept = {k.set: k.model_dump(exclude={"tokenizer", "set"}) for k in beside.kept_ids}
            for row, score in zip(rows, base, strict=True):
                row["base"] = score.model_dump(mode="json", include=_ON_THE_CARD - {"set"})
                row |= {"kept_ids": kept[score.set]} if score.set in kept else {}
        first = len(rows) - len(sets)  # The validation split comes before the sets.
        for number, (row, given) in enumerate(zip(rows[first:], sets, strict=True), 1):
            language = f" ({given.language})" if given.language else ""
            row["set"] = given.name or f"set {number}{language}"
        return rows


class EvaluationResult(StageResult[Evaluation]):
    """The scores, the report and the verdicts of the gates."""

    version: str
    """A hash of the scores and gates. Unlike the report, it does not depend on any name."""
    report_version: str = ""
    """The version of the folder that holds the report."""
    report: Address
    """The path of the HTML report."""
    verdict: list[str] = Field(default_factory=list)
    """Sentences on how the tokenizer compares with each of the others."""
    results: list[Score]
    """The scores of each tokenizer on each set."""
    kept_ids: list[KeptIds] = Field(default_factory=list)
    """How much English text keeps its ids, if the tokenizer was extended or pruned."""
    gates: list[Verdict] = Field(default_factory=list)
    """The verdict of each gate of `evaluate.require`."""
    not_scored: list[Unscored] = Field(default_factory=list)
    """The validation sets that have no document."""

    def lines(self) -> Lines:
        yield from verdict_lines(self.verdict)
        yield "Report", str(self.report)
        yield from (("", f"{text.set}: {NOT_SCORED}") for text in self.not_scored)
        for number, gate in enumerate(self.gates):
            said = ". ".join([gate.rule, *(gate.failures or gate.notes)])
            yield "" if number else "Gates", f"{gate.status.capitalize()}: {said}."
        if len({kept.tokenizer for kept in self.kept_ids}) == 1:  # A sweep has them in its table.
            yield from (("", kept.sentence()) for kept in self.kept_ids if kept.set)

    def tables(self) -> Iterator[Table]:
        if self.results:
            yield summary_table(self.results)

    def notebook_lines(self) -> Lines:
        for score in self.results:
            fertility = f"{score.fertility:.3f} tokens a word, " * score.word_metrics_apply
            size = f"{score.bytes_per_token:.2f} bytes a token"
            yield f"{score.set} ", f"{score.tokenizer}{remarks(score)}: {fertility}{size}"
        yield from super().notebook_lines()


class GateError(TokenmillError):
    """A gate failed. `evaluation` has the scores and the report."""

    def __init__(
        self, verdicts: Sequence[Verdict], evaluation: EvaluationResult, tokenizer: Address
    ) -> None:
        failures = "; ".join(failure for verdict in verdicts for failure in verdict.failures)
        super().__init__(
            f"evaluate.require: {failures}. Nothing was encoded or released. Change the tokenizer "
            f"or the bound. The tokenizer is kept in {tokenizer} and its report is "
            f"{evaluation.report}"
        )
        self.evaluation = evaluation


def evaluate_tokenizer(
    run: Run,
    tokenizer: TokenizerResult,
    corpus: CorpusResult | None,
    settings: EvaluateSettings,
) -> EvaluationResult:
    """Score a tokenizer on the validation split and the sets, write a report, and check gates."""
    run = run.for_stage(tokenizer, corpus)
    if any(gate.max_loss is not None for gate in settings.require):
        run.require_name("evaluate.require.max_loss")
    own, text = tokenizer.details, corpus.details if corpus else None
    held_out = text.given if text and text.holdout else ()
    evaluator = Evaluator(run, settings, own.settings, held_out)
    evaluator.prepare(own.base)
    trained = bool(own.corpus and text and own.corpus.version == text.version)
    scored = evaluator.score(text, [own.stored], trained=trained)
    # A recipe with only features has no text either, and gets an empty report.
    if not (scored or text or run.name):
        raise InputError(
            "evaluate_tokenizer: there is no text to score on. Pass a corpus, or sets."
        )
    verdicts = evaluator.check_gates(text, own.stored, scored)
    beside_base = evaluator.beside_base(text, [own.stored], scored)
    how = {}
    if text and trained and (not own.frozen or was_trained_on(own.frozen, text)):
        size = own.settings.vocab_size
        if own.base and own.settings.extend:
            size = own.base.vocab_size + (own.settings.new_tokens or 0)
        how[own.stored.label] = Trained(text, own.settings, size)
    step = evaluator.report_step(scored, text, trained=how)
    step = replace(step, verdicts=tuple(verdicts), beside_base=beside_base)
    result = build_report(run, step)
    if any(verdict.failures for verdict in verdicts):
        raise GateError(verdicts, result, run.store.address(tokenizer.version))
    return run.finish(result, Evaluation(settings, tokenizer, corpus, step))


def build_report(run: Run, step: ReportStep) -> EvaluationResult:
    """Build a report, and return it with its scores."""
    [stored] = run.build([step])
    return EvaluationResult(
        version=evaluation_version(step.scored, step.verdicts),
        report_version=stored.version,
        report=stored.page,
        verdict=step.verdict(),
        results=[item.score for item in step.scored],
        kept_ids=list(step.beside_base.kept_ids) if step.beside_base else [],
        gates=list(step.verdicts),
        not_scored=list(step.unscored),
    )


def release_report(
    run: Run, evaluation: EvaluationResult, name: str, mixes: Sequence[MixTable]
) -> EvaluationResult:
    """Return the result with a report that has the name and the mixes of its release."""
    details = evaluation.details
    step, own = replace(details.report, mixes=tuple(mixes)), details.tokenizer.details
    if step.background.title != name:
        step = step.renamed(name, None if own.settings.load else own.stored.label)
    elif not mixes:
        return evaluation
    return evaluation.model_copy(update=dict(build_report(run, step)))


class Evaluator:
    """Scores any number of tokenizers on the same text."""

    def __init__(
        self,
        run: Run,
        settings: EvaluateSettings,
        own: TokenizerSettings,
        held_out: Sequence[Source],
    ) -> None:
        """Find and check the sets, the gates and the tokenizers to compare.

        Args:
            own: The settings of the recipe's own tokenizer.
            held_out: The sources that have a validation split.
        """
        self._run, self._settings, self._own = run, settings, own
        self._loads = load_steps_to_compare(run, list(dict.fromkeys(settings.compare)), own)
        self._sources = locate_sources(run, settings.sets)
        self._reader = SourceReader(run, self._sources)
        validation = {validation_name(source.language): source.language for source in held_out}
        self._names = distinct([source.label for source in self._sources], list(validation))
        sets = dict(zip(self._names, settings.sets, strict=True))
        parallel = {name: text.language or name for name, text in sets.items() if text.parallel}
        self._translations = Translations.of(parallel, settings.pivot)
        languages = validation | {name: text.language for name, text in sets.items()}
        gates.check_gates(settings.require, languages, parallel)
        self._others: list[StoredTokenizer] = []
        self._base: StoredTokenizer | None = None
        self._sets: list[EvaluationSet] = []
        self._by_label: dict[str, StoredTokenizer] = {}
        self._ingested: Sequence[IngestedSource] = ()
        self.bigrams = Bigrams(run)
        self._gates_bits = any(g.metric == BIGRAM_BITS_PER_BYTE.name for g in settings.require)

    @classmethod
    def of(cls, run: Run, recipe: Recipe) -> "Evaluator":
        """Return the evaluator of a recipe."""
        held_out = recipe.sources if recipe.corpus.holdout else ()
        return cls(run, recipe.evaluate or EvaluateSettings(), recipe.tokenizer, held_out)

    def prepare(self, base: StoredTokenizer | None = None) -> None:
        """Load the tokenizers of `compare`, and read the sets. A `base` is compared first."""
        self._base, self._others = base, self._run.build(self._loads)
        if base:
            self._others = [base, *(other for other in self._others if other.label != base.label)]
        self._run.warn(*(warning for other in self._others for warning in other.warnings))
        self._ingested = ingested = self._reader.read(download(self._run, self._sources))
        self._sets = given_sets(self._settings.sets, self._names, ingested)
        if self._translations:
            self._translations.check(self._sets)

    def score(
        self,
        corpus: BuiltCorpus | None,
        tokenizers: Sequence[StoredTokenizer],
        *,
        trained: bool,
        families: Mapping[str, str] | None = None,
        bigrams: bool = True,
    ) -> list[Scored]:
        """Score the tokenizers, and those of `compare`, on every set.

        Args:
            trained: Whether the tokenizers were trained on this corpus.
            families: In a sweep, each candidate's name without its size, by its label.
            bigrams: Whether to add bigram bits, where tokenizers are compared or a gate needs them.
        """
        sets, overlap = self._all_sets(corpus), self._overlap(corpus)
        own = {(tokenizer.label, tokenizer.version) for tokenizer in tokenizers}
        others = [other for other in self._others if (other.label, other.version) not in own]
        labels = distinct([other.label for other in others], [label for label, _ in own])
        others = [replace(other, label=label) for other, label in zip(others, labels, strict=True)]
        for tokenizer in (*tokenizers, *others):
            self._by_label[tokenizer.label] = tokenizer
            check_format(self._run, tokenizer, ((s.name, x) for s in sets for x in s.shards))
        sources = [*self._ingested, *(corpus.sources if corpus else ())]
        with naming_long_documents(self._run.store, sources):
            scored = self._score([*tokenizers, *others], sets, tokenizers if trained else ())
        for score in (item.score for item in scored if item.score.trained_on_set):
            self._run.warn(
                f"{score.tokenizer} was trained on the text it is scored on: at least "
                f"{score.seen_in_training:,} of the {score.documents:,} documents of {score.set}. "
                "Its score there is better than it would be on new text."
            )
        if corpus is None:
            return scored
        scored = [s.with_fields(in_training_split=overlap.get(s.score.set, 0)) for s in scored]
        if bigrams and (families or self._gates_bits or len(tokenizers) + len(others) > 1):
            return self._with_bigrams(corpus, [*tokenizers, *others], scored, families or {})
        return scored

    def _with_bigrams(
        self,
        corpus: BuiltCorpus,
        tokenizers: Sequence[StoredTokenizer],
        scored: Sequence[Scored],
        families: Mapping[str, str],
    ) -> list[Scored]:
        """Add bigram bits per byte, except on a set that shares documents with the train split."""
        overlap = self._overlap(corpus)
        sets = [text for text in self._all_sets(corpus) if not overlap.get(text.name)]
        with nullcontext() if self._gates_bits else self._run.optional():
            self.bigrams.measure(corpus, tokenizers, sets, families)
        return self.bigrams.added_to(scored, tokenizers[0].label)

    def beside_base(
        self,
        corpus: BuiltCorpus | None,
        tokenizers: Sequence[StoredTokenizer],
        scored: Sequence[Scored],
    ) -> BesideBase | None:
        """Compare the tokenizers with their base on English. `scored` is the result of `score`."""
        if not (self._base and scored):
            return None
        sets = self._all_sets(corpus)
        english = [text for text in sets if ENGLISH.search(text.language or text.name)]
        texts: Sequence[EvaluationSet | None] = english or [None]
        steps = [KeptIdsStep(self._base, own, text) for own in tokenizers for text in texts]
        # The base comes next, and has a number after its label if another has that label too.
        label = scored[len(tokenizers)].score.tokenizer
        return BesideBase(label, tuple(self._run.build(steps)))

    def check_gates(
        self, corpus: BuiltCorpus | None, tokenizer: StoredTokenizer, scored: Sequence[Scored]
    ) -> list[Verdict]:
        """Return the verdict of each gate on the tokenizer's scores."""
        own = [item.score for item in scored if item.score.tokenizer == tokenizer.label]
        before = []
        needs_last = any(gate.max_loss is not None for gate in self._settings.require)
        if needs_last and (last := self._last_released(tokenizer)):
            earlier = self._score([last], self._all_sets(corpus), ())
            if corpus and self._gates_bits:
                earlier = self._with_bigrams(corpus, [last], earlier, {})
            before = [item.score for item in earlier]
        unscored = _unscored(corpus)
        verdicts = [gates.check_gate(g, own, before, unscored) for g in self._settings.require]
        if needs_last and not before:
            return self._as_released(scored, verdicts, unscored)
        return verdicts

    def _as_released(
        self, scored: Sequence[Scored], verdicts: list[Verdict], unscored: Sequence[Unscored]
    ) -> list[Verdict]:
        """Keep the last release's verdicts if it has these scores and gates.

        It was compared with the release before it. A rerun that said "not checked" would differ
        from it, and so make a new release.
        """
        release = self._last_release()
        if not (release and "evaluation" in release.parts):
            return verdicts
        version = evaluation_version(scored, verdicts)
        store = self._run.store
        return recorded_verdicts(store, release.parts["evaluation"], version, unscored) or verdicts

    def report_step(
        self,
        scored: Sequence[Scored],
        corpus: BuiltCorpus | None,
        sweep: Mapping[str, str] | None = None,
        *,
        trained: Mapping[str, Trained] | None = None,
        varied: Sequence[str] = (),
    ) -> ReportStep:
        """Measure why each set costs what it does, and return the step of the report.

        Args:
            sweep: The name of each swept tokenizer's line in the chart, by its label.
            trained: The tokenizers that this run trained, by label.
            varied: The keys that a sweep varied, besides the kind and the size.
        """
        references = [*filter(None, [self._own.load, self._own.base]), *self._settings.compare]
        scores = [item.score for item in scored]
        names = names_in(scores, references, self._run.folder, self._sets)
        title = self._run.name or "tokenizer"
        shown = [self._by_label[label] for label in dict.fromkeys(s.tokenizer for s in scores)]
        background = background_of(title, corpus, self._own, sweep or {}, varied)
        sets = tuple(self._all_sets(corpus))
        lines: Mapping[str, StoredFile] = {}
        costs: tuple[Cost, ...] = ()
        with self._run.optional():  # `status` goes on without them, and finds the report missing.
            costs = explain(self._run, scored, sets, trained or {})
            lines = lines_of(self._run, scored, sets)
        audits = tuple(audit_each(self._run, shown, tuple(lines.values())))
        return ReportStep(
            tuple(scored),
            names,
            background,
            audits=audits,
            costs=costs,
            unscored=_unscored(corpus),
            sets=sets,
        )

    def standalone_report(
        self, scored: Sequence[Scored], corpus: BuiltCorpus | None
    ) -> EvaluationResult:
        """Build a report that is part of no release, so its key may follow the names of files."""
        step = self.report_step(scored, corpus)
        background = replace(step.background, title="", settings={})
        names = replace(step.names, from_paths=frozenset())
        return build_report(self._run, replace(step, background=background, names=names))

    def _all_sets(self, corpus: BuiltCorpus | None) -> list[EvaluationSet]:
        validation = validation_sets(corpus) if corpus else []
        for text in validation:
            if not text.shards:
                self._run.warn(
                    f"{text.name}: no document is held out, so it has no score. "
                    "Raise corpus.holdout."
                )
        return [text for text in validation + self._sets if text.shards]

    def _overlap(self, corpus: BuiltCorpus | None) -> dict[str, int]:
        if corpus is None or corpus.funnel.is_free_of(self._run, self._ingested):
            return {}
        cleaning = Cleaning(corpus.settings.collapse_whitespace, corpus.settings.normalize)
        overlap = count_overlap(self._run.build, corpus, cleaning, self._sets)
        for name, number in overlap.items():
            if number:
                self._run.warn(
                    f"{name}: shares {counted(number, 'document')} with the training split, so "
                    "scores on it are too good. Name the set in the corpus's keep_out."
                )
        return overlap

    def _score(
        self,
        tokenizers: Sequence[StoredTokenizer],
        sets: Sequence[EvaluationSet],
        trained: Sequence[StoredTokenizer],
    ) -> list[Scored]:
        """Return the scores by set. They are built by tokenizer, so a worker loads each once."""
        engine = self._run.engine
        steps = [
            ScoreStep(tokenizer, text, tokenizer in trained and text.holdout is not None, engine)
            for tokenizer in tokenizers
            for text in sets
        ]
        done = self._run.build(steps)
        rows = [done[n * len(sets) : (n + 1) * len(sets)] for n in range(len(tokenizers))]
        if self._translations:
            rows = [self._translations.with_premiums(row) for row in rows]
        by_set = [scored for column in zip(*rows, strict=True) for scored in column]
        return with_losses(self._run, by_set, sets)

    def _last_release(self) -> Release | None:
        """Return the release that `max_loss` compares with. NAME-trial uses NAME's."""
        name = self._run.name or ""
        return latest_release(self._run.store, name.removesuffix("-trial"))

    def _last_released(self, current: StoredTokenizer) -> StoredTokenizer | None:
        """Return the last release's tokenizer, unless it is this one."""
        store, release = self._run.store, self._last_release()
        if release is None or release.meaning == current.definition.sha256:
            return None
        artifact = intact_part(store, release, release.parts["tokenizer"])
        return StoredTokenizer.of(str(release), artifact)


def _unscored(corpus: BuiltCorpus | None) -> tuple[Unscored, ...]:
    sets = validation_sets(corpus) if corpus else []
    return tuple(
        Unscored(set=text.name, language=text.language) for text in sets if not text.shards
    )
