"""WordPiece, in BERT's design."""

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers

from tokenmill.tokenizer.designs import Json, Options, Roles, framed, normalizer
from tokenmill.tokenizer.merging import learn_merges
from tokenmill.tokenizer.training_data import TrainingData

_LONGEST_WORD = 500
"""A longer word is unknown. BERT's 100 is shorter than many a Thai clause, which has no spaces."""


def design(options: Options, roles: Roles, longest_word: int = _LONGEST_WORD) -> Tokenizer:
    model = models.WordPiece(unk_token=roles["unk_token"], max_input_chars_per_word=longest_word)
    tokenizer = Tokenizer(model)
    # Unless it is told not to, this strips accents when it lower-cases, and vowel signs with them.
    bert = normalizers.BertNormalizer(
        lowercase=options["lowercase"], strip_accents=options["strip_accents"]
    )
    tokenizer.normalizer = normalizer({"normalize": options["normalize"]}, bert)
    words, digits = pre_tokenizers.BertPreTokenizer(), pre_tokenizers.Digits(individual_digits=True)
    tokenizer.pre_tokenizer = (
        pre_tokenizers.Sequence([words, digits]) if options["split_digits"] else words
    )
    if "cls_token" in roles and "sep_token" in roles:
        tokenizer.post_processor = framed(roles["cls_token"], roles["sep_token"], segments=True)
    tokenizer.decoder = decoders.WordPiece(cleanup=False)
    return tokenizer


def learn(lesson: TrainingData) -> Json:
    return {"vocab": learn_merges(lesson)["vocab"]}
