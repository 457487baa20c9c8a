"""Unicode properties of characters, found by running the reference on them.

The reference's components were built with several versions of Unicode, which may all differ from
Python's.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray
from tokenizers import Regex, Tokenizer, normalizers

from tokenmill.engines.definition import Json

CODE_POINTS = 0x110000
_LAST_DECOMPOSED = 0x2FFFF
_NFD, _NFKD = normalizers.NFD(), normalizers.NFKD()


def normalizer_of(steps: Sequence[Json]) -> Callable[[str], str]:
    """Return a function that applies these normalizer steps."""
    if not steps:
        return str
    normalize: Callable[[str], str] = _component("normalizer", "normalizers", steps).normalize_str
    return normalize


def pre_tokenizer_of(steps: Sequence[Json]) -> Callable[[str], list[str]]:
    """Return a function that splits text into words with these pre-tokenizer steps."""
    splitter = _component("pre_tokenizer", "pretokenizers", steps)
    return lambda text: [word for word, _ in splitter.pre_tokenize_str(text)]


def matching(pattern: str, characters: str) -> set[str]:
    """Return the characters that match a character class in the reference's regex library."""
    others = normalizers.Replace(Regex(pattern), "").normalize_str(characters)
    return set(characters).difference(others)


def classes_of(characters: str, bits: dict[str, int]) -> list[int]:
    """Return, for each character, the bits of the character classes that it matches."""
    sets = [(matching(pattern, characters), bit) for pattern, bit in bits.items()]
    return [sum(bit for members, bit in sets if char in members) for char in characters]


def joins_previous(characters: Sequence[str], *, composing: bool) -> NDArray[np.bool_]:
    """Return which characters a normal form may reorder or compose with the previous one."""
    joins = np.zeros(len(characters), np.bool_)
    for form in (_NFD, _NFKD):
        firsts = np.array([ord(text[0]) for text in map(form.normalize_str, characters)])
        # Between marks of the highest class and of the lowest, any other mark causes a swap.
        rows = np.tile(np.array([0x345, 0, 0x334, ord("a")], "<u4"), (len(firsts), 1))
        rows[:, 1] = firsts
        joins |= (_decomposed(rows).reshape(rows.shape) != rows).any(axis=1)
        if composing:
            joins |= _non_initial_parts()[firsts]
    return joins


def are_graphemes(pairs: Iterable[str]) -> NDArray[np.bool_]:
    """Return which pairs are a single grapheme. One character of each pair is ASCII."""
    return np.fromiter(map(len, map(_grapheme_counter().normalize_str, pairs)), int) < 2


def codes_of(text: str) -> NDArray[np.uint32]:
    """Return the code points of the text."""
    return np.frombuffer(text.encode("utf-32-le"), "<u4")


def _decomposed(codes: NDArray[np.uint32]) -> NDArray[np.uint32]:
    return codes_of(_NFD.normalize_str(codes.tobytes().decode("utf-32-le")))


def _component(name: str, members: str, steps: Sequence[Json]) -> Any:
    model = {"type": "WordLevel", "vocab": {}, "unk_token": ""}
    spec = {"model": model, name: {"type": "Sequence", members: steps}}
    return getattr(Tokenizer.from_buffer(orjson.dumps(spec)), name)


@cache
def _non_initial_parts() -> NDArray[np.bool_]:
    """Return which code points occur in a canonical decomposition after its first position."""
    codes = np.r_[0xC0:0xD800, 0xF900 : _LAST_DECOMPOSED + 1]
    decomposed = _decomposed(np.stack([np.zeros_like(codes), codes], axis=1).astype("<u4"))
    later = np.zeros(CODE_POINTS, np.bool_)
    later[decomposed[1:][(decomposed[1:] > 0) & (decomposed[:-1] > 0)]] = True
    return later


@cache
def _grapheme_counter() -> Any:
    """Return a SentencePiece character map that turns each grapheme of under six bytes into `x`.

    The map is a double-array trie, in which every first byte leads to the leaf at index 1.
    """
    units, byte = np.zeros(512, "<u4"), np.arange(1, 256)
    units[0] = 256 << 10
    units[256 + byte] = byte | 1 << 8 | ((256 + byte) ^ 1) << 10
    return normalizers.Precompiled(units.nbytes.to_bytes(4, "little") + units.tobytes() + b"x\0")
