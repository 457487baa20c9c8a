"""Runs implementations over the same documents, and holds each to the first."""

import heapq
import time
from collections.abc import Sequence
from typing import get_args

from tokenmill.engines.encoded import Texts, byte_offsets
from tokenmill.evaluation.parity.differences import Output, Place, example, outputs
from tokenmill.evaluation.parity.implementation import Implementation, as_lists
from tokenmill.evaluation.parity.result import Differing, Findings, Kind, Timed

_KINDS: tuple[Kind, ...] = get_args(Kind)


class Comparison:
    def __init__(self, implementations: Sequence[Implementation], show: int) -> None:
        self._implementations, self._show = implementations, show
        self._found = Findings(implementations=[Timed(name=one.name) for one in implementations])
        self._cases: list[tuple[int, int, int, str, Place]] = []
        """The gravest so far: kind, document, implementation, text and place."""

    def add(self, texts: Texts, places: Sequence[Place]) -> None:
        found = self._found
        pairs = zip(self._implementations, found.implementations, strict=True)
        made = [self._run(one, timed, texts) for one, timed in pairs]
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

    @staticmethod
    def _run(one: Implementation, timed: Timed, texts: Texts) -> list[Output]:
        started = time.process_time()
        native = one.encode(texts)
        timed.seconds += time.process_time() - started
        return outputs(one, texts, as_lists(native))


def _count(counts: Differing, kinds: Sequence[bool]) -> None:
    counts.id_differences += kinds[0]
    counts.id_differences_with_special_tokens += kinds[1]
    counts.decoding_differences += kinds[2]
