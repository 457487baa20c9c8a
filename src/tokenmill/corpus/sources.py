"""From a recipe's source to its ingest steps, with every check that needs no heavy work."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tokenmill.corpus.cleaning import Cleaning
from tokenmill.corpus.files import File, find_files
from tokenmill.corpus.ingest import IngestStep, as_document
from tokenmill.corpus.packing import pack
from tokenmill.corpus.parts import Part, rows_of
from tokenmill.corpus.readers.rows import MAX_DOCUMENT_BYTES, TOO_LARGE, ReadOptions
from tokenmill.corpus.survey import survey
from tokenmill.errors import InputError
from tokenmill.recipe import CorpusSettings, Source
from tokenmill.store import Store
from tokenmill.store.file_memo import FileMemo

_LARGE_DOCUMENT = 1_000_000


@dataclass(frozen=True)
class SourcePlan:
    source: Source
    label: str
    parts: tuple[Part, ...]
    options: ReadOptions
    has_text: bool
    warnings: tuple[str, ...]

    def steps(self, index: int, settings: CorpusSettings, heading: str) -> list[IngestStep]:
        size, cleaning = shard_bytes(settings), Cleaning(settings.collapse_whitespace)
        return [
            IngestStep(
                tuple(parts), self.options, cleaning, size, index, f"{self.label} {n}", heading
            )
            for n, parts in enumerate(pack(self.parts, size))
        ]


def shard_bytes(settings: CorpusSettings) -> int:
    return round(settings.shard_mb * 1e6)


def plan_source(
    source: Source, label: str, folder: Path, settings: CorpusSettings, store: Store
) -> SourcePlan:
    """Find and hash the source's files, and read its first document."""
    options = ReadOptions(source.text_field, source.unit or "file")
    files = {file.path: file for pattern in source.path for file in find_files(pattern, folder)}
    memo = FileMemo(store, [str(folder), source.path, source.text_field, options.unit])
    parts: list[Part] = []
    binary: list[File] = []
    try:
        for file in files.values():
            found = survey(file, options, shard_bytes(settings), memo)
            parts += found
            if not found:
                binary.append(file)
        _refuse_named_binary(binary)
        has_text = any(_has_text(part, options, memo) for part in parts if part.start == 0)
    finally:
        memo.save()
    warnings = _check_whole_files(parts, source)
    if binary:
        warnings.append(f"{label}: left out binary files: {_some([f.name for f in binary])}.")
    if not has_text:
        warnings.append(f"{label}: has no text.")
    if len(formats := {part.format for part in parts}) > 1:
        warnings.append(
            f"{label}: mixes {' and '.join(sorted(formats))} files, and all are read. "
            "If some are not corpus text, narrow the path with a glob."
        )
    return SourcePlan(source, label, tuple(parts), options, has_text, tuple(warnings))


def _has_text(part: Part, options: ReadOptions, memo: FileMemo) -> bool:
    look = partial(_find_a_document, part, options)
    return memo.get(Path(part.path).stat(), f"has text:{part.format}", look)


def _find_a_document(part: Part, options: ReadOptions) -> bool:
    with Path(part.path).open("rb") as file:
        rows = rows_of(part, file, options)
        return any(as_document(part, row, text, Cleaning()) for row, text in rows)


def _refuse_named_binary(binary: Sequence[File]) -> None:
    for file in binary:
        if not file.listed:
            raise InputError(f"{file.path}: a binary file, not text. Give a text file instead.")


def _check_whole_files(parts: Sequence[Part], source: Source) -> list[str]:
    """Plain files that will each be one document: refuse the huge, and warn of the large."""
    if source.unit not in (None, "file"):
        return []
    large = [part for part in parts if part.format == "text" and part.size > _LARGE_DOCUMENT]
    for part in large:
        if part.size > 4 * MAX_DOCUMENT_BYTES + 4:  # Too large even if it is UTF-32.
            raise part.refusal(1, TOO_LARGE)
    if source.unit or not large:
        return []
    return [
        f"{_some([part.name for part in large])}: over 1 MB, and read as one document a file. "
        "Set unit: line or paragraph (--unit) to split it, or unit: file if that is meant."
    ]


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")
