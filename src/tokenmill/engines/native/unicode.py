"""Facts about characters, found by trying them on the reference.

Its parts were built with several versions of Unicode, and none of those need be Python's.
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
    if not steps:
        return str
    normalize: Callable[[str], str] = _stage("normalizer", "normalizers", steps).normalize_str
    return normalize


def splitter_of(steps: Sequence[Json]) -> Callable[[str], list[str]]:
    splitter = _stage("pre_tokenizer", "pretokenizers", steps)
    return lambda text: [word for word, _ in splitter.pre_tokenize_str(text)]


def matching(pattern: str, characters: str) -> set[str]:
    """Those of the characters that are in a class of the reference's regex library."""
    others = normalizers.Replace(Regex(pattern), "").normalize_str(characters)
    return set(characters).difference(others)


def joins_in_a_form(characters: Sequence[str], *, composing: bool) -> NDArray[np.bool_]:
    """Which a normal form may swap with the mark before them, or compose with what comes before."""
    joins = np.zeros(len(characters), np.bool_)
    for form in (_NFD, _NFKD):
        firsts = np.array([ord(apart[0]) for apart in map(form.normalize_str, characters)])
        # Between marks of the highest class and of the lowest, any other mark causes a swap.
        rows = np.tile(np.array([0x345, 0, 0x334, ord("a")], "<u4"), (len(firsts), 1))
        rows[:, 1] = firsts
        joins |= (_decomposed(rows).reshape(rows.shape) != rows).any(axis=1)
        if composing:
            joins |= _later_halves()[firsts]
    return joins


def are_graphemes(pairs: Iterable[str]) -> NDArray[np.bool_]:
    """Which are one grapheme. Each is two characters, one of them ASCII."""
    return np.fromiter(map(len, map(_grapheme_counter().normalize_str, pairs)), int) < 2


def codes_of(text: str) -> NDArray[np.uint32]:
    return np.frombuffer(text.encode("utf-32-le"), "<u4")


def _decomposed(codes: NDArray[np.uint32]) -> NDArray[np.uint32]:
    return codes_of(_NFD.normalize_str(codes.tobytes().decode("utf-32-le")))


def _stage(name: str, members: str, steps: Sequence[Json]) -> Any:
    model = {"type": "WordLevel", "vocab": {}, "unk_token": ""}
    spec = {"model": model, name: {"type": "Sequence", members: steps}}
    return getattr(Tokenizer.from_buffer(orjson.dumps(spec)), name)


@cache
def _later_halves() -> NDArray[np.bool_]:
    """For each code point, whether it is in a canonical decomposition but not at its start."""
    codes = np.r_[0xC0:0xD800, 0xF900 : _LAST_DECOMPOSED + 1]
    found = _decomposed(np.stack([np.zeros_like(codes), codes], axis=1).astype("<u4"))
    later = np.zeros(CODE_POINTS, np.bool_)
    later[found[1:][(found[1:] > 0) & (found[:-1] > 0)]] = True
    return later


@cache
def _grapheme_counter() -> Any:
    """A SentencePiece character map that turns each grapheme of under six bytes into one `x`.

    The map is a double-array trie, in which every first byte leads to the leaf at index 1.
    """
    units, byte = np.zeros(512, "<u4"), np.arange(1, 256)
    units[0] = 256 << 10
    units[256 + byte] = byte | 1 << 8 | ((256 + byte) ^ 1) << 10
    return normalizers.Precompiled(units.nbytes.to_bytes(4, "little") + units.tobytes() + b"x\0")
