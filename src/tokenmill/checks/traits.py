"""What a tokenizer.json shows without being run: its traits, and the text of each of its ids."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from tokenmill.core.user_cache import Entry, cached
from tokenmill.store import Store, StoredFile

_LANGUAGE_CODE = re.compile(r"[a-z]{2}_[A-Z]{2}|[a-z]{3}_[A-Z][a-z]{3}|__[a-z]{2,3}__")
"""mBART, NLLB and M2M put a language code before a text. By default it is that of English."""
_SAFE_STEPS = ("NFC", "NFD", "NFKC", "NFKD", "Lowercase", "Prepend", "Digits", "Metaspace", "Split")
_EMOJI_MARK = "ï¸ı"
"""U+FE0F, the variation selector of emoji, in a byte-level vocabulary."""
_BYTE = re.compile("<0x([0-9A-Fa-f]{2})>")


class Traits(NamedTuple):
    """What encoding needs to know of a tokenizer before any worker has loaded it."""

    model: str
    """The type of its model, such as `BPE`."""
    prefix: list[int]
    """The ids that its post-processor puts before a text: a BOS or CLS, or GLM's two tokens."""
    keeps_letters: bool
    """True if no text can lose a letter. False if that is not known."""
    llama_cpp: str | None
    """The result of `llama_cpp_name`."""
    fits_qwen35: bool
    """Whether Qwen3.5's pattern changes its ids only for words with combining marks."""


def traits_of(store: Store, definition: StoredFile) -> Traits:
    """Return the traits of a tokenizer.json. The store remembers them, since parsing is slow."""
    topic = ["traits", 3, definition.sha256]
    if memo := store.read_memo(topic):
        return Traits(*(memo[name] for name in Traits._fields))

    def compute() -> Entry:
        import orjson

        spec = orjson.loads(store.read(definition))
        found = _prefix(spec), _keeps_letters(spec), llama_cpp_name(spec), _fits_qwen35(spec)
        return Traits(spec["model"]["type"], *found)._asdict()

    store.write_memo(topic, memo := cached(topic, compute))  # A temporary store has no memo.
    return Traits(**memo)


def llama_cpp_name(spec: dict[str, Any]) -> str | None:
    """Return the name of llama.cpp's pre-tokenizer that splits exactly as a byte-level BPE does.

    It is empty if none does, or if the BPE has another normalizer than NFC. It is None for a
    tokenizer that is no byte-level BPE.
    """
    from tokenmill.engines import patterns
    from tokenmill.engines.definition import parts

    steps = list(parts(spec["pre_tokenizer"]))
    if spec["model"]["type"] != "BPE" or all(step["type"] != "ByteLevel" for step in steps):
        return None
    if any(step["type"] != "NFC" for step in parts(spec["normalizer"])):
        return ""
    names = {patterns.LLAMA3: "llama-bpe", patterns.QWEN2: "qwen2", patterns.QWEN35: "qwen35"}
    match steps:
        case [{"use_regex": True, "add_prefix_space": False}]:
            return "gpt-2"
        case [{"individual_digits": True}, {"use_regex": True, "add_prefix_space": False}]:
            return "smollm"
        case [
            {"pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False},
            {"use_regex": False, "add_prefix_space": False},
        ]:
            return names.get(pattern, "")
    return ""


def _fits_qwen35(spec: dict[str, Any]) -> bool:
    """That pattern is Qwen2's with marks taken for letters, and an emoji may end in a mark."""
    return llama_cpp_name(spec) == "qwen2" and not any(
        _EMOJI_MARK in token and token != _EMOJI_MARK for token in spec["model"]["vocab"]
    )


def _prefix(spec: dict[str, Any]) -> list[int]:
    from tokenmill.engines.definition import parts

    tokens: list[tuple[str, int]] = []
    for processor in parts(spec["post_processor"]):
        before = [processor["cls"]] if "cls" in processor else []
        for item in processor.get("single", ()):
            if "SpecialToken" not in item:
                break
            entry = processor["special_tokens"][item["SpecialToken"]["id"]]
            before += zip(entry["tokens"], entry["ids"], strict=True)
        tokens = before + tokens
    return [id_ for token, id_ in tokens if not _LANGUAGE_CODE.fullmatch(token)]


def _keeps_letters(spec: dict[str, Any]) -> bool:
    """Return whether its pipeline removes no letter, and its model has a piece for every byte."""
    from tokenmill.engines.definition import byte_alphabet, parts

    model, steps = spec["model"], [*parts(spec["normalizer"]), *parts(spec["pre_tokenizer"])]
    if steps and steps[-1]["type"] == "ByteLevel":
        steps, pieces = steps[:-1], list(byte_alphabet().values())
    elif model.get("byte_fallback"):
        pieces = [f"<0x{byte:02X}>" for byte in range(256)]
    else:
        return False
    return (
        model["type"] in ("BPE", "Unigram")
        and not (model.get("continuing_subword_prefix") or model.get("end_of_word_suffix"))
        and dict(model["vocab"]).keys() >= set(pieces)
        and all(step.get("behavior") != "Removed" for step in steps)
        and all(s["type"] in _SAFE_STEPS or s.get("pattern") == {"String": " "} for s in steps)
    )


class Pieces:
    """Gives the bytes and the text of an id, which it looks up in `added` or with `piece`."""

    def __init__(
        self, spec: dict[str, Any], added: dict[int, str], piece: Callable[[int], str | None]
    ) -> None:
        from tokenmill.engines.definition import byte_alphabet, parts

        self.added, self._piece = added, piece
        self._to_latin1 = dict.fromkeys(range(256), 0xFFFF)  # It cannot encode that character.
        self._to_latin1 |= {ord(character): byte for byte, character in byte_alphabet().items()}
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
        try:
            if self.byte_level:
                return piece.translate(self._to_latin1).encode("latin-1")
        except UnicodeEncodeError:  # It has a character that stands for no byte.
            pass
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


class AllPieces(Pieces):
    """All the pieces of a tokenizer.json."""

    def __init__(self, definition: bytes) -> None:
        import orjson

        spec = orjson.loads(definition)
        listed = spec["model"]["vocab"]
        added = {token["id"]: token["content"] for token in spec["added_tokens"]}
        self.pieces: dict[int, str] = (
            {id_: piece for piece, id_ in listed.items()}
            if isinstance(listed, dict)
            else {id_: piece for id_, (piece, _) in enumerate(listed)}
        ) | added
        super().__init__(spec, added, self.pieces.get)
