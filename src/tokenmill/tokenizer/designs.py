"""A design is a tokenizer but for its vocabulary. These are the parts that families share."""

import json
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

from tokenizers import AddedToken, Tokenizer, models, normalizers, processors

from tokenmill.engines.definition import parts

Json = dict[str, Any]
Options = Mapping[str, Any]
Roles = Mapping[str, str]

BYTE_PIECES = tuple(f"<0x{byte:02X}>" for byte in range(256))
"""What byte fallback spells a character with, if it has no piece."""


def spec_of(tokenizer: Tokenizer) -> Json:
    spec: Json = json.loads(tokenizer.to_str())
    return spec


def is_byte_level(spec: Json) -> bool:
    return any(part["type"] == "ByteLevel" for part in parts(spec["pre_tokenizer"]))


def normalizer(options: Options, *more: normalizers.Normalizer) -> Any:
    """For the options `strip_accents`, `normalize` and `lowercase`. None if there is no need."""
    steps: list[normalizers.Normalizer] = []
    if options.get("strip_accents"):
        steps += [normalizers.NFD(), normalizers.StripAccents()]
    if options["normalize"] != "none":
        steps.append(getattr(normalizers, options["normalize"].upper())())
    elif steps:  # NFD also took Korean syllables apart.
        steps.append(normalizers.NFC())
    if options.get("lowercase"):
        steps.append(normalizers.Lowercase())
    steps += more
    return normalizers.Sequence(steps) if len(steps) > 1 else next(iter(steps), None)


def framed(first: str | None, last: str | None, *, segments: bool = False) -> Any:
    """A post-processor that puts these round a text. `assemble` gives them their ids."""
    names = {name: token for name, token in (("first", first), ("last", last)) if token}
    opening, closing = ["first"] * bool(first), ["last"] * bool(last)
    second = [f"{piece}:{int(segments)}" for piece in ("$B", *(closing or opening))]
    return processors.TemplateProcessing(
        single=[*opening, "$A", *closing],
        pair=[*opening, "$A", *closing, *(second if closing else second[::-1])],
        special_tokens=[{"id": n, "ids": [0], "tokens": [token]} for n, token in names.items()],
    )


def special(token: str) -> AddedToken:
    return AddedToken(token, special=True, normalized=False)


def assemble(design: Json, model: Json, added: Sequence[AddedToken]) -> Tokenizer:
    """The design with this vocabulary. `model` holds the fields of the model that change."""
    spec = {**design, "model": design["model"] | model, "added_tokens": []}
    tokenizer = Tokenizer.from_str(json.dumps(spec))
    tokenizer.add_tokens(list(added))
    if framing_tokens(design):
        frame = deepcopy(design["post_processor"])
        for part in parts(frame):
            for entry in part.get("special_tokens", {}).values():
                entry["ids"] = [tokenizer.token_to_id(token) for token in entry["tokens"]]
            for name in {"cls", "sep"} & set(part):
                part[name][1] = tokenizer.token_to_id(part[name][0])
        holder = spec_of(Tokenizer(models.BPE())) | {"post_processor": frame}
        tokenizer.post_processor = Tokenizer.from_str(json.dumps(holder)).post_processor
    return tokenizer


def framing_tokens(spec: Json) -> list[str]:
    """Those that its post-processor adds."""
    tokens = []
    for part in parts(spec["post_processor"]):
        tokens += [t for entry in part.get("special_tokens", {}).values() for t in entry["tokens"]]
        tokens += [part[name][0] for name in ("cls", "sep") if name in part]
    return tokens
