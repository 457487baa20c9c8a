"""What each id of a tokenizer stands for, as bytes and as something to read."""

import re
from collections.abc import Callable

import orjson

from tokenmill.engines.definition import Json, byte_alphabet, parts

_BYTE = re.compile("<0x([0-9A-Fa-f]{2})>")
_BYTE_OF = {character: byte for byte, character in byte_alphabet().items()}


class Pieces:
    """It keeps no list of its own, but asks `piece` for what is not an added token."""

    def __init__(
        self, spec: Json, added: dict[int, str], piece: Callable[[int], str | None]
    ) -> None:
        self.added, self._piece = added, piece
        stages = (*parts(spec["pre_tokenizer"]), *parts(spec["normalizer"]))
        self.byte_level = any(stage["type"] == "ByteLevel" for stage in stages)
        self._byte_fallback = bool(spec["model"].get("byte_fallback"))

    def spelling(self, number: int) -> bytes:
        if number in self.added:
            return self.added[number].encode()
        piece = self._piece(number) or ""
        if self._byte_fallback and (byte := _BYTE.fullmatch(piece)):
            return bytes.fromhex(byte[1])
        if self.byte_level and _BYTE_OF.keys() >= set(piece):
            return bytes(_BYTE_OF[character] for character in piece)
        return piece.encode()

    def is_partial(self, number: int) -> bool:
        """Whether its bytes are not whole UTF-8 characters."""
        try:
            self.spelling(number).decode()
        except UnicodeDecodeError:
            return True
        return False

    def readable(self, number: int) -> str:
        known = number in self.added or self._piece(number) is not None
        return self.spelling(number).decode(errors="backslashreplace") if known else "(no token)"


class Vocabulary(Pieces):
    def __init__(self, definition: bytes) -> None:
        spec = orjson.loads(definition)
        listed = spec["model"]["vocab"]
        added = {token["id"]: token["content"] for token in spec["added_tokens"]}
        self.pieces: dict[int, str] = (
            {number: piece for piece, number in listed.items()}
            if isinstance(listed, dict)
            else {number: piece for number, (piece, _) in enumerate(listed)}
        ) | added
        super().__init__(spec, added, self.pieces.get)
