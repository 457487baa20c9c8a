"""`publish_release`, the last stage, which records the results of the others as NAME@N."""

import os
import shlex
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict, TypeVar

from tokenmill.core.errors import InputError, StoreError, TokenmillError
from tokenmill.core.network import parallel_map
from tokenmill.core.outputs import out_folder
from tokenmill.core.progress import current_progress
from tokenmill.core.results import JobResult, Lines
from tokenmill.core.text import some
from tokenmill.core.urls import redact_urls
from tokenmill.corpus.origins import record_origins
from tokenmill.corpus.stage import CorpusResult
from tokenmill.evaluation.report.contents import MixRow, MixTable, PathLabel
from tokenmill.evaluation.stage import EvaluationResult, release_report
from tokenmill.execution.run import Run, StageResult
from tokenmill.execution.runner import RunLog
from tokenmill.exports.stage import ExportResult, name_release
from tokenmill.features.result import FeaturesResult
from tokenmill.pipeline.outputs.folder import Outputs, check_folder, names_of, write_release
from tokenmill.pipeline.outputs.pinning import pin_recipe
from tokenmill.pipeline.outputs.rebuild import Rebuilt, check_rebuild
from tokenmill.recipe import CorpusSettings, Recipe
from tokenmill.store.records import Record
from tokenmill.store.releases import (
    DamagedRecord,
    Release,
    latest_release,
    numbers,
    publish,
    read_release,
)
from tokenmill.tokenizer.result import TokenizerResult
from tokenmill.tokenizer.stage import add_model_card
from tokenmill.tokenizer.stored import SKETCH
from tokenmill.tokens.listing import release_origins
from tokenmill.tokens.stage import TokensResult

R = TypeVar("R", bound=StageResult[Any])
_FUNCTION = "publish_release"


class StageResults(TypedDict):
    """The results that a release is made of. A stage that did not run is None."""

    corpus: CorpusResult | None
    tokenizer: TokenizerResult
    evaluation: EvaluationResult | None
    tokens: TokensResult | None
    exports: list[ExportResult]
    features: FeaturesResult | None


class RunResult(JobResult):
    """A release, and the work behind it. `run --json` prints it, and `str` gives NAME@N."""

    release: str
    """The release, as NAME@N."""
    new_release: bool
    """Whether the run made a release. It makes none if the last one is the same."""
    tokenizer_changed: bool
    """Whether its ids mean other tokens than the last release's. The first warning then says so."""
    store: str
    seconds: float
    corpus: CorpusResult | None
    tokenizer: TokenizerResult
    evaluation: EvaluationResult | None
    tokens: TokensResult | None
    exports: list[ExportResult]
    features: FeaturesResult | None
    outputs: Outputs | None = None
    """The release's paths in `out`. The paths in the stages' results are in the store."""
    rebuild: Rebuilt | None = None
    """For the recipe of an output folder, whether the run gave the bytes of that release."""

    def __str__(self) -> str:
        return self.release

    @property
    def version(self) -> str:
        return self.release

    @property
    def cached(self) -> bool:
        """Whether the store already had this release."""
        return not self.new_release

    def lines(self) -> Lines:
        """Yield the rows with the paths in `out`, or else end with the command that fills one."""
        stages = {name: getattr(self, name) for name in StageResults.__annotations__}
        shown = {**_with_plain_paths(stages, self.outputs), "outputs": None}
        yield from JobResult.lines(self.model_copy(update=shown))
        if self.outputs:
            yield "Outputs", str(self.outputs.path)
        else:
            yield "To get it", _get_command(self.release, self.store)

    def notebook_lines(self) -> Lines:
        yield "Release", f"{self.release} ({'new' if self.new_release else 'unchanged'})"
        yield from super().notebook_lines()


def publish_release(
    run: Run,
    *,
    corpus: CorpusResult | None,
    tokenizer: TokenizerResult | None,
    evaluation: EvaluationResult | None,
    tokens: TokensResult | None,
    exports: list[ExportResult],
    features: FeaturesResult | None,
    recipe: Recipe | None = None,
    out: str | os.PathLike[str] | None = None,
) -> RunResult:
    """Release the results of the other stages as NAME@N, unless the last release is the same."""
    run = run.for_stage(corpus, tokenizer, evaluation, tokens, *exports, features)
    name = run.require_name(_FUNCTION)
    tokens = _the_same("tokens", [tokens, *(export.details.tokens for export in exports)])
    users = [result.details for result in (tokens, evaluation, features) if result]
    tokenizer = _the_same("tokenizer", [tokenizer, *(user.tokenizer for user in users)])
    if tokenizer is None:
        raise InputError(f"{_FUNCTION}: a release needs a tokenizer. Pass tokenizer=.")
    results = StageResults(
        corpus=_the_same("corpus", [corpus, tokens.details.corpus if tokens else None]),
        tokenizer=tokenizer,
        evaluation=evaluation,
        tokens=tokens,
        exports=exports,
        features=features,
    )
    results = add_card_and_report(run, name, results)
    recipe = recipe or _recipe_of(run, name, results)
    if folder := recipe.out_path if out is None else out_folder(out, run.folder):
        names = names_of(evaluation, tokens, features, exports)
        check_folder(run.store, folder, names, tokenizer.details.stored.definition.sha256)
    if spared := recipe.spared_outs:
        run.warn(f"{name} is not the recipe's own release, so it left {some(spared)} alone.")
    return _publish(run, recipe, name, results, folder)


def add_card_and_report(run: Run, name: str, results: StageResults) -> StageResults:
    """Build the tokenizer's card and the release's report, which need every stage's result."""
    evaluation, chat_tokenizer = results["evaluation"], _chat_tokenizer(results["features"])
    scores = evaluation.details.card_scores() if evaluation else []
    if evaluation:
        evaluation = release_report(run, evaluation, name, _mix_tables(results["exports"]))
    tokenizer = add_model_card(run, results["tokenizer"], scores, chat_tokenizer)
    return {**results, "tokenizer": tokenizer, "evaluation": evaluation}


def _mix_tables(exports: Sequence[ExportResult]) -> list[MixTable]:
    """Return a table for each different mix among the exports."""
    formats: dict[MixTable, dict[str, None]] = {}
    for export in exports:
        if (mix := export.mix) and export.details.mix:
            given = {source.name for source in export.details.mix.sources}
            rows = (MixRow(**s.model_dump(include=set(MixRow._fields))) for s in mix.sources)
            rows = (r if r.name in given else r._replace(name=PathLabel(r.name)) for r in rows)
            table = MixTable((), mix.budget, mix.seed, tuple(rows))
            formats.setdefault(table, {})[export.format] = None
    return [table._replace(formats=tuple(names)) for table, names in formats.items()]


def _chat_tokenizer(features: FeaturesResult | None) -> str | None:
    """Return the version of the tokenizer that has the examples' template and stop token."""
    return features.chat.tokenizer if features and features.chat else None


def _the_same(part: str, results: Iterable[R | None]) -> R | None:
    """Return the first result, if all the others have its version."""
    given = [result for result in results if result]
    if len(versions := dict.fromkeys(result.version for result in given)) > 1:
        raise InputError(
            f"{_FUNCTION}: these results come from different versions of the {part} "
            f"({' and '.join(versions)}), so they do not belong in one release. Run the later "
            f"stages again with the same {part}."
        )
    return given[0] if given else None


def _publish(
    run: Run, recipe: Recipe, name: str, results: StageResults, out: Path | None
) -> RunResult:
    store, corpus = run.store, results["corpus"]
    log = RunLog.merged(*run.upstream, run.runner.log)
    draft = _draft(name, recipe, results, log)
    checked = set(run.runner.log.versions.values())
    earlier = [version for version in draft.artifacts if version not in checked]
    for version, artifact in zip(earlier, parallel_map(store.artifact, earlier), strict=True):
        if artifact is None:
            raise StoreError(
                f"{store.address(version)}: damaged or removed since its stage ran, so {name} is "
                "not released. Call the stages again: only what is missing is rebuilt."
            )
    release, is_new = latest_release(store, name), False
    if recipe.rebuilds and release and "rebuilds" not in release.recipe:
        # The store is the recipe's own, so a rebuild must not move NAME@latest.
        draft = replace(draft, name=(name := f"{name.removesuffix('-trial')}-trial"))
        release = latest_release(store, name)
    if not (release and release.same_content(draft) and store.artifact(release.origins)):
        origins = corpus.details.record_origins(store) if corpus else record_origins(store, [], [])
        current_progress().raise_if_cancelled()
        release, is_new = publish(store, replace(draft, origins=origins.version))
    previous = read_release(store, name, release.number - 1) if is_new else None
    if is_new and previous is None and release.number - 1 in numbers(store, name):
        damaged = DamagedRecord.of(store, name, release.number - 1)
        notice = f"{damaged} It is not known whether {release} has the same ids, or lost documents."
        run.warn(notice)
        log.warnings[notice] = None
    changed = previous is not None and previous.meaning != release.meaning
    if changed:
        notice = (
            f"The tokenizer changed: ids in {release} do not mean what they meant in {previous}. "
            "Do not mix their shards, or go on training a model from one on the other."
        )
        run.warn(notice)
        log.warnings = {notice: None, **log.warnings}
    try:
        pinned = pin_recipe(store, release, recipe, RunLog.merged(run.log, *run.upstream))
        original = recipe.rebuilds
        rebuild = check_rebuild(store, release, pinned, original) if original else None
        notices = [
            *(pinned.notes if out and is_new else ()),
            *(rebuild.notices() if rebuild else ()),
        ]
        run.warn(*notices)
        log.warnings |= dict.fromkeys(notices)
        if is_new and results["tokens"]:
            release_origins(store, release).remember()
        name_release(results["exports"], str(release))
        outputs = write_release(store, release, out, keep_newer=True) if out else None
    except TokenmillError as error:  # The next run would not repeat that the tokenizer changed.
        done = f"{release} is in the store, and the next run only has to write the folder."
        raise type(error)(" ".join([str(error), done, *list(log.warnings)[:changed]])) from error
    finally:
        store.backend.release()
    return RunResult(
        **log.summary(),
        **results,
        release=str(release),
        new_release=is_new,
        tokenizer_changed=changed,
        store=str(store),
        outputs=outputs,
        rebuild=rebuild,
        seconds=round(time.time() - log.started, 3),
    )


def _draft(name: str, recipe: Recipe, results: StageResults, log: RunLog) -> Release:
    """Return the release's record, without its number and its origins."""
    corpus, tokenizer, tokens = results["corpus"], results["tokenizer"], results["tokens"]
    evaluation, features = results["evaluation"], results["features"]
    versions = {
        "corpus": corpus and corpus.version,
        "tokenizer": tokenizer.version,
        "evaluation": evaluation and evaluation.report_version,
        "tokens": tokens and tokens.version,
        "features": features and features.version,
        **{f"export {n}": export.version for n, export in enumerate(results["exports"])},
        "chat tokenizer": _chat_tokenizer(features),
        "card": tokenizer.card_version,
    }
    parts = {part: version for part, version in versions.items() if isinstance(version, str)}
    members, sources = (corpus.details.members, corpus.details.sources) if corpus else ((), ())
    shards = [version for member in members for version in member.shard.versions]
    shards += [shard.version for shard in tokens.details.tokens.shards] if tokens else []
    shards += features.details.versions if features else []
    return Release(
        name=name,
        parts=parts,
        sources=[source.source.model_dump(include={"name", "language"}) for source in sources],
        labels=[source.label for source in sources],
        documents=[source.documents for source in sources],
        facts=_headline_figures(results),
        loads=list(tokenizer.details.loads),
        meaning=tokenizer.details.stored.definition.sha256,
        origins="",
        artifacts=list(dict.fromkeys([*parts.values(), *shards])),
        steps=log.versions,
        commits={source.label: source.commit for source in sources if source.commit},
        recipe={key: redact_urls(value) for key, value in recipe.model_dump(mode="json").items()},
    )


def _headline_figures(results: StageResults) -> Record:
    tokenizer, tokens, evaluation = results["tokenizer"], results["tokens"], results["evaluation"]
    shown = {"set", "fertility", "continued_words", "word_metrics_apply"}
    scores: dict[str, Record] = {}
    for score in evaluation.results if evaluation else ():
        # On each set, the release's own tokenizer comes first.
        scores.setdefault(score.set, score.model_dump(include=shown))
    sizes = {"vocab_size": tokenizer.vocab_size, "tokens": tokens.count if tokens else None}
    facts: Record = {"kind": tokenizer.kind, **sizes, "scores": list(scores.values())}
    if (corpus := results["corpus"]) and corpus.details.funnel.has_filters:
        facts["dropped"] = [dict(source.skipped) for source in corpus.details.sources]
    facts["rows"] = {}
    if corpus:
        facts["rows"]["corpus"] = [[size.rows, size.kept] for size in corpus.details.funnel.sizes()]
    if features := results["features"]:
        facts["rows"]["features"] = [[source.read, source.kept] for source in features.sources]
    return facts


def _recipe_of(run: Run, name: str, results: StageResults) -> Recipe:
    """Return a recipe with the settings that the stages were called with."""
    corpus, evaluation = results["corpus"], results["evaluation"]
    tokens, features = results["tokens"], results["features"]
    return Recipe.model_construct(
        name=name,
        sources=corpus.details.given if corpus else (),
        corpus=corpus.details.settings if corpus else CorpusSettings(),
        tokenizer=results["tokenizer"].details.settings,
        evaluate=evaluation.details.settings if evaluation else False,
        encode=tokens.details.settings if tokens else False,
        export=tuple(export.details.settings for export in results["exports"]),
        features=features.details.settings if features else None,
        folder=corpus.provenance.folder if corpus else run.folder,
    )


def _get_command(release: str, store: str) -> str:
    """Return the command that writes a release into a new folder, from any working folder."""
    folder = release.replace("@", "-")
    return shlex.join(["tokenmill", "get", release, "--out", folder, "--store", store])


def _with_plain_paths(stages: Mapping[str, Any], outputs: Outputs | None) -> dict[str, Any]:
    """Return copies of a run's stage results whose paths are in its folder, not in the store."""
    if outputs is None:
        return dict(stages)
    changes: dict[str, dict[str, object]] = {
        "tokenizer": {"path": outputs.tokenizer},
        "evaluation": {"report": outputs.report},
        "tokens": {"folder": outputs.shards},
        "features": {"path": outputs.features},
    }
    moved = {
        name: stages[name].model_copy(update=change)
        for name, change in changes.items()
        if stages[name]
    }
    exports = zip(stages["exports"], outputs.exports, strict=True)
    return {**stages, **moved, "exports": [_in_folder(*pair) for pair in exports]}


def _in_folder(export: ExportResult, folder: Path) -> ExportResult:
    """Return the export with its paths in the folder, unless it has an `out` of its own."""
    old = export.description.parent
    if old.name != export.version:
        return export
    path = folder if export.path == old else folder / export.path.name
    return export.model_copy(
        update={
            "path": path,
            "files": [folder / file.name for file in export.files if file.name != SKETCH],
            "description": folder / export.description.name,
            "readme": export.readme and folder / export.readme.name,
            "data_path": export.data_path and export.mix and export.mix.data_path(str(path)),
        }
    )
