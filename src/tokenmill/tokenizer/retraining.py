"""What a new vocabulary goes into: its kind's design, or the one that it is `like`."""

import json
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from tokenizers import AddedToken, Tokenizer

from tokenmill.recipe import TokenizerSettings
from tokenmill.recipe.special_tokens import ROLES
from tokenmill.store import Store
from tokenmill.tokenizer.designs import Json, framing_tokens, spec_of, special
from tokenmill.tokenizer.saving import CLASS_SETTINGS
from tokenmill.tokenizer.stored import StoredTokenizer


@dataclass(frozen=True)
class Template:
    design: Json
    specials: dict[str, AddedToken]
    """In the order of their ids, each with its own way of taking up the spaces round it."""
    config: dict[str, Any]

    @classmethod
    def chosen(
        cls, store: Store, wanted: TokenizerSettings, like: StoredTokenizer | None
    ) -> "Template":
        if like:
            return cls.of(store, like)
        design = import_module(wanted.family.module).design(wanted.options, wanted.specials.roles)
        return cls(spec_of(design), {}, CLASS_SETTINGS.get(wanted.trained_kind, {}))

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

    def drops_vowel_signs(self) -> bool:
        """Uncased BERT takes them for accents."""
        normalizer = Tokenizer.from_str(json.dumps(self.design)).normalizer
        return normalizer is not None and "\u0941" not in normalizer.normalize_str("\u0915\u0941")
