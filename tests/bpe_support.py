"""Small BPE tokenizers with each layout that the fast engines support."""

import itertools
import random
from functools import cache

from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers

from engine_support import mixed_texts
from tokenmill.engines import patterns

ByteLevel, Sequence = pre_tokenizers.ByteLevel, pre_tokenizers.Sequence


def split_by(pattern, *before):
    split = pre_tokenizers.Split(Regex(pattern), "isolated")
    return Sequence([*before, split, ByteLevel(add_prefix_space=False, use_regex=False)])


BYTE_LEVEL = {
    "gpt2": (ByteLevel(add_prefix_space=False), None),
    "prefix space": (ByteLevel(add_prefix_space=True), None),
    "digits": (Sequence([pre_tokenizers.Digits(True), ByteLevel(add_prefix_space=False)]), None),
    "o200k": (split_by(patterns.O200K), None),
    "o200k digits": (split_by(patterns.O200K_DIGITS), None),
    "llama3": (split_by(patterns.LLAMA3), None),
    "qwen2": (split_by(patterns.QWEN2), normalizers.NFC()),
    "qwen35": (split_by(patterns.QWEN35), None),
    "gpt2 marks": (split_by(patterns.GPT2_MARKS), None),
    "digits marks": (split_by(patterns.GPT2_MARKS, pre_tokenizers.Digits(True)), None),
    "llama3 marks": (split_by(patterns.LLAMA3_MARKS), None),
    "qwen2 marks": (split_by(patterns.QWEN2_MARKS), normalizers.NFC()),
}


SUPERWORDS = {
    "phrases": (split_by(patterns.PHRASES), None),
    "phrases digits": (split_by(patterns.PHRASES_DIGITS), normalizers.NFKC()),
}
_TO_MARK = normalizers.Replace(" ", "▁")
_FIRST_SPACE = pre_tokenizers.Metaspace(" ", "first", split=False)
_FALLBACK = {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True}
LAYOUTS = {
    **{name: (*parts, {}) for name, parts in (BYTE_LEVEL | SUPERWORDS).items()},
    "whole words": (split_by(patterns.LLAMA3), None, {"ignore_merges": True}),
    "nfc prefix": (ByteLevel(add_prefix_space=True), normalizers.NFC(), {}),
    "first space": (split_by(patterns.O200K, _FIRST_SPACE), None, {}),
    "lower case": (split_by(patterns.O200K), normalizers.BertNormalizer(), {}),
    "llama2": (None, normalizers.Sequence([normalizers.Prepend("▁"), _TO_MARK]), _FALLBACK),
    "mistral": (pre_tokenizers.Metaspace(prepend_scheme="first", split=False), None, _FALLBACK),
    "gemma": (pre_tokenizers.Split(" ", "merged_with_previous"), _TO_MARK, _FALLBACK),
    "no bytes": (pre_tokenizers.Metaspace(split=False), None, {"unk_token": "<unk>"}),
    "drops text": (None, normalizers.NFKC(), {}),
    "metaspace": (pre_tokenizers.Metaspace(), normalizers.NFKC(), _FALLBACK),
    "words": (pre_tokenizers.Whitespace(), None, {"unk_token": "<unk>", "fuse_unk": True}),
}


@cache
def random_merges(layout, seed=0):
    """Return a tokenizer.json whose merges, in any order, span any position of the mixed texts.

    The first half join no word to the next, as in a trained vocabulary. With an even seed, few of
    the others do, so that the engine finds places to cut where no pattern splits the text.
    """
    splitter, normalizer, options = LAYOUTS[layout]
    rng, text = random.Random(seed), "".join(mixed_texts(300, seed))
    text = normalizer.normalize_str(text) if normalizer else text
    if splitter and b"ByteLevel" in splitter.__getstate__():
        ((text, _),) = ByteLevel(add_prefix_space=False, use_regex=False).pre_tokenize_str(text)
        space, alphabet = "Ġ", sorted(ByteLevel.alphabet())
    else:
        space = " " if layout == "drops text" else "▁"
        text = text.replace(" ", space)
        alphabet = ["<unk>", *sorted(set(text) - set("ष水👩7\n"))]
        alphabet += [f"<0x{byte:02X}>" for byte in range(0xF0) if options.get("byte_fallback")]
    pieces, merges = dict.fromkeys(alphabet), []
    for size in (2, 3, 4, 6):
        for piece in sorted({text[at : at + size] for at in range(len(text) - size)}):
            crosses = space in piece.lstrip(space)
            if rng.random() < (0.05 if crosses and seed % 2 == 0 else 0.6):
                halves = [(piece[:at], piece[at:]) for at in range(1, size)]
                if found := [(a, b) for a, b in halves if a in pieces and b in pieces]:
                    pieces[piece] = None
                    merges += [(crosses or rng.random() < 0.5, rng.random(), m) for m in found]
    vocab = {piece: number for number, piece in enumerate(pieces)}
    tokenizer = Tokenizer(models.BPE(vocab, [pair for *_, pair in sorted(merges)], **options))
    tokenizer.pre_tokenizer, tokenizer.normalizer = splitter, normalizer
    return tokenizer.to_str()


def every_pair_merges(pipeline, missing=""):
    """Any two bytes merge, so that a boundary in another place gives other ids."""
    alphabet = sorted(set(ByteLevel.alphabet()) - set(missing))
    merges = list(itertools.product(alphabet, repeat=2))
    pieces = alphabet + [a + b for a, b in merges]
    tokenizer = Tokenizer(models.BPE({piece: n for n, piece in enumerate(pieces)}, merges))
    tokenizer.pre_tokenizer, normalizer = (BYTE_LEVEL | SUPERWORDS)[pipeline]
    if normalizer:
        tokenizer.normalizer = normalizer
    return tokenizer
