"""What each id of a tokenizer stands for, as bytes and as readable text."""

import re
from collections.abc import Callable

import orjson

from tokenmill.engines.definition import Json, byte_alphabet, parts

_BYTE = re.compile("<0x([0-9A-Fa-f]{2})>")
_BYTE_OF = {character: byte for byte, character in byte_alphabet().items()}


class Pieces:
    """Looks up an id in `added`, and otherwise with `piece`. It keeps no table of its own."""

    def __init__(
        self, spec: Json, added: dict[int, str], piece: Callable[[int], str | None]
    ) -> None:
        self.added, self._piece = added, piece
        stages = (*parts(spec["pre_tokenizer"]), *parts(spec["normalizer"]))
        self.byte_level = any(stage["type"] == "ByteLevel" for stage in stages)
        self._byte_fallback = bool(spec["model"].get("byte_fallback"))

    def token_bytes(self, id_: int) -> bytes:
        """Return the bytes that a token stands for."""
        if id_ in self.added:
            return self.added[id_].encode()
        piece = self._piece(id_) or ""
        if self._byte_fallback and (byte := _BYTE.fullmatch(piece)):
            return bytes.fromhex(byte[1])
        if self.byte_level and _BYTE_OF.keys() >= set(piece):
            return bytes(_BYTE_OF[character] for character in piece)
        return piece.encode()

    def is_partial(self, id_: int) -> bool:
        """Return whether a token's bytes are not valid UTF-8 on their own."""
        try:
            self.token_bytes(id_).decode()
        except UnicodeDecodeError:
            return True
        return False

    def readable(self, id_: int) -> str:
        """Return a token's text, with invalid bytes escaped."""
        known = id_ in self.added or self._piece(id_) is not None
        return self.token_bytes(id_).decode(errors="backslashreplace") if known else "(no token)"


class Vocabulary(Pieces):
    """All the pieces of a tokenizer.json."""

    def __init__(self, definition: bytes) -> None:
        spec = orjson.loads(definition)
        listed = spec["model"]["vocab"]
        added = {token["id"]: token["content"] for token in spec["added_tokens"]}
        self.pieces: dict[int, str] = (
            {id_: piece for piece, id_ in listed.items()}
            if isinstance(listed, dict)
            else {id_: piece for id_, (piece, _) in enumerate(listed)}
        ) | added
        super().__init__(spec, added, self.pieces.get)
