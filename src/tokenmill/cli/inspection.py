"""What `tokenmill inspect` prints for people."""

from collections.abc import Iterator

from rich.table import Table
from rich.text import Text

from tokenmill.cli.terminal import console, printable
from tokenmill.core.results import Lines, Result
from tokenmill.core.text import counted
from tokenmill.tokens.document import DocumentView
from tokenmill.tokens.inspection import Inspection, SplitLengths

_BAR = 24
_SOURCES_TO_A_TABLE = 4
_BETWEEN, _WITHIN = "│", "┆"


def show(result: Result) -> None:
    out = console()
    if isinstance(result, Inspection):
        _print_facts(_whole_facts(result))
        for name, split in result.splits.items():
            for table in (_counts(name, split), *_histograms(split)):
                out.print()
                out.print(table, soft_wrap=False)
    elif isinstance(result, DocumentView):
        _print_facts(_document_facts(result))
        out.print()
        out.print(_marked(result))


def _print_facts(lines: Lines) -> None:
    for heading, text in lines:
        console().print(f"{heading:<11}{printable(text)}")


def _whole_facts(whole: Inspection) -> Lines:
    exported = (
        f", exported from {whole.release}" if whole.release not in (None, whole.place) else ""
    )
    yield "Place", f"{whole.place}{exported}"
    yield "Tokens", f"{whole.tokens:,} as {whole.dtype}, in {counted(whole.documents, 'document')}"
    if whole.tokenizer is None:
        yield "Tokenizer", "not known"
        return
    name = whole.tokenizer["name"] or whole.tokenizer["version"]
    yield "Tokenizer", f"{name}, with {whole.tokenizer['vocab_size']:,} tokens"
    if whole.tokenizer["path"]:
        yield "", str(whole.tokenizer["path"])
    yield "EOD", "none" if whole.eod_id is None else f"{whole.eod_token} (id {whole.eod_id})"
    if whole.bos_id is not None:
        yield "BOS", f"id {whole.bos_id}"


def _counts(name: str, split: SplitLengths) -> Table:
    table = _table(name, "documents", "tokens", "share", "shortest", "median", "longest")
    for label, one in [*split.sources.items(), ("(all)", split)]:
        share = f"{one.tokens / split.tokens:.1%}" if split.tokens else ""
        lengths = ["" if n is None else f"{n:,}" for n in (one.shortest, one.median, one.longest)]
        table.add_row(
            Text(printable(label)), f"{one.documents:,}", f"{one.tokens:,}", share, *lengths
        )
    return table


def _histograms(split: SplitLengths) -> Iterator[Table]:
    """The first has a bar for all documents. Sources that do not fit go into further tables."""
    if not split.histogram:
        return
    sources = list(split.sources.items()) if len(split.sources) > 1 else []
    most = max(bucket.documents for bucket in split.histogram)
    for start in range(0, len(sources) or 1, _SOURCES_TO_A_TABLE):
        some = sources[start : start + _SOURCES_TO_A_TABLE]
        table = _table("length", *(label for label, _ in some), "(all)")
        table.add_column(no_wrap=False, overflow="crop")
        columns = [{b.min: b.documents for b in one.histogram} for _, one in some]
        for bucket in split.histogram:
            counts = [*(column.get(bucket.min, 0) for column in columns), bucket.documents]
            bar = "" if start else "█" * -(-_BAR * bucket.documents // most)
            table.add_row(f"{bucket.min:,}-{bucket.max:,}", *(f"{n:,}" for n in counts), bar)
        yield table


def _table(first: str, *headings: str) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column(Text(first), overflow="fold")
    for heading in headings:
        table.add_column(Text(printable(heading)), justify="right", no_wrap=True, max_width=20)
    return table


def _document_facts(view: DocumentView) -> Lines:
    size = counted(len(view.ids), "token")
    yield "Document", f"{view.document:,} of {view.split} in {view.place}: {size}"
    if view.source is not None:
        yield "Source", view.source
    yield "From", f"{view.file}, row {view.row}" if view.file else "only a release knows"
    yield "Marks", f"{_BETWEEN} ends a token; each {_WITHIN} is one that ends inside a character"


def _marked(view: DocumentView) -> Text:
    text = Text()
    for piece in view.pieces:
        text.append(printable(piece.text))
        text.append(_WITHIN * (len(piece.ids) - 1) + _BETWEEN, style="dim")
        if piece.text.endswith("\n"):
            text.append("\n")
    return text
