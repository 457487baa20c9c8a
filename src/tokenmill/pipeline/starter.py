"""A first recipe, from a look at the data."""

import json
import os
import re
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from tokenmill.core.errors import InputError
from tokenmill.core.outputs import check_writable, drafts_for, write_json
from tokenmill.core.results import Lines, Result
from tokenmill.core.urls import is_url
from tokenmill.corpus.cleaning import RowFilter
from tokenmill.io import compression
from tokenmill.io.files import File, find_files
from tokenmill.io.packing import EXPANSION
from tokenmill.io.parts import HEAD, Part, damaged, is_binary, rows_of
from tokenmill.io.readers import FORMATS, format_by_name, format_of
from tokenmill.io.readers.rows import Failure, ReadOptions
from tokenmill.recipe.parser import checked
from tokenmill.recipe.schema import recipe_schema
from tokenmill.recipe.sources import Source, Unit, labels_of

_SCHEMA = ".tokenmill.schema.json"
_FILES_TO_TRY, _ROWS_TO_READ = 20, 200
_ONE_DOCUMENT = 100_000
"""Plain files that are many and smaller than this are taken to be a document each."""
_VOCABULARIES = ((20e6, 32_000), (2e6, 16_000), (2e5, 4_000), (0, 1_000))

_TEMPLATE = """\
# yaml-language-server: $schema={schema}
# Run it with `tokenmill run`. Relative paths start at this file's folder.
name: {name}  # Each run that changes something is released as NAME@1, NAME@2 and so on.

sources:
{sources}
corpus:
  holdout: {holdout}  # The share of documents kept from training, to score the tokenizer on.
  dedup: false  # true keeps only the first copy of each document.

tokenizer:
  kind: bpe  # Or unigram, wordpiece or word. For an existing tokenizer, give only `load: ID`.
  vocab_size: {vocab_size}  # Chosen for about {megabytes:.2g} MB of text.
  # freeze: true  # Keep the released tokenizer when the data grows, so that no id changes.

# evaluate:
#   compare: [openai-community/gpt2]  # Other tokenizers to score on the same text.

encode:
  append_eod: true  # End each document with the end-of-document token.
"""


class Started(Result):
    recipe: Path

    def lines(self) -> Lines:
        yield "Wrote", str(self.recipe)
        yield "Next", "look it over, then give it to `tokenmill run`"


class _Seen(NamedTuple):
    keys: dict[str, str]
    size: int
    documents: float


def write_starter(paths: list[str], out: Path, name: str | None) -> Started:
    check_writable(out, folder=False)
    if out.exists():
        raise InputError(f"{out}: exists, and is left alone. Name another file with --out.")
    if url := next(filter(is_url, paths), None):
        raise InputError(
            f"{Source(path=(url,)).place}: init looks at local files. Add URLs afterwards."
        )
    seen = [_look_at(path) for path in paths]
    labels = labels_of([Source(path=(path,)) for path in paths])
    name = name or re.sub(r"[\s/\\@:*?]+", "-", "-".join(labels[:3]))[:40].strip("-.") or "corpus"
    checked({"name": name, "sources": paths, "tokenizer": {}}, lambda _: "command line")
    blocks = []
    for path, label, one in zip(paths, labels, seen, strict=True):
        typed = Path(path).expanduser()
        placed = str(typed) if typed.is_absolute() else os.path.relpath(typed, out.parent)
        language = label if re.fullmatch("[a-z]{2}", label) else None
        lines = [f"  - path: {_quoted(placed)}  # About {one.documents:,.0f} documents."]
        lines += [f"    {key}: {_quoted(value)}" for key, value in one.keys.items()]
        lines += [f"    language: {_quoted(language)}" if language else "    # language: hi"]
        blocks.append("\n".join(lines) + "  # Groups sources in the scores.\n")
    size, documents = sum(one.size for one in seen), min(one.documents for one in seen)
    text = _TEMPLATE.format(
        schema=_SCHEMA,
        name=_quoted(name),
        sources="".join(blocks),
        holdout=0.01 if documents >= 2000 else 0.1 if documents >= 10 else 0,
        vocab_size=next(vocabulary for least, vocabulary in _VOCABULARIES if size >= least),
        megabytes=size / 1e6,
    )
    with drafts_for(out.parent) as drafts:
        (drafts / out.name).write_bytes(text.encode())
        write_json(drafts / _SCHEMA, recipe_schema())
    return Started(recipe=out.absolute())


def _quoted(text: str) -> str:
    """JSON's quoting is also YAML's."""
    return json.dumps(text, ensure_ascii=not text.isprintable())


def _look_at(path: str) -> _Seen:
    keys = {"split": "train"} if Path(path, "dataset_dict.json").exists() else {}
    files = find_files(path, Path.cwd(), keys.get("split"))
    sizes = {file: Path(file.path).stat().st_size for file in files}
    for file in sorted(files, key=sizes.__getitem__, reverse=True)[:_FILES_TO_TRY]:
        if part := _as_part(file):
            size = sum(sizes.values()) * (EXPANSION if part.compressed else 1)
            whole = len(files) >= 10 and size / len(files) < _ONE_DOCUMENT
            options, lengths = _options_for(part, whole)
            if lengths:
                keys |= {key: getattr(options, key) for key in FORMATS[part.format].options[:1]}
                keys.pop("words", None)
                by_file = part.format == "text" and whole
                return _Seen(
                    keys, size, len(files) if by_file else size * len(lengths) / sum(lengths)
                )
    raise InputError(f"{path}: no text here. Point init at files with text in them.")


def _as_part(file: File) -> Part | None:
    with Path(file.path).open("rb") as raw:
        compressed = compression.codec_of(raw.read(compression.MAGIC_LENGTH)) is not None
        try:
            head = compression.decompressed(raw).read(HEAD)
        except compression.FAULTS as error:
            raise damaged(file.path, error) from None
    form = format_of(format_by_name(file.name), head)
    if form == "text" and is_binary(head):
        return None
    return Part(file.path, file.name, form, 0, 0, "", compressed, True)


def _options_for(part: Part, whole: bool) -> tuple[ReadOptions, list[int]]:
    """How to read the part, and the sizes of its first documents when it is read so."""

    def first_rows(options: ReadOptions) -> list[tuple[int, str | Failure]]:
        with Path(part.path).open("rb") as file:
            return list(islice(rows_of(part, file, options), _ROWS_TO_READ))

    options = ReadOptions(unit="line", hurried=True)
    rows = first_rows(options)
    if rows and isinstance(fault := rows[0][1], Failure) and fault.likeliest_field:
        options = replace(options, text_field=fault.likeliest_field)
    elif part.format == "text":
        blank = sum(not str(text).strip() for _, text in rows)
        unit: Unit = "file" if whole else "paragraph" if blank > max(1, len(rows) / 50) else "line"
        options = replace(options, unit=unit)
    with Path(part.path).open("rb") as file:
        documents = islice(RowFilter(options).documents(part, file), _ROWS_TO_READ)
        return options, [len(text) for _, text, _ in documents]
