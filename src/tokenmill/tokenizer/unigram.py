"""Unigram, with byte fallback."""

import io
import re
from collections import Counter
from collections.abc import Mapping

from sentencepiece import SentencePieceProcessor, SentencePieceTrainer
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers

from tokenmill.engines.patterns import UNIGRAM, UNIGRAM_DIGITS
from tokenmill.tokenizer.designs import Json, Options, Roles, framed, normalizer
from tokenmill.tokenizer.training_data import TrainingData

# SentencePiece has its own uses for the first six, so it is shown noncharacters in their place.
_RESERVED, _STAND_INS = "\0\t\n\r \u2585", "\ufdd0\ufdd1\ufdd2\ufdd3\ufdd4\ufdd5"
_THREADS = 2
"""Fixed, since sums that are split another way round differently."""


def design(options: Options, roles: Roles) -> Tokenizer:
    tokenizer = Tokenizer(models.Unigram([(roles["unk_token"], 0.0)], 0, byte_fallback=True))
    tokenizer.normalizer = normalizer(options)
    words = UNIGRAM_DIGITS if options["split_digits"] else UNIGRAM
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


def learn(lesson: TrainingData) -> Json:
    alphabet, left_out = lesson.alphabet()
    words = Counter(lesson.count().as_dict())
    if left_out:  # The trainer insists on a piece for every character that it sees.
        gaps = re.compile(f"[{re.escape(''.join(left_out))}]+")
        for word in list(filter(gaps.search, words)):
            count = words.pop(word)
            for part in filter(None, gaps.split(word)):
                words[part] += count
    learnt = _scores(words, lesson.room, lesson.options["max_token_length"])
    known = set(alphabet)
    learnt = {piece: score for piece, score in learnt.items() if known.issuperset(piece)}
    lowest = min(learnt.values(), default=0.0)
    learnt = dict.fromkeys(alphabet, lowest) | learnt
    reserved = lesson.reserved
    ranked = sorted(learnt.keys() - reserved, key=lambda piece: (-learnt[piece], piece))
    kept = set(sorted(ranked, key=lambda piece: len(piece) > 1)[: lesson.room])
    vocab = [[piece, 0.0] for piece in reserved] + [[p, learnt[p]] for p in ranked if p in kept]
    old = lesson.design["model"]
    unknown = None if old["unk_id"] is None else reserved.index(old["vocab"][old["unk_id"]][0])
    return {"vocab": vocab, "unk_id": unknown}


def _scores(words: Mapping[str, int], size: int, longest: int) -> dict[str, float]:
    """SentencePiece's trainer, on words that the design has already normalised and split."""
    hide, show = str.maketrans(_RESERVED, _STAND_INS), str.maketrans(_STAND_INS, _RESERVED)
    usable = sorted(word for word in words if set(_STAND_INS).isdisjoint(word))
    if not any(len(word) > 1 for word in usable):
        return {}
    model = io.BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=(row for w in usable for row in _rows(w.translate(hide), words[w])),
        input_format="tsv",
        model_writer=model,
        vocab_size=size + 2,  # With its own unknown token, and ▁.
        hard_vocab_limit=False,
        bos_id=-1,
        eos_id=-1,
        max_sentencepiece_length=min(longest, 512),
        max_sentence_length=1 << 20,
        character_coverage=1.0,
        normalization_rule_name="identity",
        add_dummy_prefix=False,
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        split_by_whitespace=False,
        split_by_unicode_script=False,
        split_by_number=False,
        num_threads=_THREADS,
        minloglevel=2,
    )
    trained = SentencePieceProcessor(model_proto=model.getvalue())
    numbers = range(1, trained.get_piece_size())
    return {trained.id_to_piece(n).translate(show): trained.get_score(n) for n in numbers}


def _rows(word: str, count: int) -> list[str]:
    """Only a string that is in two distinct rows can become a piece, so a common word gets two.

    Otherwise, as with the trainer in tokenizers, `identified` is always `identifi` and `ed`.
    No piece may end in a space, so the second row adds no other candidate.
    """
    return [f"{word}\t{count}"] if count < 3 else [f"{word}\t{count - 1}", f"{word}▁\t1"]
