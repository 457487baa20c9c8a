"""Writes a first recipe from a sample of the data, for `tokenmill init`."""

import json
import math
import os
import re
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from os.path import commonpath
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from tokenmill.core.errors import InputError
from tokenmill.core.labels import distinct_labels
from tokenmill.core.output_folder import write_file
from tokenmill.core.outputs import check_writable
from tokenmill.core.results import Lines, Result
from tokenmill.core.text import some
from tokenmill.core.urls import is_url, user_path, without_secrets
from tokenmill.corpus.cleaning import RowFilter
from tokenmill.io.conversations import KEY_FIELDS, chat_fields, chat_text
from tokenmill.io.files import File
from tokenmill.io.parts import COMPRESSION_RATIO, Part, detect_content, read_rows, record_rows
from tokenmill.io.readers import Failure, ReadOptions, get_reader
from tokenmill.io.remote.archives import ARCHIVE_URL, unpack
from tokenmill.io.signatures import is_binary
from tokenmill.pipeline import starter_crawl
from tokenmill.pipeline.starter_layout import Entry, sort_files
from tokenmill.recipe.recipe import check_key, recipe_schema
from tokenmill.recipe.sources import Source, Unit, labels_of

_SCHEMA = ".tokenmill.schema.json"
_ARCHIVE_NAME = re.compile(r"\.(zip|tar|tgz|tar\.(gz|zst|bz2|xz))$", re.IGNORECASE)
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
{cleaning}
tokenizer:
  kind: bpe  # Or superbpe, unigram, wordpiece, word. For an existing one, give only `load: ID`.
  vocab_size: {vocab_size}  # Chosen for about {megabytes:.2g} MB of text.
{chat_tokens}\
  # freeze: true  # Keep the released tokenizer when the data grows, so that no id changes.

{evaluate}
{encode}{features}"""
_NO_CLEANING = "  dedup: false  # true keeps only the first copy of each document.\n"
_NO_FILTERS = "filters: []  # The filters and `line_dedup` are for the web pages."
_COMPARE = "compare: [openai-community/gpt2]  # Other tokenizers to score on the same text.\n"
_SETS = """\
evaluate:
  sets:  # Their names say that they are validation or test text, so they are not trained on.
{sets}  # """
_ONLY_HELD_OUT = (
    "Every file is named like validation or test text. With nothing else to train on, they are "
    "the corpus, so do not report scores on them. Give the training files too, and these become "
    "evaluation sets."
)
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
    """The result of `init`."""

    recipe: Path
    """The recipe that was written."""
    sets: list[str]
    """The names of the evaluation sets."""
    warnings: list[str]
    """The files that were left out or misnamed. The recipe has these as comments too."""

    def lines(self) -> Lines:
        yield "Wrote", str(self.recipe)
        if self.sets:
            yield "Sets", f"{some(self.sets, 10)}: for evaluation, and not for training"
        yield "Next", "review it, then pass it to `tokenmill run`"


class _Summary(NamedTuple):
    """What a sample of a source or a set shows."""

    entry: Entry
    keys: dict[str, str]
    size: int
    documents: float
    is_chat: bool = False
    crawl: starter_crawl.Crawl | None = None


class _LocalPaths:
    """Unpacks archives into a scratch folder, and gives each path as a recipe must have it."""

    def __init__(self, scratch: Path, recipe_folder: Path) -> None:
        self._scratch, self._recipe_folder = scratch, recipe_folder
        self._archives: dict[Path, tuple[str, str]] = {}

    def local(self, path: str) -> str:
        """Return where the files of a path that the user gave can be read."""
        inside = ARCHIVE_URL.fullmatch(path)
        archive = inside["archive"] if inside else path
        if is_url(archive):
            raise InputError(
                f"{without_secrets(path)}: init reads only local files. Add URLs afterwards."
            )
        file = user_path(archive)
        if not (inside or (_ARCHIVE_NAME.search(archive) and file.is_file())):
            return path
        if not file.is_file():
            raise InputError(f"{archive}: no such file. Name one archive.")
        kind = inside["kind"] if inside else "zip" if file.suffix.lower() == ".zip" else "tar"
        folder = self._scratch / str(len(self._archives)) / _ARCHIVE_NAME.sub("", file.name)
        unpack(file, kind, folder)
        self._archives[folder] = kind, archive
        pattern = inside["pattern"].strip("/") if inside else "**"
        return str(folder if pattern == "**" else folder / pattern)

    def in_recipe(self, path: str) -> str:
        """Return a path from `local`, or one below it, as seen from the recipe's folder."""
        given = user_path(path)
        for folder, (kind, archive) in self._archives.items():
            if given.is_relative_to(folder):
                member = "**" if given == folder else given.relative_to(folder)
                return f"{kind}://{member}::{self.in_recipe(archive)}"
        return str(given) if given.is_absolute() else os.path.relpath(given, self._recipe_folder)


def write_starter(paths: list[str], out: Path, name: str | None) -> Started:
    """Write a recipe for these paths to `out`, with the recipe's JSON schema beside it."""
    check_writable(out, folder=False)
    if out.exists():
        raise InputError(f"{out}: already exists. Name another file with --out.")
    with TemporaryDirectory() as scratch:
        places = _LocalPaths(Path(scratch), out.parent)
        given = {places.local(path): path for path in paths}
        layout = sort_files(list(given))
        sources = list(filter(None, map(_summarize, layout.sources)))
        sets = list(filter(None, (_summarize(e, _nearest_source(e, sources)) for e in layout.sets)))
    read = [summary.entry for summary in (*sources, *sets)]
    empty = [entry.paths[0] for entry in (*layout.sources, *layout.sets) if entry not in read]
    if not sources or given.keys() & empty:
        path = next((given[path] for path in empty if path in given), paths[0])
        raise InputError(f"{path}: no text here. Point init at files with text in them.")
    labels = labels_of([Source(path=tuple(source.entry.paths)) for source in sources])
    labels = [re.sub(rf"^{re.escape(scratch)}/\d+/", "", label) for label in labels]
    name = name or re.sub(r"[\s/\\@:*?]+", "-", "-".join(labels[:3]))[:40].strip("-.") or "corpus"
    check_key("command line", "name", name)
    set_names = distinct_labels([str(s.entry.name) for s in sets], [{}] * len(sets))
    warnings = [_ONLY_HELD_OUT] if layout.only_held_out else []
    warnings += [
        f"{_quoted(places.in_recipe(path))} has no text, and is left out." for path in empty
    ]
    if layout.descriptions:
        described = some(list(map(_quoted, layout.descriptions)))
        warnings.append(f"Files that describe the data are left out: {described}.")
    has_pages, blocks = any(source.crawl for source in sources), []
    for source, label in zip(sources, labels, strict=True):
        keys = source.crawl.keys if source.crawl else [_NO_FILTERS] if has_pages else []
        if source.crawl:
            source = source._replace(entry=source.entry._replace(language=source.crawl.language))
        if source.crawl and source.crawl.finding:
            warnings.append(f"{_quoted(label)}: {source.crawl.finding}")
        blocks.append(_block(source, places, "  ", label) + "".join(f"    {k}\n" for k in keys))
    chats = [
        _block(s, places, "    ", n) for s, n in zip(sources, labels, strict=True) if s.is_chat
    ]
    set_blocks = [_block(s, places, "    ", n) for s, n in zip(sets, set_names, strict=True)]
    size, documents = sum(s.size for s in sources), min(s.documents for s in sources)
    text = _TEMPLATE.format(
        schema=_SCHEMA,
        name=_quoted(name),
        sources="".join([*blocks, *(f"  # {warning}\n" for warning in warnings)]),
        holdout=0.01 if documents >= 2000 else 0.1 if documents >= 10 else 0,
        cleaning=starter_crawl.CLEANING if has_pages else _NO_CLEANING,
        vocab_size=next(vocab_size for minimum, vocab_size in _VOCAB_SIZES if size >= minimum),
        megabytes=size / 1e6,
        chat_tokens=_CHAT_TOKENS if chats else "",
        evaluate=(_SETS.format(sets="".join(set_blocks)) if sets else "# evaluate:\n#   ")
        + _COMPARE,
        encode=_NO_ENCODE if len(chats) == len(sources) else _ENCODE,
        features=_FEATURES.format(sources="".join(chats)) if chats else "",
    )
    write_file(out, text.encode()).record.unlink()  # From here on the recipe is the user's.
    with suppress(InputError):  # A schema that the user has edited stays.
        write_file(out.with_name(_SCHEMA), json.dumps(recipe_schema(), indent=2).encode() + b"\n")
    return Started(recipe=out.absolute(), sets=set_names, warnings=warnings)


def _block(summary: _Summary, places: _LocalPaths, indent: str, label: str) -> str:
    """Return the YAML of a source or a set, as an item of a list."""
    entry, unit = summary.entry, "conversations" if summary.is_chat else "documents"
    paths = [places.in_recipe(path) for path in entry.paths]
    listed = ", ".join(map(_quoted, paths))
    lines = [f"path: {listed if len(paths) == 1 else f'[{listed}]'}"]
    lines[0] += f"  # About {summary.documents:,.0f} {unit}."
    lines += [f"name: {_quoted(label)}"] if entry.name or "::" in paths[0] else []
    if entry.split:
        lines.append(f"split: {_quoted(entry.split)}  # Not its validation and test files.")
    lines += [f"{key}: {_quoted(value)}" for key, value in summary.keys.items()]
    language = f"language: {_quoted(entry.language)}" if entry.language else "# language: hi"
    lines.append(f"{language}  # Groups the scores.")
    return f"{indent}- " + f"\n{indent}  ".join(lines) + "\n"


def _quoted(text: str) -> str:
    """Return the text as a JSON string, which YAML also reads."""
    return json.dumps(text, ensure_ascii=not text.isprintable())


def _nearest_source(entry: Entry, sources: list[_Summary]) -> _Summary | None:
    """Return the source of a set's language whose files lie nearest to the set's."""

    def likeness(source: _Summary) -> tuple[bool, int]:
        shared = commonpath([source.entry.files[0].path, entry.files[0].path])
        return source.entry.language == entry.language, len(shared)

    return max(sources, key=likeness, default=None)


def _summarize(entry: Entry, like: _Summary | None = None) -> _Summary | None:
    """Sample an entry, or return None if it has no text. A set is read `like` its source."""
    files = entry.files
    sizes = {file: Path(file.path).stat().st_size for file in files}
    source_bytes = sum(sizes.values())
    known = like.keys if like else {}
    for file in sorted(files, key=sizes.__getitem__, reverse=True)[:_FILES_TO_TRY]:
        if part := _as_part(file):
            size = source_bytes * (COMPRESSION_RATIO if part.compressed else 1)
            in_folder = len(files) > 1 or Path(entry.paths[0]).is_dir()
            many = len(files) >= 10 or (in_folder and known.get("unit") == "file")
            small_files = many and size / len(files) < _SMALL_FILE_BYTES
            part, options = _guess_options(part, small_files, known)
            text_bytes, documents = _measure(part, options, source_bytes)
            if documents:
                used = get_reader(part.format).options
                keys = {"field": options.field} if options.field else {}
                if _is_chat(part, options):
                    return _Summary(entry, keys, text_bytes, documents, is_chat=True)
                keys |= {
                    key: getattr(options, key) for key in ("text_field", "unit") if key in used
                }
                if part.format in starter_crawl.FORMATS:
                    return _summarize_crawl(_Summary(entry, keys, text_bytes, documents), part)
                by_file = part.format == "text" and small_files
                return _Summary(entry, keys, text_bytes, len(files) if by_file else documents)
    return None


def _summarize_crawl(summary: _Summary, largest: Part) -> _Summary:
    """Add what files from all over the source show, since each may have other sites."""
    files = summary.entry.files
    most = starter_crawl.PAGES_TO_READ if largest.format == "html" else _FILES_TO_TRY
    chosen = files[:: math.ceil(len(files) / most)]
    pages = [p for p in map(_as_part, chosen) if p and p.format in starter_crawl.FORMATS]
    crawl = starter_crawl.examine_crawl(pages or [largest], summary.entry.language)
    if largest.format == "html":
        count = len(files) * max(len(pages), 1) / len(chosen)
        summary = summary._replace(size=round(count * crawl.page_bytes), documents=count)
    return summary._replace(crawl=crawl)


def _is_chat(part: Part, options: ReadOptions) -> bool:
    """Return whether the first record is a conversation."""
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
    """Return a source's bytes of text and its documents, from the start of one of its files."""
    size = documents = 0
    read = Path(part.path).stat().st_size
    with Path(part.path).open("rb") as file:
        for _, text, *_ in RowFilter(replace(options, on_error="skip")).documents(part, file):
            size, documents = size + len(text), documents + 1
            if max(size, file.tell()) > _BYTES_TO_MEASURE:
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


def _guess_options(
    part: Part, small_files: bool, known: dict[str, str]
) -> tuple[Part, ReadOptions]:
    """Return the part, with its real format, and its options. Raises if its first rows fail."""

    def first_rows(options: ReadOptions) -> list[tuple[int, str | Failure]]:
        with Path(part.path).open("rb") as file:
            return list(islice(read_rows(part, file, options), _ROWS_TO_READ))

    options = ReadOptions(unit="line", head_only=True)
    rows = first_rows(options)
    if rows and isinstance(failure := rows[0][1], Failure) and failure.suggested_list:
        options, part = replace(options, field=failure.suggested_list), part._replace(format="json")
        rows = first_rows(options)
    if rows and isinstance(failure := rows[0][1], Failure) and failure.suggested_field:
        options = replace(options, text_field=known.get("text_field", failure.suggested_field))
        if isinstance(first_rows(options)[0][1], Failure):
            options = replace(options, text_field=failure.suggested_field)
    elif part.format == "text":
        blank = sum(not str(text).strip() for _, text in rows)
        least = 0 if known.get("unit") == "paragraph" else max(1, len(rows) / 50)
        unit: Unit = "file" if small_files else "paragraph" if blank > least else "line"
        options = replace(options, unit=unit)
    with Path(part.path).open("rb") as file:
        list(islice(RowFilter(options).documents(part, file), _ROWS_TO_READ))
    return part, options
