"""The WordPiece, WordLevel and Unigram models, over a trie of the vocabulary."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenmill.core.user_cache import Entry
from tokenmill.engines.definition import Json
from tokenmill.engines.encoded import Encoded
from tokenmill.engines.hash_table import find_slot, home_slot
from tokenmill.engines.kernels import Integer, in_place_kernel, inlined, subroutine
from tokenmill.engines.native.characters import codes_of
from tokenmill.engines.native.instructions import prefetch
from tokenmill.engines.utf8 import byte_of, size_of

Offsets = NDArray[np.int64]
Points = NDArray[np.uint32]
Scores = NDArray[np.float64]
Model = Callable[[Encoded], Encoded]
"""A function that takes the code points of words, and returns their ids."""

NO_ID = 2**32 - 1
_ROOT, _NOWHERE = 0, -1
_NO_PIECE = -(2**63) + 1
"""The score of a node that is no piece. As a float it is subnormal, which no trainer gives."""
_UNKNOWN_PENALTY = 10.0
_AHEAD = 256


def compile_model(model: Json) -> Entry:
    """Return the tables of this `model` of tokenizer.json."""
    vocab = model["vocab"]
    if model["type"] == "Unigram":
        scores = np.array([score for _, score in vocab], np.float64)
        trie = compile_trie([piece for piece, _ in vocab], np.arange(len(vocab)), scores)
        trie |= {"unknown": model["unk_id"], "lowest_score": float(scores.min())}
        trie["longest"] = max(len(piece) for piece, _ in vocab)
    else:
        trie = compile_trie(list(vocab), np.fromiter(vocab.values(), np.uint32, len(vocab)))
        trie |= {"unknown": vocab[model["unk_token"]]}
    return {name: value for name, value in model.items() if name != "vocab"} | trie


def model_of(tables: Entry) -> Model:
    """Return the function that encodes words with a compiled model."""
    return _Unigram(tables) if tables["type"] == "Unigram" else _LongestMatch(tables)


def compile_trie(pieces: Sequence[str], ids: NDArray[Any], scores: Scores | None = None) -> Entry:
    """Return the tables of a `Trie`. Of two equal pieces the later counts, as in the reference."""
    codes = codes_of("".join(pieces))
    sizes = np.fromiter(map(len, pieces), np.int64, len(pieces))
    nodes, slots = np.empty(len(pieces), np.int64), 4 << len(pieces).bit_length()
    while not _insert(codes, sizes, edges := np.zeros(2 * slots, np.int64), nodes):
        slots *= 2
    last = len(nodes) - 1 - np.unique(nodes[::-1], return_index=True)[1]
    node_ids = np.zeros(slots, np.uint32)
    node_ids[nodes[last]] = ids[last]
    edges.view(np.float64)[2 * nodes[last] + 1] = 0.0 if scores is None else scores[last]
    return {"edges": edges, "ids": node_ids}


class Trie:
    """A hash table of edges. A node is the slot of the edge that leads to it.

    Each slot is two numbers: the parent with the code point, and the bits of the piece's score.
    """

    def __init__(self, tables: Entry) -> None:
        self.edges: Offsets = tables["edges"]
        self.ids: Points = tables["ids"]

    def node(self, text: str) -> int:
        codes = codes_of(text).copy()  # Numba would compile a second version for a read-only array.
        return int(_walk(self.edges, codes, 0, len(codes)))

    def id_of(self, piece: str) -> int:
        node = self.node(piece)
        return int(self.ids[node]) if node > 0 and self.edges[2 * node + 1] != _NO_PIECE else NO_ID

    def ids_of(self, words: Encoded) -> Points:
        """Return the id of each word that is a piece, and NO_ID for the others."""
        ids = np.empty(len(words), np.uint32)
        _whole_words(words.ids, words.offsets, self.edges, self.ids, ids)
        return ids


class _LongestMatch:
    """The WordPiece model. WordLevel is the case in which no piece continues another."""

    def __init__(self, model: Entry) -> None:
        self._trie = Trie(model)
        self._unknown: int = model["unknown"]
        self._longest: int = min(model.get("max_input_chars_per_word", 2**62), 2**62)
        prefix = model.get("continuing_subword_prefix")
        self._continued = _NOWHERE if prefix is None else self._trie.node(prefix)

    def __call__(self, words: Encoded) -> Encoded:
        ids, ends = np.empty(len(words.ids), np.uint32), np.zeros_like(words.offsets)
        model = self._trie.edges, self._trie.ids, self._continued, self._longest, self._unknown
        _longest_match(words.ids, words.offsets, *model, ids, ends)
        return Encoded(ids[: ends[-1]], ends)


class _Unigram:
    """The Unigram model, which takes the pieces with the highest sum of scores."""

    def __init__(self, model: Entry) -> None:
        self._trie = Trie(model)
        self._unknown: int = model["unknown"]
        self._longest: int = model["longest"]
        self._unknown_score: float = model["lowest_score"] - _UNKNOWN_PENALTY
        self._bytes = np.full(256, NO_ID, np.uint32)
        if model["byte_fallback"]:
            self._bytes[:] = [self._trie.id_of(f"<0x{byte:02X}>") for byte in range(256)]

    def __call__(self, words: Encoded) -> Encoded:
        ids, ends = np.empty(4 * len(words.ids), np.uint32), np.zeros_like(words.offsets)
        longest = int(words.lens.max(initial=0)) + 1
        lattice = np.empty(longest), np.empty(longest, np.int64), np.empty(longest, np.int64)
        edges = self._trie.edges
        trie = edges, edges.view(np.float64), self._trie.ids
        unknown = self._unknown, self._unknown_score, self._bytes
        paths = np.empty((self._longest + 2, _AHEAD), np.int32)
        walks = np.empty((2, _AHEAD), np.int64)
        _viterbi(words.ids, words.offsets, *trie, *unknown, paths, walks, *lattice, ids, ends)
        return Encoded(ids[: ends[-1]], ends)


@inlined
def _slot(edges: Offsets, key: int) -> Integer:
    """Return the slot of the edge, or the empty slot where it would be."""
    return find_slot(edges, key, len(edges) >> 1, 2, 0)


@inlined
def _key(node: int, code: int) -> int:
    return node + 1 << 21 | code


@in_place_kernel
def _insert(codes: Points, sizes: Offsets, edges: Offsets, nodes: Offsets) -> bool:
    """Insert the pieces and fill in their nodes. Return False if the table gets too full."""
    edges[2 * _ROOT] = -1
    at, free_slots = 0, len(edges) // 4
    for piece in range(len(sizes)):
        node = _ROOT
        for _ in range(sizes[piece]):
            key = _key(node, codes[at])
            node = _slot(edges, key)
            at += 1
            if edges[2 * node] == 0:
                edges[2 * node], edges[2 * node + 1] = key, _NO_PIECE
                free_slots -= 1
                if free_slots == 0:
                    return False
        nodes[piece] = node
    return True


@in_place_kernel
def _walk(edges: Offsets, codes: Points, start: int, end: int) -> int:
    node = _ROOT
    for at in range(start, end):
        node = _slot(edges, _key(node, codes[at]))
        if edges[2 * node] == 0:
            return _NOWHERE
    return node


@in_place_kernel
def _whole_words(
    codes: Points, offsets: Offsets, edges: Offsets, piece_ids: Points, ids: Points
) -> None:
    for word in range(len(ids)):
        node = _walk(edges, codes, offsets[word], offsets[word + 1])
        ids[word] = piece_ids[node] if node > 0 and edges[2 * node + 1] != _NO_PIECE else NO_ID


@in_place_kernel
def _longest_match(
    codes: Points,
    offsets: Offsets,
    edges: Offsets,
    piece_ids: Points,
    continued: int,
    longest: int,
    unknown: int,
    ids: Points,
    ends: Offsets,
) -> None:
    filled = 0
    for word in range(len(offsets) - 1):
        start, end = offsets[word], offsets[word + 1]
        node = _ROOT if end - start <= longest else _NOWHERE
        while start < end and node != _NOWHERE:
            match = _NOWHERE
            for at in range(start, end):
                node = _slot(edges, _key(node, codes[np.uint64(at)]))
                if edges[np.uint64(2 * node)] == 0:
                    break
                if edges[np.uint64(2 * node + 1)] != _NO_PIECE:
                    match, start = node, at + 1
            if match == _NOWHERE:
                break
            ids[filled] = piece_ids[match]
            filled += 1
            node = continued
        if start < end:
            ids[ends[word]] = unknown
            filled = ends[word] + 1
        ends[word + 1] = filled


@subroutine
def _walk_ahead(
    codes: Points, first: int, edges: Offsets, paths: NDArray[np.int32], walks: Offsets
) -> None:
    """Write to `paths[depth, n]` the nodes that the text from `first + n` leads to, then _NOWHERE.

    The walks take each step together, so that they wait for memory at the same time.
    """
    count, depth = min(_AHEAD, len(codes) - first), 0
    for nth in range(count):
        walks[0, nth], walks[1, nth] = nth, _key(_ROOT, codes[np.uint64(first + nth)])
    while count:
        going = 0
        for walk in range(count):
            nth, node = walks[0, np.uint64(walk)], _slot(edges, walks[1, np.uint64(walk)])
            found, at = edges[np.uint64(2 * node)] != 0, first + nth + depth + 1
            paths[np.uint64(depth), np.uint64(nth)] = node if found else _NOWHERE
            key = _key(node, codes[np.uint64(min(at, len(codes) - 1))])
            walks[0, np.uint64(going)], walks[1, np.uint64(going)] = nth, key
            prefetch(edges, 2 * home_slot(key, len(edges) >> 1) * found)
            going += found
        count, depth = going, depth + 1


@in_place_kernel
def _viterbi(
    codes: Points,
    offsets: Offsets,
    edges: Offsets,
    scores: Scores,
    piece_ids: Points,
    unknown: int,
    unknown_score: float,
    byte_ids: Points,
    paths: NDArray[np.int32],
    walks: Offsets,
    best: Scores,
    links: Offsets,
    nodes: Offsets,
    ids: Points,
    ends: Offsets,
) -> None:
    """Find each word's best path. Sums are in the reference's order; the first tie wins."""
    filled, first = 0, -_AHEAD
    for word in range(len(offsets) - 1):
        base = offsets[word]
        size = offsets[word + 1] - base
        best[0] = 0.0
        for at in range(size + 1):
            links[at] = -1
        for start in range(size):
            if base + start >= first + _AHEAD:
                first = base + start
                _walk_ahead(codes, first, edges, paths, walks)
            single, path_score = False, best[start]
            for at in range(start + 1, size + 1):
                node = np.int64(paths[np.uint64(at - start - 1), np.uint64(base + start - first)])
                if node == _NOWHERE:
                    break
                if edges[np.uint64(2 * node + 1)] != _NO_PIECE:
                    score, to = scores[np.uint64(2 * node + 1)] + path_score, np.uint64(at)
                    if links[to] < 0 or score > best[to]:
                        best[to], links[to], nodes[to] = score, start, node
                    single |= at == start + 1
            at = start + 1
            if not single and (links[at] < 0 or unknown_score + path_score > best[at]):
                best[at], links[at], nodes[at] = unknown_score + path_score, start, _NOWHERE

        at, after = size, size + 1  # Reverse the links of the best path.
        while at >= 0:
            before = links[at]
            links[at] = after
            at, after = before, at
        start = at = 0
        while at < size:
            at = links[at]
            node = nodes[at]
            if node == _NOWHERE or piece_ids[node] == unknown:
                if at < size:
                    node = nodes[links[at]]
                    if node == _NOWHERE or piece_ids[node] == unknown:
                        continue
                text = base + start, base + at
                filled = _fused(codes, *text, edges, piece_ids, unknown, byte_ids, ids, filled)
            else:
                ids[filled] = piece_ids[node]
                filled += 1
            start = at
        ends[word + 1] = filled


@in_place_kernel
def _fused(
    codes: Points,
    start: int,
    end: int,
    edges: Offsets,
    piece_ids: Points,
    unknown: int,
    byte_ids: Points,
    ids: Points,
    filled: int,
) -> int:
    """Encode a run of unknown tokens: as one piece if it is one, else as bytes, else as unknown."""
    node = _walk(edges, codes, start, end)
    if node != _NOWHERE and edges[2 * node + 1] != _NO_PIECE:
        ids[filled] = piece_ids[node]
        return filled + 1
    written = filled
    for at in range(start, end):
        code = np.int64(codes[at])
        for nth in range(size_of(code)):
            if byte_ids[byte_of(code, nth)] == NO_ID:
                ids[filled] = unknown
                return filled + 1
            ids[written] = byte_ids[byte_of(code, nth)]
            written += 1
    return written
