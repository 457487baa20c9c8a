"""Runs implementations over the same documents, and holds each to the first."""

import heapq
import time
from collections.abc import Sequence
from typing import get_args

from tokenmill.engines.encoded import Texts, byte_offsets, in_batches
from tokenmill.evaluation.parity.differences import Output, Place, example, outputs
from tokenmill.evaluation.parity.implementation import Implementation, as_lists
from tokenmill.evaluation.parity.result import Differing, Findings, Kind, Timed

_KINDS: tuple[Kind, ...] = get_args(Kind)
_COMPARED_AT_ONCE = 1 << 18
"""Bytes of text. Its ids are Python lists here, which take far more."""


class Comparison:
    def __init__(self, implementations: Sequence[Implementation], show: int) -> None:
        self._implementations, self._show = implementations, show
        self._found = Findings(implementations=[Timed(name=one.name) for one in implementations])
        self._cases: list[tuple[int, int, int, str, Place]] = []
        """The gravest so far: kind, document, implementation, text and place."""

    def add(self, texts: Texts, places: Sequence[Place]) -> None:
        natives = []
        for one, timed in zip(self._implementations, self._found.implementations, strict=True):
            started = time.process_time()
            natives.append(one.encode(texts))
            timed.seconds += time.process_time() - started
        start = 0
        for some in in_batches(texts, _COMPARED_AT_ONCE):
            stop = start + len(some)
            made = [
                outputs(one, some, as_lists(native, range(start, stop)))
                for one, native in zip(self._implementations, natives, strict=True)
            ]
            self._compare(some, places[start:stop], made)
            start = stop

    def _compare(self, texts: Texts, places: Sequence[Place], made: list[list[Output]]) -> None:
        found = self._found
        for text, place, first, *others in zip(texts.to_pylist(), places, *made, strict=True):
            found.documents += 1
            differing = [[other.differs(first, kind) for kind in _KINDS] for other in others]
            _count(found, [any(column) for column in zip(*differing, strict=True)])
            for index, kinds in enumerate(differing, 1):
                _count(found.implementations[index], kinds)
                if any(kinds):
                    self._cases.append((kinds.index(True), found.documents, index, text, place))
        self._cases = heapq.nsmallest(self._show, self._cases)
        found.bytes += int(byte_offsets(texts)[-1] - byte_offsets(texts)[0])

    def findings(self) -> Findings:
        found, first = self._found, self._implementations[0]
        for timed in found.implementations:
            timed.speedup = round(found.implementations[0].seconds / max(timed.seconds, 1e-9), 3)
        found.speedup = found.implementations[1].speedup
        found.differences = [
            example(text, place, _KINDS[kind], (first, self._implementations[index]))
            for kind, _, index, text, place in self._cases
        ]
        return found


def _count(counts: Differing, kinds: Sequence[bool]) -> None:
    counts.id_differences += kinds[0]
    counts.id_differences_with_special_tokens += kinds[1]
    counts.decoding_differences += kinds[2]
