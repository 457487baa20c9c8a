"""Byte-level BPE."""

from collections.abc import Iterable

from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers

from tokenmill.engines.patterns import O200K
from tokenmill.tokenizer.families import END_OF_TEXT


def train(batches: Iterable[list[str]], *, vocab_size: int, pattern: str) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=pattern == "gpt2")
    split = pre_tokenizers.Split(Regex(O200K), "isolated")
    tokenizer.pre_tokenizer = (
        as_bytes if pattern == "gpt2" else pre_tokenizers.Sequence([split, as_bytes])
    )
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=vocab_size,
        special_tokens=[END_OF_TEXT],
        # Without all 256 bytes, a character that training never saw is dropped without a word.
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(batches, trainer)
    return tokenizer
