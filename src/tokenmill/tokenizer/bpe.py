"""Byte-level BPE."""

from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers

from tokenmill.engines.patterns import O200K, O200K_DIGITS
from tokenmill.tokenizer.designs import Json, Options, Roles, normalizer
from tokenmill.tokenizer.merging import learn_merges
from tokenmill.tokenizer.training_data import TrainingData


def design(options: Options, roles: Roles) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizer(options)
    tokenizer.pre_tokenizer = splitter(options["pattern"], digits=options["split_digits"])
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def splitter(pattern: str, *, digits: bool = False) -> pre_tokenizers.PreTokenizer:
    steps: list[pre_tokenizers.PreTokenizer] = []
    if pattern == "o200k":
        expression = O200K_DIGITS if digits else O200K
        steps.append(pre_tokenizers.Split(Regex(expression), "isolated"))
    elif pattern != "gpt2":
        steps.append(pre_tokenizers.Split(Regex(pattern), "isolated"))
    if digits and pattern != "o200k":
        steps.append(pre_tokenizers.Digits(individual_digits=True))
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=pattern == "gpt2")
    return pre_tokenizers.Sequence([*steps, as_bytes]) if steps else as_bytes


def learn(lesson: TrainingData) -> Json:
    return learn_merges(lesson)
