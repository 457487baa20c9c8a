"""From a source's files to its parts, with every check that needs no heavy work."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from tokenmill.context import Context
from tokenmill.corpus.documents import Sieve
from tokenmill.corpus.files import File
from tokenmill.corpus.parts import Part
from tokenmill.corpus.readers.rows import ReadOptions
from tokenmill.corpus.survey import survey
from tokenmill.digests import digest_of_file
from tokenmill.errors import InputError
from tokenmill.recipe import Source
from tokenmill.store.file_memo import FileMemo

_LARGE_DOCUMENT = 1_000_000


@dataclass(frozen=True)
class Surveyed:
    parts: list[Part]
    has_text: bool


def read_options(source: Source) -> ReadOptions:
    return ReadOptions(source.text_field, source.unit or "file", source.encoding, source.on_error)


def survey_source(
    context: Context, source: Source, label: str, files: Sequence[File], shard_bytes: int
) -> Surveyed:
    """Hash the files, and read the source's first document."""
    options = read_options(source)
    topic = [str(context.recipe.folder), source.model_dump(exclude={"name", "language", "weight"})]
    memo = FileMemo(context.store, topic)
    parts: list[Part] = []
    binary: list[File] = []
    try:
        for file in files:
            found = survey(file, source.format, options, shard_bytes, memo)
            parts += found
            if source.sha256 and not file.origin:
                _check_sha256(file, source.sha256, memo)
            if not found and not file.listed:
                raise InputError(
                    f"{file.place}: a binary file, not text. Give a text file instead."
                )
            if not found:
                binary.append(file)
        _warn_of_large_documents(context, parts, source)
        has_text = any(_has_text(part, options, memo) for part in parts if part.start == 0)
    finally:
        memo.save()
    if binary:
        context.warn(f"{label}: left out binary files: {_some([f.name for f in binary])}.")
    if len(formats := {part.format.replace("jsonl", "json") for part in parts}) > 1:
        context.warn(
            f"{label}: mixes {' and '.join(sorted(formats))} files, and all are read. "
            "If some are not corpus text, narrow the path with a glob."
        )
    return Surveyed(parts, has_text)


def _check_sha256(file: File, wanted: str, memo: FileMemo) -> None:
    path = Path(file.path)
    if (found := memo.get(path.stat(), "sha256", partial(digest_of_file, path))) != wanted:
        raise InputError(f"{path}: its sha256 is {found}, not {wanted}. Correct one of them.")


def _has_text(part: Part, options: ReadOptions, memo: FileMemo) -> bool:
    look = partial(_find_a_document, part, options)
    return memo.get(Path(part.path).stat(), f"has text:{part.format}", look)


def _find_a_document(part: Part, options: ReadOptions) -> bool:
    sieve = Sieve(replace(options, hurried=True))
    with Path(part.path).open("rb") as file:
        found = next(sieve.documents(part, file), None) is not None
    if not found and sieve.first_fault and sieve.first_fault[1].reason == "no_field":
        raise part.refusal(*sieve.first_fault)  # Skipping every row is not what was meant.
    return found


def _warn_of_large_documents(context: Context, parts: Sequence[Part], source: Source) -> None:
    large = [part for part in parts if part.format == "text" and part.size > _LARGE_DOCUMENT]
    if large and not source.unit:
        context.warn(
            f"{_some([part.name for part in large])}: over 1 MB, and read as one document a file. "
            "Set unit: line or paragraph (--unit) to split it, or unit: file if that is meant."
        )


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")
