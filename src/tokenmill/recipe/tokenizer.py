"""The recipe's `tokenizer`, with its special tokens and its balance sets."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from tokenmill.core.registry import KINDS
from tokenmill.recipe.kinds import LIKE_OPTIONS, LOAD_OPTIONS, OPTIONS, Kind, get_kind
from tokenmill.recipe.section import Flag, Text, Texts, listed
from tokenmill.recipe.sources import SampleSettings, Source

if TYPE_CHECKING:
    TokenizerKind = str
else:
    TokenizerKind = KINDS.choices

MAX_VOCAB_SIZE = 2_000_000
_ALWAYS_ALLOWED = ("load", "freeze", "add_tokens", "add_special_tokens")
_NEW_TOKEN_KEYS = ("new_tokens", "keep_pattern", "keep_english")
_PATTERNS = ("o200k", "gpt2", "llama3", "qwen2", "qwen35")
ADAPT_KEYS = ("extend", "prune", *_NEW_TOKEN_KEYS)
BalanceMethod = Literal["none", "parity"]
BALANCE_KEYS = ("balance", "balance_sets")
BALANCED_KIND = "bpe"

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


def keys_with(base: str) -> tuple[str, ...]:
    """Return the keys that may be given with `base`, which is "extend" or "prune"."""
    shared = (*SampleSettings.model_fields, "batch_size", *_ALWAYS_ALLOWED[1:])
    return base, *_NEW_TOKEN_KEYS, *LIKE_OPTIONS, *shared, *["vocab_size"] * (base == "prune")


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
    """Special tokens, and the token that has each role."""

    tokens: tuple[str, ...]
    """The tokens, in the order of their ids."""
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


def _special_tokens(value: object) -> object:
    items = listed(value)
    for item in items if isinstance(items, list | tuple) else ():
        for role in item if isinstance(item, Mapping) else ():
            if role not in ROLES:
                raise ValueError(f'"{role}" is not a role. The roles are {", ".join(ROLES)}')
        for token in item.values() if isinstance(item, Mapping) else [item]:
            if not isinstance(token, str):
                raise ValueError(f'{token!r} is not text. Put quotes around it, as in "[PAD]"')
            if len(token) < 2 or token != token.strip() or not token.isprintable():
                raise ValueError(
                    f"{token!r} cannot be a special token. Give two or more printable characters "
                    "with no space at either end, as in <pad>"
                )
    return items


SpecialTokens = Annotated[tuple[str | dict[str, str], ...], BeforeValidator(_special_tokens)]


class BalanceSet(Source):
    """One language's translation of the text that costs are compared on."""

    language: Text
    """The language of the sources that this set measures."""
    parallel: Literal[True] = True
    """Always true. It is accepted so that an entry of `evaluate.sets` can be copied here."""

    @model_validator(mode="before")
    @classmethod
    def _has_a_language(cls, value: object) -> object:
        if isinstance(value, Source):
            value = value.model_dump(exclude_unset=True)
        if not (isinstance(value, dict) and value.get("language")):
            raise ValueError(
                "a balance set needs a language. Write it as in "
                "`{path: dev/hi.txt, unit: line, language: hi}`"
            )
        return value

    @model_validator(mode="after")
    def _has_no_weight(self) -> Self:
        if self.weight != 1:
            raise ValueError("weight does not apply, as all languages count the same. Remove it")
        return self


BalanceSets = Annotated[tuple[BalanceSet, ...], BeforeValidator(listed)]


def _check_balance(method: BalanceMethod | None, sets: BalanceSets, kind: str | None) -> None:
    """Raise ValueError if the keys do not fit together. `kind` is None with `like`."""
    if sets and method is None:
        raise ValueError("balance_sets needs balance. Add `balance: parity`, or remove the sets")
    if method != "parity":
        return
    if kind != BALANCED_KIND:
        used = f"kind {kind}" if kind else "a tokenizer that starts from an existing one"
        raise ValueError(
            f"balance does not apply to {used}, only to kind {BALANCED_KIND}. Remove it and "
            f"balance_sets, or train with `kind: {BALANCED_KIND}`"
        )
    if len({text.language for text in sets}) < 2:
        raise ValueError(
            "balance: parity needs balance_sets, with the same text in two languages or more. "
            "List one for each language, as in `{path: dev/hi.txt, unit: line, language: hi}`"
        )


class TokenizerSettings(SampleSettings):
    """The tokenizer to train, extend, prune or load. An unset key takes the kind's default."""

    load: Text | None = None
    """A Hub id, a release, a folder or a tokenizer's file, to use instead of training."""
    like: Annotated[Text | None, Flag("TOKENIZER")] = None
    """A tokenizer whose pipeline and special tokens are kept, with a new vocabulary. It is a Hub
    id, a release, a folder or a file."""
    extend: Annotated[Text | None, Flag("TOKENIZER")] = None
    """A tokenizer that keeps its tokens and their ids, and learns `new_tokens` more."""
    prune: Annotated[Text | None, Flag("TOKENIZER")] = None
    """A tokenizer to cut down to `vocab_size`, keeping the tokens that the corpus uses most."""
    new_tokens: int | None = Field(default=None, ge=1, le=MAX_VOCAB_SIZE)
    """How many tokens `extend` learns. With `prune`, this many of the `vocab_size` are new."""
    keep_pattern: bool = False
    """With `new_tokens`: keep the old split pattern, even if it cuts words at vowel signs."""
    keep_english: bool | None = None
    """Learn no token that could occur in English. Unset: true, unless the text is in Latin
    letters."""
    kind: Annotated[TokenizerKind | None, Flag(f"<{'|'.join(KINDS)}>", parse=str)] = None
    """The algorithm. Unset: bpe. The tokens of superbpe cross spaces, so a prompt that ends between
    words may end inside a token, and a lower fertility need not mean a lower loss. With `load`, it
    says what a bare vocab.txt is."""
    vocab_size: int = 32_000
    """The number of tokens, special tokens included. The limit is 2,000,000."""
    special_tokens: Annotated[SpecialTokens, Flag("TOKEN", "special-token")] = ()
    """Tokens that take the first ids. In a recipe, `{eos_token: X}` gives X a role."""
    min_frequency: int | None = Field(default=None, ge=1, le=2**32)
    """The minimum number of times that a merge or a word must occur. Unset: 1. Not for unigram."""
    lowercase: bool | None = None
    """Lower-case the text, which leaves accents and vowel signs alone. Unset: for kind word."""
    normalize: Annotated[
        Literal["none", "nfc", "nfkc", "nfd", "nfkd"] | None, Flag("FORM", parse=str)
    ] = None
    """The Unicode form that the tokenizer converts text to: nfc, nfkc, nfd or nfkd. Unset: none.
    Not for kind word."""
    strip_accents: bool | None = None
    """Remove accents. This also removes Indic and Thai vowel signs. Unset: false. Not for kind
    word."""
    pattern: Text | None = None
    """How BPE splits text before merging: o200k, qwen35, gpt2, llama3, qwen2 or an Oniguruma
    regular expression. Text between matches is kept. Unset: o200k. Choose qwen35 for a model that
    llama.cpp will serve. gpt2, llama3 and qwen2 break Indic words at vowel signs. With
    `new_tokens`, qwen35 replaces the base's pattern. Otherwise, with `load`, `like`, `extend` or
    `prune`, it is the pattern of a ranks file."""
    split_digits: bool | None = None
    """Make each digit a token of its own. Unset: false. Not for kind word."""
    max_token_length: int | None = Field(default=None, ge=2, le=1000)
    """The length of the longest token: in bytes for bpe and superbpe, else in characters. Unset:
    16 for unigram, else no limit."""
    transition_point: float | None = Field(default=None, gt=0, le=MAX_VOCAB_SIZE)
    """Where superbpe starts to cross spaces. Up to 1 it is a share of `vocab_size`, and above 1 a
    number of tokens. Unset: 0.75."""
    max_token_words: int | None = Field(default=None, ge=2, le=100)
    """The most words in a token of superbpe. Words are what spaces separate. Unset: 4."""
    batch_size: int = Field(default=1000, ge=1)
    """The batch size, in words, of the trainer in tokenizers. It never changes the result."""
    balance: BalanceMethod | None = None
    """parity chooses each merge for the language whose balance set takes the most tokens. Unset:
    none. Only for kind bpe, and not with `like`."""
    balance_sets: BalanceSets = ()
    """The same text in each language of the corpus, such as FLORES dev. The sets of one language
    are pooled."""
    freeze: bool | None = None
    """Keep the last release's tokenizer when the data, or a loaded tokenizer, changes, so that no
    id changes. Unset: true from the recipe's first scheduled run on."""
    add_tokens: Texts = ()
    """Tokens to append to the trained or loaded vocabulary."""
    add_special_tokens: SpecialTokens = ()
    """Special tokens to append. `{pad_token: X}` gives one a role."""

    @property
    def base(self) -> str | None:
        """The tokenizer that is extended or pruned."""
        return self.extend or self.prune

    @property
    def replaces_pattern(self) -> bool:
        """Whether the base gets the split pattern of Qwen3.5, whatever its own is."""
        return bool(self.new_tokens) and self.pattern == "qwen35" and not self.keep_pattern

    @property
    def _file_options(self) -> tuple[str, ...]:
        """The keys that describe a bare file that `like`, `extend` or `prune` names."""
        if not (start := self.base or self.like):
            return ()
        return LOAD_OPTIONS if start.lower().endswith(".txt") else ("pattern",)

    @property
    def adaptation(self) -> dict[str, object]:
        """The settings that shape an extended or pruned tokenizer. Empty for any other."""
        names = {*_NEW_TOKEN_KEYS, *LIKE_OPTIONS}.intersection(self.given())
        names |= {"vocab_size"} if self.prune else set()
        names |= {"pattern"} if self.replaces_pattern else set()
        return self.model_dump(include=names) if self.base else {}

    @property
    def trained_kind(self) -> TokenizerKind:
        return self.kind or "bpe"

    @property
    def _kind(self) -> Kind:
        return get_kind(self.trained_kind)

    @property
    def options(self) -> dict[str, object]:
        """The options of `kind`, with the defaults filled in."""
        given = {name: getattr(self, name) for name in self._kind.options}
        return {**self._kind.options, **{k: v for k, v in given.items() if v is not None}}

    @property
    def balanced(self) -> bool:
        return self.balance == "parity"

    @property
    def specials(self) -> SpecialTokenSet:
        """The special tokens of the recipe, followed by the defaults of `kind`."""
        return SpecialTokenSet.of(self.special_tokens).with_defaults(self._kind.special_tokens)

    @field_validator("pattern")
    @classmethod
    def _usable_pattern(cls, pattern: str | None) -> str | None:
        if pattern in (None, *_PATTERNS):
            return pattern
        if re.fullmatch(r"[\w-]+", pattern):
            raise ValueError(
                f'no pattern is called "{pattern}". Give {", ".join(_PATTERNS)} or a regular '
                "expression"
            )
        from tokenizers import Regex

        try:
            Regex(pattern)
        except Exception as error:  # tokenizers raises no narrower type.
            raise ValueError(
                f"not a regular expression ({error}). Fix it, or give o200k or gpt2"
            ) from None
        return pattern

    @model_validator(mode="after")
    def _adaptation_is_complete(self) -> Self:
        given = self.given()
        if self.extend and self.prune:
            raise ValueError(
                "extend and prune name two tokenizers. To do both to one, remove extend, and give "
                "prune with vocab_size and new_tokens"
            )
        base = "extend" if self.extend else "prune"
        allowed = (*keys_with(base), *self._file_options)
        if self.base and (key := next((k for k in given if k not in allowed), None)):
            fixes = {"vocab_size": "Give new_tokens", "special_tokens": "Write add_special_tokens"}
            raise ValueError(
                f"{key} does not apply with {base}, which starts from {self.base}. "
                + (f"{fixes[key]} instead" if key in fixes else f"Remove either {base} or {key}")
            )
        if self.extend and not self.new_tokens:
            raise ValueError("extend needs new_tokens (--new-tokens). Add it, such as 16000")
        for key in (*_NEW_TOKEN_KEYS, *(LIKE_OPTIONS if self.prune else ())):
            if key in given and not (self.base and self.new_tokens):
                needed = "new_tokens" if self.base else "extend, with the tokenizer to add them to"
                raise ValueError(f"{key} is for learning new tokens. Remove it, or give {needed}")
        if self.prune and (self.new_tokens or 0) >= self.vocab_size > 0:
            raise ValueError(
                f"new_tokens {self.new_tokens} leaves no room for old tokens in vocab_size "
                f"{self.vocab_size}, which counts both. Raise vocab_size"
            )
        return self

    @model_validator(mode="after")
    def _options_apply(self) -> Self:
        for key in (key for key in self.given() if key not in self._file_options):
            if self.load and key not in (*_ALWAYS_ALLOWED, *LOAD_OPTIONS):
                raise ValueError(
                    f"{key} is for training, and a tokenizer that is loaded is not trained. "
                    f"Remove either load or {key}"
                    + (", or write add_special_tokens" if key == "special_tokens" else "")
                )
            if self.like and key in ("kind", *OPTIONS) and key not in LIKE_OPTIONS:
                raise ValueError(
                    f"{key} is part of the pipeline, which comes from {self.like}. "
                    f"Remove either like or {key}"
                )
            if not (self.load or self.like) and key in OPTIONS and key not in self._kind.options:
                kinds = [name for name in KINDS if key in get_kind(name).options]
                raise ValueError(
                    f"{key} does not apply to kind {self.trained_kind}, only to "
                    f"{', '.join(kinds)}. Remove it, or change kind"
                )
        return self

    @model_validator(mode="after")
    def _balance_applies(self) -> Self:
        _check_balance(self.balance, self.balance_sets, None if self.like else self.trained_kind)
        return self

    @model_validator(mode="after")
    def _possible_size(self) -> Self:
        smallest = (
            2 if self.like or self.base else len(self.specials.tokens) + self._kind.min_pieces
        )
        if not self.load and not smallest <= self.vocab_size <= MAX_VOCAB_SIZE:
            raise ValueError(
                f"vocab_size {self.vocab_size} is impossible: the special tokens and the alphabet "
                f"need at least {smallest}, and the limit is {MAX_VOCAB_SIZE:,}. Choose a size "
                "between them, such as 32000"
            )
        point = self.transition_point or 1
        if point > 1 and (point % 1 or not max(smallest, 256) <= point <= self.vocab_size):
            raise ValueError(
                f"transition_point {point:.10g} is impossible. Give a share of vocab_size, such as "
                f"0.75, or a number of tokens from {max(smallest, 256)} to {self.vocab_size}"
            )
        return self
