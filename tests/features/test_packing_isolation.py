"""Packed conversations, and the documents of a window, never see one another."""

import pickle
from importlib.util import find_spec

import numpy as np
import pytest

from chat_support import say, write_records
from support import absent, example_texts, run_here
from tokenmill import ChatCollator, InputError, open_tokens

HEADS = {"num_attention_heads": 2, "num_key_value_heads": 2, "intermediate_size": 16}
DELTA = {
    **HEADS,
    **dict.fromkeys(("head_dim", "linear_key_head_dim", "linear_value_head_dim"), 8),
    **dict.fromkeys(("linear_num_key_heads", "linear_num_value_heads"), 2),
    "layer_types": ["linear_attention", "full_attention"],
}
EXPERTS = {"num_experts_per_tok": 2, "num_experts": 4, "moe_intermediate_size": 8}
APART = {
    "llama": HEADS,
    "gpt2": {"n_head": 2},
    "mistral": {**HEADS, "sliding_window": 4},
    "qwen3_moe": {**HEADS, **EXPERTS},
}
LEAKING = {
    "qwen3_5_text": DELTA,
    "qwen3_next": {**DELTA, **EXPERTS, "shared_expert_intermediate_size": 8},
    "lfm2": {**HEADS, "layer_types": ["conv", "full_attention"]},
    "mamba": {"state_size": 4},
    "bloom": {"n_head": 2},
    "mpt": {"n_heads": 2},
}
FIRST, OTHER, SECOND = [5, 6, 7, 8, 9], [9, 3, 4, 5, 20], [10, 11, 12, 13, 14, 15]
NO_MODEL = "ignore:ChatCollator has no model"


@pytest.fixture
def torch():
    if not find_spec("torch") or not find_spec("accelerate"):
        absent("torch and accelerate are not installed")
    import torch

    return torch


def tiny(kind, attention=None, vocab_size=32):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(0)
    sizes = {"vocab_size": vocab_size, "hidden_size": 16, "num_hidden_layers": 2}
    config = AutoConfig.for_model(kind, **sizes, **{**APART, **LEAKING}[kind])
    return AutoModelForCausalLM.from_config(config, attn_implementation=attention).eval()


def packed(*sequences):
    ids = np.concatenate(sequences)
    positions = np.concatenate([np.arange(len(sequence)) for sequence in sequences])
    return {"input_ids": ids, "labels": ids, "position_ids": positions}


def logits_of_second(model, collator, first):
    """The logits of SECOND, wherever it stands in a batch of two examples."""
    batch = collator([packed([1, 2], [3, 4, 3]), packed(first, SECOND)])
    start = batch["input_ids"].flatten().tolist().index(SECOND[0])
    return model(**batch).logits.flatten(0, 1)[start : start + len(SECOND)].detach()


def assert_apart(torch, model, collator):
    alone = model(torch.tensor([SECOND])).logits[0].detach()
    for first in (FIRST, OTHER):
        assert torch.allclose(logits_of_second(model, collator, first), alone, atol=1e-6)


@pytest.mark.parametrize("kind", APART)
@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("flatten", [False, True])
def test_the_second_conversation_has_the_logits_that_it_has_alone(torch, kind, attention, flatten):
    model = tiny(kind, attention)
    collator = ChatCollator(0, model=model, flatten=flatten, pad_to_multiple_of=4)
    assert len(collator([packed(FIRST, SECOND)] * 2)["input_ids"]) == (1 if flatten else 2)
    assert_apart(torch, model, pickle.loads(pickle.dumps(collator)))


@pytest.mark.parametrize("kind", LEAKING)
def test_a_model_that_leaks_is_refused_for_packed_examples_alone(torch, kind):
    model = tiny(kind)

    def unchecked(examples):
        batch = ChatCollator(0, "np")(examples)
        return {k: torch.tensor(v) if k != "use_cache" else v for k, v in batch.items()}

    assert not torch.equal(*(logits_of_second(model, unchecked, ids) for ids in (FIRST, OTHER)))
    collator = ChatCollator(0, model=model)
    with pytest.raises(InputError, match="cannot keep packed sequences apart"):
        collator([packed(FIRST, SECOND)])
    single = {"input_ids": FIRST, "labels": FIRST, "attention_mask": [1] * 5}
    assert collator([single])["input_ids"].tolist() == [FIRST]


@pytest.mark.parametrize("kind", ["llama", "gpt2", *LEAKING])
def test_with_no_model_each_conversation_has_a_row_and_no_model_leaks(torch, kind):
    with pytest.warns(UserWarning, match="pass model=model"):
        assert_apart(torch, tiny(kind), ChatCollator(0, flatten=kind == "gpt2"))


def test_the_check_leaves_the_model_and_the_random_state_as_they_were(torch):
    model = tiny("lfm2").train()
    model.lm_head.eval()
    before, state = [module.training for module in model.modules()], torch.get_rng_state()
    with pytest.raises(InputError, match="Remove flatten"):
        ChatCollator(0, model=model, flatten=True)
    assert [module.training for module in model.modules()] == before
    assert all(parameter.grad is None for parameter in model.parameters())
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_a_leak_that_half_precision_rounds_away_is_found(torch, precision):
    with pytest.raises(InputError, match="cannot keep packed sequences apart"):
        ChatCollator(0, model=tiny("lfm2").to(getattr(torch, precision)), flatten=True)


def test_rounding_is_not_taken_for_a_leak(torch):
    model = tiny("llama")
    model.lm_head.register_forward_hook(lambda _, __, out: out + 1e-3 * torch.rand_like(out))
    assert len(ChatCollator(0, model=model)([packed(FIRST, SECOND)])["input_ids"]) == 1


def test_a_change_of_attention_after_the_check_is_refused(torch):
    collator = ChatCollator(0, model=(model := tiny("llama", "sdpa")))
    model.set_attn_implementation("eager")
    with pytest.raises(InputError, match="Make the collator again"):
        collator([packed(FIRST, SECOND)])


def test_flash_attention_gets_one_row(torch, monkeypatch):
    """transformers' own FlashAttention path runs, over PyTorch in place of the GPU's kernels."""
    from transformers import modeling_flash_attention_utils as flash

    def attend(q, k, v, **_):
        heads_first = (x.transpose(-2, -3) for x in (q, k, v))
        attention = torch.nn.functional.scaled_dot_product_attention
        return attention(*heads_first, is_causal=True).transpose(-2, -3)

    def by_sequence(q, k, v, cu_seqlens_q, **_):
        lengths = cu_seqlens_q.diff().tolist()
        return torch.cat(list(map(attend, *(x.split(lengths) for x in (q, k, v)))))

    kernels = (attend, by_sequence, None, None, None), (lambda *_, **__: {}, None)
    monkeypatch.setattr(flash, "lazy_import_flash_attention", lambda *_, **__: kernels)
    model = tiny("llama")
    model.config._attn_implementation_internal = "flash_attention_2"
    collator = ChatCollator(0, model=model)
    assert len(collator([packed(FIRST, SECOND)] * 2)["input_ids"]) == 1
    assert_apart(torch, model, collator)


def test_a_kernel_that_needs_boundaries_gets_those_of_transformers_collator(torch, monkeypatch):
    from transformers import DataCollatorWithFlattening
    from transformers.models.lfm2 import modeling_lfm2

    whole = modeling_lfm2.causal_conv1d_fn

    def by_sequence(states, *arguments, seq_idx=None, **options):
        lengths = states.shape[-1] if seq_idx is None else seq_idx[0].bincount().tolist()
        return torch.cat([whole(x, *arguments, **options) for x in states.split(lengths, -1)], -1)

    monkeypatch.setattr(modeling_lfm2, "causal_conv1d_fn", by_sequence)
    collator = ChatCollator(0, model=(model := tiny("lfm2")))
    assert_apart(torch, model, collator)
    batch = collator([packed(FIRST, SECOND), packed(OTHER)])
    theirs = DataCollatorWithFlattening(return_flash_attn_kwargs=True, return_seq_idx=True)
    for name, value in theirs([{"input_ids": ids} for ids in (FIRST, SECOND, OTHER)]).items():
        ours, expected = torch.as_tensor(batch[name]), torch.as_tensor(value)
        assert (ours.dtype, ours.tolist()) == (expected.dtype, expected.tolist())


def trainer_of(model, dataset, collator, folder, **more):
    from transformers import Trainer, TrainingArguments

    arguments = TrainingArguments(folder, max_steps=1, use_cpu=True, save_strategy="no", **more)
    return Trainer(model, arguments, collator, dataset, dataset)


@pytest.mark.filterwarnings(NO_MODEL)
@pytest.mark.parametrize("is_given", [False, True])
def test_trainer_gives_the_loss_of_unpacked_examples_or_stops(torch, chat, tmp_path, is_given):
    chats = [say(f"Question {n}?", "An answer. " * n) for n in range(1, 5)]
    single, examples = chat(chats).open(), chat(chats, pack=True).open()
    assert len(examples) == 1
    for kind in ("llama", "bloom") if is_given else ("lfm2", "bloom"):
        model = tiny(kind, vocab_size=examples.vocab_size)
        collator = ChatCollator(examples.pad_id, model=model if is_given else None)
        expected = trainer_of(model, single, collator, tmp_path).evaluate()["eval_loss"]
        trainer = trainer_of(model, examples, collator, tmp_path)
        if kind == "bloom":  # Trainer removes the position_ids before the collator sees them.
            with pytest.raises(InputError, match="cannot keep packed"):
                trainer.train()
            assert trainer.state.global_step == 0
        else:
            assert trainer.evaluate()["eval_loss"] == pytest.approx(expected, rel=1e-6)
            assert trainer.train().training_loss == pytest.approx(expected, rel=1e-6)


@pytest.fixture(scope="module")
def tokens(tmp_path_factory):
    folder = tmp_path_factory.mktemp("windows")
    texts = [{"text": text[: 10 + n]} for n, text in enumerate(example_texts()[:40])]
    sections = {"tokenizer": {"vocab_size": 270}, "evaluate": False, "corpus": {"holdout": 0}}
    run_here({"sources": write_records(folder / "a.jsonl", texts), **sections}, folder / "store")
    return open_tokens("test@1", store=folder / "store")


@pytest.mark.parametrize("kind", LEAKING)
def test_windows_that_are_batched_for_a_leaking_model_stop_the_training(torch, tokens, kind):
    loader = torch.utils.data.DataLoader(tokens.windows(128, pack=True), 2)
    model = tiny(kind)
    with pytest.raises(InputError, match=rf"{type(model).__name__}.*windows\.collator"):
        next(iter(loader))
    model.requires_grad_(False)  # It is not the one that is trained.
    assert next(iter(loader))["input_ids"].shape == (2, 128)


def test_packed_windows_give_the_loss_of_their_documents_one_by_one(torch, tokens, tmp_path):
    model, windows = tiny("llama", vocab_size=tokens.vocab_size), tokens.windows(256, pack=True)
    with torch.no_grad():
        for parameter in model.parameters():  # Large weights, so that a leak moves the loss.
            parameter.normal_()
        alone = [torch.tensor([document.tolist()]) for document in tokens]
        total = sum(model(ids, labels=ids).loss.item() * (ids.numel() - 1) for ids in alone)
    expected = pytest.approx(total / (tokens.token_count - len(tokens)), rel=1e-5)
    with pytest.warns(UserWarning, match="only if it is called with use_cache=False"):
        [plain] = torch.utils.data.DataLoader(windows, len(windows))
    assert model(**plain).loss.item() != expected
    assert model(**plain, use_cache=False).loss.item() == expected
    assert model(**windows.collator(model)(windows[:])).loss.item() == expected
    trainer = trainer_of(
        model, tokens.windows(256, pack=True), None, tmp_path, per_device_train_batch_size=99
    )
    assert trainer.train().training_loss == expected


def test_the_documents_of_a_window_are_kept_apart_or_the_model_is_refused(torch, tokens):
    windows = tokens.windows(128, position_ids=True, labels=True)
    for kind in LEAKING:
        with pytest.raises(InputError, match="cannot keep packed sequences apart"):
            windows.collator(tiny(kind))
    model = tiny("gpt2", vocab_size=tokens.vocab_size)
    batch = next(iter(torch.utils.data.DataLoader(windows, 2, collate_fn=windows.collator(model))))
    ids, logits = batch["input_ids"].flatten(), model(**batch).logits.flatten(0, 1)
    starts = np.flatnonzero(batch["position_ids"] == 0).tolist()
    assert len(starts) > 3
    for start, stop in zip(starts, [*starts[1:], len(ids)], strict=True):
        assert torch.allclose(logits[start:stop], model(ids[None, start:stop]).logits, atol=1e-6)
    with pytest.raises(InputError, match="Set position_ids=True"):
        tokens.windows(128).collator(model)
