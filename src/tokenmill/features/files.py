"""A source's files, each with its format and its hash."""

from collections.abc import Sequence
from functools import partial
from typing import BinaryIO

from tokenmill.core.digests import digest_of_range
from tokenmill.core.errors import InputError
from tokenmill.core.text import some
from tokenmill.execution.workspace import Workspace
from tokenmill.features.reading import READERS
from tokenmill.io import compression
from tokenmill.io.file_facts import FileFacts
from tokenmill.io.files import File
from tokenmill.io.parts import Part, Span
from tokenmill.io.readers import format_by_name
from tokenmill.recipe import Source

_BY_FIRST_BYTES = {b"PAR1": "parquet", b"ARRO": "arrow", b"\xff\xff\xff\xff": "arrow"}


def survey(workspace: Workspace, source: Source, label: str, files: Sequence[File]) -> list[Part]:
    """A file of an unknown kind is read if it was named outright, and else left out."""
    named = {file: source.format or format_by_name(file.name) for file in files}
    others = [file.name for file in files if named[file] not in READERS and file.listed]
    wanted = [file for file in files if named[file] in READERS or not file.listed]
    with FileFacts(
        workspace, ["features", str(workspace.folder), source.model_dump()]
    ) as file_facts:
        seen = file_facts.at_each(wanted, lambda _, size: ("span", partial(_look, size)))
    parts = []
    for file, (apparent, compressed, span) in zip(wanted, seen, strict=True):
        if source.sha256 not in (None, span[2]):
            raise InputError(
                f"{file.place}: its sha256 is {span[2]}, not {source.sha256}. Correct one of them."
            )
        form = str(named[file]) if named[file] in READERS else apparent
        parts.append(Part.of(file, workspace.store, form, span, compressed=compressed, whole=True))
    if others:
        workspace.warn(
            f"{label}: left out what is not JSON, JSON Lines, Parquet, Arrow or CSV by its name: "
            f"{some(others)}."
        )
    return parts


def _look(size: int, file: BinaryIO) -> tuple[str, bool, Span]:
    head = file.read(compression.MAGIC_LENGTH)
    span = 0, size, digest_of_range(file, 0, size)
    return _BY_FIRST_BYTES.get(head[:4], "json"), compression.codec_of(head) is not None, span
