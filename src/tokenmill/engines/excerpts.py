"""Gives the tokenizers library only the pieces that can occur in a little text.

The library takes most of a second to load a large vocabulary. A BPE or Unigram model can only give
pieces that are substrings of its words, so it gives the same tokens when the others are left out.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from tokenizers import Tokenizer

from tokenmill.core.user_cache import Entry
from tokenmill.engines.definition import Definition, parts
from tokenmill.engines.encoded import as_texts, from_utf8, utf8_of

_HEAD = 12
"""A piece is kept if the text has the hash of this many of its first characters."""
_EXCERPTS = 200
"""This many excerpts of no pieces take as long as loading the whole vocabulary."""
_MIX = np.uint64(0x9E3779B97F4A7C15)
_ONE_TOKEN = {"type": "Unigram", "unk_id": 0, "vocab": [["\0", 0.0]]}
"""A model whose tokens spell out the words, since it knows no piece."""


def compile_pieces(definition: Definition) -> Entry:
    """Return the tables of `Excerpts`, or none for a tokenizer that must be loaded whole."""
    model = orjson.loads(orjson.dumps(definition.outline["model"]))
    if definition.matched or definition.sentencepiece or not model["vocab"]:
        return {}
    if model.get("type") == "Unigram":
        pieces = [piece for piece, _ in model["vocab"]]
        scores = np.array([score for _, score in model["vocab"]], np.float64)
        always = [int(scores.argmin()), definition.unknown or 0]  # The lowest sets the unknown's.
        tables, ids = {"scores": scores}, np.arange(len(pieces))
    elif model.get("type") == "BPE" and _joins_only_neighbours(definition):
        pieces = sorted(model["vocab"], key=model["vocab"].get)
        ids = np.array(sorted(model["vocab"].values()))
        if not np.diff(ids).all():
            return {}
        place = {piece: number for number, piece in enumerate(pieces)}
        pairs = [m.split(" ") if isinstance(m, str) else m for m in model["merges"]]
        if any(len(pair) != 2 or pair[0].startswith("#version") for pair in pairs):
            return {}
        merges = [place[piece] for a, b in pairs for piece in (a, b, a + b)]
        tables, always = {"triples": np.array(merges, np.int32)}, []
    else:
        return {}
    texts = as_texts(pieces)
    needed = np.zeros(len(pieces), np.bool_)
    needed[always] = True
    for spelling in filter(None, ("<0x", model.get("unk_token"))):  # No text has to hold these.
        needed |= pc.match_substring(texts, spelling).to_numpy(zero_copy_only=False)
    sizes = np.fromiter(map(len, pieces), np.int64, len(pieces))
    heads, lengths = np.zeros(len(pieces), np.uint64), np.minimum(sizes, _HEAD) * ~needed
    for length, hashes in enumerate(_hashes("".join(pieces)), 1):
        heads[lengths == length] = hashes[(np.cumsum(sizes) - sizes)[lengths == length]]
    order = np.argsort(heads).astype(np.uint32)
    strings = dict(zip(("pieces", "piece_bounds"), utf8_of(texts), strict=True))
    by_head = {"heads": heads[order], "head_order": order}
    return {**tables, **strings, **by_head, "ids": ids.astype(np.uint32)}


def _hashes(text: str) -> Iterator[NDArray[np.uint64]]:
    """Yield the hash of the substring at each position, for each length from 1 to `_HEAD`."""
    codes = np.frombuffer(text.encode("utf-32-le"), "<u4") + np.uint64(1)
    hashes = np.zeros_like(codes)
    for depth in range(min(_HEAD, len(codes))):
        yield (hashes := hashes[: len(codes) - depth] * _MIX + codes[depth:])


def _joins_only_neighbours(definition: Definition) -> bool:
    """Return False if a BPE adds affixes, or may drop a character and join those beside it."""
    model, steps = definition.outline["model"], list(parts(definition.outline["pre_tokenizer"]))
    if model.get("continuing_subword_prefix") or model.get("end_of_word_suffix"):
        return False
    is_byte_level = bool(steps) and steps[-1]["type"] == "ByteLevel"
    return definition.unknown is not None or (is_byte_level and definition.has_every_byte)


class Excerpts:
    """Makes tokenizers with a part of the vocabulary, while that is quicker than loading it all."""

    def __init__(self, definition: Definition, tables: Entry) -> None:
        self._definition, self._tables, self._ids = definition, tables, tables["ids"]
        self._pieces = from_utf8(tables["pieces"], tables["piece_bounds"], pa.large_string())
        self._budget = len(self._ids)
        spec = {**definition.outline, "added_tokens": [], "model": _ONE_TOKEN}
        self.pipeline = Tokenizer.from_buffer(orjson.dumps(spec))
        """The tokenizer with no vocabulary."""

    def pays_for(self, size: int) -> bool:
        """Return whether an excerpt for this many bytes is still quicker than loading it all."""
        return size < self._budget

    def for_texts(self, texts: list[str]) -> tuple[Tokenizer, NDArray[np.uint32]]:
        """Return a tokenizer for these texts, and the true id of each of its ids."""
        encodings = (self.pipeline.encode(text, add_special_tokens=False) for text in texts)
        text = "".join(token for encoding in encodings for token in encoding.tokens)
        found = np.sort(np.concatenate([np.zeros(1, np.uint64), *_hashes(text)]))
        heads, is_kept = self._tables["heads"], np.empty(len(self._ids), np.bool_)
        nearest = found[found.searchsorted(heads, "right") - 1]
        is_kept[self._tables["head_order"]] = nearest == heads
        kept = np.flatnonzero(is_kept)
        self._budget -= len(self._ids) // _EXCERPTS + len(kept)
        model = self._definition.outline["model"] | self._vocabulary(is_kept, kept)
        tokenizer = Tokenizer.from_buffer(orjson.dumps({"model": model}))
        for name in ("normalizer", "pre_tokenizer"):
            setattr(tokenizer, name, getattr(self.pipeline, name))
        return tokenizer, self._ids[kept]

    def _vocabulary(self, is_kept: NDArray[np.bool_], kept: NDArray[np.int64]) -> dict[str, Any]:
        pieces = self._pieces.take(kept).to_pylist()
        if "scores" in self._tables:
            unknown = self._definition.unknown
            return {
                "vocab": list(zip(pieces, self._tables["scores"][kept].tolist(), strict=True)),
                "unk_id": None if unknown is None else int(kept.searchsorted(unknown)),
            }
        merges = self._tables["triples"].reshape(-1, 3)
        pairs = kept.searchsorted(merges[is_kept[merges].all(axis=1), :2]).tolist()
        return {
            "vocab": {piece: number for number, piece in enumerate(pieces)},
            "merges": [(pieces[left], pieces[right]) for left, right in pairs],
        }

    def pieces_of(self, ids: list[int]) -> list[str] | None:
        """Return the pieces of these ids, or None if one is an added token or has no piece."""
        places = self._ids.searchsorted(np.array(ids, np.uint32)).clip(max=len(self._ids) - 1)
        if self._ids[places].tolist() != ids or not self._definition.added.keys().isdisjoint(ids):
            return None
        return list(self._pieces.take(places).to_pylist())
