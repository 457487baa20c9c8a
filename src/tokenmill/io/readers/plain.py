"""Plain text: a document is the file, a line or a paragraph."""

from tokenmill.io.decoding import split_lines
from tokenmill.io.readers.rows import MAX_DOCUMENT_BYTES, TOO_LARGE, Input, Rows, decoded


def read(source: Input) -> Rows:
    return {"file": _whole, "line": _lines, "paragraph": paragraphs}[source.options.unit](source)


def _whole(source: Input) -> Rows:
    data = bytearray()
    for block in source.blocks():
        data += block
        if len(data) > MAX_DOCUMENT_BYTES:
            yield 1, TOO_LARGE
            return
    yield 1, decoded(bytes(data))


def _lines(source: Input) -> Rows:
    for number, line in enumerate(split_lines(source.blocks(), MAX_DOCUMENT_BYTES), 1):
        yield number, TOO_LARGE if line is None else decoded(line)


def paragraphs(source: Input) -> Rows:
    """Lines of white space alone part paragraphs. A paragraph's number is its first line's."""
    lines: list[str] = []
    first = size = 0
    for number, line in enumerate(split_lines(source.blocks(), MAX_DOCUMENT_BYTES), 1):
        text = "" if line is None else decoded(line)
        if line is not None and not text.strip():
            if lines:
                yield first, "\n".join(lines)
            lines, first, size = [], 0, 0
        elif size <= MAX_DOCUMENT_BYTES:
            size += bool(first) + (MAX_DOCUMENT_BYTES + 1 if line is None else len(line))
            first = first or number
            lines.append(text)
            if size > MAX_DOCUMENT_BYTES:
                lines = []
                yield first, TOO_LARGE
    if lines:
        yield first, "\n".join(lines)
