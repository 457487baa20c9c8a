"""Repairs a split pattern that ends a word at each combining mark, such as an Indic vowel sign."""

import json

from tokenizers import Tokenizer, models

from tokenmill.engines import patterns
from tokenmill.engines.definition import parts
from tokenmill.tokenizer.pipeline import Json, spec_of

_WORD_WITH_MARKS = "किताब"


def splits_marks(spec: Json) -> bool:
    """Return whether the pre-tokenizer cuts a word at its marks."""
    bare = spec_of(Tokenizer(models.BPE())) | {"pre_tokenizer": spec["pre_tokenizer"]}
    splitter = Tokenizer.from_str(json.dumps(bare)).pre_tokenizer
    return splitter is not None and len(splitter.pre_tokenize_str(_WORD_WITH_MARKS)) > 1


def repaired(spec: Json) -> Json:
    """Return the spec with marks kept in their words. It is unchanged if it cannot or need not be.

    Text in which no mark is next to a letter is split as before.
    """
    if not splits_marks(spec):
        return spec
    steps = [step for part in parts(spec["pre_tokenizer"]) for step in _repaired(part)]
    changed = spec | {"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}}
    return spec if splits_marks(changed) else changed


def _repaired(step: Json) -> list[Json]:
    if step["type"] == "Split" and "Regex" in step["pattern"]:
        return [step | {"pattern": {"Regex": patterns.with_marks(step["pattern"]["Regex"])}}]
    if step["type"] != "ByteLevel" or not step["use_regex"]:
        return [step]
    # ByteLevel's own pattern cannot be changed. After a Split, it would put a space before every
    # piece, so Metaspace puts the one before the text.
    space = {"type": "Metaspace", "replacement": " ", "prepend_scheme": "always", "split": False}
    pattern = {"Regex": patterns.GPT2_MARKS}
    return [
        *[space] * step["add_prefix_space"],
        {"type": "Split", "pattern": pattern, "behavior": "Isolated", "invert": False},
        step | {"use_regex": False, "add_prefix_space": False},
    ]
