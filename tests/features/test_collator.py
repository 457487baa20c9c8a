import json
import math
import random

import numpy as np
import pytest

from support import absent
from tokenmill import InputError, Seq2SeqCollator

EXAMPLES = [
    {
        "input_ids": [5, 9, 7],
        "token_type_ids": [0, 1, 2],
        "labels": [3],
        "idx": 8,
        "no_answer": True,
    },
    {"input_ids": [9], "token_type_ids": [2], "labels": [4, 6, 1], "idx": 2, "no_answer": False},
]


@pytest.fixture
def torch():
    try:
        import torch
    except ImportError:
        absent("torch is not installed")
    return torch


def test_each_field_is_padded_with_its_own_value():
    batch = Seq2SeqCollator(9, 11, pad_to_multiple_of=4)(EXAMPLES)
    assert {name: array.tolist() for name, array in batch.items()} == {
        "input_ids": [[5, 9, 7, 9], [9, 9, 9, 9]],
        "attention_mask": [[1, 1, 1, 0], [1, 0, 0, 0]],
        "token_type_ids": [[0, 1, 2, 0], [2, 0, 0, 0]],
        "labels": [[3, -100, -100, -100], [4, 6, 1, -100]],
        "decoder_input_ids": [[11, 3, 9, 9], [11, 4, 6, 1]],
        "idx": [8, 2],
        "no_answer": [1, 0],
    }
    assert {array.dtype for array in batch.values()} == {np.dtype("int64")}


def test_fields_that_are_excluded_or_absent_are_left_out():
    collator = Seq2SeqCollator(0, 0, exclude=["idx", "no_answer", "token_type_ids"])
    assert set(collator(EXAMPLES)) == {"input_ids", "attention_mask", "labels", "decoder_input_ids"}
    assert set(collator([{"input_ids": [1]}])) == {"input_ids", "attention_mask"}
    assert "idx" not in Seq2SeqCollator(0, 0, exclude="idx")(EXAMPLES)


@pytest.mark.parametrize(
    ("settings", "examples", "message"),
    [
        ({"pad_token_id": None}, EXAMPLES, "use its EOS"),
        ({"decoder_start_token_id": -1}, EXAMPLES, "decoder_start_token_id"),
        ({"return_tensors": "tf"}, EXAMPLES, '"np" or "pt"'),
        ({"pad_to_multiple_of": 0}, EXAMPLES, "pad_to_multiple_of"),
        ({"exclude": ["token_types"]}, EXAMPLES, "token_type_ids"),
        ({}, [], "needs an example"),
        ({}, [EXAMPLES[0], {"input_ids": [1]}], "Example 1 of the batch has no"),
        ({}, [{"input_ids": [1], "attention_mask": [1, 1]}], "not as long as input_ids"),
    ],
)
def test_a_mistake_is_explained(settings, examples, message):
    with pytest.raises(InputError, match=message):
        Seq2SeqCollator(**{"pad_token_id": 0, "decoder_start_token_id": 0, **settings})(examples)


@pytest.mark.parametrize(("pad", "multiple"), [("<pad>", None), ("</s>", None), ("</s>", 8)])
def test_it_agrees_with_the_collator_of_transformers(torch, tokenizer_folders, pad, multiple):
    import transformers as hf

    tokenizer = hf.AutoTokenizer.from_pretrained(tokenizer_folders["t5"], pad_token=pad)
    ids = {"pad_token_id": tokenizer.pad_token_id, "decoder_start_token_id": 3}
    tiny = hf.T5Config(vocab_size=9, d_model=4, d_kv=2, d_ff=4, num_layers=1, num_heads=1, **ids)
    model = hf.T5ForConditionalGeneration(tiny)
    theirs = hf.DataCollatorForSeq2Seq(tokenizer, model, pad_to_multiple_of=multiple)
    ours = Seq2SeqCollator(**ids, return_tensors="pt", pad_to_multiple_of=multiple)
    draw = random.Random(0)
    for _ in range(30):
        examples = [
            {
                "input_ids": draw.choices(range(9), k=length),
                "attention_mask": [1] * length,
                "token_type_ids": draw.choices(range(3), k=length),
                "labels": draw.choices(range(9), k=draw.randint(1, 17)),
                "idx": draw.randrange(99),
            }
            for length in draw.choices(range(1, 18), k=draw.randint(1, 5))
        ]
        batch, expected = ours(examples), theirs(examples)
        assert batch.keys() == expected.keys()
        assert all(torch.equal(batch[name], expected[name]) for name in batch)
        assert {tensor.dtype for tensor in batch.values()} == {torch.int64}


def test_t5_small_knows_the_answers_in_a_batch_of_real_questions(torch, build, data, hub, tmp_path):
    from transformers import T5ForConditionalGeneration

    model = T5ForConditionalGeneration.from_pretrained("google-t5/t5-small").eval()
    article = json.loads((data / "qa" / "xquad.en.json").read_text())["data"][0]
    collator = Seq2SeqCollator(0, 0, "pt", exclude=("idx", "no_answer"))
    losses = {}
    for name in ("squad", "t5style"):
        examples = build([article["paragraphs"][1]], "google-t5/t5-small", format=name).open()
        batch = next(iter(torch.utils.data.DataLoader(examples, 4, collate_fn=collator)))
        with torch.no_grad():
            losses[name] = model(**batch).loss.item()
    assert math.isfinite(losses["t5style"])
    assert losses["squad"] < 1  # It was trained on this prompt. Shifted labels would give over 5.
