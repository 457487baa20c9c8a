"""Predicts what `AutoTokenizer` does with a folder, without the slow import of transformers.

With a plain config it takes tokenizer.json as it is. The classes for GPT-2, BERT and similar models
only add the tokens' roles, if the file has their own pipeline. A few other classes would change the
ids, unless the config has an `auto_map`.

test_plain_config.py and test_model_class.py compare these tables with the installed transformers.
"""

import json
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from tokenmill.engines.definition import Json, parts
from tokenmill.engines.patterns import QWEN2, QWEN2_MARKS, QWEN35
from tokenmill.recipe.tokenizer import ROLES
from tokenmill.tokenizer.stored import CONFIG, DEFAULT_INPUT_NAMES, DEFINITION, ID_MAP, SKETCH

MODEL_TYPE_KEY = "tokenmill_model_type"
"""The entry of tokenizer_config.json that names the type of model that a tokenizer came from."""
AUTO_MAP = {"AutoTokenizer": [None, "load_without_trust_remote_code.Tokenizer"]}
"""An `auto_map` that names no real module. That name is what `trust_remote_code=True` shows."""

CLASS_PATTERNS: dict[str, str | None] = {
    "qwen2": QWEN2,
    **dict.fromkeys(("qwen3_5", "qwen3_5_moe", "qwen3_5_moe_text", "qwen4_exp"), QWEN35),
    **dict.fromkeys(("hyperclovax_vision_v2", "siglip2"), None),
}
"""The model types for which `AutoTokenizer` ignores `tokenizer_class` and takes the model's class.

Each has the split pattern that its class puts back, if that class builds a pipeline like Qwen's.
An `auto_map` prevents this, and `save_pretrained` keeps it. It also makes `trust_remote_code=True`
fail, so only a tokenizer that needs it gets one.
"""
_BPE_OPTIONS = "unk_token continuing_subword_prefix end_of_word_suffix byte_fallback ignore_merges"

GENERIC_CLASS = "PreTrainedTokenizerFast"
KIND_KEY = "tokenmill_kind"
"""The entry of tokenizer_config.json that tells `like` which plug-in trained a tokenizer."""
NO_LIMIT = 10**12
DEFAULTS = {
    "chat_template": None,
    "chat_control_tokens": None,
    "clean_up_tokenization_spaces": False,
    "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output": False,
    "model_input_names": DEFAULT_INPUT_NAMES,
    "padding_side": "right",
    "response_template": None,
    "sanitize_control_tokens": False,
    "split_special_tokens": False,
    "truncation_side": "right",
}
"""The default attributes of a tokenizer in transformers. Its class or config may set others."""
_LISTS = ("additional_special_tokens", "extra_special_tokens")
_SIDES = ("padding_side", "truncation_side")
PLAIN_FILES = {DEFINITION, CONFIG, SKETCH, ID_MAP}
"""The files that a folder with a plain config may hold. Others may change what is loaded."""
_TYPES = {
    **dict.fromkeys(ROLES, str | None),
    **dict.fromkeys((*_LISTS, "model_input_names"), list),
    **dict.fromkeys(("clean_up_tokenization_spaces", "split_special_tokens"), bool),
    **dict.fromkeys(("is_local", "local_files_only"), bool),
    **dict.fromkeys(("backend", "chat_template", "tokenizer_class", KIND_KEY, MODEL_TYPE_KEY), str),
    **dict.fromkeys(_SIDES, str),
    **dict.fromkeys(("added_tokens_decoder", "auto_map"), dict),
    "model_max_length": int,
}


def model_type_entry(model_config: Json, config: Json, tokenizer: Tokenizer) -> dict[str, str]:
    """Return the entry that records the model's type, where `with_auto_map` will need it.

    `model_config` is config.json, and `config` is tokenizer_config.json.
    """
    model_type = model_config.get("model_type")
    if not isinstance(model_type, str):
        has_lost_its_type = config.get("auto_map") == AUTO_MAP and MODEL_TYPE_KEY not in config
        return {MODEL_TYPE_KEY: "qwen2"} if has_lost_its_type else {}
    # Qwen3 has the pattern of Qwen2, and its type says that it needs no auto_map.
    is_ambiguous = MODEL_TYPE_KEY in config or _pattern(tokenizer) in (QWEN2, QWEN2_MARKS)
    return {MODEL_TYPE_KEY: model_type} if model_type in CLASS_PATTERNS or is_ambiguous else {}


def with_auto_map(config: Mapping[str, Any], tokenizer: Tokenizer) -> dict[str, Any]:
    """Return the config, with an `auto_map` only if its model's class would change the ids."""
    guess = "qwen2" if _pattern(tokenizer) == QWEN2_MARKS else None
    model_type = str(config.get(MODEL_TYPE_KEY, guess))
    without = {key: value for key, value in config.items() if key != "auto_map"}
    if model_type not in CLASS_PATTERNS or _is_built_like_qwen(tokenizer, model_type):
        return without
    return without | {"auto_map": AUTO_MAP}


def _is_built_like_qwen(tokenizer: Tokenizer, model_type: str) -> bool:
    """Return whether the model's class would build this very tokenizer from its vocabulary."""
    pattern, model = {"Regex": CLASS_PATTERNS[model_type]}, tokenizer.model
    splitter = [step | {"trim_offsets": None} for step in _steps(tokenizer.pre_tokenizer)]
    expected: list[Json] = [
        {"type": "Split", "pattern": pattern, "behavior": "Isolated", "invert": False},
        {"type": "ByteLevel", "add_prefix_space": False, "use_regex": False},
    ]
    return (
        splitter == [step | {"trim_offsets": None} for step in expected]
        and _steps(tokenizer.normalizer) == [{"type": "NFC"}]
        and [step["type"] for step in _steps(tokenizer.decoder)] == ["ByteLevel"]
        and isinstance(model, models.BPE)
        and not any(getattr(model, option) for option in _BPE_OPTIONS.split())
        and "<|endoftext|>" in (t.content for t in tokenizer.get_added_tokens_decoder().values())
    )


def _pattern(tokenizer: Tokenizer) -> str | None:
    splits = (step for step in _steps(tokenizer.pre_tokenizer) if step["type"] == "Split")
    return next((step["pattern"].get("Regex") for step in splits), None)


def _steps(component: Any) -> list[Json]:
    return list(parts(_state(component)))


def _has_plain_keys(config: Any) -> bool:
    """Return whether the config names the generic class, and has only entries that are known here.

    Any other entry, or a value of another type, is left for transformers to follow or refuse.
    """
    return (
        isinstance(config, dict)
        and config.get("tokenizer_class") in (GENERIC_CLASS, "TokenizersBackend")
        and all(isinstance(value, _TYPES.get(key, ())) for key, value in config.items())
        and config.get("auto_map", AUTO_MAP) == AUTO_MAP
        and all(config.get(side, "left") in ("left", "right") for side in _SIDES)
        and not all(key in config for key in _LISTS)
    )


def is_plain(config: Mapping[str, Any], tokenizer: Tokenizer) -> bool:
    """Return whether the config has plain keys, and names no token that `tokenizer` lacks."""
    # transformers would take a pad token and the sides from the tokenizer's own settings.
    if not _has_plain_keys(config) or tokenizer.padding or tokenizer.truncation:
        return False
    added = tokenizer.get_added_tokens_decoder()
    special = [token.content for token in added.values() if token.special]
    decoder = {str(number): token.__getstate__() for number, token in added.items()}
    named = [config[role] for role in ROLES if config.get(role) is not None]
    named += [token for key in _LISTS for token in config.get(key, ())]
    return config.get("added_tokens_decoder", decoder) == decoder and all(
        token in special for token in named
    )


def as_loaded(config: Mapping[str, Any], tokenizer: Tokenizer) -> Any:
    """Return the attributes of what `AutoTokenizer` gives for a plain config."""
    return SimpleNamespace(
        **{name: config.get(name, default) for name, default in DEFAULTS.items()},
        backend_tokenizer=tokenizer,
        special_tokens_map={role: config[role] for role in ROLES if config.get(role)},
        extra_special_tokens=[token for key in _LISTS for token in config.get(key, ())],
        model_max_length=config.get("model_max_length", NO_LIMIT),
    )


class _StockClass(NamedTuple):
    """The pipeline and tokens that a class such as GPT-2's builds around a vocabulary."""

    model: str
    options: Mapping[str, object]
    """The attributes that the class gives to the model, such as `unk_token`."""
    pre_tokenizer: Any
    roles: Mapping[str, str]
    around: list[str]
    """The tokens that its post-processor puts around a text."""
    input_names: list[str] = DEFAULT_INPUT_NAMES


_GPT2 = _StockClass(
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
_BERT = _StockClass(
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


def _has_pipeline(tokenizer: Tokenizer, stock: _StockClass, config: Mapping[str, Any]) -> bool:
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


def _has_tokens(tokenizer: Tokenizer, stock: _StockClass) -> bool:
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
    """Return whether a new character gets the usual unknown id, which tokenizers does not show."""
    try:
        return [token.id for token in unigram.tokenize("\U0010ffff")] == [_UNIGRAM_UNKNOWN]
    except Exception:  # It has no unknown token. tokenizers raises no narrower type.
        return False


def _state(component: Any) -> Any:
    """Return a component, such as a normalizer, as tokenizer.json has it."""
    return None if component is None else json.loads(component.__getstate__())
