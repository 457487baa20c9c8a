"""The kinds of tokenizer that can be trained. A new one is one file, and one line in FAMILIES."""

from collections.abc import Mapping
from typing import NamedTuple

from tokenmill.recipe.special_tokens import END_OF_TEXT


class Family(NamedTuple):
    module: str
    """Has `design(options, roles)` and `learn(lesson)`. It is named, as only workers need it."""
    model: str
    """The model's type in tokenizer.json."""
    options: Mapping[str, object]
    """Those that apply, with their defaults."""
    specials: Mapping[str, str]
    """By role, in the order of their ids."""
    fewest_pieces: int
    """Beside the special tokens."""
    nests: bool = False
    """Whether `learn` can cut a smaller vocabulary from a larger one."""


_TEXT = {"lowercase": False, "normalize": "none", "strip_accents": False, "split_digits": False}
_LIMITS = {"min_frequency": 1, "max_token_length": None}

FAMILIES = {
    "bpe": Family(
        "tokenmill.tokenizer.bpe",
        "BPE",
        {"pattern": "o200k", **_TEXT, **_LIMITS},
        {"bos_token": END_OF_TEXT, "eos_token": END_OF_TEXT},
        fewest_pieces=256,
        nests=True,
    ),
    "unigram": Family(
        "tokenmill.tokenizer.unigram",
        "Unigram",
        {**_TEXT, "max_token_length": 16},
        {
            "unk_token": "<unk>",
            "bos_token": "<s>",
            "eos_token": "</s>",
            "pad_token": "<pad>",
            "mask_token": "<mask>",
        },
        fewest_pieces=258,
    ),
    "wordpiece": Family(
        "tokenmill.tokenizer.wordpiece",
        "WordPiece",
        {**_TEXT, **_LIMITS},
        {f"{name}_token": f"[{name.upper()}]" for name in ("pad", "unk", "cls", "sep", "mask")},
        fewest_pieces=2,
        nests=True,
    ),
    "word": Family(
        "tokenmill.tokenizer.word",
        "WordLevel",
        {"lowercase": True, **_LIMITS},
        {f"{name}_token": f"<{name}>" for name in ("unk", "pad", "eos")},
        fewest_pieces=1,
    ),
}

OPTIONS = tuple(dict.fromkeys(name for family in FAMILIES.values() for name in family.options))
LIKE_OPTIONS = tuple(_LIMITS)
LOAD_OPTIONS = ("kind", "lowercase", "pattern")
"""What a bare vocabulary file does not say about itself."""


def kind_of(model: str) -> str:
    return next(kind for kind, family in FAMILIES.items() if family.model == model)
