"""Cuts a document on which two implementations differ down to a short example."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tokenmill.engines.encoded import Texts, as_texts
from tokenmill.evaluation.parity.implementation import Implementation, as_lists
from tokenmill.evaluation.parity.result import Difference, Kind, Side

Place = tuple[str | None, int]
"""A document's file and row."""

_SHORT = 40
_MOST_TRIES = 400


@dataclass(frozen=True)
class Output:
    """What one implementation makes of one document."""

    ids: list[int]
    ids_with_special_tokens: list[int]
    decoding: str

    def differs(self, other: "Output", kind: Kind) -> bool:
        return bool(getattr(self, kind) != getattr(other, kind))


def outputs(one: Implementation, texts: Texts, bare: list[list[int]]) -> list[Output]:
    framed = one.framed(texts, bare)
    return [Output(ids, full, one.decode(ids)) for ids, full in zip(bare, framed, strict=True)]


def example(
    text: str, place: Place, kind: Kind, pair: tuple[Implementation, Implementation]
) -> Difference:
    def differs(part: str) -> bool:
        return bool(part) and _output(pair[0], part).differs(_output(pair[1], part), kind)

    short = shortened(re.findall(r"\s*\S+|\s+", text), differs)
    if len(short) > _SHORT:
        short = shortened(list(short), differs)
    first, second = (_output(one, short) for one in pair)
    return Difference(
        kind=kind,
        file=place[0],
        row=place[1],
        text=short,
        position=_first_parting(getattr(first, kind), getattr(second, kind)),
        sides=(_side(pair[0], first, kind), _side(pair[1], second, kind)),
    )


def shortened(units: list[str], differs: Callable[[str], bool]) -> str:
    """Drops units from the end, then from the start, for as long as the difference stays."""
    step = len(units) // 2
    for _ in range(_MOST_TRIES):
        if not step:
            break
        shorter = next((u for u in (units[:-step], units[step:]) if differs("".join(u))), None)
        units = shorter or units
        step = min(step, len(units) // 2) if shorter else step // 2
    return "".join(units)


def _output(one: Implementation, text: str) -> Output:
    texts = as_texts([text])
    return outputs(one, texts, as_lists(one.encode(texts), range(1)))[0]


def _side(one: Implementation, output: Output, kind: Kind) -> Side:
    ids = output.ids_with_special_tokens if kind == "ids_with_special_tokens" else output.ids
    tokens = [one.subject.vocabulary.readable(number) for number in ids]
    return Side(name=one.name, ids=ids, tokens=tokens, decoded=output.decoding)


def _first_parting(one: Sequence[object], other: Sequence[object]) -> int:
    unequal = (n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(unequal, min(len(one), len(other)))
