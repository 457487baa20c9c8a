"""The keys of the recipe's `tokenizer` that balance its languages."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, model_validator

from tokenmill.recipe.section import Text, listed
from tokenmill.recipe.sources import Source

BalanceMethod = Literal["none", "parity"]
BALANCE_KEYS = ("balance", "balance_sets")
BALANCED_KIND = "bpe"


class BalanceSet(Source):
    """One language's translation of the text that costs are compared on."""

    language: Text
    """The language of the sources that it stands for."""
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


def check_balance(method: BalanceMethod | None, sets: BalanceSets, kind: str | None) -> None:
    """Raise ValueError if the keys do not fit. `kind` is None if the pipeline is another's."""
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
