"""A word vocabulary, as a tokenizer that splits text the way `basic_english` does."""

import json
from collections.abc import Sequence

from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers

from tokenmill.engines.patterns import FINAL_SIGMA, WORD_SIGNS, WORD_SPACES
from tokenmill.tokenizer.designs import Json, Options, Roles, spec_of
from tokenmill.tokenizer.training_data import TrainingData
from tokenmill.tokenizer.vocab import Vocab


def design(options: Options, roles: Roles) -> Tokenizer:
    tokenizer = Tokenizer(models.WordLevel(unk_token=roles["unk_token"]))
    lower = [normalizers.Replace(Regex(FINAL_SIGMA), "ς"), normalizers.Lowercase()]
    tokenizer.normalizer = normalizers.Sequence(
        [
            *(lower if options["lowercase"] else []),
            normalizers.Replace('"', ""),
            normalizers.Replace(Regex(WORD_SPACES), " "),
        ]
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Split(Regex(WORD_SIGNS), "isolated")]
    )
    return tokenizer


def learn(lesson: TrainingData) -> Json:
    longest = lesson.options["max_token_length"]
    counts, fewest = lesson.count().as_dict(), lesson.options["min_frequency"]
    if longest:
        counts = {word: count for word, count in counts.items() if len(word) <= longest}
    vocab = Vocab.from_counts(
        counts, min_freq=fewest, specials=lesson.specials, max_tokens=lesson.vocab_size
    )
    return {"vocab": vocab.get_stoi()}


def with_words(tokenizer: Tokenizer, tokens: Sequence[str]) -> tuple[Tokenizer, list[str]]:
    """With these in the vocabulary itself, as `Vocab.append_token` would put them.

    Also gives those that splitting cannot produce, which have to be matched in the text.
    """
    spec, vocab = spec_of(tokenizer), tokenizer.get_vocab()
    first = max(vocab.values()) + 1
    spec["model"]["vocab"] = vocab | {token: first + n for n, token in enumerate(tokens)}
    extended = Tokenizer.from_str(json.dumps(spec))
    split = (extended.encode(token, add_special_tokens=False).tokens for token in tokens)
    return extended, [t for t, words in zip(tokens, split, strict=True) if words != [t]]
