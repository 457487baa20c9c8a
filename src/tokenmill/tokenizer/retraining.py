"""`like`: another tokenizer's design and special tokens, for a new vocabulary."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from tokenizers import AddedToken, Tokenizer

from tokenmill.store import Store
from tokenmill.tokenizer.designs import Json, framing_tokens, spec_of, special
from tokenmill.tokenizer.specials import ROLES
from tokenmill.tokenizer.stored import StoredTokenizer

_INDIC_OR_THAI = re.compile("[\u0900-\u0eff]")


@dataclass(frozen=True)
class Template:
    design: Json
    specials: dict[str, AddedToken]
    """In the order of their ids, each with its own way of taking up the spaces round it."""
    config: dict[str, Any]

    @classmethod
    def of(cls, store: Store, tokenizer: StoredTokenizer) -> "Template":
        loaded = Tokenizer.from_str(store.read(tokenizer.definition).decode())
        design = spec_of(loaded)
        model = design["model"]
        unknown = model.get("unk_token")
        if model.get("unk_id") is not None:
            unknown = model["vocab"][model["unk_id"]][0]
        needed = [*tokenizer.roles.values(), *framing_tokens(design), *filter(None, [unknown])]
        added = sorted(loaded.get_added_tokens_decoder().items())
        specials = {t.content: t for _, t in added if t.special or t.content in needed}
        specials |= {token: special(token) for token in needed if token not in specials}
        config = json.loads(store.read(tokenizer.config))
        return cls(design, specials, {k: v for k, v in config.items() if k not in ROLES})

    def drops_vowel_signs(self, batches: Iterable[list[str]]) -> bool:
        """Whether it does so in this text. Uncased BERT takes them for accents."""
        normalizer = Tokenizer.from_str(json.dumps(self.design)).normalizer
        if normalizer is None or "\u0941" in normalizer.normalize_str("\u0915\u0941"):
            return False
        return any(_INDIC_OR_THAI.search(text) for texts in batches for text in texts)
