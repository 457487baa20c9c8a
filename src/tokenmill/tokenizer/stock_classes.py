"""What the classes of transformers for GPT-2, BERT and their kin add to a tokenizer.json.

Such a class builds its own pipeline around the vocabulary, and knows the tokens' roles. If the file
has that same pipeline and those tokens, the roles are all that is new, and transformers need not
be imported. tests/tokenizer/test_plain_config.py holds this table to the installed transformers.
"""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from tokenizers import Tokenizer, normalizers, pre_tokenizers

from tokenmill.tokenizer.stored import DEFAULT_INPUT_NAMES


class _Class(NamedTuple):
    model: str
    options: Mapping[str, object]
    """Attributes of the model."""
    pre_tokenizer: Any
    roles: Mapping[str, str]
    around: list[str]
    """The tokens that its post-processor puts around a text."""
    input_names: list[str] = DEFAULT_INPUT_NAMES


_GPT2 = _Class(
    "BPE",
    {
        **dict.fromkeys(("continuing_subword_prefix", "end_of_word_suffix"), ""),
        **dict.fromkeys(("fuse_unk", "byte_fallback", "ignore_merges"), False),
        "unk_token": None,
    },
    pre_tokenizers.ByteLevel(add_prefix_space=False),
    dict.fromkeys(("bos_token", "eos_token", "unk_token"), "<|endoftext|>"),
    [],
)
_BERT = _Class(
    "WordPiece",
    {"unk_token": "[UNK]", "continuing_subword_prefix": "##", "max_input_chars_per_word": 100},
    pre_tokenizers.BertPreTokenizer(),
    {f"{role}_token": f"[{role.upper()}]" for role in ("unk", "sep", "pad", "cls", "mask")},
    ["[CLS]", "[SEP]"],
    ["input_ids", "token_type_ids", "attention_mask"],
)
_ROBERTA = _GPT2._replace(
    roles={
        **dict.fromkeys(("bos_token", "cls_token"), "<s>"),
        **dict.fromkeys(("eos_token", "sep_token"), "</s>"),
        **{f"{role}_token": f"<{role}>" for role in ("unk", "pad", "mask")},
    },
    around=["<s>", "</s>"],
)
_BY_MODEL_TYPE = {
    "gpt2": _GPT2,
    "roberta": _ROBERTA,
    "bert": _BERT,
    "distilbert": _BERT,
    "xlm-roberta": _ROBERTA._replace(
        model="Unigram",
        options={},
        pre_tokenizer=pre_tokenizers.Sequence(
            [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
        ),
    ),
}
_CHOOSE_A_CLASS = {"tokenizer_class", "auto_map", "model_name"}
"""Keys of config.json with which `AutoTokenizer` may take another class than the model type's."""
_UNIGRAM_UNKNOWN = 3


def stock_config(
    model_config: Mapping[str, Any], config: Mapping[str, Any], tokenizer: Tokenizer
) -> dict[str, Any] | None:
    """Return the plain config that stands for the model's class, or None if transformers must say.

    `model_config` is config.json, and `config` is tokenizer_config.json.
    """
    stock = _BY_MODEL_TYPE.get(str(model_config.get("model_type")))
    if not stock or model_config.keys() & _CHOOSE_A_CLASS:
        return None
    types = {"model_max_length": int, "do_lower_case": bool if stock.model == "WordPiece" else ()}
    if not all(isinstance(value, types.get(key, ())) for key, value in config.items()):
        return None
    if not (_has_pipeline(tokenizer, stock, config) and _has_tokens(tokenizer, stock)):
        return None
    return {**config, **stock.roles, "model_input_names": stock.input_names}


def _has_pipeline(tokenizer: Tokenizer, stock: _Class, config: Mapping[str, Any]) -> bool:
    model, normalizer = tokenizer.model, tokenizer.normalizer
    if type(model).__name__ != stock.model or tokenizer.padding or tokenizer.truncation:
        return False
    if stock.model == "WordPiece":
        built = normalizers.BertNormalizer(lowercase=config.get("do_lower_case", True))
        same_normalizer = _state(normalizer) == _state(built)
    elif stock.model == "Unigram":  # The class takes the file's table of characters.
        same_normalizer = isinstance(normalizer, normalizers.Precompiled)
    else:
        same_normalizer = normalizer is None
    return (
        same_normalizer
        and _state(tokenizer.pre_tokenizer) == _state(stock.pre_tokenizer)
        and all(getattr(model, name) == value for name, value in stock.options.items())
    )


def _has_tokens(tokenizer: Tokenizer, stock: _Class) -> bool:
    """Return whether the added tokens are just the class's own, and are in the vocabulary."""
    added, model = tokenizer.get_added_tokens_decoder(), tokenizer.model
    around = tokenizer.encode("")
    return (
        {token.content for token in added.values()} == set(stock.roles.values())
        and all(t.special and model.token_to_id(t.content) == n for n, t in added.items())
        and around.ids == list(map(model.token_to_id, stock.around))
        and (stock.model != "Unigram" or _gives_unknown(model))
    )


def _gives_unknown(unigram: Any) -> bool:
    """The library does not show a Unigram's unknown id or its byte fallback, so they are tried."""
    try:
        return [token.id for token in unigram.tokenize("\U0010ffff")] == [_UNIGRAM_UNKNOWN]
    except Exception:  # It has no unknown token. tokenizers raises no narrower type.
        return False


def _state(component: Any) -> object:
    return None if component is None else json.loads(component.__getstate__())
