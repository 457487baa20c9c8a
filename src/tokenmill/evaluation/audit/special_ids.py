"""The check `special_ids`: every file gives a special token the id that the vocabulary gives it."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from tokenmill.engines.definition import Json, parts
from tokenmill.evaluation.audit.files import Entries, Files
from tokenmill.evaluation.audit.result import Finding
from tokenmill.recipe.special_tokens import ROLES
from tokenmill.tokenizer.stored import (
    ADDED_TOKENS,
    CONFIG,
    DEFINITION,
    GENERATION_CONFIG,
    MODEL_CONFIG,
    SPECIAL_TOKENS_MAP,
)

_MALFORMED = (AttributeError, LookupError, TypeError, ValueError)
"""What a file of the wrong shape raises. Loading reports such a file."""


def check_special_ids(
    files: Files, ids: Mapping[str, int], default_roles: Mapping[str, str]
) -> Iterator[Finding]:
    """`default_roles` are the special tokens that its class has where the configs name none."""
    for place, stated in _stated_ids(files).items():
        wrong = [
            f"{token!r} is {number} there, and {ids.get(token, 'absent')} in the vocabulary"
            for token, number in dict.fromkeys(stated)
            if ids.get(token) != number
        ]
        if wrong:
            yield _finding(
                f"The ids in {place} are not those of the vocabulary, so a model gets, or "
                "expects, the wrong token. Write the vocabulary's ids there.",
                wrong,
            )
    if undefined := undefined_in_template(files):
        yield _finding(
            "The post-processor's template uses a token that it gives no id, so adding special "
            "tokens fails. List that token in its special_tokens.",
            undefined,
        )
    named = {name: _roles(files.configs[name]) for name in (SPECIAL_TOKENS_MAP, CONFIG)}
    yield from _check_names(files, ids, named)
    roles = {**default_roles, **named[SPECIAL_TOKENS_MAP], **named[CONFIG]}
    yield from _check_model_configs(files, ids, {r: t for r, t in roles.items() if t in ids})


def undefined_in_template(files: Files) -> list[str]:
    """Return the names that the post-processor's templates use, and that it does not define."""
    found: list[str] = []
    with suppress(*_MALFORMED):
        for part in parts(files.spec["post_processor"]):
            pieces = (*part.get("single", ()), *part.get("pair", ()))
            names = (piece["SpecialToken"]["id"] for piece in pieces if "SpecialToken" in piece)
            found += (name for name in names if name not in part["special_tokens"])
    return list(dict.fromkeys(found))


def _stated_ids(files: Files) -> dict[str, Entries]:
    """Return the tokens and ids that each place lists."""
    found = {f"added_tokens of {DEFINITION}": files.added}
    with suppress(*_MALFORMED):
        stated = found[f"the post-processor of {DEFINITION}"] = []
        for part in parts(files.spec["post_processor"]):
            stated += [(part[name][0], part[name][1]) for name in ("cls", "sep") if name in part]
            for entry in part.get("special_tokens", {}).values():
                stated += zip(entry["tokens"], entry["ids"], strict=False)
    with suppress(*_MALFORMED):
        padding = files.spec["padding"]
        found[f"padding of {DEFINITION}"] = [(padding["pad_token"], padding["pad_id"])]
    with suppress(*_MALFORMED):
        listed = files.configs[CONFIG]["added_tokens_decoder"].items()
        found[f"added_tokens_decoder of {CONFIG}"] = [(t["content"], int(n)) for n, t in listed]
    with suppress(*_MALFORMED):
        found[ADDED_TOKENS] = [(t, int(n)) for t, n in files.configs[ADDED_TOKENS].items()]
    return found


def _check_names(
    files: Files, ids: Mapping[str, int], named: Mapping[str, Mapping[str, str]]
) -> Iterator[Finding]:
    absent = [
        f"{role} is {token!r} in {name}"
        for name, roles in named.items()
        for role, token in roles.items()
        if token not in ids
    ]
    if absent:
        yield _finding(
            "A config names a special token that the vocabulary lacks. transformers gives it a new "
            "id, for which a model has no trained embedding. Name a token of the vocabulary, or "
            "add this one and resize the embeddings.",
            absent,
        )
    differing = [
        f"{role} is {token!r} in {CONFIG}, and {other!r} in {SPECIAL_TOKENS_MAP}"
        for role, token in named[CONFIG].items()
        if (other := named[SPECIAL_TOKENS_MAP].get(role, token)) != token
    ]
    if differing:
        yield _finding(
            "Two configs name different tokens for one role, so its id depends on the program "
            f"that reads them. Make them agree, or delete a stale {SPECIAL_TOKENS_MAP}.",
            differing,
        )
    unknown = files.spec["model"].get("unk_token") if files.spec and files.entries else None
    if unknown and all(token != unknown for token, _ in files.entries):
        yield _finding(
            "The model's unknown token is not in its vocabulary, so encoding fails on any text "
            f"that it does not cover. Add the token to model.vocab in {DEFINITION}.",
            [f"unk_token is {unknown!r}"],
            error=not files.merges,  # A BPE may cover all text. If not, loses_text shows it.
        )


def _check_model_configs(
    files: Files, ids: Mapping[str, int], roles: Mapping[str, str]
) -> Iterator[Finding]:
    configs = {name: _text_model(files.configs[name]) for name in (MODEL_CONFIG, GENERATION_CONFIG)}
    if not any(configs.values()):
        return
    tokens = {number: token for token, number in ids.items()}
    special = {ids.get(token) for token in (*roles.values(), *dict(files.added))}
    eos = ids.get(roles.get("eos_token", ""))
    generation_stops = eos in _numbers(configs[GENERATION_CONFIG].get("eos_token_id"))
    for name, config in configs.items():
        wrong: dict[str, bool] = {}
        for role in (*ROLES, "decoder_start_token"):
            stated, own = _numbers(config.get(f"{role}_id")), ids.get(roles.get(role, ""))
            for number in stated:
                said = f"{role}_id is {number}"
                if number not in tokens:
                    wrong[f"{said}, which no token has"] = number >= 0  # Some write -1 for none.
                elif own is not None and own not in stated:
                    # Models often pad or start with their EOS, and generation_config.json
                    # overrides the EOS of config.json.
                    usual = generation_stops if role == "eos_token" else number == eos
                    example = f"{said} ({tokens[number]!r}), but {roles[role]!r} is {own}"
                    wrong[example] = not (usual and number in special)
                elif number != own and number not in special:
                    wrong[f"{said}, the ordinary token {tokens[number]!r}"] = False
        if wrong:
            yield _finding(
                f"The special ids in {name} are not the tokenizer's, so a model may start, pad or "
                "stop with the wrong token. Write the tokenizer's ids there.",
                list(wrong),
                error=any(wrong.values()),
            )
    rows = configs[MODEL_CONFIG].get("vocab_size")
    if isinstance(rows, int) and (beyond := sorted(n for n in tokens if n >= rows)):
        yield _finding(
            f"vocab_size in {MODEL_CONFIG} is {rows:,}, so the model has no embedding for the ids "
            f"from there on. Resize its embeddings to {beyond[-1] + 1:,} rows.",
            [f"{tokens[number]!r} is {number}" for number in beyond],
        )


def _finding(message: str, examples: list[str], *, error: bool = True) -> Finding:
    return Finding.of("special_ids", message, examples, error=error, count=len(examples))


def _roles(config: Json) -> dict[str, str]:
    stated = ((role, config.get(role)) for role in ROLES)
    tokens = ((role, t.get("content") if isinstance(t, dict) else t) for role, t in stated)
    return {role: token for role, token in tokens if token and isinstance(token, str)}


def _text_model(config: Json) -> Json:
    """A model of several modalities keeps the settings of its text model one level down."""
    inner = config.get("text_config")
    return config | inner if isinstance(inner, dict) else config


def _numbers(value: Any) -> list[int]:
    return [n for n in (value if isinstance(value, list) else [value]) if isinstance(n, int)]
