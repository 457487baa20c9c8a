"""Byte-level BPE."""

from typing import TYPE_CHECKING, Any

from tokenmill.engines.patterns import NAMED, O200K, O200K_DIGITS
from tokenmill.recipe.kinds import LIMIT_OPTIONS, TEXT_OPTIONS, Kind, Options, Roles
from tokenmill.recipe.tokenizer import END_OF_TEXT

if TYPE_CHECKING:
    from tokenizers import Tokenizer
    from tokenizers.pre_tokenizers import PreTokenizer

    from tokenmill.tokenizer.train.counts import TrainingData


def build(options: Options, roles: Roles) -> "Tokenizer":
    """Return a byte-level BPE tokenizer with no vocabulary."""
    from tokenizers import Tokenizer, decoders, models

    from tokenmill.tokenizer.kinds.components import normalizer

    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizer(options)
    tokenizer.pre_tokenizer = pre_tokenizer(options["pattern"], digits=options["split_digits"])
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def pre_tokenizer(pattern: str, *, digits: bool = False) -> "PreTokenizer":
    """Return a byte-level pre-tokenizer for a named pattern or a regular expression."""
    from tokenizers import Regex, pre_tokenizers

    steps: list[PreTokenizer] = []
    if pattern == "o200k":
        expression = O200K_DIGITS if digits else O200K
        steps.append(pre_tokenizers.Split(Regex(expression), "isolated"))
    elif pattern != "gpt2":
        steps.append(pre_tokenizers.Split(Regex(NAMED.get(pattern, pattern)), "isolated"))
    if digits and pattern not in ("o200k", "qwen35"):
        steps.append(pre_tokenizers.Digits(individual_digits=True))
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=pattern == "gpt2")
    return pre_tokenizers.Sequence([*steps, as_bytes]) if steps else as_bytes


def train(data: "TrainingData") -> dict[str, Any]:
    """Return the vocabulary and the merges."""
    from tokenmill.tokenizer.train.merges import train_merges

    return train_merges(data)


KIND = Kind(
    model="BPE",
    build=build,
    train=train,
    options={"pattern": "o200k", **TEXT_OPTIONS, **LIMIT_OPTIONS},
    special_tokens={"bos_token": END_OF_TEXT, "eos_token": END_OF_TEXT},
    min_pieces=256,
    can_truncate=True,
)
