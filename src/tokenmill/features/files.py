"""A source's files, each with its format and its hash."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from tokenmill.context import Context
from tokenmill.corpus import compression
from tokenmill.corpus.files import File
from tokenmill.corpus.parts import Part, unreadable
from tokenmill.corpus.readers import format_by_name
from tokenmill.digests import digest_of_file
from tokenmill.errors import InputError
from tokenmill.features.reading import READERS
from tokenmill.recipe import Source
from tokenmill.store.file_memo import FileMemo

_BY_FIRST_BYTES = {b"PAR1": "parquet", b"ARRO": "arrow", b"\xff\xff\xff\xff": "arrow"}


def survey(context: Context, source: Source, label: str, files: Sequence[File]) -> list[Part]:
    """A file of an unknown kind is read if it was named outright, and else left out."""
    memo = FileMemo(context.store, ["features", str(context.recipe.folder), source.model_dump()])
    parts, others = [], []
    for file in files:
        named = source.format or format_by_name(file.name)
        if named not in READERS and file.listed:
            others.append(file.name)
            continue
        try:
            stat = Path(file.path).stat()
            seen, compressed, sha256 = memo.get(stat, "", partial(_look, Path(file.path)))
        except OSError as error:
            raise unreadable(file.place, error) from None
        if source.sha256 not in (None, sha256):
            raise InputError(
                f"{file.place}: its sha256 is {sha256}, not {source.sha256}. Correct one of them."
            )
        form, span = named if named in READERS else seen, (0, stat.st_size, sha256)
        parts.append(Part(file.path, file.name, form, *span, compressed, True, file.origin))
    memo.save()
    if others:
        more = f" and {len(others) - 3:,} more" if len(others) > 3 else ""
        context.warn(
            f"{label}: left out what is not JSON, JSON Lines, Parquet, Arrow or CSV by its name: "
            f"{', '.join(others[:3])}{more}."
        )
    return parts


def _look(path: Path) -> tuple[str, bool, str]:
    with path.open("rb") as file:
        head = file.read(compression.MAGIC_LENGTH)
    compressed = compression.codec_of(head) is not None
    return _BY_FIRST_BYTES.get(head[:4], "json"), compressed, digest_of_file(path)
