"""Learns a vocabulary by merging the most frequent pair, again and again: BPE and WordPiece."""

import json
from collections.abc import Callable

import numpy as np
from tokenizers import Tokenizer, models, trainers

from tokenmill.errors import InputError
from tokenmill.tokenizer.designs import Json, parts_of
from tokenmill.tokenizer.lesson import Lesson

MOST_PAIRS = 2**31 - 1
"""The trainer counts pairs in 32 bits, and passes over one whose count has wrapped."""


def learn_merges(lesson: Lesson) -> Json:
    """The fields `vocab` and `merges` of the model."""
    _check_pair_counts(lesson)
    model = lesson.design["model"]
    marks = {
        n: model[n] for n in ("continuing_subword_prefix", "end_of_word_suffix") if model.get(n)
    }
    prefix, suffix = marks.get("continuing_subword_prefix", ""), marks.get("end_of_word_suffix", "")
    alone = _stands_alone(lesson.design)

    def forms(character: str) -> list[str]:
        starts = [character] if alone(character) else [character, prefix + character]
        return list(dict.fromkeys([*starts, *(start + suffix for start in starts)]))

    alphabet, _ = lesson.alphabet(forms)
    # Left to itself, the trainer numbers pieces such as ##a in the order of a hash table, and
    # breaks ties by those numbers. Passing them as special tokens fixes their order.
    seeds = [*alphabet, *(form for character in alphabet for form in forms(character))]
    longest = lesson.options["max_token_length"]
    trainer = trainers.BpeTrainer(
        vocab_size=lesson.vocab_size,
        min_frequency=lesson.options["min_frequency"],
        special_tokens=list(dict.fromkeys([*lesson.reserved, *seeds])),
        initial_alphabet=alphabet,
        limit_alphabet=len(alphabet),
        max_token_length=longest + 1 if longest else None,  # Its bound is exclusive.
        show_progress=False,
        **marks,
    )
    trained = lesson.train(models.BPE(), trainer)
    return {"vocab": trained["vocab"], "merges": trained["merges"]}


def _stands_alone(design: Json) -> Callable[[str], bool]:
    """To BERT, a Chinese character or a comma is a word, and so needs no piece with ##."""
    if not any(part["type"] == "BertPreTokenizer" for part in parts_of(design["pre_tokenizer"])):
        return lambda _: False
    tokenizer = Tokenizer.from_str(json.dumps(design))
    normalize = tokenizer.normalizer.normalize_str if tokenizer.normalizer else str
    split = tokenizer.pre_tokenizer.pre_tokenize_str
    return lambda character: len(split(normalize(f"a{character}a"))) == 3


def _check_pair_counts(lesson: Lesson) -> None:
    """No pair of pieces is more frequent than the pair of bytes at which they meet."""
    if lesson.bytes <= MOST_PAIRS:
        return
    counts = np.zeros(2**16, np.int64)
    for texts in lesson.read():
        data = np.frombuffer("".join(texts).encode(), np.uint8).astype(np.uint16)
        counts += np.bincount(data[:-1] << 8 | data[1:], minlength=2**16)
    if counts.max() > MOST_PAIRS:
        raise InputError(
            f"tokenizer.sample_mb: one pair of bytes occurs {counts.max():,} times in the sample, "
            f"and the trainer can count only to {MOST_PAIRS:,}. Lower it to 2000 or less."
        )
