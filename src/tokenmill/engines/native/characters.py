"""What one design makes of each character, learnt when the character is first met.

A character's *edges* say which cuts it allows: the low byte before it, and the high byte after it.
A cut is made where the characters on both sides allow the same kind.

A *point* is a normalised character: its code point, with its class from bit 24 up.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokenmill.engines.encoded import Encoded, Texts, bytes_of
from tokenmill.engines.native import unicode
from tokenmill.engines.native.design import FORMS, Design

# Kinds of cut.
CLUSTER, AT_SPACE, AT_SIGN = 1, 2, 4
CHUNK = AT_SPACE | AT_SIGN
HOLDS = 8
"""No chunk starts at the character before this one."""
AT_WORD = 16
"""Between chunks, and before white space of the original text. Evaluation counts words so."""
KNOWN = 128

# Classes, where the splitters and Metaspace make the words.
PLAIN, OTHER, ALONE, DROPPED = range(4)
STARTS, COLLAPSES = 4, 8
# Classes, where the pattern does.
GAP, LETTER, SIGN, NUMBER, MARK = 0, 1, 2, 4, 8
_PATTERN_CLASSES = {
    r"[\p{L}\p{M}\x{200c}\x{200d}]": LETTER,
    r"[^▁\s\p{L}\p{M}\p{N}]": SIGN,
    r"\p{N}": NUMBER,
    "[▁ ]": MARK,
}

CODE = 0x1FFFFF
"""The bits of a point that hold its code point. With all of them set, it marks a hard cluster."""
_UNSET = 255


class Characters:
    def __init__(self, design: Design) -> None:
        self._design = design
        self.edges = np.zeros(unicode.CODE_POINTS, np.uint16)
        self._classes = np.full(unicode.CODE_POINTS, _UNSET, np.uint8)
        self._direct = np.full(unicode.CODE_POINTS, CODE, np.uint32)
        steps = design.normalizers
        self._normalize = unicode.normalizer_of(steps)
        self._split = unicode.splitter_of(design.splitters)
        kinds = [step["type"] for step in steps]
        self._composes = "NFC" in kinds or "NFKC" in kinds
        self._up_to_each_form = [
            unicode.normalizer_of(steps[:place])
            for place, step in enumerate(steps)
            if step["type"] in FORMS or _strips_accents(step)
        ]

    def learn(self, codes: NDArray[np.int64]) -> None:
        characters = list(map(chr, codes.tolist()))
        points = self.points(list(map(self._normalize, characters)))
        edges = self._edges(characters, points)
        apart = (edges & edges >> 8 & CLUSTER != 0) & (points.lens == 1)
        self._direct[codes[apart]] = points.ids[points.offsets[:-1][apart]]
        spaces = np.array([one.isspace() for one in characters])
        if self._design.basic_english:
            # A sigma looks past signs, and `<br />` has a space, which quotes may follow.
            edges[~spaces] &= ~np.uint16(CHUNK)
            edges[np.isin(codes, [ord("/"), ord('"')])] |= HOLDS
        edges[np.isin(codes, list(b" \t\n"))] &= ~np.uint16(CHUNK << 8)  # Fewer chunks are quicker.
        edges[spaces & (edges & AT_SPACE != 0)] |= AT_WORD
        edges[edges & AT_SPACE << 8 != 0] |= AT_WORD << 8
        self.edges[codes] = edges | KNOWN

    def one_by_one(self, chunks: Texts) -> Encoded:
        """A point for each character, or CODE for one that is not a whole cluster of one point."""
        offsets = np.concatenate([[0], np.cumsum(pc.utf8_length(chunks).to_numpy())])
        return Encoded(self._direct.take(unicode.codes_of(str(bytes_of(chunks), "utf-8"))), offsets)

    def normalized(self, clusters: Texts) -> Encoded:
        """Each cluster's points, or CODE if the cuts beside it may have been wrong."""
        strings = clusters.to_pylist()
        points = self.points(list(map(self._normalize, strings)))
        several = np.array([len(one) > 1 for one in strings])
        if not several.any():
            return points
        groups = [one for one in strings if len(one) > 1]
        firsts, lasts = (self.edges[[ord(one[end]) for one in groups]] for end in (0, -1))
        relied_on = firsts & (CLUSTER | CHUNK) | lasts & (CLUSTER | CHUNK) << 8
        actual = self._edges(
            groups, Encoded.of([points[i] for i in np.flatnonzero(several).tolist()])
        )
        hard = several.copy()
        hard[several] = relied_on & ~actual != 0
        if self._design.by_grapheme:
            hard[several] |= [_may_be_in_a_longer_grapheme(one) for one in groups]
        return points.with_replaced(hard, each(CODE, int(hard.sum())))

    def points(self, normalized: Sequence[str]) -> Encoded:
        codes = unicode.codes_of("".join(normalized))
        if len(new := codes[self._classes[codes] == _UNSET]):
            characters = "".join(map(chr, set(new.tolist())))
            self._classes[list(map(ord, characters))] = self._classify(characters)
        classes = self._classes[codes].astype(np.uint32)
        if self._design.mark:
            codes = np.where(codes == ord(" "), np.uint32(ord(self._design.mark)), codes)
        return Encoded(codes | classes << np.uint32(24), np.cumsum([0, *map(len, normalized)]))

    def within_a_chunk(self, normalized: str) -> NDArray[np.uint32]:
        """Code points that some one chunk has in a row, if the normalised text has this string."""
        points = self.points([normalized]).ids
        opens = self._cuts_beside(points >> np.uint32(24))[0] != 0
        codes = points & np.uint32(CODE)
        if self._design.mark:
            opens |= codes == ord(self._design.mark)
        stretches = pairwise([0, *np.flatnonzero(opens).tolist(), len(codes)])
        return max((codes[start:end] for start, end in stretches), key=len)

    def _classify(self, characters: str) -> list[int]:
        design = self._design
        if design.by_pattern:
            sets = [(unicode.matching(p, characters), bit) for p, bit in _PATTERN_CLASSES.items()]
            return [sum(bit for members, bit in sets if one in members) for one in characters]
        classes = dict.fromkeys(characters, PLAIN)
        if design.splitters:
            words = set(self._split("a" + "".join(f"{one}{one}a" for one in characters)))
            kept = set("".join(words))
            for one in classes.keys() - {"a"}:
                apart = ALONE if one in words else OTHER if one + one in words else PLAIN
                classes[one] = apart if one in kept else DROPPED
        for one in classes.keys() & {" ", design.mark}:
            if classes[one] != DROPPED:
                classes[one] |= STARTS * design.splits_at_mark
                classes[one] |= COLLAPSES * (design.collapses and one == " ")
        return list(classes.values())

    def _edges(self, strings: Sequence[str], points: Encoded) -> NDArray[np.uint16]:
        """A chunk may end only where a cluster may, and where the words would part in any case."""
        classes, filled = np.append(points.ids >> 24, 0), points.lens > 0
        before = self._cuts_beside(classes[points.offsets[:-1]])[0] * filled
        after = self._cuts_beside(classes[points.offsets[1:] - 1])[1]
        if self._design.by_pattern or self._design.collapses:
            after = after * filled
        starts, ends = self._cluster_edges(strings, filled)
        edges = (before | CLUSTER) * starts | (after | CLUSTER) * ends << 8
        return np.array(edges, np.uint16)

    def _cuts_beside(
        self, classes: NDArray[np.uint32]
    ) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The kinds of cut that a point of each class allows before it, and after it."""
        if self._design.by_pattern:
            spaces = (classes == GAP) | (classes == MARK)
            in_word = (classes == LETTER) | (classes == NUMBER)
            before = AT_SPACE * spaces + AT_SIGN * (classes == SIGN)
            return before, AT_SPACE * ~spaces + AT_SIGN * in_word
        parts = (classes & 3 >= ALONE) | (classes & STARTS != 0)
        return AT_SPACE * parts, AT_SPACE * (classes & COLLAPSES == 0)

    def _cluster_edges(
        self, strings: Sequence[str], filled: NDArray[np.bool_]
    ) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Whether the normaliser keeps each apart from what comes before, and from what follows."""
        starts, ends = np.ones((2, len(strings)), np.bool_)
        if self._design.by_grapheme:
            starts &= ~unicode.are_graphemes(f"a{one[0]}" for one in strings)
            ends &= ~unicode.are_graphemes(f"{one[-1]}a" for one in strings)
            ends &= [one[-1] not in "\r\u200d" for one in strings]
        for normalize in self._up_to_each_form:
            starts &= filled  # The neighbours of a character that is removed come together.
            firsts = [normalize(one)[:1] or "a" for one in strings]
            starts &= ~unicode.joins_in_a_form(firsts, composing=self._composes)
        return starts, ends


def each(value: int, documents: int) -> Encoded:
    return Encoded(np.full(documents, value, np.uint32), np.arange(documents + 1))


def _strips_accents(step: dict[str, object]) -> bool:
    """BERT's normaliser does that after NFD."""
    asked = step.get("strip_accents")
    return bool(step.get("lowercase") if asked is None else asked)


def _may_be_in_a_longer_grapheme(cluster: str) -> bool:
    """Precompiled looks a grapheme of under six bytes up whole, and a longer one by characters.

    Hangul and conjuncts make graphemes that span clusters. Their letters have three bytes, so the
    part in one cluster is short only beside a character of two. Latin and Greek join nothing.
    """
    widths = [len(one.encode()) for one in (*cluster[:2], *cluster[-2:])]
    if widths[:2] == [3, 2] and not "\u1e00" <= cluster[0] <= "\u1fff":
        return True
    return widths[2:] == [2, 3] and not unicode.are_graphemes([f"a{cluster[-1]}"])[0]
