"""Splits a new token into the pieces that the model's own tokenizer gives for it."""

import re

import orjson
from tokenizers import Tokenizer

from tokenmill.engines.definition import byte_alphabet, encode_only, parts
from tokenmill.models.tokenizer_files import LoadedTokenizer
from tokenmill.tokenizer.stored import DEFINITION

_BYTES = {character: byte for byte, character in byte_alphabet().items()}
_BYTE_TOKEN = re.compile("(<0x[0-9A-F]{2}>)")
_FILLER = "\U0010ffff"
"""A character that merges with nothing. It stands for the rest of a word."""


class OldPieces:
    """The old tokenizer, changed so that it adds no space, and no text gives a special token."""

    def __init__(self, old: LoadedTokenizer, rows: int) -> None:
        definition = encode_only((old.folder / DEFINITION).read_bytes())
        spec = definition.spec
        spec["added_tokens"] = [token for token in definition.matched if token["id"] < rows]
        steps = [step for step in parts(spec["normalizer"]) if step["type"] != "Prepend"]
        spec["normalizer"] = {"type": "Sequence", "normalizers": steps}
        for step in parts(spec["pre_tokenizer"]):
            if step["type"] == "ByteLevel":
                step["add_prefix_space"] = False
            elif step["type"] == "Metaspace":
                step["prepend_scheme"] = "never"
        self.unknown = definition.unknown
        self._old = old
        self._tokenizer = Tokenizer.from_str(orjson.dumps(spec).decode())
        # The library numbers added tokens itself, and some have been left out.
        self._added = {
            number: old.ids[token.content]
            for number, token in self._tokenizer.get_added_tokens_decoder().items()
        }

    def of_text(self, text: str) -> list[int]:
        """Return the old ids of an added token, which is plain text."""
        try:
            ids: list[int] = self._tokenizer.encode(text, add_special_tokens=False).ids
        except Exception:  # A model with no unknown token fails on new characters, with this type.
            return []
        return [self._added.get(number, number) for number in ids]

    def of_piece(self, piece: str) -> list[int]:
        """Return the old ids of a piece, which is written as the vocabulary writes it."""
        model = self._old.spec["model"]
        if self._old.byte_level:
            try:
                # The old pattern may split it, and then the model has only seen it split.
                return self.of_text(bytes(_BYTES[character] for character in piece).decode())
            except (UnicodeDecodeError, KeyError):
                return self._tokenize(piece)
        if model.get("byte_fallback"):
            return [
                number
                for part in filter(None, _BYTE_TOKEN.split(piece))
                for number in (
                    [self._old.ids[part]] if self._is_byte(part) else self._tokenize(part)
                )
            ]
        if model["type"] == "BPE":
            return self._in_word(
                piece, model["continuing_subword_prefix"], model["end_of_word_suffix"]
            )
        # WordPiece needs no more: the longest match at the start of "##ing" is itself a "##" piece.
        return self._tokenize(piece)

    def _is_byte(self, part: str) -> bool:
        return bool(_BYTE_TOKEN.fullmatch(part)) and part in self._old.ids

    def _in_word(self, piece: str, prefix: str | None, suffix: str | None) -> list[int]:
        """Split a piece of a BPE that marks the continuation or the end of a word."""
        before = _FILLER if prefix and piece.startswith(prefix) else ""
        after = _FILLER if suffix and not piece.endswith(suffix) else ""
        bare = piece.removeprefix(prefix or "").removesuffix(suffix or "")
        ids = self._tokenize(before + bare + after)
        return ids[len(self._tokenize(before)) : len(ids) - len(self._tokenize(after))]

    def _tokenize(self, piece: str) -> list[int]:
        try:
            return [token.id for token in self._tokenizer.model.tokenize(piece)]
        except Exception:  # As in `of_text`.
            return []
