"""What each id of a tokenizer stands for, as bytes and as something to read."""

import re

import orjson

from tokenmill.engines.byte_level import byte_alphabet
from tokenmill.engines.definition import parts

_BYTE = re.compile("<0x([0-9A-Fa-f]{2})>")
_BYTE_OF = {character: byte for byte, character in byte_alphabet().items()}


class Vocabulary:
    def __init__(self, definition: bytes) -> None:
        spec = orjson.loads(definition)
        model, listed = spec["model"], spec["model"]["vocab"]
        self.added: dict[int, str] = {t["id"]: t["content"] for t in spec["added_tokens"]}
        self.pieces: dict[int, str] = (
            {number: piece for piece, number in listed.items()}
            if isinstance(listed, dict)
            else {number: piece for number, (piece, _) in enumerate(listed)}
        )
        self.pieces.update(self.added)
        stages = (*parts(spec["pre_tokenizer"]), *parts(spec["normalizer"]))
        self.byte_level = any(stage["type"] == "ByteLevel" for stage in stages)
        self._byte_fallback = bool(model.get("byte_fallback"))

    def spelling(self, number: int) -> bytes:
        piece = self.pieces[number]
        if number in self.added:
            return piece.encode()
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
        known = number in self.pieces
        return self.spelling(number).decode(errors="backslashreplace") if known else "(no token)"
