"""The kinds of tokenizer that can be trained. A new one is one file, and one line in FAMILIES."""

from typing import NamedTuple

END_OF_TEXT = "<|endoftext|>"


class Family(NamedTuple):
    module: str
    """Has `train(batches, **options)`. It is named, not imported, as only workers need it."""
    options: tuple[str, ...]
    roles: dict[str, str]


FAMILIES = {
    "bpe": Family(
        "tokenmill.tokenizer.bpe",
        ("vocab_size", "pattern"),
        {"bos_token": END_OF_TEXT, "eos_token": END_OF_TEXT},
    ),
}
