"""A tokenizer's pipeline: everything in tokenizer.json except the vocabulary.

A `spec` is a parsed tokenizer.json.
"""

import json
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from tokenizers import AddedToken, Tokenizer, models, normalizers, processors

from tokenmill.engines.definition import parts
from tokenmill.recipe import TokenizerSettings
from tokenmill.recipe.kinds import Options, get_kind
from tokenmill.recipe.special_tokens import ROLES
from tokenmill.store import Store
from tokenmill.tokenizer.pretrained import kind_config
from tokenmill.tokenizer.stored import StoredTokenizer

Json = dict[str, Any]

BYTE_PIECES = tuple(f"<0x{byte:02X}>" for byte in range(256))
"""The pieces with which byte fallback encodes a character that has no piece of its own."""


def spec_of(tokenizer: Tokenizer) -> Json:
    """Return the tokenizer's tokenizer.json, parsed."""
    spec: Json = json.loads(tokenizer.to_str())
    return spec


def is_byte_level(spec: Json) -> bool:
    """Return whether the pre-tokenizer maps text to bytes."""
    return any(part["type"] == "ByteLevel" for part in parts(spec["pre_tokenizer"]))


def normalizer(options: Options, *more: normalizers.Normalizer) -> Any:
    """Return the normalizer for `strip_accents`, `normalize` and `lowercase`, or None."""
    steps: list[normalizers.Normalizer] = []
    if options.get("strip_accents"):
        steps += [normalizers.NFD(), normalizers.StripAccents()]
    if options.get("normalize", "none") != "none":
        steps.append(getattr(normalizers, options["normalize"].upper())())
    elif steps:  # NFD also took Korean syllables apart.
        steps.append(normalizers.NFC())
    if options.get("lowercase"):
        steps.append(normalizers.Lowercase())
    steps += more
    return normalizers.Sequence(steps) if len(steps) > 1 else next(iter(steps), None)


def post_processor(first: str | None, last: str | None, *, segments: bool = False) -> Any:
    """Return a post-processor that puts these tokens around a text. `assemble` sets their ids."""
    names = {name: token for name, token in (("first", first), ("last", last)) if token}
    opening, closing = ["first"] * bool(first), ["last"] * bool(last)
    second = [f"{piece}:{int(segments)}" for piece in ("$B", *(closing or opening))]
    return processors.TemplateProcessing(
        single=[*opening, "$A", *closing],
        pair=[*opening, "$A", *closing, *(second if closing else second[::-1])],
        special_tokens=[{"id": n, "ids": [0], "tokens": [token]} for n, token in names.items()],
    )


def special(token: str) -> AddedToken:
    """Return the token as a special token that is not normalized."""
    return AddedToken(token, special=True, normalized=False)


def assemble(template: Json, model: Json, added: Sequence[AddedToken]) -> Tokenizer:
    """Return a tokenizer with this pipeline, these fields of the model and these added tokens."""
    spec = {**template, "model": template["model"] | model, "added_tokens": []}
    tokenizer = Tokenizer.from_str(json.dumps(spec))
    tokenizer.add_tokens(list(added))
    if post_processor_tokens(template):
        processor = deepcopy(template["post_processor"])
        for part in parts(processor):
            for entry in part.get("special_tokens", {}).values():
                entry["ids"] = [tokenizer.token_to_id(token) for token in entry["tokens"]]
            for name in {"cls", "sep"} & set(part):
                part[name][1] = tokenizer.token_to_id(part[name][0])
        wrapper = spec_of(Tokenizer(models.BPE())) | {"post_processor": processor}
        tokenizer.post_processor = Tokenizer.from_str(json.dumps(wrapper)).post_processor
    return tokenizer


def post_processor_tokens(spec: Json) -> list[str]:
    """Return the tokens that the post-processor adds."""
    tokens = []
    for part in parts(spec["post_processor"]):
        tokens += [t for entry in part.get("special_tokens", {}).values() for t in entry["tokens"]]
        tokens += [part[name][0] for name in ("cls", "sep") if name in part]
    return tokens


@dataclass(frozen=True)
class Template:
    """What a new vocabulary is put into: its kind's pipeline, or that of the `like` tokenizer."""

    spec: Json
    specials: dict[str, AddedToken]
    """In the order of their ids, each with its own `lstrip` and `rstrip` settings."""
    config: dict[str, Any]

    @classmethod
    def for_settings(
        cls, store: Store, settings: TokenizerSettings, like: StoredTokenizer | None
    ) -> "Template":
        if like:
            return cls.of(store, like)
        kind = settings.trained_kind
        tokenizer = get_kind(kind).build(settings.options, settings.specials.roles)
        return cls(spec_of(tokenizer), {}, kind_config(kind, tokenizer))

    @classmethod
    def of(cls, store: Store, tokenizer: StoredTokenizer) -> "Template":
        loaded = Tokenizer.from_str(store.read(tokenizer.definition).decode())
        spec = spec_of(loaded)
        model = spec["model"]
        unknown = model.get("unk_token")
        if model.get("unk_id") is not None:
            unknown = model["vocab"][model["unk_id"]][0]
        needed = [*tokenizer.roles.values(), *post_processor_tokens(spec), *filter(None, [unknown])]
        added = sorted(loaded.get_added_tokens_decoder().items())
        specials = {t.content: t for _, t in added if t.special or t.content in needed}
        specials |= {token: special(token) for token in needed if token not in specials}
        config = json.loads(store.read(tokenizer.config))
        return cls(spec, specials, {k: v for k, v in config.items() if k not in ROLES})
