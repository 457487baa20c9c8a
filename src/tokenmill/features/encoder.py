"""Text to ids, a batch at a time. Markers go in as ids, so text that spells one stays text."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tokenmill.engines.checked import Engine
from tokenmill.engines.encoded import Encoded, Texts, as_texts
from tokenmill.engines.reference import Reference
from tokenmill.features.markers import Markers

Ids: TypeAlias = NDArray[np.uint32]

# Unicode's White_Space, which is what a marker swallows. str.strip takes U+001C to U+001F too.
_SPACES = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)


class Row(NamedTuple):
    """One example as ids."""

    input_ids: Ids
    labels: Ids
    input_cut: bool
    labels_cut: bool
    answer_dropped: bool = False
    token_type_ids: NDArray[np.int8] | None = None


class Encoder:
    def __init__(self, engine: Engine, markers: Markers) -> None:
        self._engine, self.markers = engine, markers
        self.name, self.unknown = engine.name, engine.definition.unknown
        self._encode = engine.encode
        self._eos = ids_of(markers.eos)

    def encode(self, texts: Sequence[str]) -> list[Ids]:
        """Without special tokens."""
        return _each_once(texts, self._encode)

    def encode_joined(self, texts: Sequence[Sequence[str]], marker: str) -> list[Ids]:
        """For each list of texts, the ids that the tokenizer gives `marker.join(texts)`.

        It would split at each marker, and encode the stretches between them one by one.
        """
        between = ids_of(self.markers.ids[marker])
        token = self._added_token(int(between[0]))
        left, right = (_SPACES if token.get(side) else "" for side in ("lstrip", "rstrip"))
        firsts, others = [], []
        for parts in texts:
            trimmed = [*(part.rstrip(left) for part in parts[:-1]), parts[-1]]
            firsts.append(trimmed[0])
            others += [part.lstrip(right) for part in trimmed[1:]]
        rest = iter(_each_once(others, self._encode_in_mid_text))
        joined = []
        for parts, first in zip(texts, self.encode(firsts), strict=True):
            later = [ids for _ in parts[1:] for ids in (between, next(rest))]
            joined.append(np.concatenate([first, *later]) if later else first)
        return joined

    def spans(self, texts: Sequence[str]) -> list[NDArray[np.int64]]:
        """For each text, the first character of each token and the one after its last."""
        return list(self._engine.reference.spans(as_texts(texts)))

    def labels(self, before: Ids, ids: Ids, limit: int) -> tuple[Ids, bool]:
        """The ids, cut to leave room for one EOS, and whether any were cut."""
        room = limit - len(before) - 1
        return np.concatenate([before, ids[:room], self._eos]), len(ids) > room

    def _added_token(self, number: int) -> dict[str, Any]:
        added = self._engine.definition.spec["added_tokens"]
        return next(token for token in added if token["id"] == number)  # type: ignore[no-any-return]

    @cached_property
    def _encode_in_mid_text(self) -> Callable[[Texts], Encoded]:
        """Llama's design puts a word mark before the first stretch of a text, and no other."""
        definition = self._engine.definition
        splitter = _with_no_first_mark(definition.spec["pre_tokenizer"])
        if splitter == definition.spec["pre_tokenizer"]:
            return self._encode
        spec = {**definition.spec, "pre_tokenizer": splitter}
        return Reference(replace(definition, spec=spec)).encode


def ids_of(*ids: int) -> Ids:
    return np.array(ids, np.uint32)


def _each_once(texts: Sequence[str], encode: Callable[[Texts], Encoded]) -> list[Ids]:
    """A turn comes again in every later example of its dialogue, so this saves most of the work."""
    distinct = list(dict.fromkeys(texts))
    if not distinct:
        return []
    encoded = encode(as_texts(distinct))
    ends = encoded.offsets.tolist()
    ids = {text: encoded.ids[ends[n] : ends[n + 1]] for n, text in enumerate(distinct)}
    return [ids[text] for text in texts]


def _with_no_first_mark(splitter: dict[str, Any] | None) -> dict[str, Any] | None:
    if splitter and "pretokenizers" in splitter:
        inner = [_with_no_first_mark(one) for one in splitter["pretokenizers"]]
        return {**splitter, "pretokenizers": inner}
    if splitter and splitter.get("prepend_scheme") == "first":
        return {**splitter, "prepend_scheme": "never"}
    return splitter
