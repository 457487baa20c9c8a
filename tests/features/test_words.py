import random

import pytest
from tokenizers import Tokenizer

from tokenmill.engines.checked import Engine
from tokenmill.engines.encoded import as_texts
from tokenmill.engines.probes import HARD_TEXTS
from tokenmill.features.words import ByWords
from tokenmill.store.location import store_at

ODD = " \t\n\xa0\u3000\u200b\u200d\ufeff\x00\x1c\u0301\u093e\u0e33\u0600\u0d4e\uff9e´¨▁ΣİﬁaZ.水한ᅡ👩"


def hard_texts():
    draw = random.Random(3)
    parts = [*ODD, *" " * 12, "the", "नदी", "</s>", "[SEP]"]
    mixed = ["".join(draw.choices(parts, k=draw.randrange(9))) for _ in range(2500)]
    return [*HARD_TEXTS, *mixed, *(f"a {chr(code)} b" for code in range(0x1000))]


def engine_for(path, folder):
    store = store_at(folder / "store")
    with store.backend.scratch() as scratch:
        Tokenizer.from_file(str(path)).save(str(scratch / "tokenizer.json"))
        return Engine(store, store.add(scratch, {}).files["tokenizer.json"], "reference")


@pytest.mark.parametrize(
    "name",
    ["t5", "mt5", "xlmr", "bert", "google-t5/t5-small", "google-bert/bert-base-uncased"],
)
def test_word_by_word_gives_the_ids_of_the_whole_text(name, designs, tmp_path, request):
    path = designs[name] / "tokenizer.json" if name in designs else None
    engine = engine_for(path or request.getfixturevalue("hub")(name), tmp_path)
    assert ByWords.suits(engine.definition)
    texts = as_texts(hard_texts())
    ours, whole = ByWords(engine).encode(texts), engine.reference.encode(texts)
    assert [texts[n] for n in range(len(texts)) if ours[n].tolist() != whole[n].tolist()] == []


@pytest.mark.parametrize("name", ["llama", "bpe"])
def test_designs_whose_pieces_depend_on_their_neighbours_are_left_alone(name, designs, tmp_path):
    assert not ByWords.suits(engine_for(designs[name] / "tokenizer.json", tmp_path).definition)


def test_one_mismatch_sends_the_shard_to_the_reference(
    build, designs, formulas, tmp_path, monkeypatch
):
    monkeypatch.setattr(ByWords, "_stands_alone", lambda *_: True)
    records = [{"question": "two\xa0 spaces", "context": " the   mill", "answer": ["mill"]}]
    built = build(records, "xlmr", format="squad", store=tmp_path / "store")
    formulas(designs["xlmr"], "squad").check(built.open(), records)
    assert len(list((tmp_path / "store" / "bans").glob("words-*"))) == 1
