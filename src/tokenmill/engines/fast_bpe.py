"""Byte-level BPE with fastokens, for the tokenizers that it is known to reproduce."""

import json
import unicodedata

import fastokens
import numpy as np

from tokenmill.engines import patterns
from tokenmill.engines.definition import Definition, Json, byte_alphabet
from tokenmill.engines.encoded import Encoded, SubstringFinder, Texts, as_texts
from tokenmill.engines.reference import Reference

_KNOWN_DIFFERENCES = (
    "'\u017f".encode(),  # The reference matches the contraction 's with this long s too.
    "\u180e".encode(),  # White space to the regex library that fastokens uses for some patterns.
)


def why_unsupported(definition: Definition) -> str | None:
    """Return why this engine cannot be used for the tokenizer, or None if it can."""
    model, normalizer = definition.spec["model"], definition.spec["normalizer"]
    pre_tokenizer = definition.spec["pre_tokenizer"] or {}
    *before, last = pre_tokenizer.get("pretokenizers") or [pre_tokenizer]
    if model["type"] != "BPE" or last.get("type") != "ByteLevel":
        return f"that engine is not for this kind of {model['type']} tokenizer"
    if model.get("continuing_subword_prefix") or model.get("end_of_word_suffix"):
        return "its pieces carry a prefix or a suffix"
    if not _is_known_split(before, last):
        return "fastokens is not known to reproduce its pre-tokenizer"
    if normalizer not in (None, {"type": "NFC"}, {"type": "Sequence", "normalizers": []}):
        return "fastokens is not known to reproduce its normalizer"
    return None


def _is_known_split(before: list[Json], last: Json) -> bool:
    digits = {"type": "Digits", "individual_digits": True}
    if last.get("use_regex", True):
        return not before or (before == [digits] and not last["add_prefix_space"])
    known = [[digits, _split(patterns.GPT2_MARKS)], *([_split(p)] for p in patterns.KNOWN)]
    return before in known and not last["add_prefix_space"]


def _split(pattern: str) -> Json:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


class FastBpe:
    """Runs only the model in fastokens. Documents that need more go to the reference."""

    name = "fastokens"

    def __init__(self, definition: Definition, reference: Reference) -> None:
        spec = definition.spec
        self._reference = reference
        self._normalizes = spec["normalizer"] == {"type": "NFC"}
        bare: Json = {**spec, "added_tokens": [], "normalizer": None, "decoder": None}
        self._tokenizer = fastokens.Tokenizer.from_json_str(json.dumps(bare))
        vocabulary = spec["model"]["vocab"]
        missing = [bytes([b]) for b, piece in byte_alphabet().items() if piece not in vocabulary]
        added = [token["content"] for token in definition.matched]
        added += [reference.normalize(token) for token in added]
        self._needs_reference = SubstringFinder(
            [*_KNOWN_DIFFERENCES, *missing, *(t.encode() for t in added)]
        )

    def encode(self, texts: Texts) -> Encoded:
        strings, needs_reference = texts.to_pylist(), self._needs_reference.found_in(texts)
        if self._normalizes:
            strings = [self._normalized(text) for text in strings]
            needs_reference |= self._needs_reference.found_in(as_texts(strings))
        for index in np.flatnonzero(needs_reference):
            strings[index] = ""
        ids, offsets = self._tokenizer.encode_batch_flat(strings, add_special_tokens=False)
        fast = Encoded(np.frombuffer(ids, np.uint32), np.frombuffer(offsets, np.int64))
        if not needs_reference.any():
            return fast
        return fast.with_replaced(
            needs_reference, self._reference.encode(texts.filter(needs_reference))
        )

    def _normalized(self, text: str) -> str:
        """Apply NFC with the reference's Unicode tables, unless Python's newer ones find it NFC."""
        return text if unicodedata.is_normalized("NFC", text) else self._reference.normalize(text)
