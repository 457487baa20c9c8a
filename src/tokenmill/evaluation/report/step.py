"""The step that records all of a run's scores with its settings, as a page, JSON and CSV."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tokenmill.core.digests import digest_of_value
from tokenmill.evaluation.gates import Verdict
from tokenmill.evaluation.metrics import Scored, Unscored
from tokenmill.evaluation.report.contents import Report, without_paths
from tokenmill.execution.steps import BuildContext, Outcome, Step
from tokenmill.store import Address, Artifact, Store
from tokenmill.store.records import FORMAT, Record

PAGE = "report.html"
CHART = "chart.svg"
RESULTS = "results.json"
TABLE = "results.csv"


class StoredReport(NamedTuple):
    """A report in the store."""

    version: str
    page: Address


@dataclass(frozen=True)
class ReportStep(Report, Step[StoredReport]):
    """Writes the report as an HTML page, as JSON and as CSV, with its main chart as SVG."""

    kind = "report"
    code_version = 5

    def settings(self) -> Record:
        return self.background.settings

    def inputs(self) -> object:
        names = self.names.for_key()
        return {
            "scores": [
                [
                    item.version,
                    item.definition.sha256,
                    names.shown(item.score).model_dump(mode="json"),
                ]
                for item in self.scored
            ],
            "costs": [cost.model_dump() for cost in self.costs],
            "background": self.background.record(),
            "audits": [audit.model_dump() for audit in self.audits],
            "gates": [verdict.model_dump() for verdict in self.verdicts],
            "sets": [[shard.content for shard in text.shards] for text in self.sets],
            "sweep": self.sweep and self.sweep.model_dump(),
            "unscored": [text.model_dump() for text in self.unscored],
            "mixes": [without_paths(mix.record()) for mix in self.mixes],
        } | (self.beside_base.shown(names).record() if self.beside_base else {})

    def renamed(self, name: str, tokenizer: str | None) -> "ReportStep":
        """Return the step with the title `name`, and with that label in place of `tokenizer`."""
        step = replace(self, background=replace(self.background, title=name))
        known = self.names.tokenizers
        if tokenizer is None or tokenizer not in known or name in known:
            return step
        scored = tuple(
            scored.with_fields(tokenizer=name) if scored.score.tokenizer == tokenizer else scored
            for scored in self.scored
        )
        pairs = self.names.tokenizers.items()
        shown = dict((name, name) if pair[0] == tokenizer else pair for pair in pairs)
        beside = self.beside_base and self.beside_base.renamed({tokenizer: name}, {})
        names = replace(self.names, tokenizers=shown)
        return replace(step, scored=scored, names=names, beside_base=beside)

    def build(self, context: BuildContext) -> Outcome:
        from tokenmill.evaluation.report.page import ReportPage, read_examples
        from tokenmill.evaluation.tables import as_csv

        scored = [replace(item, score=self.names.shown(item.score)) for item in self.scored]
        scores = [item.score for item in scored]
        beside = self.beside_base and self.beside_base.shown(self.names)
        audits = dict(zip(dict.fromkeys(s.tokenizer for s in scores), self.audits, strict=True))
        examples = read_examples(context, scored, self.sets)
        sweep = self.sweep and self.sweep.shown(self.names.tokenizers)
        shown = replace(self, scored=tuple(scored), beside_base=beside, sweep=sweep)
        page = ReportPage(context.store, shown, examples)
        results = {
            "format": FORMAT,
            "settings": self.background.settings,
            "verdict": shown.verdict(),
            "results": [score.model_dump(mode="json") for score in scores],
            "not_scored": [text.model_dump() for text in self.unscored],
            "gates": [verdict.model_dump() for verdict in self.verdicts],
            "version": evaluation_version(self.scored, self.verdicts),
            "audits": {name: audit.model_dump() for name, audit in audits.items()},
            "costs": [
                score.model_dump(include={"tokenizer", "set", "language"}) | cost.model_dump()
                for score, cost in zip(scores, self.costs, strict=True)
            ],
            **({"sweep": sweep.model_dump()} if sweep else {}),
            **(beside.record() if beside else {}),
            **({"mixes": [mix.record() for mix in self.mixes]} if self.mixes else {}),
        }
        files = {
            PAGE: page.html(audits),
            RESULTS: json.dumps(results, indent=1),
            TABLE: as_csv(scores),
        }
        if page.charts:
            files[CHART] = page.charts[0].as_file()
        for name, text in files.items():
            (context.folder / name).write_bytes(text.encode(errors="backslashreplace"))
        return Outcome({"results": len(scores)})

    def open(self, store: Store, artifact: Artifact) -> StoredReport:
        return StoredReport(artifact.version, store.address(artifact.files[PAGE]))


def evaluation_version(scored: Sequence[Scored], verdicts: Sequence[Verdict]) -> str:
    """Return a hash of the scores and the gates' rules."""
    scores = [[item.version, item.definition.sha256] for item in scored]
    return digest_of_value([scores, [verdict.rule for verdict in verdicts]])


def recorded_verdicts(
    store: Store, report: str, version: str, unscored: Sequence[Unscored]
) -> list[Verdict]:
    """Return a stored report's verdicts, if its evaluation has this version and unscored sets."""
    artifact = store.artifact(report)
    results = json.loads(store.read(artifact.files[RESULTS])) if artifact else {}
    if results.get("version") != version or results["not_scored"] != list(map(dict, unscored)):
        return []
    return [Verdict(**gate) for gate in results["gates"]]
