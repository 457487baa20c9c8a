"""What `tokenmill inspect` prints for people."""

from collections.abc import Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from itertools import groupby, islice, takewhile
from operator import eq

from rich.text import Text

from tokenmill.cli.summary import print_lines, print_tables
from tokenmill.cli.terminal import console
from tokenmill.core.results import Lines, Result
from tokenmill.core.table import Column, Table, count, percent
from tokenmill.core.text import counted, printable
from tokenmill.corpus.dropped import ChangedDocuments, DroppedDocuments
from tokenmill.features.inspection import ExampleView
from tokenmill.tokens.inspection import DocumentView, Inspection, SplitLengths

_BAR = 18
_EXCERPT = 300
_DIFFERENCES, _COMPARED_LINES = 4, 2000
_SOURCES_PER_TABLE = 4
_TRAINED = ("⟦", "⟧")
_BETWEEN, _WITHIN = "│", "┆"


def show(result: Result) -> None:
    """Print an inspection, one document or example, or what cleaning dropped or rewrote."""
    out = console()
    if isinstance(result, Inspection):
        print_lines(_overview(result))
        for name, split in result.splits.items():
            print_tables([_counts(name, split), *_histograms(split)])
    elif isinstance(result, DocumentView):
        print_lines(_document_header(result))
        out.print()
        out.print(_with_boundaries(result))
    elif isinstance(result, DroppedDocuments):
        _show_dropped(result)
    elif isinstance(result, ChangedDocuments):
        _show_changed(result)
    elif isinstance(result, ExampleView):
        _show_example(result)
    else:
        print_lines(result.lines())


def _show_example(view: ExampleView) -> None:
    trained = sum(passage.tokens for passage in view.passages if passage.trained)
    which = f"{view.example:,} of the {view.examples:,} in {view.split} of {view.place}"
    size = f"{len(view.input_ids):,}, with loss on {trained:,}"
    marks = f"loss is taken from {_TRAINED[0]} to {_TRAINED[1]}; --doc N shows another example"
    print_lines([("Example", which), ("Tokens", size), ("Marks", marks)])
    for number, passages in groupby(view.passages, lambda passage: passage.conversation):
        text = Text(f"\nidx {view.idx[number]}\n")
        for passage in passages:
            lines = "\\n\n".join(map(printable, passage.text.split("\n")))
            # Brackets in the text itself must not pass for the marks.
            lines = lines.translate({ord(mark): ascii(mark)[1:-1] for mark in _TRAINED})
            if passage.trained:
                text.append(lines.join(_TRAINED), style="bold green")
            else:
                text.append(lines)
        console().print(text)


def _show_dropped(result: DroppedDocuments) -> None:
    out = console()
    rows = [(source, *row) for source, counts in result.counts.items() for row in counts.items()]
    table = Table([Column("source"), Column("reason"), Column("documents", count)], rows)
    out.print(table if rows else f"Nothing was dropped from {result.release}.", soft_wrap=False)
    for document in result.documents:
        why = f"{document.reason} ({document.detail})" if document.detail else document.reason
        text = _excerpt(document.text, 0, _EXCERPT)
        out.print()
        place = f"{document.source}: {document.file}, row {document.row}"
        print_lines([("From", place), *_fields(document.fields), ("Why", why), ("Text", text)])
    if sum(sum(counts.values()) for counts in result.counts.values()) > len(result.documents):
        out.print("\n--limit N shows more. Blank, short and bad rows are only counted.")
    out.print("--changed shows the documents that were rewritten.")


def _show_changed(result: ChangedDocuments) -> None:
    out = console()
    rows = [(source, *row) for source, counts in result.counts.items() for row in counts.items()]
    table = Table([Column("source"), Column("kind"), Column("changes", count)], rows)
    out.print(table if rows else f"No step rewrote text in {result.release}.", soft_wrap=False)
    for document in result.documents:
        kinds = ", ".join(f"{n:,} {kind}" for kind, n in document.changes.items())
        place = f"{document.source}: {document.file}, row {document.row}"
        lines = [("From", place), *_fields(document.fields), ("Step", f"{document.step} ({kinds})")]
        for before, after in islice(_differences(document.before, document.after), _DIFFERENCES):
            lines += [("Before", before), ("After", after or "(removed)")]
        out.print()
        print_lines(lines)
    if result.documents:
        out.print("\n--limit N shows more documents, and --json their whole texts.")


def _differences(before: str, after: str) -> Iterator[tuple[str, str]]:
    """Yield an excerpt of both texts at each run of lines that differs."""
    old, new = before.split("\n"), after.split("\n")
    same = _same_start(old, new)
    old, new = old[same : same + _COMPARED_LINES], new[same : same + _COMPARED_LINES]
    for tag, a, b, c, d in SequenceMatcher(None, old, new).get_opcodes():
        if tag != "equal":
            one, other = "\n".join(old[a:b]), "\n".join(new[c:d])
            start = max(0, _same_start(one, other) - _EXCERPT // 10)
            yield _excerpt(one, start, _EXCERPT // 2), _excerpt(other, start, _EXCERPT // 2)


def _same_start(one: Sequence[str], other: Sequence[str]) -> int:
    return sum(takewhile(bool, map(eq, one, other)))


def _excerpt(text: str, start: int, length: int) -> str:
    return "…" * (start > 0) + text[start : start + length] + "…" * (len(text) > start + length)


def _fields(fields: Mapping[str, object]) -> Lines:
    return (("", f"{name}: {value}") for name, value in fields.items() if value is not None)


def _overview(inspection: Inspection) -> Lines:
    is_export = inspection.release not in (None, inspection.place)
    exported = f", exported from {inspection.release}" if is_export else ""
    yield "Location", f"{inspection.place}{exported}"
    documents = counted(inspection.documents, "document")
    yield "Tokens", f"{inspection.tokens:,} as {inspection.dtype}, in {documents}"
    if inspection.tokenizer is None:
        yield "Tokenizer", "not known"
        return
    name = inspection.tokenizer["name"] or inspection.tokenizer["version"]
    yield "Tokenizer", f"{name}, with {inspection.tokenizer['vocab_size']:,} tokens"
    if inspection.tokenizer["path"]:
        yield "", str(inspection.tokenizer["path"])
    yield (
        "EOD",
        "none" if inspection.eod_id is None else f"{inspection.eod_token} (id {inspection.eod_id})",
    )
    if inspection.bos_id is not None:
        yield "BOS", f"id {inspection.bos_id}"


def _counts(name: str, split: SplitLengths) -> Table:
    columns = [Column(name), Column("documents", count), Column("tokens", count)]
    columns.append(Column("share", percent))
    columns += [Column(title, count) for title in ("shortest", "median", "longest")]
    rows = []
    for label, row in [*split.sources.items(), ("(all)", split)]:
        share = row.tokens / split.tokens if split.tokens else None
        rows.append(
            [label, row.documents, row.tokens, share, row.shortest, row.median, row.longest]
        )
    return Table(columns, rows)


def _histograms(split: SplitLengths) -> Iterator[Table]:
    """Yield tables of lengths by source. The first has bars, and more follow if needed."""
    if not split.histogram:
        return
    sources = list(split.sources.items()) if len(split.sources) > 1 else []
    tallest = max(bucket.documents for bucket in split.histogram)
    for start in range(0, len(sources) or 1, _SOURCES_PER_TABLE):
        group = sources[start : start + _SOURCES_PER_TABLE]
        titles = [*(label for label, _ in group), "(all)"]
        by_source = [{b.min: b.documents for b in lengths.histogram} for _, lengths in group]
        rows = []
        for bucket in split.histogram:
            counts = [*(found.get(bucket.min, 0) for found in by_source), bucket.documents]
            bar = "" if start else "█" * -(-_BAR * bucket.documents // tallest)
            rows.append([f"{bucket.min:,}-{bucket.max:,}", *counts, bar])
        yield Table([Column("length"), *(Column(t, count) for t in titles), Column("")], rows)


def _document_header(view: DocumentView) -> Lines:
    size = counted(len(view.ids), "token")
    yield "Document", f"{view.document:,} of {view.split} in {view.place}: {size}"
    if view.source is not None:
        yield "Source", view.source
    yield "From", f"{view.file}, row {view.row}" if view.file else "not recorded"
    yield from _fields(view.fields)
    yield "Marks", f"{_BETWEEN} ends a token; each {_WITHIN} is one that ends inside a character"


def _with_boundaries(view: DocumentView) -> Text:
    text = Text()
    for piece in view.pieces:
        text.append(printable(piece.text))
        text.append(_WITHIN * (len(piece.ids) - 1) + _BETWEEN, style="dim")
        if piece.text.endswith("\n"):
            text.append("\n")
    return text
