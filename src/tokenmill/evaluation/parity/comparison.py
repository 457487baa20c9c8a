"""Runs implementations on the same documents, and compares each with the first."""

import heapq
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from tokenmill.engines.encoded import Texts, as_texts, byte_offsets, in_batches
from tokenmill.evaluation.parity.implementation import Implementation, as_lists
from tokenmill.evaluation.parity.result import Difference, Differing, Findings, Kind, Side, Timed
from tokenmill.tokenizer.differences import short_example

_KINDS: tuple[Kind, ...] = get_args(Kind)
_BATCH_BYTES = 1 << 18
"""In bytes of text. The ids are Python lists here, which take far more memory."""
Origin = tuple[str | None, int]
"""A document's file and row."""


@dataclass(frozen=True)
class Output:
    """One implementation's ids and decoded text for one document."""

    ids: list[int]
    ids_with_special_tokens: list[int]
    decoding: str

    def differs(self, other: "Output", kind: Kind) -> bool:
        return bool(getattr(self, kind) != getattr(other, kind))


class Comparison:
    def __init__(self, implementations: Sequence[Implementation], show: int) -> None:
        self._implementations, self._show = implementations, show
        self._found = Findings(
            implementations=[Timed(name=implementation.name) for implementation in implementations]
        )
        self._cases: list[tuple[int, int, int, str, Origin]] = []
        """The most serious differences so far: kind, document, implementation, text, origin."""

    def add(self, texts: Texts, origins: Sequence[Origin]) -> None:
        """Encode a batch with every implementation, and count the differences."""

        encoded = []

        for implementation, timed in zip(
            self._implementations, self._found.implementations, strict=True
        ):
            started = time.process_time()

            encoded.append(implementation.encode(texts))

            timed.seconds += time.process_time() - started

        start = 0

        for batch in in_batches(texts, _BATCH_BYTES):
            stop = start + len(batch)

            results = [
                outputs(implementation, batch, as_lists(ids, range(start, stop)))
                for implementation, ids in zip(self._implementations, encoded, strict=True)
            ]

            self._compare(batch, origins[start:stop], results)

            start = stop

    def _compare(
        self, texts: Texts, origins: Sequence[Origin], results: list[list[Output]]
    ) -> None:
        found = self._found
        for text, origin, first, *others in zip(texts.to_pylist(), origins, *results, strict=True):
            found.documents += 1
            differing = [[other.differs(first, kind) for kind in _KINDS] for other in others]
            _count(found, [any(column) for column in zip(*differing, strict=True)])
            for index, kinds in enumerate(differing, 1):
                _count(found.implementations[index], kinds)
                if any(kinds):
                    self._cases.append((kinds.index(True), found.documents, index, text, origin))
        self._cases = heapq.nsmallest(self._show, self._cases)
        found.bytes += int(byte_offsets(texts)[-1] - byte_offsets(texts)[0])

    def findings(self) -> Findings:
        """Return the counts and times, with a short example of each listed difference."""
        found, first = self._found, self._implementations[0]
        for timed in found.implementations:
            timed.speedup = round(found.implementations[0].seconds / max(timed.seconds, 1e-9), 3)
        found.speedup = found.implementations[1].speedup
        found.differences = [
            example(text, origin, _KINDS[kind], (first, self._implementations[index]))
            for kind, _, index, text, origin in self._cases
        ]
        return found


def _count(counts: Differing, kinds: Sequence[bool]) -> None:
    counts.id_differences += kinds[0]
    counts.id_differences_with_special_tokens += kinds[1]
    counts.decoding_differences += kinds[2]


def outputs(implementation: Implementation, texts: Texts, bare: list[list[int]]) -> list[Output]:
    """Return the output for each text. `bare` has its ids without special tokens."""
    with_special_tokens = implementation.with_special_tokens(texts, bare)
    return [
        Output(ids, full, implementation.decode(ids))
        for ids, full in zip(bare, with_special_tokens, strict=True)
    ]


def example(
    text: str, origin: Origin, kind: Kind, pair: tuple[Implementation, Implementation]
) -> Difference:
    """Reduce a document on which two implementations differ to a short example."""

    def differs(part: str) -> bool:

        return bool(part) and _output(pair[0], part).differs(_output(pair[1], part), kind)

    short = short_example(text, differs)
    first, second = (_output(implementation, short) for implementation in pair)

    return Difference(
        kind=kind,
        file=origin[0],
        row=origin[1],
        text=short,
        position=_first_difference(getattr(first, kind), getattr(second, kind)),
        sides=(_side(pair[0], first, kind), _side(pair[1], second, kind)),
    )


def _output(implementation: Implementation, text: str) -> Output:
    texts = as_texts([text])
    return outputs(implementation, texts, as_lists(implementation.encode(texts), range(1)))[0]


def _side(implementation: Implementation, output: Output, kind: Kind) -> Side:
    ids = output.ids_with_special_tokens if kind == "ids_with_special_tokens" else output.ids
    tokens = [implementation.tokenizer.vocabulary.readable(id_) for id_ in ids]
    return Side(name=implementation.name, ids=ids, tokens=tokens, decoded=output.decoding)


def _first_difference(first: Sequence[object], second: Sequence[object]) -> int:

    unequal = (n for n, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)

    return next(unequal, min(len(first), len(second)))
