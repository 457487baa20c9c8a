"""From a source's files to its parts, with every check that needs no heavy work."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import BinaryIO

from tokenmill.core.digests import digest_of_range
from tokenmill.core.errors import InputError
from tokenmill.core.text import some
from tokenmill.corpus.cleaning import RowFilter
from tokenmill.execution.workspace import Workspace
from tokenmill.io.file_facts import FileFacts
from tokenmill.io.files import File
from tokenmill.io.parts import Part
from tokenmill.io.readers.rows import ReadOptions
from tokenmill.io.scan import survey
from tokenmill.recipe import Source

_LARGE_DOCUMENT = 1_000_000


@dataclass(frozen=True)
class ScannedSource:
    parts: list[Part]
    has_text: bool


def read_options(source: Source) -> ReadOptions:
    return ReadOptions(source.text_field, source.unit or "file", source.encoding, source.on_error)


def scan_source(
    workspace: Workspace, source: Source, label: str, files: Sequence[File], shard_bytes: int
) -> ScannedSource:
    """Hash the files, and read the source's first document."""
    options = read_options(source)
    topic = [str(workspace.folder), source.model_dump(exclude={"name", "language", "weight"})]
    with FileFacts(workspace, topic) as file_facts:
        surveys = survey(file_facts, workspace.store, files, source.format, options, shard_bytes)
        parts = [part for found in surveys for part in found]
        binary = [file for file, found in zip(files, surveys, strict=True) if not found]
        if source.sha256:
            _check_sha256(file_facts, [file for file in files if not file.origin], source.sha256)
        for file in binary:
            if not file.listed:
                raise InputError(
                    f"{file.place}: a binary file, not text. Give a text file instead."
                )
        _warn_of_large_documents(workspace, parts, source)
        firsts = ((file, found[0]) for file, found in zip(files, surveys, strict=True) if found)
        has_text = any(_has_text(file_facts, file, part, options) for file, part in firsts)
    if binary:
        workspace.warn(f"{label}: left out binary files: {some([f.name for f in binary])}.")
    if len(formats := {part.format.replace("jsonl", "json") for part in parts}) > 1:
        workspace.warn(
            f"{label}: mixes {' and '.join(sorted(formats))} files, and all are read. "
            "If some are not corpus text, narrow the path with a glob."
        )
    return ScannedSource(parts, has_text)


def _check_sha256(file_facts: FileFacts, files: Sequence[File], wanted: str) -> None:
    digests = file_facts.at_each(
        files, lambda _, size: ("sha256", partial(digest_of_range, start=0, end=size))
    )
    for file, found in zip(files, digests, strict=True):
        if found != wanted:
            raise InputError(
                f"{file.path}: its sha256 is {found}, not {wanted}. Correct one of them."
            )


def _has_text(file_facts: FileFacts, file: File, part: Part, options: ReadOptions) -> bool:
    question = f"has text:{part.format}", partial(_find_a_document, part, options)
    return file_facts.at(file, lambda *_: question)


def _find_a_document(part: Part, options: ReadOptions, file: BinaryIO) -> bool:
    row_filter = RowFilter(replace(options, hurried=True))
    found = next(row_filter.documents(part, file), None) is not None
    if not found and row_filter.first_fault and row_filter.first_fault[1].reason == "no_field":
        raise part.refusal(*row_filter.first_fault)  # Skipping every row is not what was meant.
    return found


def _warn_of_large_documents(workspace: Workspace, parts: Sequence[Part], source: Source) -> None:
    large = [part for part in parts if part.format == "text" and part.size > _LARGE_DOCUMENT]
    if large and not source.unit:
        workspace.warn(
            f"{some([part.name for part in large])}: over 1 MB, and read as one document a file. "
            "Set unit: line or paragraph (--unit) to split it, or unit: file if that is meant."
        )
