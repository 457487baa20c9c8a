"""The step that records all of a run's scores with its settings, as JSON and as a page."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from tokenmill.evaluation.result import EvaluationResult
from tokenmill.evaluation.scoring import Scored
from tokenmill.steps import Outcome, Step, Workshop
from tokenmill.store import Artifact, Store
from tokenmill.store.records import Record

PAGE = "report.html"
RESULTS = "results.json"


@dataclass(frozen=True)
class ReportStep(Step[EvaluationResult]):
    kind = "report"
    code_version = 1

    scored: tuple[Scored, ...]
    recorded: Record
    """The settings behind the scores."""

    @property
    def needs(self) -> Sequence[str]:
        return [one.version for one in self.scored]

    def settings(self) -> Record:
        return self.recorded

    def inputs(self) -> object:
        return [one.score.model_dump() for one in self.scored]

    def build(self, shop: Workshop) -> Outcome:
        import jinja2

        loader = jinja2.PackageLoader("tokenmill.evaluation", ".")
        pages = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
        content = {"settings": self.recorded, "results": self.inputs()}
        (shop.folder / PAGE).write_bytes(pages.get_template(PAGE).render(content).encode())
        (shop.folder / RESULTS).write_text(json.dumps(content, indent=1))
        return Outcome({"results": len(self.scored)})

    def open(self, store: Store, artifact: Artifact) -> EvaluationResult:
        return EvaluationResult(
            version=artifact.version,
            report=store.path(artifact.files[PAGE]),
            results=[one.score for one in self.scored],
        )
