"""The components around a vocabulary: normalizer, pre-tokenizer, post-processor and decoder.

Kinds, importers and `extend` build tokenizers from these. A `spec` is a parsed tokenizer.json.
"""

import json
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from tokenizers import AddedToken, Tokenizer, models, normalizers, processors

from tokenmill.core.errors import InputError
from tokenmill.engines import patterns
from tokenmill.engines.definition import Json, byte_alphabet, parts
from tokenmill.recipe import TokenizerSettings
from tokenmill.recipe.kinds import Options, get_kind
from tokenmill.recipe.tokenizer import ROLES
from tokenmill.store import Store
from tokenmill.tokenizer.load.pretrained import kind_config
from tokenmill.tokenizer.stored import (
    StoredTokenizer,
)

BYTE_PIECES = tuple(f"<0x{byte:02X}>" for byte in range(256))
"""The pieces with which byte fallback encodes a character that has no piece of its own."""

_WORD_WITH_MARKS = "किताब"
_BYTES = {ord(character): byte for byte, character in byte_alphabet().items()}


def spec_of(tokenizer: Tokenizer) -> Json:
    """Return the tokenizer's tokenizer.json, parsed."""
    spec: Json = json.loads(tokenizer.to_str())
    return spec


def is_byte_level(spec: Json) -> bool:
    """Return whether the pre-tokenizer maps text to bytes."""
    return any(part["type"] == "ByteLevel" for part in parts(spec["pre_tokenizer"]))


def piece_bytes(piece: str) -> bytes:
    """Return the bytes of a byte-level piece. Raises UnicodeError if it is not one."""
    return piece.translate(_BYTES).encode("latin-1")


def from_components(**components: object) -> Tokenizer:
    """Return a tokenizer that has only these fields of a tokenizer.json, such as `decoder`."""
    return Tokenizer.from_str(json.dumps(spec_of(Tokenizer(models.BPE())) | components))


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
    opening, closing = ["first"] if first else [], ["last"] if last else []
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
    """Return a tokenizer with the template's components, this model and these added tokens."""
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
        tokenizer.post_processor = from_components(post_processor=processor).post_processor
    return tokenizer


def post_processor_tokens(spec: Json) -> list[str]:
    """Return the tokens that the post-processor adds."""
    tokens = []
    for part in parts(spec["post_processor"]):
        tokens += [t for entry in part.get("special_tokens", {}).values() for t in entry["tokens"]]
        tokens += [part[name][0] for name in ("cls", "sep") if name in part]
    return tokens


@dataclass(frozen=True)
class TokenizerTemplate:
    """All of a tokenizer but its vocabulary. It comes from the kind, or from `like`."""

    spec: Json
    specials: dict[str, AddedToken]
    """The special tokens in the order of their ids, with their `lstrip` and `rstrip` settings."""
    config: dict[str, Any]

    @classmethod
    def for_settings(
        cls, store: Store, settings: TokenizerSettings, like: StoredTokenizer | None
    ) -> "TokenizerTemplate":
        if like:
            return cls.of(store, like)
        kind = settings.trained_kind
        tokenizer = get_kind(kind).build(settings.options, settings.specials.roles)
        return cls(spec_of(tokenizer), {}, kind_config(kind, tokenizer))

    @classmethod
    def of(cls, store: Store, tokenizer: StoredTokenizer) -> "TokenizerTemplate":
        spec = json.loads(store.read(tokenizer.definition))
        model = spec["model"]
        unknown = model.get("unk_token")
        # The library takes seconds and hundreds of megabytes to load a large vocabulary.
        if model.get("unk_id") is not None:
            unknown = model["vocab"][model["unk_id"]][0]
            model |= {"vocab": [[unknown, 0.0]], "unk_id": 0}
        else:
            model |= {name: type(model[name])() for name in ("vocab", "merges") if name in model}
        needed = [*tokenizer.roles.values(), *post_processor_tokens(spec), *filter(None, [unknown])]
        listed = sorted(spec["added_tokens"], key=lambda token: token["id"])
        added = [AddedToken(**{k: v for k, v in token.items() if k != "id"}) for token in listed]
        specials = {t.content: t for t in added if t.special or t.content in needed}
        specials |= {token: special(token) for token in needed if token not in specials}
        config = json.loads(store.read(tokenizer.config))
        return cls(spec, specials, {k: v for k, v in config.items() if k not in ROLES})


def splits_marks(spec: Json) -> bool:
    """Return whether the pre-tokenizer cuts a word at a combining mark, such as a vowel sign."""
    splitter = from_components(pre_tokenizer=spec["pre_tokenizer"]).pre_tokenizer
    return splitter is not None and len(splitter.pre_tokenize_str(_WORD_WITH_MARKS)) > 1


def repaired(spec: Json, pattern: str | None = None) -> Json:
    """Return the spec with a split pattern that keeps combining marks in their words.

    `pattern` names one that replaces the spec's own. Without it, text in which no mark is next to
    a letter is split as before, and the spec is the same if a repair is needless or impossible.
    """
    if pattern:
        if spec["model"]["type"] != "BPE" or not is_byte_level(spec):
            raise InputError("tokenizer.pattern: applies only to a byte-level BPE. Remove it.")
        built = get_kind("bpe").build({"pattern": pattern, "split_digits": False}, {})
        return spec | {"pre_tokenizer": spec_of(built)["pre_tokenizer"]}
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
        *([space] if step["add_prefix_space"] else []),
        {"type": "Split", "pattern": pattern, "behavior": "Isolated", "invert": False},
        step | {"use_regex": False, "add_prefix_space": False},
    ]
