"""The stage that scores a run's tokenizer and its rivals, reports on them, and keeps the gates."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tokenmill.core.text import counted
from tokenmill.corpus.cleaning import Cleaning
from tokenmill.corpus.sources import Reading
from tokenmill.corpus.stage import BuiltCorpus
from tokenmill.evaluation import gates
from tokenmill.evaluation.overlap import count_overlap
from tokenmill.evaluation.parallel import Translations
from tokenmill.evaluation.report.background import background_of
from tokenmill.evaluation.report.names import names_in
from tokenmill.evaluation.report.step import ReportStep
from tokenmill.evaluation.result import EvaluationResult
from tokenmill.evaluation.sets import (
    EvaluationSet,
    distinct,
    given_sets,
    validation_name,
    validation_sets,
)
from tokenmill.evaluation.step import Scored, ScoreStep
from tokenmill.execution.workspace import Build, Workspace
from tokenmill.recipe import EvaluateSettings
from tokenmill.recipe.sources import labels_of
from tokenmill.store.releases import latest_release, whole_part
from tokenmill.tokenizer.load_step import load_step
from tokenmill.tokenizer.stored import StoredTokenizer


class EvaluationStage:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, recipe = workspace, workspace.recipe
        self._wanted = wanted = recipe.evaluate or EvaluateSettings()
        self._loads = [
            load_step(workspace, one, "compare") for one in dict.fromkeys(wanted.compare)
        ]
        self._reading = Reading(workspace, wanted.sets)
        sources = recipe.sources if recipe.corpus.holdout else ()
        held = {validation_name(one.language): one.language for one in sources}
        self._names = distinct(labels_of(wanted.sets), list(held))
        given = dict(zip(self._names, wanted.sets, strict=True))
        parallel = {name: one.language or name for name, one in given.items() if one.parallel}
        self._translations = Translations.of(parallel, wanted.pivot)
        languages = held | {name: one.language for name, one in given.items()}
        gates.check_gates(wanted.require, languages, parallel)
        self._rivals: list[StoredTokenizer] = []
        self._sets: list[EvaluationSet] = []

    def prepare(self, build: Build) -> None:
        """Load the rivals and read the sets, so that a fault in one shows before training."""
        self._rivals = build(self._loads)
        self._workspace.warn(*(warning for one in self._rivals for warning in one.warnings))
        self._sets = given_sets(self._wanted.sets, self._names, self._reading.read(build))
        if self._translations:
            self._translations.check(self._sets)

    def evaluate(
        self, build: Build, corpus: BuiltCorpus | None, tokenizer: StoredTokenizer
    ) -> EvaluationResult | None:
        """The scores of a recipe's own tokenizer. Raises GateError once its report is built."""
        recipe = self._workspace.recipe
        if not recipe.evaluate:
            return None
        scored = self.score(build, corpus, [tokenizer], trained=not recipe.tokenizer.load)
        own = [one.score for one in scored if one.score.tokenizer == tokenizer.label]
        before = [one.score for one in self._score_last_release(build, corpus, tokenizer)]
        verdicts = [gates.judge(gate, own, before) for gate in self._wanted.require]
        [result] = build([replace(self._report_step(scored, corpus), verdicts=tuple(verdicts))])
        if any(verdict.failures for verdict in verdicts):
            raise gates.GateError(
                verdicts, result, self._workspace.store.address(tokenizer.version)
            )
        return result

    def score(
        self,
        build: Build,
        corpus: BuiltCorpus | None,
        tokenizers: Sequence[StoredTokenizer],
        *,
        trained: bool,
    ) -> list[Scored]:
        """These and the rivals, on every set. `trained`: these were trained on this corpus."""
        sets, overlap = self._all_sets(corpus), self._overlap(build, corpus)
        own = {(one.label, one.version) for one in tokenizers}
        rivals = [one for one in self._rivals if (one.label, one.version) not in own]
        labels = distinct([one.label for one in rivals], [one.label for one in tokenizers])
        rivals = [replace(one, label=label) for one, label in zip(rivals, labels, strict=True)]
        scored = self._score(build, [*tokenizers, *rivals], sets, tokenizers if trained else ())
        for score in (one.score for one in scored if one.score.trained_on_set):
            self._workspace.warn(
                f"{score.tokenizer} was trained on the text it is scored on: at least "
                f"{score.seen_in_training:,} of the {score.documents:,} documents of {score.set}. "
                "Its score there is better than it would be on new text."
            )
        if corpus is None:
            return scored
        return [one.with_fields(in_training_split=overlap.get(one.score.set, 0)) for one in scored]

    def report(
        self,
        build: Build,
        scored: Sequence[Scored],
        corpus: BuiltCorpus | None = None,
        sweep: Mapping[str, str] | None = None,
    ) -> EvaluationResult:
        """`sweep` gives the kind of each swept tokenizer, by its label."""
        return build([self._report_step(scored, corpus, sweep)])[0]

    def report_alone(
        self, build: Build, scored: Sequence[Scored], corpus: BuiltCorpus | None
    ) -> EvaluationResult:
        """A report that is part of no release, so it may follow the names of files."""
        step = self._report_step(scored, corpus)
        background = replace(step.background, title="", settings={})
        names = replace(step.names, from_paths=frozenset())
        return build([replace(step, background=background, names=names)])[0]

    def _report_step(
        self,
        scored: Sequence[Scored],
        corpus: BuiltCorpus | None,
        sweep: Mapping[str, str] | None = None,
    ) -> ReportStep:
        recipe = self._workspace.recipe
        names = names_in([one.score for one in scored], recipe, self._sets)
        return ReportStep(tuple(scored), names, background_of(recipe, corpus, sweep or {}))

    def _all_sets(self, corpus: BuiltCorpus | None) -> list[EvaluationSet]:
        held = validation_sets(corpus) if corpus else []
        for text in held:
            if not text.shards:
                self._workspace.warn(
                    f"{text.name}: no document is held out, so it has no score. "
                    "Raise corpus.holdout."
                )
        return [text for text in held + self._sets if text.shards]

    def _overlap(self, build: Build, corpus: BuiltCorpus | None) -> dict[str, int]:
        if corpus is None:
            return {}
        wanted = self._workspace.recipe.corpus
        cleaning = Cleaning(wanted.collapse_whitespace, wanted.normalize)
        overlap = count_overlap(build, corpus, cleaning, self._sets)
        for name, number in overlap.items():
            if number:
                self._workspace.warn(
                    f"{name}: shares {counted(number, 'document')} with the training split, so it "
                    "flatters whatever is trained on that. Take them out of the corpus or the set."
                )
        return overlap

    def _score(
        self,
        build: Build,
        tokenizers: Sequence[StoredTokenizer],
        sets: Sequence[EvaluationSet],
        trained: Sequence[StoredTokenizer],
    ) -> list[Scored]:
        """Built a tokenizer at a time, so that a worker loads each once. Listed a set at a time."""
        done = build(
            [
                ScoreStep(
                    one, text, one in trained and text.holdout is not None, self._workspace.engine
                )
                for one in tokenizers
                for text in sets
            ]
        )
        rows = [done[n * len(sets) : (n + 1) * len(sets)] for n in range(len(tokenizers))]
        if self._translations:
            rows = [self._translations.priced(row) for row in rows]
        return [one for column in zip(*rows, strict=True) for one in column]

    def _score_last_release(
        self, build: Build, corpus: BuiltCorpus | None, tokenizer: StoredTokenizer
    ) -> list[Scored]:
        if all(gate.max_loss is None for gate in self._wanted.require):
            return []
        last = last_released(self._workspace, tokenizer)
        return self._score(build, [last], self._all_sets(corpus), ()) if last else []


""""""


def last_released(workspace: Workspace, today: StoredTokenizer) -> StoredTokenizer | None:
    """The last release's tokenizer, unless it is today's. A trial answers to the real recipe's."""
    store = workspace.store
    release = latest_release(store, workspace.recipe.name.removesuffix("-trial"))
    if release is None or release.meaning == today.definition.sha256:
        return None
    return StoredTokenizer.of(str(release), whole_part(store, release, release.parts["tokenizer"]))
