"""The special tokens round each document, and the type that holds the ids."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from tokenmill.errors import InputError
from tokenmill.recipe import EncodeSettings
from tokenmill.tokenizer.stored import StoredTokenizer


@dataclass(frozen=True)
class Framing:
    dtype: str
    bos: int | None
    eod: int | None
    markers: tuple[str, ...]
    """The BOS and EOD tokens in use."""
    allowed: tuple[str, ...]

    @classmethod
    def of(cls, tokenizer: StoredTokenizer, wanted: EncodeSettings) -> "Framing":
        bos, eod = marker_tokens(wanted, tokenizer.label, tokenizer.roles, tokenizer.added)
        return cls(
            tokenizer.dtype,
            tokenizer.added[bos] if bos else None,
            tokenizer.added[eod] if eod else None,
            tuple(sorted({token for token in (bos, eod) if token})),
            tuple(sorted(set(wanted.allowed_special))),
        )


def marker_tokens(
    wanted: EncodeSettings, label: str, roles: Mapping[str, str], specials: Collection[str]
) -> tuple[str | None, str | None]:
    """The BOS and the EOD token to write. Raises if the tokenizer lacks one that is asked for."""
    has = ", ".join(list(specials)[:10]) or "none"
    named = [
        ("eod_token", wanted.eod_token),
        *(("allowed_special", t) for t in wanted.allowed_special),
    ]
    for key, token in named:
        if token and token not in specials:
            raise InputError(
                f'encode.{key}: "{token}" is not a special token of {label} (it has {has}). '
                "Name one that it has."
            )
    eod = wanted.eod_token or roles.get("eos_token") or roles.get("sep_token")
    if wanted.append_eod and not eod:
        raise InputError(
            f"tokenizer {label}: has no EOS or SEP token to end documents with (its special "
            f"tokens: {has}). Set encode.eod_token (--eod-token), or encode.append_eod: false "
            "(--no-append-eod)."
        )
    bos = roles.get("bos_token") or roles.get("cls_token")
    if wanted.prepend_bos and not bos:
        raise InputError(f"tokenizer {label}: has no BOS or CLS token. Turn prepend_bos off.")
    return bos if wanted.prepend_bos else None, eod if wanted.append_eod else None
