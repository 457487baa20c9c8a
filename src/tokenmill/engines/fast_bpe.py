"""Byte-level BPE on fastokens, for the designs that it is known to reproduce."""

import json
import unicodedata

import fastokens
import numpy as np

from tokenmill.engines import patterns
from tokenmill.engines.byte_level import byte_alphabet
from tokenmill.engines.definition import Definition, Json
from tokenmill.engines.encoded import Encoded, Texts, as_texts
from tokenmill.engines.reference import Reference
from tokenmill.engines.spelling import Spotter

_KNOWN_DIFFERENCES = (
    "'\u017f".encode(),  # To the reference, this long s makes the contraction 's in another case.
    "\u180e".encode(),  # White space to the regex library that fastokens uses for some patterns.
)


def objection(definition: Definition) -> str | None:
    """Why this engine cannot be trusted with the tokenizer, if it cannot."""
    model, normalizer = definition.spec["model"], definition.spec["normalizer"]
    splitter = definition.spec["pre_tokenizer"] or {}
    *before, last = splitter.get("pretokenizers") or [splitter]
    if model["type"] != "BPE" or last.get("type") != "ByteLevel":
        return f"no fast engine is exact for this kind of {model['type']} tokenizer"
    if model.get("continuing_subword_prefix") or model.get("end_of_word_suffix"):
        return "its pieces carry a prefix or a suffix"
    if not _is_known_split(before, last):
        return "fastokens is not known to reproduce its pre-tokenizer"
    if normalizer not in (None, {"type": "NFC"}, {"type": "Sequence", "normalizers": []}):
        return "fastokens is not known to reproduce its normaliser"
    return None


def _is_known_split(before: list[Json], last: Json) -> bool:
    if last.get("use_regex", True):
        digits = [{"type": "Digits", "individual_digits": True}]
        return not before or (before == digits and not last["add_prefix_space"])
    splits = (
        [{"type": "Split", "pattern": {"Regex": known}, "behavior": "Isolated", "invert": False}]
        for known in patterns.KNOWN
    )
    return before in splits and not last["add_prefix_space"]


class FastBpe:
    """fastokens gets the bare model. A document that needs anything more goes to the reference."""

    name = "fastokens"

    def __init__(self, definition: Definition, reference: Reference) -> None:
        spec = definition.spec
        self._reference = reference
        self._normalizes = spec["normalizer"] == {"type": "NFC"}
        bare: Json = {**spec, "added_tokens": [], "normalizer": None, "decoder": None}
        self._tokenizer = fastokens.Tokenizer.from_json_str(json.dumps(bare))
        vocabulary = spec["model"]["vocab"]
        lacking = [bytes([b]) for b, piece in byte_alphabet().items() if piece not in vocabulary]
        added = [token["content"] for token in definition.matched]
        added += [reference.normalize(token) for token in added]
        self._hard = Spotter([*_KNOWN_DIFFERENCES, *lacking, *(t.encode() for t in added)])

    def encode(self, texts: Texts) -> Encoded:
        strings, hard = texts.to_pylist(), self._hard.found_in(texts)
        if self._normalizes:
            strings = [self._normalized(text) for text in strings]
            hard |= self._hard.found_in(as_texts(strings))
        for index in np.flatnonzero(hard):
            strings[index] = ""
        ids, offsets = self._tokenizer.encode_batch_flat(strings, add_special_tokens=False)
        fast = Encoded(np.frombuffer(ids, np.uint32), np.frombuffer(offsets, np.int64))
        if not hard.any():
            return fast
        return fast.with_replaced(hard, self._reference.encode(texts.filter(hard)))

    def _normalized(self, text: str) -> str:
        """The reference's Unicode tables decide. Text that is NFC in later ones is in its too."""
        return text if unicodedata.is_normalized("NFC", text) else self._reference.normalize(text)
