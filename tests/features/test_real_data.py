import json

import pytest

T5, BERT = "google-t5/t5-small", "google-bert/bert-base-multilingual-cased"


def records_in(path):
    """The files' examples, picked out by hand."""
    whole = json.loads(path.read_text())
    if path.name.startswith("kdconv"):
        for dialogue in whole:
            turns = [message["message"] for message in dialogue["messages"]]
            for n, message in list(enumerate(dialogue["messages"]))[1:]:
                facts = [
                    f"{a['name']} {a['attrname']} {a['attrvalue']}"
                    for a in message.get("attrs", [])
                ]
                yield {"context": turns[:n], "knowledge": " ".join(facts), "target": turns[n]}
    elif isinstance(whole, list):
        for passage, one in ((p["context_text"], one) for p in whole for one in p["qas"]):
            yield {"question": one["query_text"], "context": passage, "answer": one["answers"]}
    else:
        for paragraph in (p for article in whole["data"] for p in article["paragraphs"]):
            for one in paragraph["qas"]:
                answer = [one["answers"][0]["text"]]
                yield {**one, "context": paragraph["context"], "answer": answer}


@pytest.mark.parametrize(
    ("file", "count", "name", "tokenizer"),
    [
        ("xquad.en.json", 1190, "squad", T5),
        ("xquad.hi.json", 1190, "t5style", "bpe"),
        ("cmrc2018_trial.json", 1002, "squad", "bpe"),
        ("cmrc2018_trial.squad.json", 1002, "t5style", T5),
        ("kdconv_travel_dev.json", 2541, "dialog", BERT),
    ],
)
def test_a_real_file_converts_in_full(
    build, formulas, designs, data, hub, file, count, name, tokenizer
):
    path, limits = data / "qa" / file, {"max_seq_length": 200, "max_target_length": 16}
    built = build(None, tokenizer, sources=[path], format=name, **limits)
    examples, records = built.open(), list(records_in(path))
    assert len(examples) == len(records) == count
    assert max(len(one["input_ids"]) for one in examples) <= 200
    assert max(len(one["labels"]) for one in examples) == 16
    formulas(designs.get(tokenizer, tokenizer), name, 200, 128, 16).check(
        examples[::4], records[::4]
    )
    is_lost = tokenizer == T5 and file.startswith("cmrc")
    assert any("unknown token" in warning for warning in built.run.warnings) == is_lost
