"""The step that runs one filter on one shard."""

import traceback
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from tokenmill.core.errors import InputError, TokenmillError
from tokenmill.core.registry import FILTERS
from tokenmill.corpus.cleaning import Cleaning
from tokenmill.corpus.filters import (
    DocumentBatch,
    Drop,
    Filter,
    NoTerminalError,
    PreparedFilter,
    Rewrite,
    Verdict,
)
from tokenmill.corpus.filters.spread import Spread, summed
from tokenmill.corpus.masks import CleanedShard, documents_to_clean, write_verdicts
from tokenmill.corpus.origins import ShardOrigin
from tokenmill.corpus.shards import Documents, Shard
from tokenmill.execution.run import Run
from tokenmill.execution.steps import BuildContext, Outcome, Step
from tokenmill.io.readers import MAX_DOCUMENT_BYTES
from tokenmill.recipe import CorpusSettings, Source
from tokenmill.recipe.filters import FilterSettings, filters_in_effect
from tokenmill.store import Artifact, Store
from tokenmill.store.records import Record


@dataclass(frozen=True)
class SourceFilter:
    """One filter of one source."""

    kind: str
    """Its name in the registry."""
    prepared: PreparedFilter
    plugin: str | None
    defaults: Mapping[str, object] | None
    """The fields that every document has. None if the filter reads only the text."""
    cleaning: Cleaning | None = None
    """What its new texts go through, so that restored text has the form of all the rest."""

    @property
    def may_rewrite(self) -> bool:
        return self.defaults is not None


def prepare_filters(
    run: Run, settings: CorpusSettings, source: Source, label: str
) -> list[SourceFilter]:
    """Return a source's filters in order, or raise InputError if one cannot work on it."""
    filters = []
    for entry in filters_in_effect(settings.filters, source.filters):
        found: Filter = FILTERS[entry.name]
        with FILTERS.plugin_errors(entry.name):
            prepared = (found.prepare or _with_options)(entry, source, label, run)
        defaults = {"language": source.language} | dict.fromkeys(source.keep_fields)
        plugin = FILTERS.plugin_version(entry.name)
        own = SourceFilter(entry.name, prepared, plugin, None if found.text_only else defaults)
        if entry.name == "repair":
            own = replace(own, cleaning=Cleaning(settings.collapse_whitespace, settings.normalize))
            if settings.normalize == "nfkc":
                raise InputError(
                    "corpus.normalize: nfkc runs before repair, and turns some mojibake into text "
                    "that cannot be restored. Use nfc, and let the tokenizer normalize to nfkc."
                )
        filters.append(own)
    return filters


def _with_options(entry: FilterSettings, _: Source, label: str, __: Run) -> PreparedFilter:
    """Prepare a filter from its `options`, with each value converted to its default's type."""
    from pydantic import TypeAdapter, ValidationError

    options = dict(FILTERS[entry.name].options)
    for key, value in ({} if entry.value is True else entry.value).items():
        if key not in options:
            raise InputError(
                f'{label}: the filter {entry.name} has no setting "{key}". '
                f"Its settings are: {', '.join(options) or 'none'}."
            )
        kind = object if options[key] is None else type(options[key])
        try:
            options[key] = TypeAdapter(kind).validate_python(value)
        except ValidationError as error:
            cause = error.errors()[0]["msg"]
            raise InputError(f"{label}: {entry.name}.{key}: {cause}. Correct it.") from None
    return PreparedFilter(entry.name, options, options)


@dataclass(frozen=True)
class FilterStep(Step[CleanedShard]):
    """Runs one filter on one shard. It writes a mask, and a new shard if any text changed."""

    kind = "filter"
    code_version = 1

    shard: Shard
    filter: SourceFilter
    origin: ShardOrigin
    title: str

    @property
    def label(self) -> str:
        return f"{self.filter.prepared.name} {self.title}"

    @property
    def needs(self) -> Sequence[str]:
        return [*self.shard.versions, *self.filter.prepared.needs]

    def settings(self) -> Record:
        own = self.filter
        key = {own.kind: own.prepared.key, "plugin": own.plugin, "fields": own.defaults}
        return key | (own.cleaning.settings() if own.cleaning else {})

    def inputs(self) -> object:
        return [self.shard.content, self.filter.defaults and self.shard.file.sha256]

    def build(self, context: BuildContext) -> Outcome:
        FILTERS.check_version(self.filter.kind, self.filter.plugin)
        spreads: list[Spread] = []
        verdicts = self._drops_and_rewrites(context, spreads)
        outcome = write_verdicts(context, self.shard, self.filter.prepared.name, verdicts)
        if spreads:
            outcome.notes["spreads"] = [spread.model_dump() for spread in summed(spreads)]
        return outcome

    def open(self, store: Store, artifact: Artifact) -> CleanedShard:
        spreads = [Spread(**spread) for spread in artifact.notes.get("spreads", ())]
        return replace(CleanedShard.of_verdicts(self.shard, artifact), spreads=spreads)

    def _drops_and_rewrites(
        self, context: BuildContext, spreads: list[Spread]
    ) -> Iterator[tuple[int, Drop | Rewrite]]:
        for batch in documents_to_clean(context, self.shard, fields=bool(self.filter.defaults)):
            for index, verdict in self._verdicts(context.store, batch, spreads):
                if isinstance(verdict, bool):
                    verdict = Drop(self.filter.prepared.name)
                elif isinstance(verdict, str):
                    verdict = Rewrite(verdict, {})
                elif isinstance(verdict, Rewrite) and (cleaning := self.filter.cleaning):
                    verdict = verdict._replace(text=cleaning.kept_text(verdict.text))
                if isinstance(verdict, Drop) or verdict.text != batch.texts[index].as_py():
                    yield int(batch.positions[index]), verdict

    def _verdicts(
        self, store: Store, documents: Documents, spreads: list[Spread]
    ) -> Iterator[tuple[int, Verdict]]:
        """Yield each verdict but True, with the index of its document."""
        import numpy as np

        own, index = self.filter, 0
        batch = DocumentBatch(documents.texts, store, own.defaults or {}, documents.fields, spreads)
        try:
            for verdict in FILTERS[own.kind].apply(batch, own.prepared.options):
                if problem := self._wrong_with(
                    verdict := bool(verdict) if isinstance(verdict, np.bool_) else verdict
                ):
                    raise self._error(documents, index, problem)
                if verdict is not True and index < len(batch):
                    yield index, verdict
                index += 1
        except (TokenmillError, MemoryError):
            raise
        except (Exception, SystemExit, NoTerminalError) as error:
            if not (own.plugin or own.kind == "function"):
                raise
            raise self._error(documents, index, _explain(error, batch, index)) from error
        if index != len(batch):
            raise FILTERS.error(own.kind, f"gave {index:,} verdicts for {len(batch):,} documents")

    def _wrong_with(self, verdict: object) -> str | None:
        if not isinstance(verdict, Verdict):
            given = "None" if verdict is None else f"a value of the type {type(verdict).__name__}"
            return f"gave {given}. Return True, False or a new text"
        if isinstance(text := verdict.text if isinstance(verdict, Rewrite) else verdict, str):
            if self.filter.defaults is None:
                return "gave a new text, though it is text_only. Unset text_only"
            try:
                if len(text.encode()) > MAX_DOCUMENT_BYTES:
                    return f"gave a text of over {MAX_DOCUMENT_BYTES >> 20} MiB. Shorten it"
            except UnicodeEncodeError:
                return "gave a text with half of a surrogate pair. Return valid Unicode"
        return None

    def _error(self, documents: Documents, index: int, problem: str) -> InputError:
        own, index = self.filter, min(index, len(documents) - 1)
        file, row = self.origin.locate(documents, index)
        what = f"function {own.prepared.options}"
        what = f"filter {own.kind} of {own.plugin}" if own.plugin else what
        return InputError(
            f"{self.title.rpartition(' ')[0]}: {file}, row {row}: the {what} {problem}."
        )


def _explain(error: BaseException, batch: DocumentBatch, index: int) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if "/tokenmill/corpus/" not in frame.filename]
    where = f" at line {theirs[0].lineno}" if theirs else ""
    fix = "Fix it. --debug shows the traceback"
    if isinstance(error, KeyError) and index < len(batch):
        fields = ", ".join(list(batch)[index])
        fix = f"The document has {fields}. To read another field, add it to keep_fields"
    return f"failed{where} ({type(error).__name__}: {str(error)[:500]}). {fix}"
