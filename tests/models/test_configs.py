"""The ids in an adapted model's configs, and the tokenizer beside it."""

import json

import pytest
from tokenizers import Regex, pre_tokenizers

from model_support import (
    EOS,
    as_spec,
    as_tokenizer,
    byte_bpe,
    edit_json,
    extended,
    ids_of,
    load_model,
    pruned,
    read_json,
    save_model,
    spelt,
)
from tokenmill import InputError

BASE = byte_bpe()
OLD = ids_of(BASE)
SMALLER = pruned(BASE, "Ġmill", "Ġm")
NEW = ids_of(SMALLER)


def generation(ids, *removed):
    return {
        "bos_token_id": ids[EOS],
        "eos_token_id": [ids[EOS], ids["er"], *removed],
        "pad_token_id": ids["in"],
        "forced_eos_token_id": ids[EOS],
        "suppress_tokens": [ids["at"], *removed],
        "bad_words_ids": [[ids["at"], ids["er"]], *([ids["at"], n] for n in removed)],
        "sequence_bias": [[[ids["in"]], -2.0], *([[n], 1.0] for n in removed)],
        "max_new_tokens": OLD[EOS],
    }


def test_ids_follow_their_tokens_and_nothing_else_changes(adapt, llama):
    (llama / "generation_config.json").write_text(json.dumps(generation(OLD, OLD["Ġm"])))
    edit_json(llama / "config.json", eos_token_id=[OLD[EOS], OLD["er"]], pad_token_id=-1, mine=268)
    result = adapt(llama, SMALLER)

    assert read_json(result.path / "generation_config.json") == generation(NEW)
    changes = {"vocab_size": 267, "bos_token_id": 266, "eos_token_id": [266, NEW["er"]]}
    assert read_json(result.path / "config.json") == read_json(llama / "config.json") | changes
    assert len(result.warnings) == 1
    assert result.warnings[0].startswith("eos_token_id: loses")


def test_an_id_that_the_file_leaves_to_its_default_is_written_out(adapt, llama):
    config = read_json(llama / "config.json")
    del config["bos_token_id"]  # Llama's default is 1.
    (llama / "config.json").write_text(json.dumps(config))

    assert load_model(adapt(llama, pruned(BASE, "!")).path).config.bos_token_id == 0


def test_new_special_tokens_reach_the_configs_and_the_old_eos_still_stops(adapt, llama):
    tokenizer = as_tokenizer(BASE)
    tokenizer.add_special_tokens(["<end>", "<pad>"])
    out = adapt(llama, as_spec(tokenizer), eos_token="<end>", pad_token="<pad>").path

    model = load_model(out)
    assert (model.config.eos_token_id, model.config.pad_token_id) == (269, 270)
    assert model.generation_config.eos_token_id == [269, 268]
    assert model.generation_config.pad_token_id == 270


def test_the_text_part_of_a_larger_model_is_changed_and_its_vision_part_is_not(adapt, llama):
    from transformers import LlavaConfig, LlavaForConditionalGeneration

    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "image_size": 32}
    vision |= {"num_attention_heads": 2, "model_type": "clip_vision_model", "pad_token_id": 268}
    text = read_json(llama / "config.json")
    config = LlavaConfig(vision_config=vision, text_config=text, image_token_index=OLD["in"])
    LlavaForConditionalGeneration(config).save_pretrained(llama)
    config = load_model(adapt(llama, SMALLER).path).config

    assert (config.text_config.vocab_size, config.text_config.eos_token_id) == (267, 266)
    assert (config.image_token_id, config.vision_config.pad_token_id) == (NEW["in"], 268)


def test_a_tokenizer_without_a_token_that_the_config_needs_is_refused(adapt, llama):
    edit_json(llama / "config.json", decoder_start_token_id=OLD["Ġm"])
    with pytest.raises(InputError, match="lacks 'Ġm', which is the model's decoder_start_token_id"):
        adapt(llama, SMALLER)


def test_the_pad_token_may_not_move_where_positions_start_from_it(adapt, tmp_path):
    model = save_model(tmp_path / "model", BASE, "XLMRobertaForMaskedLM", pad_token_id=1)
    with pytest.raises(InputError, match="counts positions from that id, so it must stay 1"):
        adapt(model, pruned(BASE, "!"))


@pytest.mark.parametrize("name", ["Qwen2ForCausalLM", "GPT2LMHeadModel", "LlamaForCausalLM"])
def test_auto_tokenizer_keeps_a_repaired_pattern_also_in_a_trainers_checkpoint(
    adapt, tmp_path, name
):
    from transformers import AutoTokenizer

    na, aa = spelt("न"), spelt("ा")
    tokenizer = as_tokenizer(extended(BASE, ("à¤", na[2]), ("à¤", aa[2]), (na, aa)))
    split = pre_tokenizers.Split(Regex(r" ?[\p{L}\p{M}]+|\s+|."), "isolated")
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, to_bytes])
    model = save_model(tmp_path / "model", BASE, name)
    result = adapt(model, as_spec(tokenizer), chat_template="{{ messages[0].content }}!")

    loaded = AutoTokenizer.from_pretrained(result.path)
    load_model(result.path).save_pretrained(tmp_path / "checkpoint")
    loaded.save_pretrained(tmp_path / "checkpoint")
    for copied in (loaded, AutoTokenizer.from_pretrained(tmp_path / "checkpoint")):
        assert copied("नाना").input_ids == [271, 271]
        assert copied.apply_chat_template([{"content": "hi"}], tokenize=False) == "hi!"
    needs_help = name == "Qwen2ForCausalLM"
    assert ("auto_map" in read_json(result.path / "tokenizer_config.json")) == needs_help
    assert any("trust_remote_code" in warning for warning in result.warnings) == needs_help
