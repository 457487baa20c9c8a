"""Tiny random models, and tokenizers that are extended and pruned without tokenmill."""

import copy
import json

from tokenizers import Tokenizer, decoders, models, pre_tokenizers

EOS = "<|endoftext|>"
_LAYER = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
_DECODER = {**_LAYER, "num_key_value_heads": 2, "intermediate_size": 12}
_BART = {"d_model": 8, "encoder_ffn_dim": 12, "decoder_ffn_dim": 12, "max_position_embeddings": 64}
_BART |= {
    f"{side}_{what}": 1 for side in ("encoder", "decoder") for what in ("layers", "attention_heads")
}
SIZES = {
    "LlamaForCausalLM": _DECODER,
    "Qwen2ForCausalLM": _DECODER,
    "GPT2LMHeadModel": {"n_embd": 8, "n_layer": 1, "n_head": 2},
    "GPTNeoXForCausalLM": {**_LAYER, "intermediate_size": 12},
    "BertForMaskedLM": {**_LAYER, "intermediate_size": 12},
    "BertForPreTraining": {**_LAYER, "intermediate_size": 12},
    "XLMRobertaForMaskedLM": {**_LAYER, "intermediate_size": 12},
    "T5ForConditionalGeneration": {
        "d_model": 8,
        "d_kv": 4,
        "d_ff": 12,
        "num_layers": 1,
        "num_heads": 2,
    },
    "BartForConditionalGeneration": _BART,
}


def spelt(text):
    """The text, or the bytes, as a byte-level vocabulary writes it."""
    from transformers.convert_slow_tokenizer import bytes_to_unicode

    data = text.encode() if isinstance(text, str) else text
    return "".join(bytes_to_unicode()[byte] for byte in data)


def byte_bpe(*, prefix_space=False):
    """The tokenizer.json of a BPE: 256 bytes, 12 merges, and EOS last, with the id 268."""
    merges = [("t", "h"), ("th", "e"), ("Ġ", "the"), ("i", "l"), ("il", "l"), ("Ġ", "m")]
    merges += [("Ġm", "ill"), ("e", "r"), ("a", "t"), ("Ġ", "w"), ("à", "¤"), ("i", "n")]
    pieces = sorted(pre_tokenizers.ByteLevel.alphabet()) + [a + b for a, b in merges] + [EOS]
    tokenizer = Tokenizer(models.BPE({piece: n for n, piece in enumerate(pieces)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=prefix_space)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([EOS])
    return as_spec(tokenizer)


def as_spec(tokenizer):
    return json.loads(tokenizer.to_str())


def as_tokenizer(spec):
    return Tokenizer.from_str(json.dumps(spec))


def ids_of(spec):
    return as_tokenizer(spec).get_vocab()


def extended(spec, *additions):
    """Append tokens. Each is a merge, or for other kinds a piece."""
    spec = copy.deepcopy(spec)
    model = spec["model"]
    for addition in additions:
        if isinstance(addition, tuple):
            model["merges"].append(list(addition))
        if isinstance(model["vocab"], list):
            model["vocab"].append([addition, -1.0])
        else:
            model["vocab"]["".join(addition)] = len(model["vocab"])
    return spec


def pruned(spec, *tokens):
    """Remove tokens, and close the holes."""
    spec = copy.deepcopy(spec)
    model, old = spec["model"], ids_of(spec)
    new = {t: n for n, t in enumerate(sorted(old.keys() - set(tokens), key=old.get))}
    if isinstance(model["vocab"], list):
        model["vocab"] = [entry for entry in model["vocab"] if entry[0] in new]
    else:
        model["vocab"] = {token: new[token] for token in model["vocab"] if token in new}
    if "merges" in model:
        model["merges"] = [m for m in model["merges"] if {*m, "".join(m)} <= new.keys()]
    added = (token for token in spec["added_tokens"] if token["content"] in new)
    spec["added_tokens"] = [{**token, "id": new[token["content"]]} for token in added]
    return spec


def save_tokenizer(spec, folder, **config):
    folder.mkdir(exist_ok=True)
    (folder / "tokenizer.json").write_text(json.dumps(spec))
    roles = {"eos_token": EOS} if EOS in ids_of(spec) else {}
    config = {"tokenizer_class": "PreTrainedTokenizerFast", **roles, **config}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def save_model(folder, spec, name="LlamaForCausalLM", *, dtype="float32", shard="1GB", **config):
    """Save a model in which every number is random, biases too, with its tokenizer."""
    import torch
    import transformers

    kind, ids = getattr(transformers, name), ids_of(spec)
    ends = {"bos_token_id": ids.get(EOS), "eos_token_id": ids.get(EOS), "pad_token_id": None}
    model = kind(kind.config_class(**{"vocab_size": len(ids), **ends, **SIZES[name], **config}))
    generator = torch.Generator().manual_seed(0)
    for tensor in model.state_dict().values():
        tensor.normal_(std=0.5, generator=generator)
    model.to(getattr(torch, dtype)).save_pretrained(folder, max_shard_size=shard)
    return save_tokenizer(spec, folder)


def load_model(folder):
    """Load it with its own class, which must find every weight and no other."""
    import transformers

    kind = getattr(transformers, read_json(folder / "config.json")["architectures"][0])
    model, report = kind.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report
    return model


def tensors_of(folder):
    from safetensors.torch import load_file

    return {k: v for file in folder.glob("*.safetensors") for k, v in load_file(file).items()}


def read_json(path):
    return json.loads(path.read_text())


def edit_json(path, **fields):
    path.write_text(json.dumps(read_json(path) | fields))
