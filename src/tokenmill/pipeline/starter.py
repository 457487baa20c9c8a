"""Writes a first recipe from a sample of the data, for `tokenmill init`."""

import json
import os
import re
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from tokenmill.core.errors import InputError
from tokenmill.core.outputs import check_writable, staging_folder, write_json
from tokenmill.core.results import Lines, Result
from tokenmill.core.urls import is_url, user_path
from tokenmill.corpus.cleaning import RowFilter
from tokenmill.io.conversations import KEY_FIELDS, chat_fields, chat_text
from tokenmill.io.files import File, find_files
from tokenmill.io.parts import COMPRESSION_RATIO, Part, detect_content, read_rows, record_rows
from tokenmill.io.readers import Failure, ReadOptions, get_reader
from tokenmill.io.signatures import is_binary
from tokenmill.pipeline.starter_languages import by_language, language_of
from tokenmill.recipe.parser import checked
from tokenmill.recipe.schema import recipe_schema
from tokenmill.recipe.sources import Source, Unit, labels_of

_SCHEMA = ".tokenmill.schema.json"
_FILES_TO_TRY, _ROWS_TO_READ = 20, 200
_BYTES_TO_MEASURE = 20_000_000
_SMALL_FILE_BYTES = 100_000
"""Plain files that are many and smaller than this are taken to be one document each."""
_VOCAB_SIZES = ((20e6, 32_000), (2e6, 16_000), (2e5, 4_000), (0, 1_000))

_TEMPLATE = """\
# yaml-language-server: $schema={schema}
# Run it with `tokenmill run`. Relative paths start at this file's folder.
name: {name}  # Each run that changes something is released as NAME@1, NAME@2 and so on.
out: out  # This folder gets the newest one: the tokenizer, its report and the shards.

sources:
{sources}
corpus:
  holdout: {holdout}  # The share of documents held out from training, to score the tokenizer on.
  dedup: false  # true keeps only the first copy of each document.

tokenizer:
  kind: bpe  # Or superbpe, unigram, wordpiece, word. For an existing one, give only `load: ID`.
  vocab_size: {vocab_size}  # Chosen for about {megabytes:.2g} MB of text.
{chat_tokens}\
  # freeze: true  # Keep the released tokenizer when the data grows, so that no id changes.

# evaluate:
#   compare: [openai-community/gpt2]  # Other tokenizers to score on the same text.

{encode}{features}"""
_ENCODE = """\
encode:
  append_eod: true  # End each document with the end-of-document token.
"""
_NO_ENCODE = "encode: false  # true also makes token shards of the text, for pretraining.\n"
_CHAT_TOKENS = '  add_special_tokens: ["<|im_start|>", "<|im_end|>"]  # For the chat template.\n'
_FEATURES = """
# To fine-tune an existing model, give `tokenizer` only `load: ID`, and remove the top `sources`.
features:
  format: chat  # Examples for fine-tuning, with loss on the assistant's turns.
  sources:
{sources}\
  chat_template: chatml  # Remove it to use a loaded tokenizer's own.
  max_seq_length: 4096  # A longer conversation is cut after an answer.
  pack: false  # true fills each example with whole conversations.
"""


class Started(Result):
    recipe: Path

    def lines(self) -> Lines:
        yield "Wrote", str(self.recipe)
        yield "Next", "review it, then pass it to `tokenmill run`"


class _SourceSummary(NamedTuple):
    keys: dict[str, str]
    size: int
    documents: float
    is_chat: bool = False


def write_starter(paths: list[str], out: Path, name: str | None) -> Started:
    """Writes a recipe for these paths to `out`, with the recipe's JSON schema beside it."""
    check_writable(out, folder=False)
    if out.exists():
        raise InputError(f"{out}: already exists. Name another file with --out.")
    if url := next(filter(is_url, paths), None):
        raise InputError(
            f"{Source(path=(url,)).place}: init reads only local files. Add URLs afterwards."
        )
    found = {entry: _summarize(entry) for path in paths for entry in by_language(path)}
    empty = [path for path, summary in found.items() if summary is None]
    if len(empty) == len(found) or set(empty) & set(paths):
        path = next((path for path in empty if path in paths), paths[0])
        raise InputError(f"{path}: no text here. Point init at files with text in them.")
    paths = [path for path in found if path not in empty]
    summaries = list(filter(None, found.values()))
    labels = labels_of([Source(path=(path,)) for path in paths])
    name = name or re.sub(r"[\s/\\@:*?]+", "-", "-".join(labels[:3]))[:40].strip("-.") or "corpus"
    checked({"name": name, "sources": paths, "tokenizer": {}}, lambda _: "command line")
    blocks, chats = [], []
    for path, label, summary in zip(paths, labels, summaries, strict=True):
        given = user_path(path)
        recipe_path = str(given) if given.is_absolute() else os.path.relpath(given, out.parent)
        language = language_of(label)
        unit = "conversations" if summary.is_chat else "documents"
        lines = [f"  - path: {_quoted(recipe_path)}  # About {summary.documents:,.0f} {unit}."]
        if summary.is_chat:
            keys = {"path": recipe_path, **summary.keys}
            entries = (f"{key}: {_quoted(value)}\n" for key, value in keys.items())
            chats.append("    - " + "      ".join(entries))
        lines += [f"    {key}: {_quoted(value)}" for key, value in summary.keys.items()]
        lines += [f"    language: {_quoted(language)}" if language else "    # language: hi"]
        blocks.append("\n".join(lines) + "  # Groups sources in the scores.\n")
    blocks += [f"  # {_quoted(path)} has no text, and is left out.\n" for path in empty]
    size, documents = (
        sum(summary.size for summary in summaries),
        min(summary.documents for summary in summaries),
    )
    text = _TEMPLATE.format(
        schema=_SCHEMA,
        name=_quoted(name),
        sources="".join(blocks),
        holdout=0.01 if documents >= 2000 else 0.1 if documents >= 10 else 0,
        vocab_size=next(vocab_size for minimum, vocab_size in _VOCAB_SIZES if size >= minimum),
        megabytes=size / 1e6,
        chat_tokens=_CHAT_TOKENS if chats else "",
        encode=_NO_ENCODE if len(chats) == len(paths) else _ENCODE,
        features=_FEATURES.format(sources="".join(chats)) if chats else "",
    )
    with staging_folder(out.parent) as staging:
        (staging / out.name).write_bytes(text.encode())
        write_json(staging / _SCHEMA, recipe_schema())
    return Started(recipe=out.absolute())


def _quoted(text: str) -> str:
    """JSON's quoting is also YAML's."""
    return json.dumps(text, ensure_ascii=not text.isprintable())


def _summarize(path: str) -> _SourceSummary | None:
    """Returns None if the path has no text."""
    keys = {"split": "train"} if Path(path, "dataset_dict.json").exists() else {}
    files = find_files(path, Path.cwd(), keys.get("split"))
    sizes = {file: Path(file.path).stat().st_size for file in files}
    source_bytes = sum(sizes.values())
    for file in sorted(files, key=sizes.__getitem__, reverse=True)[:_FILES_TO_TRY]:
        if part := _as_part(file):
            size = source_bytes * (COMPRESSION_RATIO if part.compressed else 1)
            small_files = len(files) >= 10 and size / len(files) < _SMALL_FILE_BYTES
            part, options = _guess_options(part, small_files)
            text_bytes, documents = _measure(part, options, source_bytes)
            if documents:
                used = get_reader(part.format).options
                keys |= {"field": options.field} if options.field else {}
                if _is_chat(part, options):
                    return _SourceSummary(keys, text_bytes, documents, is_chat=True)
                keys |= {
                    key: getattr(options, key) for key in ("text_field", "unit") if key in used
                }
                by_file = part.format == "text" and small_files
                return _SourceSummary(keys, text_bytes, len(files) if by_file else documents)
    return None


def _is_chat(part: Part, options: ReadOptions) -> bool:
    """Returns whether the first record is a conversation."""
    if not get_reader(part.format).records:
        return False
    with Path(part.path).open("rb") as file:
        rows = record_rows(part, file, replace(options, header_fields=KEY_FIELDS))
        _, record = next(rows, (0, None))
    return (
        isinstance(record, dict)
        and bool(chat_fields(record))
        and isinstance(chat_text(record), str)
    )


def _measure(part: Part, options: ReadOptions, source_bytes: int) -> tuple[int, float]:
    """Returns a source's bytes of text and its documents, from the start of one of its files."""
    size = documents = 0
    read = Path(part.path).stat().st_size
    with Path(part.path).open("rb") as file:
        for _, text, *_ in RowFilter(replace(options, on_error="skip")).documents(part, file):
            size, documents = size + len(text), documents + 1
            if size > _BYTES_TO_MEASURE:
                read = file.tell()
                break
    scale = source_bytes / max(read, 1)
    return round(size * scale), documents * scale


def _as_part(file: File) -> Part | None:
    with Path(file.path).open("rb") as raw:
        format, compressed, head = detect_content(file, raw, None, None)
    if format == "text" and is_binary(head):
        return None
    return Part(file.path, file.name, format, 0, 0, "", compressed, True)


def _guess_options(part: Part, small_files: bool) -> tuple[Part, ReadOptions]:
    """Returns the part, with its real format, and its options. Raises if its first rows fail."""

    def first_rows(options: ReadOptions) -> list[tuple[int, str | Failure]]:
        with Path(part.path).open("rb") as file:
            return list(islice(read_rows(part, file, options), _ROWS_TO_READ))

    options = ReadOptions(unit="line", head_only=True)
    rows = first_rows(options)
    if rows and isinstance(failure := rows[0][1], Failure) and failure.suggested_list:
        options, part = replace(options, field=failure.suggested_list), part._replace(format="json")
        rows = first_rows(options)
    if rows and isinstance(failure := rows[0][1], Failure) and failure.suggested_field:
        options = replace(options, text_field=failure.suggested_field)
    elif part.format == "text":
        blank = sum(not str(text).strip() for _, text in rows)
        unit: Unit = (
            "file" if small_files else "paragraph" if blank > max(1, len(rows) / 50) else "line"
        )
        options = replace(options, unit=unit)
    with Path(part.path).open("rb") as file:
        list(islice(RowFilter(options).documents(part, file), _ROWS_TO_READ))
    return part, options
