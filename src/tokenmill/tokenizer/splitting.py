"""Counts the pieces that a design's normaliser and pre-tokenizer make of some text."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import pairwise
from operator import itemgetter

import numpy as np
import pyarrow as pa
from tokenizers import Tokenizer, models

from tokenmill.engines import patterns
from tokenmill.engines.definition import parts
from tokenmill.tokenizer.designs import Json, spec_of
from tokenmill.tokenizer.pieces import Pieces, bytes_of, laid_flat
from tokenmill.tokenizer.scanning import GPT2, LLAMA3, O200K, Scanner
from tokenmill.tokenizer.tally import Bytes, Ints, Tally

Batches = Iterable[pa.LargeStringArray]

LONGEST_PIECE = 4000
"""In the model's symbols. A longer one is cut, so that no token is of any length."""
_SLICE = 1 << 20
_CHUNK = re.compile(r" {0,1000}[^ ]{1,1000}| {1,1000}")

_SCANNERS = {
    patterns.O200K: Scanner(O200K),
    patterns.O200K_DIGITS: Scanner(O200K, digits=1),
    patterns.LLAMA3: Scanner(LLAMA3),
    patterns.QWEN2: Scanner(LLAMA3, digits=1),
}
_WITHIN_WORDS = {"BertNormalizer", "Lowercase", "NFC", "NFD", "NFKC", "NFKD", "StripAccents"}
_DROP_SPACES = {"BertPreTokenizer", "Whitespace", "WhitespaceSplit"}


def count_pieces(design: Json, batches: Batches) -> Pieces:
    splits = list(parts(design["pre_tokenizer"]))
    unigram = design["model"]["type"] == "Unigram"
    if not (unigram or any(map(_ends_words, splits))):
        # Llama's design sees a document as one word. SentencePiece trains it on real words.
        before_space = {"behavior": "MergedWithNext", "invert": False}
        splits.append({"type": "Split", "pattern": {"Regex": "[▁ ]+"}, **before_space})
    reference = _Reference(design["normalizer"], splits)
    if design["model"]["type"] == "BPE" and (scanner := _scanner_for(splits)):
        tally = Tally()
        for texts in _small(batches):
            text, bounds = reference.normalized(texts) if design["normalizer"] else bytes_of(texts)
            tally.add(text, scanner.split(text, bounds, LONGEST_PIECE))
        return Pieces.counted(tally, pa.large_binary())
    if unigram:
        return reference.count(_chunks_with_spaces(batches, reference.normalize))
    if _ignores_what_is_past_a_space(design["normalizer"], splits):
        return reference.count(_chunks_between_spaces(batches))
    return reference.count((text, 1) for texts in batches for text in texts.to_pylist())


class _Reference:
    def __init__(self, normalizer: Json | None, splits: list[Json]) -> None:
        sequence = {"type": "Sequence", "pretokenizers": splits}
        spec = spec_of(Tokenizer(models.BPE()))
        spec |= {"normalizer": normalizer, "pre_tokenizer": sequence}
        tokenizer = Tokenizer.from_str(json.dumps(spec))
        self.normalize: Callable[[str], str] = (
            tokenizer.normalizer.normalize_str if normalizer else str
        )
        self._split = tokenizer.pre_tokenizer.pre_tokenize_str

    def normalized(self, texts: pa.LargeStringArray) -> tuple[Bytes, Ints]:
        return laid_flat(map(self.normalize, texts.to_pylist()))

    def count(self, texts: Iterable[tuple[str, int]]) -> Pieces:
        """From texts, each with the number of times that it occurs."""
        counts = Counter[str]()
        for text, times in texts:
            found = self._split(self.normalize(text))
            if times == 1 and len(found) > 8:
                counts.update(map(itemgetter(0), found))
            else:
                for piece, _ in found:
                    counts[piece] = counts.get(piece, 0) + times
        for piece in [piece for piece in counts if not 0 < len(piece) <= LONGEST_PIECE]:
            times = counts.pop(piece)
            for at in range(0, len(piece), LONGEST_PIECE):
                counts[piece[at : at + LONGEST_PIECE]] += times
        return Pieces.of(counts)


def _scanner_for(splits: list[Json]) -> Scanner | None:
    match splits:
        case [{"type": "ByteLevel", "use_regex": True, "add_prefix_space": False}]:
            return Scanner(GPT2)
        case [
            {"pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False},
            {"type": "ByteLevel", "use_regex": False, "add_prefix_space": False},
        ]:
            return _SCANNERS.get(pattern)
    return None


def _small(batches: Batches) -> Batches:
    """Slices that stay in the processor's cache from one kernel to the next."""
    for texts in batches:
        cuts = np.flatnonzero(np.diff(bytes_of(texts)[1][:-1] // _SLICE, prepend=-1)).tolist()
        yield from (texts[start:end] for start, end in pairwise([*cuts, len(texts)]))


def _chunks_between_spaces(batches: Batches) -> Iterable[tuple[str, int]]:
    """Most of them repeat, so the reference splits far less text."""
    tally = Tally()
    for texts in _small(batches):
        text, bounds = bytes_of(texts)
        cuts = np.flatnonzero((text == ord(" ")) | (text == ord("\n")))
        tally.add(text, np.sort(np.concatenate([bounds, cuts]), kind="stable"))
    return Pieces.counted(tally, pa.large_string()).as_dict().items()


def _chunks_with_spaces(
    batches: Batches, normalize: Callable[[str], str]
) -> Iterable[tuple[str, int]]:
    """SentencePiece learns from words, whatever the design splits at."""
    # A design that puts a space before every text would otherwise give each chunk two.
    prefixed = normalize(" a").startswith("▁▁")
    chunks = Counter[str]()
    for texts in batches:
        for text in texts.to_pylist():
            found = _CHUNK.findall(text)
            chunks.update([chunk.removeprefix(" ") for chunk in found] if prefixed else found)
    return chunks.items()


def _ignores_what_is_past_a_space(normalizer: Json | None, splits: list[Json]) -> bool:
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
        return "Regex" in split["pattern"]
    return split["type"] not in ("Digits", "Punctuation")
