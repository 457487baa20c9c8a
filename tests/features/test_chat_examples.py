"""Cutting, packing, caching, `inspect`, and what a model makes of the examples."""

import json
import pickle
import random
from importlib.util import find_spec

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from chat_support import (
    TEMPLATES,
    by_transformers,
    hard_conversations,
    rows_of,
    say,
    unmarked,
    write_records,
)
from support import absent, command
from tokenmill import ChatCollator, InputError, Seq2SeqCollator
from tokenmill.io.streams import decompressed
from tokenmill.tokens.packing import pack_sequences

CHATML = TEMPLATES["chatml"]
CONVERSATIONS = hard_conversations(60)
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def torch():
    try:
        import torch
    except ImportError:
        absent("torch is not installed")
    return torch


def unpacked(examples):
    rows = []
    for example in examples:
        starts = np.flatnonzero(example["position_ids"] == 0)[1:]
        ids, labels, positions = (
            np.split(example[key], starts) for key in ("input_ids", "labels", "position_ids")
        )
        assert all(part.tolist() == list(range(len(part))) for part in positions)
        rows += [(a.tolist(), b.tolist()) for a, b in zip(ids, labels, strict=True)]
    return rows


@pytest.mark.parametrize("style", ["chatml", "moves the system message"])
def test_a_long_conversation_is_cut_after_its_last_answer_that_fits(chat, chat_folders, style):
    source, limit, expected, cut = TEMPLATES[style], 70, [], 0
    for messages in CONVERSATIONS:
        heads = [messages[:end] for end in range(len(messages), 1, -2)]
        rows = by_transformers(chat_folders["bpe"], heads, source)
        fitting = [row for row in rows if len(row[0]) <= limit]
        expected += fitting[:1]
        cut += 0 < len(fitting) < len(rows)
    built = chat(CONVERSATIONS, unmarked(source), max_seq_length=limit)
    assert rows_of(built.open()) == expected
    assert (built.result.chat.cut, built.result.chat.dropped["too_long"]) == (
        cut,
        60 - len(expected),
    )
    assert cut > 5

    dropped = chat(CONVERSATIONS, source, max_seq_length=limit, too_long="drop").result.chat
    assert (dropped.cut, dropped.dropped["too_long"]) == (0, 60 - len(expected) + cut)


def test_no_example_is_left_with_nothing_to_learn(chat):
    long = "river " * 200
    empty = [[], say("a"), say("a", " \n"), say(long, "b"), say("a", "", "c", long)]
    built = chat([*empty, {"messages": say("a", "b"), "id": "kept"}], max_seq_length=64)
    assert built.result.chat.dropped == {"nothing_to_learn": 3, "too_long": 2, "errors": 0}
    assert (built.column("idx"), built.open().source_id(5)) == ([5], "kept")
    with pytest.raises(InputError, match=r"Raise max_seq_length.*no conversation to train on"):
        chat(empty, max_seq_length=64)


def test_packing_keeps_every_conversation_whole_with_positions_that_restart(chat, chat_folders):
    built = chat(CONVERSATIONS, CHATML, pack=True, max_seq_length=512)
    examples = pickle.loads(pickle.dumps(built.open()))
    expected = by_transformers(chat_folders["bpe"], CONVERSATIONS, CHATML)
    order = [idx for n in range(len(examples)) for idx in examples.idx_in(n)]
    assert sorted(order) == list(range(60))
    assert unpacked(examples) == [expected[idx] for idx in order]
    lengths = [len(example["input_ids"]) for example in examples]
    assert max(lengths) <= 512
    assert len(lengths) == -(-sum(lengths) // 512)
    assert built.result.chat.fill == sum(lengths) / 512 / len(lengths)


@given(st.lists(st.integers(1, 100), max_size=80))
def test_any_lengths_are_packed_once_each_and_within_the_limit(lengths):
    sequences = pack_sequences(lengths, 100)
    assert sorted(index for sequence in sequences for index in sequence) == list(
        range(len(lengths))
    )
    assert all(0 < sum(lengths[index] for index in sequence) <= 100 for sequence in sequences)


@pytest.mark.parametrize("seed", range(5))
def test_the_last_sequence_is_filled_too(seed):
    rng = random.Random(seed)
    lengths = [min(4096, int(rng.lognormvariate(6, 0.8))) for _ in range(600)]
    totals = [sum(lengths[index] for index in members) for members in pack_sequences(lengths, 4096)]
    assert min(totals) >= 0.95 * 4096


def test_conversations_with_one_question_are_on_one_side_of_the_split(chat):
    built = chat([say(f"Question {n // 2}", f"{n}") for n in range(80)], holdout=0.3)
    train, validation = ({n // 2 for n in built.column("idx", s)} for s in ("train", "validation"))
    assert train | validation == set(range(40))
    assert validation
    assert not train & validation


def test_shards_are_cached_and_neither_their_size_nor_the_engine_changes_an_example(chat, tmp_path):
    files = [
        write_records(tmp_path / f"{name}.jsonl", [{"messages": m} for m in CONVERSATIONS[at::2]])
        for at, name in enumerate("ab")
    ]
    store = tmp_path / "store"
    first = chat(sources=files[:1], store=store)
    assert chat(sources=files[:1], store=store).run.stages["features"].built == 0
    both = chat(sources=files, store=store)
    assert both.run.stages["features"].built == 3  # One file is read and encoded, then the list.
    assert rows_of(both.open())[:30] == rows_of(first.open())
    records = (json.loads(path.read_text()) for path in (store / "keys").iterdir())
    engines = [r["notes"]["engine"] for r in records if r["kind"] == "chat-features"]
    assert len(engines) == 2
    assert "reference" not in engines
    small = chat(sources=files, shard_mb=0.001, engine="reference")
    assert len(small.result.shards["train"]) > 6
    assert (rows_of(small.open()), small.column("idx")) == (rows_of(both.open()), list(range(60)))


def test_the_collator_masks_padding_by_position_where_the_pad_token_ends_turns():
    examples = [
        {"input_ids": [5, 6, 2], "labels": [-100, 6, 2], "idx": 0},
        {"input_ids": [7, 2], "labels": [-100, 2], "idx": 1},
    ]
    batch = ChatCollator(2, "np", pad_to_multiple_of=4)(examples)
    assert {name: array.tolist() for name, array in batch.items()} == {
        "input_ids": [[5, 6, 2, 2], [7, 2, 2, 2]],
        "labels": [[-100, 6, 2, -100], [-100, 2, -100, -100]],
        "attention_mask": [[1, 1, 1, 0], [1, 1, 0, 0]],
    }
    flat = ChatCollator(2, "np", flatten=True)(examples)
    assert flat["position_ids"].tolist() == [[0, 1, 2, 0, 1]]
    with pytest.raises(InputError, match="Give them to ChatCollator"):
        Seq2SeqCollator(0, 0)([{**examples[0], "position_ids": [0, 1, 2]}])
    with pytest.raises(InputError, match="use Seq2SeqCollator"):
        ChatCollator(0, "np")([{"input_ids": [1, 2], "labels": [1]}])


def small_model(torch, vocab_size, attention="sdpa"):
    from transformers import AutoModelForCausalLM, LlamaConfig

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=vocab_size, num_hidden_layers=2, initializer_range=0.5, **sizes)
    return AutoModelForCausalLM.from_config(config, attn_implementation=attention)


@pytest.mark.parametrize(
    ("attention", "flatten"), [("sdpa", False), ("eager", False), ("sdpa", True)]
)
def test_a_packed_batch_has_the_loss_of_its_conversations_one_by_one(
    chat, torch, attention, flatten
):
    examples = chat(CONVERSATIONS[:12], pack=True, max_seq_length=300).open()
    model = small_model(torch, examples.vocab_size, attention).eval()
    batch = ChatCollator(examples.pad_id, model=model, flatten=flatten)(examples[:])
    total = count = 0
    with torch.no_grad():
        for ids, labels in unpacked(examples):
            trained = sum(label != -100 for label in labels)
            total += model(torch.tensor([ids]), labels=torch.tensor([labels])).loss.item() * trained
            count += trained
        assert model(**batch).loss.item() == pytest.approx(total / count, rel=1e-5)
        leaking = model(**batch, attention_mask=torch.ones_like(batch["input_ids"])).loss.item()
    assert leaking != pytest.approx(total / count, rel=1e-3)


@pytest.mark.parametrize("pack", [False, True])
def test_trainer_takes_the_examples_and_the_collator_as_they_are(chat, torch, tmp_path, pack):
    if not find_spec("accelerate"):
        absent("Trainer needs accelerate")
    from transformers import Trainer, TrainingArguments

    examples = chat(CONVERSATIONS[:12], pack=pack, max_seq_length=300).open()
    arguments = TrainingArguments(tmp_path, max_steps=5, learning_rate=0.02, use_cpu=True)
    model = small_model(torch, examples.vocab_size)
    trainer = Trainer(
        model,
        arguments,
        train_dataset=examples,
        eval_dataset=examples,
        data_collator=ChatCollator(examples.pad_id, model=model),
    )
    before = trainer.evaluate()["eval_loss"]
    trainer.train()
    assert trainer.evaluate()["eval_loss"] < before - 0.5


def test_the_command_writes_a_folder_in_which_inspect_marks_the_trained_part(small_bpe, tmp_path):
    records = [{"messages": say("Hi \x1b[2J⟦", "नदी")}, {"prompt": "a", "completion": "b"}]
    path = write_records(tmp_path / "chats.jsonl", records)
    flags = "--format", "chat", "--chat-template", "chatml", "--pack", "--out", "out", "--json"
    result = command("features", path, "--tokenizer", small_bpe, *flags, cwd=tmp_path).json
    assert result["features"]["chat"]["conversations"] == {"train": 2, "validation": 0}
    shown = command("inspect", "out", cwd=tmp_path).out
    assert "assistant\\n\n⟦नदी<|im_end|>⟧" in shown
    assert "Hi \\x1b[2J\\u27e6<|im_end|>" in shown
    passages = command("inspect", "out", "--doc", 0, "--json", cwd=tmp_path).json["passages"]
    trained = [(p["conversation"], p["text"]) for p in passages if p["trained"]]
    assert trained == [(0, "नदी<|im_end|>"), (1, "b<|im_end|>")]
    assert "has 1 example" in command("inspect", "out", "--doc", 1, cwd=tmp_path).err


def test_real_conversations_match_transformers_and_fill_their_sequences(chat, data, hub):
    path = data / "chat" / "oasst.messages.jsonl.zst"
    with path.open("rb") as file:
        conversations = [json.loads(line)["messages"] for line in decompressed(file)]
    own = json.loads(hub(SMOL, "tokenizer_config.json").read_text())["chat_template"]
    system = own[own.index("{{ '<|im_start|>system") : own.index("{% endif %}")]
    options = {"sources": [path], "tokenizer": SMOL, "chat_template": None}
    built = chat(**options, max_seq_length=10_000)
    assert rows_of(built.open()) == by_transformers(
        built.result.path, conversations, system + CHATML
    )
    packed = chat(**options, max_seq_length=4096, pack=True)
    assert min(map(len, packed.column("input_ids"))) >= 0.95 * 4096
