"""The piece counts from which every vocabulary is trained.

`count_pieces` counts what a tokenizer's normalizer and pre-tokenizer split text into, and
`TrainingData` gives the counts to a kind of tokenizer. Numba is imported only where a kernel runs.
"""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray
from tokenizers import Tokenizer, models, pre_tokenizers

from tokenmill.core.errors import InputError
from tokenmill.engines.definition import Json, parts
from tokenmill.engines.encoded import as_texts, from_utf8, in_batches, utf8_of
from tokenmill.engines.passages import Cutter
from tokenmill.engines.patterns import LOCAL
from tokenmill.execution.subprocesses import map_in_threads
from tokenmill.recipe.kinds import Options
from tokenmill.tokenizer.kinds.components import BYTE_PIECES, is_byte_level, spec_of

if TYPE_CHECKING:
    from tokenmill.engines.scanner import Scanner
    from tokenmill.tokenizer.train.string_counter import StringCounter

Bytes = NDArray[np.uint8]
Ints = NDArray[np.int64]
Batches = Iterable[pa.LargeStringArray]

LONGEST_PIECE = 4000
"""A piece of more symbols than this is cut, which limits the length of a token."""
_SLICE = 1 << 19
_CHUNK = re.compile(r" {0,1000}[^ ]{1,1000}| {1,1000}")
_WITHIN_WORDS = {"BertNormalizer", "Lowercase", "NFC", "NFD", "NFKC", "NFKD", "StripAccents"}
_DROP_SPACES = {"BertPreTokenizer", "Whitespace", "WhitespaceSplit"}
_END_OF_ALPHABETS, _SCRIPT_SHARE = 0x2000, 0.01
_COVERAGE = 0.9995
"""The share of the text that the alphabet covers if it cannot hold all. SentencePiece's default."""


@dataclass(frozen=True)
class PieceCounts:
    """Distinct pieces, and how often each occurs."""

    distinct: pa.Array
    """The pieces as strings, or as bytes for a byte-level tokenizer."""
    counts: NDArray[np.int64]

    @classmethod
    def of(cls, counts: Mapping[str, int]) -> "PieceCounts":
        numbers = np.fromiter(counts.values(), np.int64, len(counts))
        return cls(from_utf8(*concatenated(counts), pa.large_string()), numbers)

    @classmethod
    def from_counter(cls, counter: "StringCounter", arrow_type: pa.DataType) -> "PieceCounts":
        text, bounds, counts = counter.totals()
        return cls(from_utf8(text, bounds, arrow_type), counts)

    @classmethod
    def read(cls, data: bytes) -> "PieceCounts":
        table = pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False)
        distinct, counts = (table[name].combine_chunks() for name in ("piece", "count"))
        return cls(distinct, counts.to_numpy())

    def write(self, path: Path) -> None:
        columns = [self.distinct, pa.array(self.counts)]
        pq.write_table(
            pa.Table.from_arrays(columns, ["piece", "count"]),
            path,
            compression="zstd",
            compression_level=1,
            use_dictionary=False,
            write_statistics=False,
        )

    @property
    def are_bytes(self) -> bool:
        return bool(pa.types.is_large_binary(self.distinct.type))

    def as_dict(self) -> dict[str, int]:
        return dict(zip(self.distinct.to_pylist(), self.counts.tolist(), strict=True))

    def most_frequent_first(self) -> "PieceCounts":
        order = np.argsort(-self.counts, kind="stable")
        return PieceCounts(self.distinct.take(order), self.counts[order])

    def symbols(self) -> tuple[NDArray[np.uint8 | np.uint32], Ints]:
        """Return the concatenated bytes or code points of the pieces, and each piece's length."""
        text, bounds = utf8_of(self.distinct)
        if self.are_bytes:
            return text, np.diff(bounds)
        points = np.frombuffer(text.tobytes().decode().encode("utf-32-le"), "<u4")
        return points, pc.utf8_length(self.distinct).to_numpy()


def sum_counts(parts: Iterable[PieceCounts]) -> PieceCounts:
    """Add up the counts, reading the parts one by one."""
    parts = iter(parts)
    first = list(islice(parts, 2))
    if len(first) < 2:  # This saves importing Numba.
        return first[0] if first else PieceCounts.of({})
    counter, arrow_type = _new_counter(), first[0].distinct.type
    for part in chain(first, parts):
        counter.add(*utf8_of(part.distinct), part.counts)
    return PieceCounts.from_counter(counter, arrow_type)


def _new_counter() -> "StringCounter":
    from tokenmill.tokenizer.train.string_counter import StringCounter

    return StringCounter()


def concatenated(texts: Iterable[str]) -> tuple[Bytes, Ints]:
    """Return the concatenated UTF-8 bytes of the texts, and their bounds."""
    encoded = [text.encode() for text in texts]
    bounds = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    return np.frombuffer(b"".join(encoded), np.uint8), bounds


def count_pieces(spec: Json, batches: Batches, threads: int = 1) -> PieceCounts:
    """Count the pieces of the texts, by the fastest method that is exact for this pipeline."""
    splits = list(parts(spec["pre_tokenizer"]))
    unigram = spec["model"]["type"] == "Unigram"
    if not (unigram or any(map(_ends_words, splits))):
        # Llama 2's pipeline never splits a document, but SentencePiece trains it on words.
        before_space = {"behavior": "MergedWithNext", "invert": False}
        splits.append({"type": "Split", "pattern": {"Regex": "[▁ ]+"}, **before_space})
    library = _LibrarySplitter(spec["normalizer"], splits)
    if spec["model"]["type"] == "BPE" and (scanner := _scanner_for(splits)):

        def split(texts: pa.LargeStringArray) -> tuple[Bytes, Ints]:
            text, bounds = library.normalized(texts) if spec["normalizer"] else utf8_of(texts)
            return text, scanner.split(text, bounds, LONGEST_PIECE)

        counter, slices = _new_counter(), _small_slices(batches)
        for pieces in map_in_threads(split, slices, threads, ahead=threads):
            counter.add(*pieces)
        return PieceCounts.from_counter(counter, pa.large_binary())
    if unigram:
        return library.count(_chunks_with_spaces(batches, library.normalize))
    if _can_split_at_spaces(spec["normalizer"], splits):
        return library.count(_chunks_between_spaces(batches))
    return library.count((text, 1) for texts in batches for text in texts.to_pylist())


class _LibrarySplitter:
    """Normalizes and splits text with the tokenizers library."""

    def __init__(self, normalizer: Json | None, splits: list[Json]) -> None:
        sequence = {"type": "Sequence", "pretokenizers": splits}
        spec = spec_of(Tokenizer(models.BPE()))
        spec |= {"normalizer": normalizer, "pre_tokenizer": sequence}
        tokenizer = Tokenizer.from_str(json.dumps(spec))
        self.normalize: Callable[[str], str] = (
            tokenizer.normalizer.normalize_str if normalizer else str
        )
        self._split = tokenizer.pre_tokenizer.pre_tokenize_str
        self._cutter = Cutter(tokenizer, spec)

    def normalized(self, texts: pa.LargeStringArray) -> tuple[Bytes, Ints]:
        return concatenated(map(self.normalize, self._cutter.for_library(texts).texts.to_pylist()))

    def _in_passages(self, texts: Iterable[tuple[str, int]]) -> Iterable[tuple[str, int]]:
        for text, times in texts:
            if len(text) < _SLICE // 2:
                yield text, times
            else:
                passages = self._cutter.for_library(as_texts([text])).texts
                yield from ((passage.as_py(), times) for passage in passages)

    def count(self, texts: Iterable[tuple[str, int]]) -> PieceCounts:
        """Count the pieces of texts, each given with the number of times that it occurs."""
        counts = Counter[str]()
        for text, times in self._in_passages(texts):
            matches = self._split(self.normalize(text))
            if times == 1 and len(matches) > 8:
                counts.update(map(itemgetter(0), matches))
            else:
                for piece, _ in matches:
                    counts[piece] = counts.get(piece, 0) + times
        for piece in [piece for piece in counts if not 0 < len(piece) <= LONGEST_PIECE]:
            times = counts.pop(piece)
            for at in range(0, len(piece), LONGEST_PIECE):
                counts[piece[at : at + LONGEST_PIECE]] += times
        return PieceCounts.of(counts)


def _scanner_for(splits: list[Json]) -> "Scanner | None":
    from tokenmill.engines.scanner import scanner_for

    return scanner_for(splits)


def _small_slices(batches: Batches) -> Batches:
    """Yield slices that stay in the processor's cache from one kernel to the next."""
    for texts in batches:
        yield from in_batches(texts, _SLICE)


def _chunks_between_spaces(batches: Batches) -> Iterable[tuple[str, int]]:
    """Count the chunks between spaces. Most repeat, so the library splits far less text."""
    return _chunks(batches, lambda text: (text == ord(" ")) | (text == ord("\n")))


def _chunks(
    batches: Batches, starts: Callable[[Bytes], NDArray[np.bool_]]
) -> Iterable[tuple[str, int]]:
    """Count the chunks of the texts, given a function that marks the bytes where one starts."""
    counter = _new_counter()
    for texts in _small_slices(batches):
        text, bounds = utf8_of(texts)
        cuts = np.flatnonzero(starts(text))
        counter.add(text, np.sort(np.concatenate([bounds, cuts]), kind="stable"))
    return PieceCounts.from_counter(counter, pa.large_string()).as_dict().items()


def _chunks_with_spaces(
    batches: Batches, normalize: Callable[[str], str]
) -> Iterable[tuple[str, int]]:
    """Count words with their leading spaces, since SentencePiece always trains on words."""
    # A normalizer that puts a space before every text would otherwise give each chunk two.
    prefixed = normalize(" a").startswith("▁▁")
    chunks = Counter[str]()
    for word, times in _chunks(batches, _first_spaces):
        for match in _CHUNK.findall(word):
            chunk = match.removeprefix(" ") if prefixed else match
            chunks[chunk] = chunks.get(chunk, 0) + times
    return chunks.items()


def _first_spaces(text: Bytes) -> NDArray[np.bool_]:
    spaces: NDArray[np.bool_] = text == ord(" ")
    spaces[1:] &= ~spaces[:-1]
    return spaces


def _can_split_at_spaces(normalizer: Json | None, splits: list[Json]) -> bool:
    return (
        all(part["type"] in _WITHIN_WORDS for part in parts(normalizer))
        and splits[0]["type"] in _DROP_SPACES
        and not any(split.get("prepend_scheme") == "first" for split in splits)
    )


def _ends_words(split: Json) -> bool:
    if split["type"] == "Metaspace":
        return bool(split["split"])
    if split["type"] == "ByteLevel":
        return bool(split["use_regex"])
    if split["type"] == "Split":
        return not split["pattern"].get("Regex", LOCAL).startswith(LOCAL)
    return split["type"] not in ("Digits", "Punctuation")


@dataclass
class TrainingData:
    """The input from which a kind of tokenizer trains its vocabulary."""

    spec: Json
    """The tokenizer.json that the vocabulary is for."""
    specials: tuple[str, ...]
    """The special tokens, which must take the first ids."""
    vocab_size: int
    options: Options
    counts: Callable[[], PieceCounts]
    """A function that sums the sample's counts anew on each call, so a caller can free them."""
    larger: Json | None = None
    """The model that the same data gave with a larger `vocab_size`, if there is one."""
    warnings: list[str] = field(default_factory=list)
    shard_counts: Sequence[Callable[[], PieceCounts]] = ()
    """A function for the counts of each shard, for a kind whose sum would not fit in memory."""

    @property
    def reserved(self) -> list[str]:
        """The pieces that come before the trained ones."""
        fallback = BYTE_PIECES if self.spec["model"].get("byte_fallback") else ()
        return list(dict.fromkeys([*self.specials, *fallback]))

    @property
    def room(self) -> int:
        """The number of pieces that are left to train."""
        return self.vocab_size - len(self.reserved)

    def alphabet(self, variants: Callable[[str], list[str]] = list) -> tuple[list[str], list[str]]:
        """Return the characters that get a piece, and those that there is no room for.

        `variants` gives the pieces that a character takes, such as `a` and `##a`.
        """
        if is_byte_level(self.spec):
            # Without all 256 bytes, a character that training never saw would be dropped silently.
            self.require_room(256 * len(variants("a")))
            return sorted(pre_tokenizers.ByteLevel.alphabet()), []
        self.require_room(len(variants("a")) + 1)
        ranked, counts = self._characters()
        taken = np.cumsum([len(variants(character)) for character in ranked])
        half, full = np.searchsorted(taken, [self.room // 2, self.room], "right").tolist()
        common = int(np.searchsorted(np.cumsum(counts), _COVERAGE * sum(counts))) + 1
        fit = min(max(common, half), full)
        seen = int(np.count_nonzero(counts))
        if seen > fit and not self.spec["model"].get("byte_fallback"):
            self.warnings.append(
                f"there is no room for the {seen - fit:,} rarest of the text's {seen:,} "
                f"characters ({sum(counts[fit:]) / sum(counts):.3%} of it), so they are unknown. "
                "Raise vocab_size to keep them."
            )
        return sorted(ranked[:fit]), ranked[fit:]

    def require_room(self, pieces: int) -> None:
        """Raise InputError if the vocabulary has no room for this many pieces."""
        if self.room < pieces:
            raise InputError(
                f"tokenizer.vocab_size: {self.vocab_size} is too small for the special "
                f"tokens and alphabet. Raise it to {len(self.reserved) + pieces} or more."
            )

    def _characters(self) -> tuple[list[str], Sequence[int]]:
        """Return the characters that reach the model, most frequent first, and their counts."""
        tokenizer = Tokenizer.from_str(json.dumps(self.spec | {"added_tokens": []}))
        pieces = self.counts()
        points, lengths = pieces.symbols()
        counts = np.zeros(0x110000, np.int64)
        np.add.at(counts, points, np.repeat(pieces.counts, lengths))
        by_character = {chr(point): int(counts[point]) for point in np.flatnonzero(counts).tolist()}
        if not by_character:
            raise InputError(
                "tokenizer: nothing is left of the training text once it is normalized. "
                "Check the sources."
            )
        if not self.spec["model"].get("byte_fallback"):
            normalize = tokenizer.normalizer.normalize_str if tokenizer.normalizer else str
            by_character = {c: 0 for c in scripts_in(counts) if normalize(c) == c} | by_character
        ranked = sorted(by_character, key=lambda character: (-by_character[character], character))
        return ranked, [by_character[character] for character in ranked]


def scripts_in(counts: NDArray[np.int64]) -> Iterator[str]:
    """Yield every letter, mark and digit of ASCII and of each alphabet that is common in the text.

    Older Hindi never has the vowel sign of डॉक्टर, and each word with it would be unknown.
    """
    blocks = counts[:_END_OF_ALPHABETS].reshape(-1, 128).sum(axis=1)
    for block in {0, *np.flatnonzero(blocks >= _SCRIPT_SHARE * counts.sum()).tolist()}:
        characters = map(chr, range(128 * block, 128 * (block + 1)))
        # These tables are the same in every Python.
        yield from (c for c in characters if unicodedata.ucd_3_2_0.category(c)[0] in "LMN")
