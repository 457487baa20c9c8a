"""Unigram, with byte fallback."""

from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers

from tokenmill.tokenizer.designs import Json, Options, Roles, framed, normalizer
from tokenmill.tokenizer.lesson import Lesson

# Letters with their marks and joiners, numbers, other signs, and spaces that lead none of those.
# No piece spans two of them, so text cannot spell a piece such as </s> or <0x41>.
_WORDS = r"▁?[\p{L}\p{M}\x{200c}\x{200d}]+|NUMBER|▁?[^▁\s\p{L}\p{M}\p{N}]+|▁+(?![^▁])"


def design(options: Options, roles: Roles) -> Tokenizer:
    tokenizer = Tokenizer(models.Unigram([(roles["unk_token"], 0.0)], 0, byte_fallback=True))
    tokenizer.normalizer = normalizer(options)
    words = _WORDS.replace("NUMBER", r"\p{N}" if options["split_digits"] else r"▁?\p{N}+")
    # No space is put before the text: decoding could not tell it from a real one.
    spaces = pre_tokenizers.Metaspace(prepend_scheme="never", split=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [spaces, pre_tokenizers.Split(Regex(words), "isolated")]
    )
    tokenizer.post_processor = framed(roles["bos_token"], roles["eos_token"])
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    )
    return tokenizer


def learn(lesson: Lesson) -> Json:
    alphabet, left_out = lesson.alphabet()
    trainer = trainers.UnigramTrainer(
        vocab_size=lesson.room,
        initial_alphabet=alphabet,
        max_piece_length=lesson.options["max_token_length"],
        show_progress=False,
    )
    cuts = [_removal(left_out)] if left_out else []
    learnt = dict(lesson.train(models.Unigram(), trainer, *cuts)["vocab"])
    reserved = lesson.reserved
    ranked = sorted(learnt.keys() - reserved, key=lambda piece: (-learnt[piece], piece))
    # The trainer overshoots where the alphabet nearly fills the vocabulary.
    kept = set(sorted(ranked, key=lambda piece: len(piece) > 1)[: lesson.room])
    vocab = [[piece, 0.0] for piece in reserved] + [[p, learnt[p]] for p in ranked if p in kept]
    old = lesson.design["model"]
    unknown = None if old["unk_id"] is None else reserved.index(old["vocab"][old["unk_id"]][0])
    return {"vocab": vocab, "unk_id": unknown}


def _removal(characters: list[str]) -> Json:
    """The trainer insists on a piece for every character that it sees."""
    spelt = "".join(f"\\x{{{ord(character):x}}}" for character in characters)
    return {
        "type": "Split",
        "pattern": {"Regex": f"[{spelt}]+"},
        "behavior": "Removed",
        "invert": False,
    }
