"""Checks that a tokenizer comes from a model's own, and pairs their tokens by their text."""

import json
from dataclasses import dataclass

from tokenmill.core.digests import digest_of_file
from tokenmill.core.errors import InputError
from tokenmill.models.tokenizer_files import LoadedTokenizer
from tokenmill.tokenizer.stored import DEFINITION, ID_MAP

_MIN_INHERITED = 0.1
"""Unrelated tokenizers also start alike, with the alphabet and a few merges, but not this far."""


@dataclass(frozen=True)
class TokenMatch:
    old_to_new: dict[int, int]
    """The ids of the tokens that both have."""
    warnings: list[str]


def match_tokens(old: LoadedTokenizer, new: LoadedTokenizer, model: str) -> TokenMatch:
    """Pair the tokens. Raises InputError unless `new` is `old` with tokens added or removed."""
    if cause := _other_kind(old, new) or (not _has_id_map(old, new) and _other_tokens(old, new)):
        raise InputError(
            f"tokenizer {new.label}: does not belong to the model {model}: {cause}. Make it from "
            "the model's own tokenizer, with `tokenmill train --extend` or `--prune`."
        )
    warnings = []
    if old.spec["normalizer"] != new.spec["normalizer"]:
        warnings.append(
            f"{new.label}: normalizes text in another way than the model's own tokenizer, so old "
            "text may get other ids."
        )
    shared = old.ids.keys() & new.ids.keys()
    return TokenMatch({old.ids[token]: new.ids[token] for token in shared}, warnings)


def _other_kind(old: LoadedTokenizer, new: LoadedTokenizer) -> str | None:
    """Say why the same string would not be the same token in both."""
    before, after = (
        "byte-level " * tokenizer.byte_level + tokenizer.spec["model"]["type"]
        for tokenizer in (old, new)
    )
    return None if before == after else f"it is a {after}, and the model's is a {before}"


def _has_id_map(old: LoadedTokenizer, new: LoadedTokenizer) -> bool:
    """Return whether an id map says that `new` was made from `old`. A wrong map is an error.

    A map from another base proves nothing either way: that may be the base of a model that was
    adapted before, or the same vocabulary in a file that differs.
    """
    if not (new.folder / ID_MAP).exists():
        return False
    advice = "Make the tokenizer again, or remove that file."
    try:
        fields = json.loads((new.folder / ID_MAP).read_bytes())
        base, old_to_new = fields["base"]["sha256"], list(fields["old_to_new"])
        readable = fields["format"] == 1 and all(type(n) in (int, type(None)) for n in old_to_new)
    except (ValueError, KeyError, TypeError):
        readable = False
    if not readable:
        raise InputError(f"tokenizer {new.label}: its {ID_MAP} cannot be read. {advice}")
    if base != digest_of_file(old.folder / DEFINITION):
        return False
    claimed = dict(enumerate(old_to_new))
    for token, number in sorted(old.ids.items(), key=lambda item: item[1]):
        # A token that was pruned and later learnt again may be null in the map.
        if number not in claimed or claimed[number] not in (None, new.ids.get(token)):
            raise InputError(
                f"tokenizer {new.label}: its {ID_MAP} does not fit its tokens. It maps {token!r} "
                f"(id {number}) to {claimed.get(number, 'nothing')}, but that token has "
                f"{f'the id {new.ids[token]}' if token in new.ids else 'been removed'}. {advice}"
            )
    return any(number is not None for number in old_to_new)


def _other_tokens(old: LoadedTokenizer, new: LoadedTokenizer) -> str | None:
    """Say why `new` does not look like an extended or pruned `old`, from their tokens alone."""
    for role, token in old.roles.items():
        if token not in new.ids:
            return f"it lacks {token!r}, which is the model's {role}"
    added = old.added | new.added  # These may move, since they often follow the model's pieces.
    before, after = (sorted(t.ids.keys() - added, key=t.ids.__getitem__) for t in (old, new))
    if after[: len(before)] == before:
        return None
    if set(after) < set(before):
        merges = iter(old.spec["model"].get("merges", ()))
        in_order = all(merge in merges for merge in new.spec["model"].get("merges", ()))
        return None if in_order else "its merges are not those of the model's tokenizer"
    if not set(before) <= set(after):  # It may have been pruned, and then extended.
        inherited, last = 0, -1
        for token in after:
            if old.ids.get(token, -1) <= last:
                break
            inherited, last = inherited + _is_learnt(token), old.ids[token]
        if inherited and inherited >= _MIN_INHERITED * sum(map(_is_learnt, after)):
            return None
    ours, theirs = next(pair for pair in zip(after, before, strict=False) if pair[0] != pair[1])
    return (
        f"it has {ours!r} (id {new.ids[ours]}) where the model's tokenizer has {theirs!r} "
        f"(id {old.ids[theirs]})"
    )


def _is_learnt(token: str) -> bool:
    """Return whether it is more than a letter of the alphabet or a byte."""
    return len(token.removeprefix("##")) > 1 and not token.startswith("<0x")
