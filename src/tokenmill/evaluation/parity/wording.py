"""A parity check's findings in words, for the terminal and for Prefect's UI alike."""

from collections.abc import Iterator

from tokenmill.evaluation.parity.result import Difference, ParityResult, Side
from tokenmill.evaluation.spelling import visible

HEADINGS = ("Seconds", "MB/s", "Speed-up", "Ids differ", "With special", "Text differs")
_KINDS = {
    "ids": "the ids part at token",
    "ids_with_special_tokens": "with special tokens, the ids part at token",
    "decoding": "the decoded texts part at character",
}
_TOKENS_AROUND = 8
_CHARACTERS_AROUND = 40


def rows(result: ParityResult) -> Iterator[list[str]]:
    """The first implementation is what the others are held to, so it has no differences."""
    for number, one in enumerate(result.implementations):
        counts = (
            one.id_differences,
            one.id_differences_with_special_tokens,
            one.decoding_differences,
        )
        yield [
            visible(one.name),
            f"{one.seconds:.3f}",
            f"{result.bytes / 1e6 / max(one.seconds, 1e-9):.1f}",
            f"{one.speedup:.1f}x",
            *(f"{count:,}" if number else "" for count in counts),
        ]


def described(difference: Difference) -> tuple[str, list[tuple[str, str]]]:
    """A heading, then the text and what each side made of it."""
    place = f"{visible(difference.file)}, row" if difference.file else "Hard string"
    heading = f"{place} {difference.row}: {_KINDS[difference.kind]} {difference.position + 1}"
    text = difference.text[: 5 * _CHARACTERS_AROUND]
    lines = [("text", _quoted(text) + "…" * (text != difference.text))]
    return heading, lines + [(visible(s.name), _output(s, difference)) for s in difference.sides]


def _output(side: Side, difference: Difference) -> str:
    decoding = difference.kind == "decoding"
    reach = _CHARACTERS_AROUND if decoding else _TOKENS_AROUND
    start, stop = max(0, difference.position - reach), difference.position + reach
    if decoding:
        shown, length = _quoted(side.decoded[start:stop]), len(side.decoded)
    else:
        pairs = zip(side.tokens[start:stop], side.ids[start:stop], strict=True)
        shown, length = " ".join(f"{_quoted(t)}={number}" for t, number in pairs), len(side.ids)
    return "… " * (start > 0) + (shown or "nothing") + " …" * (stop < length)


def _quoted(text: str) -> str:
    """Joiners and odd spaces are often the cause, so they are spelt out too."""
    return '"' + "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text) + '"'
