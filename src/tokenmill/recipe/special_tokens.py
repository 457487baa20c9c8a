"""Special tokens and their roles."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

END_OF_TEXT = "<|endoftext|>"

_USUAL_TOKENS = {
    "bos_token": ("<s>", "<bos>", "[BOS]", "<|begin_of_text|>", "<|startoftext|>", "<|bos|>"),
    "eos_token": (END_OF_TEXT, "</s>", "<eos>", "[EOS]", "<|end_of_text|>", "<|eos|>"),
    "unk_token": ("<unk>", "[UNK]", "<|unk|>"),
    "sep_token": ("[SEP]", "<sep>"),
    "pad_token": ("<pad>", "[PAD]", "<|pad|>", "<|padding|>"),
    "cls_token": ("[CLS]", "<cls>"),
    "mask_token": ("<mask>", "[MASK]", "<|mask|>"),
}
ROLES = tuple(_USUAL_TOKENS)


def usual_roles(tokens: Collection[str]) -> dict[str, str]:
    """Return the roles that the tokens' names imply, leaving out any that two tokens fit."""
    candidates = {r: [t for t in usual if t in tokens] for r, usual in _USUAL_TOKENS.items()}
    return {role: names[0] for role, names in candidates.items() if len(names) == 1}


def stated_roles(config: Mapping[str, object], tokens: Collection[str]) -> dict[str, str]:
    """Return the roles that a tokenizer_config.json gives to any of `tokens`."""
    values = {role: config.get(role) for role in ROLES}
    named = {role: v.get("content") if isinstance(v, dict) else v for role, v in values.items()}
    return {
        role: token for role, token in named.items() if isinstance(token, str) and token in tokens
    }


@dataclass(frozen=True)
class SpecialTokenSet:
    tokens: tuple[str, ...]
    """In the order of their ids."""
    roles: dict[str, str]

    @classmethod
    def of(
        cls, items: Iterable[str | Mapping[str, str]], known: Mapping[str, str] | None = None
    ) -> "SpecialTokenSet":
        """Parse a recipe's list. A role comes from the list, else `known`, else a token's name."""
        tokens: list[str] = []
        stated: dict[str, str] = {}
        for item in items:
            tokens += [item] if isinstance(item, str) else item.values()
            stated |= {} if isinstance(item, str) else item
        by_name = usual_roles([token for token in tokens if token not in stated.values()])
        return cls(tuple(dict.fromkeys(tokens)), {**by_name, **(known or {}), **stated})

    def with_defaults(self, defaults: Mapping[str, str]) -> "SpecialTokenSet":
        """Return these tokens, followed by the default token of each role that is still empty."""
        missing = {role: token for role, token in defaults.items() if role not in self.roles}
        if missing.get("bos_token") == END_OF_TEXT:  # A single token separates documents.
            missing["bos_token"] = self.roles.get("eos_token", END_OF_TEXT)
        return SpecialTokenSet(
            tuple(dict.fromkeys([*self.tokens, *missing.values()])), self.roles | missing
        )
