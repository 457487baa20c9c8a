"""A parity check's findings as text, for the terminal and for Prefect's UI."""

from collections.abc import Iterator

from tokenmill.evaluation.parity.result import Difference, ParityResult, Side
from tokenmill.evaluation.tables import visible

HEADINGS = ("Seconds", "MB/s", "Speed-up", "Ids differ", "With special", "Text differs")
_KINDS = {
    "ids": "the ids differ at token",
    "ids_with_special_tokens": "with special tokens, the ids differ at token",
    "decoding": "the decoded texts differ at character",
}
_TOKENS_AROUND = 8
_CHARACTERS_AROUND = 40


def rows(result: ParityResult) -> Iterator[list[str]]:
    """Yield a table row for each implementation. The first is the reference, so has no counts."""
    for number, timed in enumerate(result.implementations):
        counts = (
            timed.id_differences,
            timed.id_differences_with_special_tokens,
            timed.decoding_differences,
        )
        yield [
            visible(timed.name),
            f"{timed.seconds:.3f}",
            f"{result.bytes / 1e6 / max(timed.seconds, 1e-9):.1f}",
            f"{timed.speedup:.1f}x",
            *(f"{count:,}" if number else "" for count in counts),
        ]


def described(difference: Difference) -> tuple[str, list[tuple[str, str]]]:
    """Return a heading, and labelled lines with the text and each side's output."""
    origin = f"{visible(difference.file)}, row" if difference.file else "Hard string"
    heading = f"{origin} {difference.row}: {_KINDS[difference.kind]} {difference.position + 1}"
    text = difference.text[: 5 * _CHARACTERS_AROUND]
    lines = [("text", _quoted(text) + "…" * (text != difference.text))]
    return heading, lines + [(visible(s.name), _output(s, difference)) for s in difference.sides]


def _output(side: Side, difference: Difference) -> str:
    decoding = difference.kind == "decoding"
    context = _CHARACTERS_AROUND if decoding else _TOKENS_AROUND
    start, stop = max(0, difference.position - context), difference.position + context
    if decoding:
        shown, length = _quoted(side.decoded[start:stop]), len(side.decoded)
    else:
        pairs = zip(side.tokens[start:stop], side.ids[start:stop], strict=True)
        shown, length = " ".join(f"{_quoted(t)}={number}" for t, number in pairs), len(side.ids)
    return "… " * (start > 0) + (shown or "nothing") + " …" * (stop < length)


def _quoted(text: str) -> str:
    """Quote a text. Joiners and unusual spaces often cause a difference, so they are escaped."""
    return '"' + "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text) + '"'
