"""What the rows of an adapted model hold."""

import pytest
from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers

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
    tensors_of,
)

BASE = byte_bpe()
OLD = ids_of(BASE)
WATER = extended(BASE, ("Ġw", "at"), ("Ġwat", "er"))
MODELS = [
    ("LlamaForCausalLM", {"tie_word_embeddings": False}),
    ("LlamaForCausalLM", {"tie_word_embeddings": True}),
    ("GPT2LMHeadModel", {}),
    ("GPTNeoXForCausalLM", {}),
    ("BertForMaskedLM", {}),
    ("BertForMaskedLM", {"tie_word_embeddings": False}),
    ("XLMRobertaForMaskedLM", {"pad_token_id": 1}),
    ("T5ForConditionalGeneration", {"pad_token_id": 0, "decoder_start_token_id": 0}),
    ("BartForConditionalGeneration", {"pad_token_id": 1}),
    # Other tensors have as many rows as the vocabulary.
    ("LlamaForCausalLM", {"intermediate_size": len(OLD)}),
    ("GPT2LMHeadModel", {"n_positions": len(OLD)}),
]


def embeddings(folder):
    return tensors_of(folder)["model.embed_tokens.weight"]


@pytest.mark.parametrize(("name", "config"), MODELS)
def test_old_tokens_keep_their_logits_and_a_new_one_gets_the_mean_of_its_pieces(
    torch, adapt, tmp_path, name, config
):
    spec = extended(pruned(BASE, "Ġmill", "Ġm"), ("Ġw", "at"), ("Ġwat", "er"))
    new = ids_of(spec)
    model = save_model(tmp_path / "model", BASE, name, **config)
    result = adapt(model, spec)
    before, after = load_model(model), load_model(result.path)

    def logits(model, ids):
        row = torch.tensor([[ids[token] for token in ("the", "Ġw", "at", "er", EOS)]])
        more = {"decoder_input_ids": row} if model.config.is_encoder_decoder else {}
        return model(row, **more).logits[0]

    kept, pieces = [t for t in new if t in OLD], [OLD[t] for t in ("Ġw", "at", "er")]
    old_logits, new_logits = logits(before, OLD), logits(after, new)
    assert new_logits.shape[1] == len(new) == result.rows
    torch.testing.assert_close(
        new_logits[:, [new[t] for t in kept]], old_logits[:, [OLD[t] for t in kept]]
    )
    torch.testing.assert_close(new_logits[:, new["Ġwater"]], old_logits[:, pieces].mean(1))
    torch.testing.assert_close(
        after.get_input_embeddings().weight[new["Ġwater"]],
        before.get_input_embeddings().weight[pieces].mean(0),
    )
    tied = [
        m.get_input_embeddings().weight is m.get_output_embeddings().weight for m in (before, after)
    ]
    assert tied[0] == tied[1]
    assert (result.kept_tokens, result.new_tokens, result.removed_tokens) == (267, 2, 2)
    assert result.moved_tokens == 6


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_old_rows_and_all_other_tensors_of_a_sharded_model_keep_their_bits(
    torch, adapt, tmp_path, dtype
):
    model = save_model(tmp_path / "model", BASE, dtype=dtype, shard="3KB")
    result = adapt(model, WATER)

    before, after = tensors_of(model), tensors_of(result.path)
    assert result.tensors == ["lm_head.weight", "model.embed_tokens.weight"]
    assert before.keys() == after.keys()
    for name, old in before.items():
        assert after[name].dtype == getattr(torch, dtype)
        assert len(after[name]) == len(old) + 2 * (name in result.tensors)
        assert torch.equal(after[name][: len(old)].view(torch.uint8), old.view(torch.uint8))
    index = read_json(result.path / "model.safetensors.index.json")
    assert len(set(index["weight_map"].values())) > 1
    assert index["metadata"]["total_size"] == sum(tensor.nbytes for tensor in after.values())
    assert load_model(result.path).dtype == getattr(torch, dtype)


def test_a_head_that_the_named_class_leaves_out_is_adapted_too(adapt, tmp_path):
    model = save_model(tmp_path / "model", BASE, "BertForPreTraining")
    edit_json(model / "config.json", architectures=["BertModel"])
    out = adapt(model, WATER).path

    edit_json(out / "config.json", architectures=["BertForPreTraining"])
    assert len(load_model(out).cls.predictions.bias) == len(OLD) + 2


def sentencepiece_bpe():
    pieces = ["<unk>", EOS, *(f"<0x{byte:02X}>" for byte in range(256)), *"▁milन", "il", "▁m"]
    vocab = {piece: number for number, piece in enumerate(pieces)}
    merges = [("i", "l"), ("▁", "m")]
    tokenizer = Tokenizer(models.BPE(vocab, merges, unk_token="<unk>", byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    tokenizer.add_special_tokens(["<unk>", EOS])
    return as_spec(tokenizer)


def unigram():
    pieces = ["<unk>", "</s>", "▁", *"mil<>/s", "▁m", "ill"]
    tokenizer = Tokenizer(models.Unigram([(piece, -2.0) for piece in pieces], unk_id=0))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.add_special_tokens(["<unk>", "</s>"])
    return as_spec(tokenizer)


def wordpiece():
    pieces = ["[UNK]", "#", "###", "m", "i", "##m", "##i", "##l", "##ll"]
    tokenizer = Tokenizer(models.WordPiece({p: n for n, p in enumerate(pieces)}, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.add_special_tokens(["[UNK]"])
    return as_spec(tokenizer)


def word_end_bpe():
    pieces = ["<unk>", *"mil", "i</w>", "l</w>", "il", "il</w>"]
    merges = [("i", "l"), ("i", "l</w>")]
    vocab = {piece: number for number, piece in enumerate(pieces)}
    return as_spec(
        Tokenizer(models.BPE(vocab, merges, unk_token="<unk>", end_of_word_suffix="</w>"))
    )


def with_added(spec, *tokens):
    tokenizer = as_tokenizer(spec)
    tokenizer.add_tokens(list(tokens))
    return as_spec(tokenizer)


SPACED = byte_bpe(prefix_space=True)
PIECES = {
    "a byte-level BPE that adds a space": (
        SPACED,
        extended(SPACED, ("at", "er"), ("à¤", "¨"), ("à¤¨", "à¤"), ("¨", "à¤")),
        {
            "ater": ["at", "er"],
            spelt("न"): ["à¤", "¨"],
            spelt("नद".encode()[:5]): ["à¤", "¨", "à¤"],
            spelt("नद".encode()[2:5]): ["¨", "à¤"],
        },
    ),
    "the old pattern splits before an old merge could cross": (
        (spec := extended(BASE, ("t", "!"))),
        extended(spec, ("t!", "!")),
        {"t!!": ["t", "!", "!"]},
    ),
    "added tokens are text": (
        SPACED,
        with_added(SPACED, "mill", "é water", AddedToken(f"{EOS}2", special=True)),
        {
            "mill": ["m", "ill"],
            "é water": [*spelt("é"), "Ġw", "at", "er"],
            f"{EOS}2": [*EOS, "2"],
        },
    ),
    "byte fallback": (
        (spec := sentencepiece_bpe()),
        with_added(extended(spec, "द", ("न", "द"), ("▁m", "il"), ("<0xE0>", "<0xA4>")), "mil l"),
        {
            "द": ["<0xE0>", "<0xA4>", "<0xA6>"],
            "नद": ["न", "<0xE0>", "<0xA4>", "<0xA6>"],
            "▁mil": ["▁m", "il"],
            "<0xE0><0xA4>": ["<0xE0>", "<0xA4>"],
            "mil l": ["m", "il", "▁", "l"],
        },
    ),
    "Unigram": (
        (spec := unigram()),
        with_added(extended(spec, "▁mill", "mill", "m</s>"), "lill"),
        {
            "▁mill": ["▁m", "ill"],
            "mill": ["m", "ill"],
            "m</s>": [*"m</s>"],
            "lill": ["l", "ill"],
        },
    ),
    "WordPiece": (
        (spec := wordpiece()),
        with_added(extended(spec, "mill", "##mill"), "ILL"),
        {"mill": ["m", "##i", "##ll"], "##mill": ["##m", "##i", "##ll"], "ILL": ["i", "##ll"]},
    ),
    "a BPE that marks the end of a word": (
        (spec := word_end_bpe()),
        extended(spec, ("m", "il"), ("m", "il</w>")),
        {"mil": ["m", "il"], "mil</w>": ["m", "il</w>"]},
    ),
}


@pytest.mark.parametrize("case", PIECES)
def test_a_new_token_is_the_mean_of_exactly_these_pieces(torch, adapt, tmp_path, case):
    base, spec, expected = PIECES[case]
    model = save_model(tmp_path / "model", base)
    result = adapt(model, spec)

    before, after = embeddings(model), embeddings(result.path)
    for token, pieces in expected.items():
        mean = before[[ids_of(base)[piece] for piece in pieces]].mean(0)
        torch.testing.assert_close(after[ids_of(spec)[token]], mean, msg=token)
    assert result.warnings == []


def test_a_token_that_has_no_old_pieces_gets_the_mean_of_all_rows_and_a_warning(
    torch, adapt, tmp_path
):
    base = pruned(BASE, "z")
    model = save_model(tmp_path / "model", base)
    result = adapt(model, extended(base, "z"))

    torch.testing.assert_close(embeddings(result.path)[-1], embeddings(model).mean(0))
    assert "cannot spell 1 new token ('z')" in result.warnings[0]


def test_new_tokens_take_the_padding_rows_and_the_other_rows_stay(torch, adapt, tmp_path):
    model = save_model(tmp_path / "model", BASE, vocab_size=320)
    result = adapt(model, WATER)

    before, after = embeddings(model), embeddings(result.path)
    assert (result.vocab_size, result.rows) == (271, 320)
    assert torch.equal(after[:269], before[:269])
    torch.testing.assert_close(after[269], before[[OLD["Ġw"], OLD["at"]]].mean(0))
    assert torch.equal(after[271:], before[271:])


def test_a_padded_vocabulary_that_outgrows_its_rows_is_padded_again(torch, adapt, tmp_path):
    model = save_model(tmp_path / "model", BASE, vocab_size=272)
    result = adapt(model, with_added(BASE, *(f"word{n}" for n in range(5))))

    assert (result.vocab_size, load_model(result.path).config.vocab_size) == (274, 288)
    torch.testing.assert_close(embeddings(result.path)[-1], embeddings(model)[269:].mean(0))


def test_an_old_added_token_that_had_no_row_gets_one(torch, adapt, tmp_path):
    spec = with_added(BASE, "ater")
    model = save_model(tmp_path / "model", spec, vocab_size=len(OLD))
    result = adapt(model, spec)

    assert (result.rows, result.new_tokens) == (len(OLD) + 1, 1)
    mean = embeddings(model)[[OLD["at"], OLD["er"]]].mean(0)
    torch.testing.assert_close(embeddings(result.path)[-1], mean)
