"""Finds added tokens in texts as the reference does, so that the text between can be encoded."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.engines.definition import Json
from tokenmill.engines.encoded import Encoded, Texts, byte_offsets, bytes_of
from tokenmill.engines.kernels import in_place_kernel
from tokenmill.engines.native.memo import with_many_replaced
from tokenmill.engines.native.pipeline import NFC, Pipeline

Bytes = NDArray[np.uint8]
Offsets = NDArray[np.int64]

TEXT = -1
"""In place of an id, for a segment that is no added token."""
_SKIPPED, _NO_TOKEN = -2, -3
_KEPT_BY_NFC = re.compile(r"(?!.*[K;`])[\0-\x7f]*(?<![A-Za-z<=>])", re.DOTALL)
"""ASCII that NFC makes from no other character, and whose end takes no accent, as GPT-NeoX's."""


def matched_as_written(tokens: Sequence[Json], pipeline: Pipeline) -> list[list[Json]]:
    """Return the tokens that can be found before normalizing, in the groups that take turns."""
    raw, later = ([t for t in tokens if t["normalized"] == kind] for kind in (False, True))
    unaffected = not pipeline.normalizers or (
        pipeline.normalizers == (NFC,) and all(_KEPT_BY_NFC.fullmatch(t["content"]) for t in later)
    )
    return [raw, later] if unaffected else [raw]


class Segments(NamedTuple):
    texts: Texts
    """An added token's is empty."""
    ids: Offsets
    firsts: Offsets
    """Document i is segments firsts[i] to firsts[i + 1]."""

    @classmethod
    def whole(cls, texts: Texts) -> "Segments":
        return cls(texts, np.full(len(texts), TEXT), np.arange(len(texts) + 1))

    def joined(self, encoded: Encoded) -> Encoded:
        """Return the documents' ids, given those of the segments' texts."""
        if (added := self.ids != TEXT).any():
            ids = self.ids[added].astype(np.uint32)
            encoded = with_many_replaced(encoded, added, Encoded(ids, np.arange(len(ids) + 1)))
        return Encoded(encoded.ids, encoded.offsets[self.firsts])


class AddedTokens:
    """Takes the leftmost token, and there the longest. A special one is passed over as text.

    A token that looks at its neighbours (`lstrip`, `rstrip` or `single_word`) gets the id `hard`.
    """

    def __init__(self, tokens: Sequence[Json], hard: int) -> None:
        contents = [token["content"].encode() for token in tokens]
        self._columns = np.zeros(256, np.int64)
        used = sorted(set(b"".join(contents)))
        self._columns[used] = np.arange(1, len(used) + 1)
        nodes = {b"": 0}
        for content in contents:
            for end in range(1, len(content) + 1):
                nodes.setdefault(content[:end], len(nodes))
        self._children = np.zeros((len(nodes), len(used) + 1), np.int32)
        for prefix, node in list(nodes.items())[1:]:
            self._children[nodes[prefix[:-1]], self._columns[prefix[-1]]] = node
        self._starts = self._children[0, self._columns] != 0
        self._ids = np.full(len(nodes), _NO_TOKEN)
        for content, token in zip(contents, tokens, strict=True):
            looks = token["lstrip"] or token["rstrip"] or token["single_word"]
            self._ids[nodes[content]] = (
                _SKIPPED if token["special"] else hard if looks else token["id"]
            )

    def split(self, segments: Segments) -> Segments:
        """Return the segments, cut again at these tokens."""
        offsets = byte_offsets(segments.texts)
        data = np.frombuffer(bytes_of(segments.texts), np.uint8)
        data.flags.writeable = False  # Numba would compile a second version for writable arrays.
        text, firsts = np.empty(len(data), np.uint8), np.empty(len(offsets), np.int64)
        ends, ids = np.empty((2, len(data) + len(offsets)), np.int64)
        trie = self._starts, self._columns, self._children, self._ids
        _split(data, offsets - offsets[0], segments.ids, *trie, text, ends, ids, firsts)
        count = int(firsts[-1])
        texts = pa.LargeStringArray.from_buffers(count, pa.py_buffer(ends), pa.py_buffer(text))
        return Segments(texts, ids[:count], firsts[segments.firsts])


@in_place_kernel
def _split(
    data: Bytes,
    offsets: Offsets,
    old_ids: Offsets,
    starts: NDArray[np.bool_],
    columns: Offsets,
    children: NDArray[np.int32],
    token_ids: Offsets,
    text: Bytes,
    ends: Offsets,
    ids: Offsets,
    firsts: Offsets,
) -> None:
    count = filled = ends[0] = 0
    for old in range(len(old_ids)):
        firsts[old], at, end = count, offsets[old], offsets[old + 1]
        skipped = at
        while at < end:
            byte = data[np.uint64(at)]
            if starts[byte] and at >= skipped:
                node, token, stop = 0, _NO_TOKEN, at
                for later in range(at, end):
                    node = children[node, columns[data[later]]]
                    if node == 0:
                        break
                    if token_ids[node] != _NO_TOKEN:
                        token, stop = token_ids[node], later + 1
                if token >= 0:
                    if filled > ends[count]:
                        ids[count], ends[count + 1] = TEXT, filled
                        count += 1
                    ids[count], ends[count + 1] = token, filled
                    count, at = count + 1, stop
                    continue
                skipped = stop
            text[np.uint64(filled)] = byte
            filled, at = filled + 1, at + 1
        if filled > ends[count] or count == firsts[old]:
            ids[count], ends[count + 1] = old_ids[old], filled
            count += 1
    firsts[len(old_ids)] = count
