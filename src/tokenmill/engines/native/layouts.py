"""How a pre-tokenizer splits normalized chunks into words, and how a chunk is then encoded.

A BPE tokenizer has a *layout*, which also says where its text may be cut into chunks. The layout
gives each normalized character a class: the kinds of cut that it allows before it, and from `AFTER`
bits up, those that it allows after it. The other tokenizers use `words_of`.
"""

from abc import ABC, abstractmethod
from string import punctuation

import numpy as np
from numpy.typing import NDArray

from tokenmill.engines import patterns
from tokenmill.engines.definition import byte_alphabet
from tokenmill.engines.encoded import Encoded
from tokenmill.engines.kernels import Integer, in_place_kernel
from tokenmill.engines.native.bpe import Bpe
from tokenmill.engines.native.characters import (
    AFTER,
    ALONE,
    AT_SIGN,
    AT_SPACE,
    CODE,
    COLLAPSES,
    DROPPED,
    GAP,
    LETTER,
    MARK,
    NUMBER,
    SIGN,
    STARTS,
    classes_of,
    matching,
)
from tokenmill.engines.native.pipeline import Pipeline
from tokenmill.engines.scanner import PHRASES, Scanner
from tokenmill.engines.utf8 import byte_of, size_of

Bytes = NDArray[np.uint8]
Offsets = NDArray[np.int64]
Ids = NDArray[np.uint32]
Points = NDArray[np.uint32]

_ALPHABET = byte_alphabet()
_BYTE_OF = {character: byte for byte, character in _ALPHABET.items()}

# Two more classes, for phrases: a character that is no space or number, and one that ends none.
_TEXT, _GOES_ON = 1, 8
_STARTS_PHRASE, _ENDS_PHRASE = 1 << 31, 1 << 30
"""Flags on the first and the last id of a phrase."""
_PHRASE_SIGNS = punctuation.replace("'", "")


class Layout(ABC):
    """How a BPE tokenizer's text is cut into chunks, and how those are encoded."""

    def __init__(self, model: Bpe) -> None:
        self._model = model

    @abstractmethod
    def classify(self, characters: str) -> list[int]:
        """Return the class of each character."""

    @abstractmethod
    def encode(self, chunks: Encoded) -> Encoded:
        """Return the ids of chunks, given their points."""

    def finish(self, texts: Encoded) -> Encoded:
        """Return the ids of texts, given those of their chunks."""
        return texts


class Unsplit(Layout):
    """The layout in which a text is one word, as in Llama 2. It is cut where no merge joins."""

    def __init__(self, model: Bpe, mark: str) -> None:
        super().__init__(model)
        self._mark = mark or " "
        pairs = {a[-1:] + b[:1] for a, b in model.merges()}
        pairs = {pair for pair in pairs if len(pair) == 2}
        self._before_space = {pair[0] for pair in pairs if pair[1] == self._mark}
        in_words = _in_words("".join({pair[0] for pair in pairs}))
        self._after_word = {pair[1] for pair in pairs if pair[0] in in_words}

    def classify(self, characters: str) -> list[int]:
        in_words, model, classes = _in_words(characters), self._model, []
        for original in characters:
            char = self._mark if original == " " else original
            if char in model.vocab:
                first, lasts = char, {char}
            else:  # Its pieces are like <0x0A>, and an unknown token may be written after them.
                first = "<" if model.has_bytes_of(char) else ""
                lasts = {">", (model.unknown or ">")[-1]} if first or model.unknown else set()
            is_word = original in in_words and char in model.vocab
            before = AT_SPACE * (char == self._mark and char in model.vocab)
            before |= AT_SIGN * (
                original not in in_words and first != "" and first not in self._after_word
            )
            after = AT_SPACE * (bool(lasts) and lasts.isdisjoint(self._before_space))
            classes.append(before | (after | AT_SIGN * is_word) << AFTER)
        return classes

    def encode(self, chunks: Encoded) -> Encoded:
        return self._model(Encoded(chunks.ids & np.uint32(CODE), chunks.offsets))


class ByteLevel(Layout):
    """The layout of a byte-level BPE. Every known pattern starts a piece at its two kinds of cut.

    One is before white space that follows something else, except a line break, which may belong
    to the signs before it. The other is after a letter or number, before a line break or a sign
    that is no apostrophe or mark.
    """

    def __init__(self, model: Bpe, scanner: Scanner) -> None:
        super().__init__(model)
        self._scanner = scanner

    def classify(self, characters: str) -> list[int]:
        classes = {
            r"[^\S\r\n]": AT_SPACE,
            r"[^\s\p{L}\p{M}\p{N}']|[\r\n]": AT_SIGN,
            r"\S": AT_SPACE << AFTER,
            r"[\p{L}\p{N}]": AT_SIGN << AFTER,
        }
        return classes_of(characters, classes)

    def encode(self, chunks: Encoded) -> Encoded:
        return self.encode_bytes(*_as_utf8(chunks))

    def encode_bytes(self, text: Bytes, bounds: Offsets) -> Encoded:
        """Return the ids of chunks, given their normalized text."""
        ends = self._scanner.split(text, bounds, len(text))
        ids = self._model.of_bytes(text, ends)
        return Encoded(ids.ids, ids.offsets[np.searchsorted(ends, bounds)])


class Phrases(Layout):
    """The layout of superwords, whose merges may cross the spaces in a phrase. Few phrases recur.

    BPE applies every early merge that it can before a later one. So chunks are cut where no early
    merge crosses, and get only those. `finish` then applies the rest to the ids of each phrase.
    The early merges are those before the first that joins a word to the next.
    """

    def __init__(self, model: Bpe, scanner: Scanner) -> None:
        super().__init__(model)
        self._scanner, space = scanner, _ALPHABET[ord(" ")]
        merges = model.merges()
        joining = (n for n, (a, b) in enumerate(merges) if b[:1] == space and _ends_in_text(a))
        self._early = next(joining, len(merges))
        early = merges[: self._early]
        self._before_space = {a[-1:] for a, b in early if b[:1] == space}
        self._before_sign = {a[-1:] for a, b in early if b[:1] in _PHRASE_SIGNS}

    def classify(self, characters: str) -> list[int]:
        sets = {
            r"[^\S\r\n]": AT_SPACE,
            r"\S": AT_SPACE << AFTER,
            r"\p{L}": AT_SIGN << AFTER,
            r"[^\s\p{N}]": _TEXT,
            rf"[^\s\p{{N}}{patterns.PHRASE_STOPS}]": _GOES_ON,
        }
        classes = classes_of(characters, sets)
        for index, char in enumerate(characters):
            last = _ALPHABET[char.encode()[-1]]
            joined = AT_SPACE * (last in self._before_space) | AT_SIGN * (last in self._before_sign)
            classes[index] = classes[index] & ~(joined << AFTER) | AT_SIGN * (char in _PHRASE_SIGNS)
        return classes

    def encode(self, chunks: Encoded) -> Encoded:
        text, bounds = _as_utf8(chunks)
        ends = self._scanner.split(text, bounds, len(text))
        pieces = self._model.of_bytes(text, ends, self._early)
        ids, offsets = pieces.ids, pieces.offsets[np.searchsorted(ends, bounds)]
        ids[pieces.offsets[:-1]] |= np.uint32(_STARTS_PHRASE)

        filled = chunks.lens > 0
        starts, stops = chunks.offsets[:-1][filled], chunks.offsets[1:][filled]
        spaced = (chunks.ids[starts] & CODE == ord(" ")) & (stops - starts > 1)
        continues = chunks.ids[starts + spaced] >> 24 & _TEXT != 0
        ids[offsets[:-1][filled][continues]] &= ~np.uint32(_STARTS_PHRASE)
        ended = chunks.ids[stops - 1] >> 24 & _GOES_ON == 0
        ids[offsets[1:][filled][ended] - 1] |= np.uint32(_ENDS_PHRASE)
        return Encoded(ids, offsets)

    def finish(self, texts: Encoded) -> Encoded:
        starts, firsts = np.empty(len(texts.ids) + 1, np.int64), np.empty_like(texts.offsets)
        _find_phrases(texts.ids, texts.offsets, starts, firsts)
        phrases = self._model.merged(Encoded(texts.ids, starts[: firsts[-1] + 1]))
        return Encoded(phrases.ids, phrases.offsets[firsts])


def layout_of(pipeline: Pipeline, model: Bpe) -> Layout | None:
    """Return the pipeline's layout, or None if its pre-tokenizer makes words as BERT's or T5's."""
    if scanner := pipeline.scanner:
        return (Phrases if scanner.style == PHRASES else ByteLevel)(model, scanner)
    return Unsplit(model, pipeline.mark) if pipeline.unsplit else None


def _in_words(characters: str) -> set[str]:
    return matching(r"[\p{L}\p{M}\p{N}]", characters)


def _ends_in_text(piece: str) -> bool:
    """Return whether a byte-level piece ends in a whole character that is no white space."""
    last = bytes(_BYTE_OF.get(char, 0xFF) for char in piece).decode(errors="replace")[-1:]
    return last != "\ufffd" and not last.isspace()


def _as_utf8(chunks: Encoded) -> tuple[Bytes, Offsets]:
    text, bounds = np.empty(4 * len(chunks.ids), np.uint8), np.zeros_like(chunks.offsets)
    _write_utf8(chunks.ids, chunks.offsets, text, bounds)
    return text[: bounds[-1]], bounds


@in_place_kernel
def _write_utf8(points: Ids, offsets: Offsets, text: Bytes, bounds: Offsets) -> None:
    filled = 0
    for chunk in range(len(offsets) - 1):
        for at in range(offsets[chunk], offsets[chunk + 1]):
            code = np.int64(points[at]) & CODE
            for nth in range(size_of(code)):
                text[filled + nth] = byte_of(code, nth)
            filled += size_of(code)
        bounds[chunk + 1] = filled


@in_place_kernel
def _find_phrases(ids: Ids, offsets: Offsets, starts: Offsets, firsts: Offsets) -> None:
    """Write where each phrase starts and each text's first phrase, and take the flags off."""
    count: Integer = 0
    for text in range(len(offsets) - 1):
        firsts[text] = count
        ended: Integer = 1
        for at in range(offsets[text], offsets[text + 1]):
            flagged = np.int64(ids[np.uint64(at)])
            starts[np.uint64(count)] = at
            count += ended | flagged // _STARTS_PHRASE
            ended = flagged // _ENDS_PHRASE & 1
            ids[np.uint64(at)] = flagged & _ENDS_PHRASE - 1
    firsts[len(offsets) - 1] = count
    starts[count] = offsets[len(offsets) - 1]


def words_of(chunks: Encoded, pipeline: Pipeline) -> tuple[Encoded, Offsets]:
    """Return the code points of each word, and the index of each chunk's first word."""
    points, offsets = chunks.ids, chunks.offsets
    starts, firsts = np.empty(len(points) + 1, np.int64), np.empty_like(offsets)
    if pipeline.by_pattern:
        _by_pattern(points, offsets, pipeline.splits_digits, starts, firsts)
        codes = points & np.uint32(CODE)
    else:
        codes = np.empty(2 * len(points), np.uint32)
        prefix = ord(pipeline.mark) if pipeline.prepends else -1
        _by_class(points, offsets, prefix, codes, starts, firsts)
    return Encoded(codes[: starts[firsts[-1]]], starts[: firsts[-1] + 1]), firsts


@in_place_kernel
def _by_class(
    points: Points, offsets: Offsets, prefix: int, codes: Points, starts: Offsets, firsts: Offsets
) -> None:
    """Split where the class of the characters changes, and add `prefix` before each word."""
    words = filled = 0
    for chunk in range(len(offsets) - 1):
        firsts[chunk] = words
        last = DROPPED
        for at in range(offsets[chunk], offsets[chunk + 1]):
            point: Integer = np.int64(points[np.uint64(at)])
            kind, code = point >> 24, point & CODE
            if kind != DROPPED and not kind & last & COLLAPSES:
                splits = kind & 3 != last & 3 or kind & 3 == ALONE
                if splits or kind & STARTS:
                    starts[words] = filled
                    words += 1
                if splits and prefix >= 0 and code != prefix:
                    codes[filled] = prefix
                    filled += 1
                codes[np.uint64(filled)] = code
                filled += 1
            last = kind
    firsts[len(offsets) - 1] = words
    starts[words] = filled


@in_place_kernel
def _by_pattern(
    points: Points, offsets: Offsets, splits_digits: bool, starts: Offsets, firsts: Offsets
) -> None:
    """Split as `patterns.UNIGRAM` does. The text between two matches is also a word."""
    words, may_follow_mark = 0, LETTER | SIGN if splits_digits else LETTER | SIGN | NUMBER
    for chunk in range(len(offsets) - 1):
        firsts[chunk] = words
        at, end, in_gap = offsets[chunk], offsets[chunk + 1], False
        while at < end:
            kind, stop = np.int64(points[at] >> 24), at + 1
            if kind == MARK and stop < end and points[stop] >> 24 & may_follow_mark:
                kind = np.int64(points[stop] >> 24)
            if kind & LETTER:  # A joiner is a sign as well, but only after another sign.
                kind = np.int64(LETTER)
            if kind != NUMBER or not splits_digits:
                while stop < end and points[stop] >> 24 & kind:
                    stop += 1
            if kind == MARK and stop < end:  # The last of a run is left for what follows it.
                if stop == at + 1:
                    kind = np.int64(GAP)
                else:
                    stop -= 1
            if kind != GAP or not in_gap:
                starts[words] = at
                words += 1
            at, in_gap = stop, kind == GAP
    firsts[len(offsets) - 1] = words
    starts[words] = offsets[len(offsets) - 1]
