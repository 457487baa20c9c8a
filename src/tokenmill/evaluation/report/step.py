"""The step that records all of a run's scores with its settings, as a page, JSON and CSV."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

from tokenmill.evaluation.gates import Verdict
from tokenmill.evaluation.report.background import Background
from tokenmill.evaluation.report.names import Names
from tokenmill.evaluation.result import EvaluationResult
from tokenmill.evaluation.step import Scored
from tokenmill.execution.steps import BuildContext, Outcome, Step
from tokenmill.store import Artifact, Store
from tokenmill.store.records import FORMAT, Record

PAGE = "report.html"
CHART = "chart.svg"
RESULTS = "results.json"
TABLE = "results.csv"


@dataclass(frozen=True)
class ReportStep(Step[EvaluationResult]):
    kind = "report"
    code_version = 2

    scored: tuple[Scored, ...]
    names: Names
    background: Background
    verdicts: tuple[Verdict, ...] = ()

    @property
    def needs(self) -> Sequence[str]:
        return [one.version for one in self.scored]

    def settings(self) -> Record:
        return self.background.settings

    def inputs(self) -> object:
        names = self.names.for_key()
        return {
            "scores": [
                [one.version, one.definition.sha256, names.shown(one.score).model_dump(mode="json")]
                for one in self.scored
            ],
            "background": asdict(self.background),
            "gates": [asdict(verdict) for verdict in self.verdicts],
        }

    def build(self, context: BuildContext) -> Outcome:
        from tokenmill.evaluation.report.page import Page
        from tokenmill.evaluation.tables import as_csv

        scored = [replace(one, score=self.names.shown(one.score)) for one in self.scored]
        scores = [one.score for one in scored]
        page = Page(context.store, scored, self.background, self.verdicts)
        results = {
            "format": FORMAT,
            "settings": self.background.settings,
            "results": [score.model_dump(mode="json") for score in scores],
        }
        files = {PAGE: page.html(), RESULTS: json.dumps(results, indent=1), TABLE: as_csv(scores)}
        if page.charts:
            files[CHART] = page.charts[0].svg
        for name, text in files.items():
            (context.folder / name).write_bytes(text.encode(errors="backslashreplace"))
        return Outcome({"results": len(scores)})

    def open(self, store: Store, artifact: Artifact) -> EvaluationResult:
        return EvaluationResult(
            version=artifact.version,
            report=store.address(artifact.files[PAGE]),
            results=[one.score for one in self.scored],
        )
