"""Makes a byte-level tokenizer decode its added tokens as they are written.

A byte-level vocabulary writes each byte as a letter: `đ` is 0x11, and `é` is 0xE9. The decoder
reads a token as bytes if it has only such letters, even an added one, so `đi` gives `\\x11i`. Two
`Replace` steps cure that. One puts a mark before these tokens, and one removes it again.
"""

import json
import re
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

from tokenmill.core.errors import InputError
from tokenmill.engines.definition import ADDED_TOKEN_MARK, Json, byte_alphabet, parts
from tokenmill.store import Artifact, Store
from tokenmill.tokenizer.stored import DEFINITION

if TYPE_CHECKING:
    from tokenizers import Tokenizer

_BYTE_LETTERS = frozenset(byte_alphabet().values())


def misread_tokens(decoder: Json | None, tokens: Iterable[str]) -> list[str]:
    """Return the tokens that this decoder's ByteLevel step would read as other text."""
    has_bytes = any(step["type"] == "ByteLevel" for step in parts(decoder))
    return [token for token in tokens if has_bytes and _looks_like_bytes(token)]


def decode_as_text(tokenizer: "Tokenizer", tokens: Collection[str]) -> None:
    """Change the decoder, if it would misread any of these added tokens."""
    decoder = decoder_of(tokenizer)
    if misread := misread_tokens(decoder, tokens):
        choices = "|".join(re.sub(r"([\\^$.|?*+()\[\]{}])", r"\\\1", token) for token in misread)
        mark = _replace({"Regex": f"^(?=(?:{choices})$)"}, ADDED_TOKEN_MARK)
        unmark = _replace({"String": ADDED_TOKEN_MARK}, "")
        _set_decoder(tokenizer, [mark, *(s for s in parts(decoder) if s != unmark), unmark])


def forget_added_tokens(tokenizer: "Tokenizer") -> None:
    """Undo `decode_as_text`, for a new vocabulary in which the same strings may be bytes."""
    steps = list(parts(decoder_of(tokenizer)))
    if any(step.get("content") == ADDED_TOKEN_MARK for step in steps):
        _set_decoder(tokenizer, [s for s in steps[:-1] if s.get("content") != ADDED_TOKEN_MARK])


def refuse_byte_pieces(key: str, tokens: Iterable[str]) -> None:
    """Raise InputError for the first of these special tokens, which are also pieces for bytes."""
    for token in tokens:
        raise InputError(
            f'tokenizer.{key}: a byte-level vocabulary uses "{token}" as the name of other '
            "bytes, so the two would share an id. Write the token in another way, such as "
            f'"<|{token}|>".'
        )


def has_current_decoder(store: Store, artifact: Artifact, tokens: Iterable[str]) -> bool:
    """Return False for a cached tokenizer that was built with a decoder that misreads tokens."""
    suspects = [t for t in tokens if _looks_like_bytes(t) and t in artifact.statistics["added"]]
    if not suspects or artifact.notes.get("decodes_added_tokens"):
        return True
    decoder = json.loads(store.read(artifact.files[DEFINITION]))["decoder"]
    return not misread_tokens(decoder, suspects)


def decoder_of(tokenizer: "Tokenizer") -> Json | None:
    """Return the decoder as it is in tokenizer.json."""
    return dict(json.loads(tokenizer.decoder.__getstate__())) if tokenizer.decoder else None


def _looks_like_bytes(token: str) -> bool:
    return not token.isascii() and _BYTE_LETTERS.issuperset(token)


def _replace(pattern: Json, content: str) -> Json:
    return {"type": "Replace", "pattern": pattern, "content": content}


def _set_decoder(tokenizer: "Tokenizer", steps: list[Json]) -> None:
    from tokenizers import Tokenizer, models

    spec = json.loads(Tokenizer(models.BPE()).to_str())
    spec["decoder"] = {"type": "Sequence", "decoders": steps}
    tokenizer.decoder = Tokenizer.from_str(json.dumps(spec)).decoder
