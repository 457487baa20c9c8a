"""`export_tokens`, the stage that writes tokens in a trainer's format."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from tokenmill.core.errors import InputError
from tokenmill.execution.run import Run, StageResult
from tokenmill.exports.formats import FORMATS, shuffle_seed
from tokenmill.exports.mix.plan import (
    MixPlan,
    MixSummary,
    SourceName,
    left_out,
    plan_mix,
    with_names,
)
from tokenmill.exports.step import CopyStep, ExportStep, MixStep
from tokenmill.exports.target import Exported, ExportTarget
from tokenmill.recipe import ExportSettings, MixSettings
from tokenmill.tokens.stage import EncodedCorpus, TokensResult


class ExportDetails(NamedTuple):
    """What `publish_release` needs of an export."""

    settings: ExportSettings
    tokens: TokensResult
    mix: MixSummary | None
    """The mix as the report shows it. No source is named by its path, since a key holds this."""
    copy: CopyStep | None


class ExportResult(Exported, StageResult[ExportDetails]):
    """An export that `export_tokens` wrote."""


def export_tokens(run: Run, tokens: TokensResult, settings: ExportSettings) -> ExportResult:
    """Write token shards in a trainer's format, into the store and to `out` if that is set."""
    run = run.for_stage(tokens)
    encoded: EncodedCorpus = tokens.details
    corpus, tokenizer = encoded.corpus.details, encoded.tokenizer.details.stored
    target = check_export(settings, run.folder, corpus.holdout, tokenizer.largest_id + 1)
    seed = shuffle_seed(
        settings.format, settings.shuffle, is_mix=bool(settings.mix), pack=settings.pack
    )
    choice = settings.format, settings.split or "train", seed, settings.pack
    names = _source_names(encoded)
    step = ExportStep(encoded.tokens, tokenizer, *choice)
    if settings.mix:
        step = MixStep(encoded.tokens, tokenizer, *choice, _plan(settings.mix, encoded))
        run.warn(*left_out(settings.mix.weights, names))
    [stored] = run.build([step])
    description = with_names(stored.description, names)
    fields = ExportResult.fields_of(stored.target, description, stored.folder)
    copy = None
    if target:
        origins = tuple(origin for source in corpus.sources for origin in source.origins)
        traced = corpus.version, encoded.tokens.version, origins
        copy = CopyStep(stored, target, str(settings.out), tokenizer.label, names, *traced)
        run.build([copy])
        fields = ExportResult.fields_of(target, copy.description)
    result = ExportResult(**fields, version=stored.version)
    reported = None
    if settings.mix:
        given = [SourceName(s.source.name or "", s.source.language) for s in corpus.sources]
        reported = MixSummary.model_validate(stored.description["mix"]).named(given)
    return run.finish(result, ExportDetails(settings, tokens, reported, copy))


def name_release(exports: Iterable[ExportResult], release: str) -> None:
    """Put a release's name into the copies of its exports, which were written before it had one."""
    for copy in filter(None, (export.details.copy for export in exports)):
        copy.target.name_release(release, copy.description["checksum"])


def check_export(
    settings: ExportSettings, folder: Path, holdout: float, vocab_size: int
) -> ExportTarget | None:
    """Raise InputError if the export cannot be written. Return its `out`, if it has one."""
    if settings.split == "validation" and not holdout:
        raise InputError(
            "export: corpus.holdout is 0, so there is no validation split. "
            "Raise it, or remove that export."
        )
    shuffle_seed(settings.format, settings.shuffle, is_mix=bool(settings.mix), pack=settings.pack)
    FORMATS[settings.format].check_vocabulary(vocab_size)
    if settings.out is None:
        return None
    target = ExportTarget.at(FORMATS[settings.format], settings.out, folder)
    target.check(is_mix=bool(settings.mix))
    return target


def check_mixes(tokens: TokensResult, exports: Iterable[ExportSettings]) -> None:
    """Raise InputError if the tokens are too few for a mix, before any export is written."""
    for export in exports:
        if export.mix:
            _plan(export.mix, tokens.details)


def _plan(mix: MixSettings, encoded: EncodedCorpus) -> MixPlan:
    shards = (shard for shard in encoded.tokens.shards if "train" in shard.splits)
    sizes = ((shard.source, shard.splits["train"].tokens) for shard in shards)
    return plan_mix(mix, _source_names(encoded), sizes)


def _source_names(encoded: EncodedCorpus) -> tuple[SourceName, ...]:
    return tuple(SourceName(s.label, s.source.language) for s in encoded.corpus.details.sources)
