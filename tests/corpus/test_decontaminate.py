import pytest

import tokenmill as tm
from support import example_texts, run_here, write_jsonl

WORDS = [f"word{n}" for n in range(30)]
HAN = "".join(map(chr, range(0x4E00, 0x4E40)))


@pytest.mark.parametrize(
    ("in_set", "inside", "is_dropped"),
    [
        (" ".join(WORDS), " ".join(WORDS[9:22]), True),
        (" ".join(WORDS), ",\n".join(WORDS[17:]).upper(), True),
        (" ".join(WORDS), " ".join(WORDS[9:21]), False),
        (" ".join(WORDS[:8]), " ".join(WORDS[:8]), True),
        (" ".join(WORDS[:10]), " ".join(WORDS[:9]), False),
        (" ".join(WORDS[:7]), " ".join(WORDS[:7]), False),
        ("Question:\n" + " ".join(WORDS[:9]) + "\nAnswer", " ".join(WORDS[:9]), True),
        (HAN, HAN[5:31], True),
        (HAN, HAN[5:30], False),
    ],
)
def test_a_passage_is_13_words_or_a_whole_line_of_8(
    tmp_path, corpus_of, in_set, inside, is_dropped
):
    write_jsonl(tmp_path / "test.jsonl", [in_set])
    write_jsonl(tmp_path / "a.jsonl", texts := ["clean", f"Before {inside} after.", inside])
    built = corpus_of("a.jsonl", decontaminate="test.jsonl")
    assert built.texts == (["clean"] if is_dropped else texts)
    assert any("under 8 words" in w for w in built.warnings) == (in_set == " ".join(WORDS[:7]))


def test_true_means_the_evaluation_sets_and_counts_by_set(tmp_path, small_bpe):
    texts = example_texts()
    write_jsonl(tmp_path / "a.jsonl", [f"{texts[0]} {texts[30]}", *texts[1:30]])
    write_jsonl(tmp_path / "hi.jsonl", texts[:3])
    write_jsonl(tmp_path / "en.jsonl", texts[30:])
    recipe = {"sources": "a.jsonl", "corpus": {"decontaminate": True}, "folder": tmp_path}
    recipe |= {"tokenizer": {"load": small_bpe}, "evaluate": {"sets": ["hi.jsonl", "en.jsonl"]}}
    result = run_here(recipe, tmp_path / "store")
    assert result.corpus.contaminated == {"hi": 3, "en": 1}
    assert result.corpus.skipped["contaminated"] == 3
    assert list(result.corpus.dataset()["text"]) == texts[3:30]


def test_real_sentences_planted_in_real_documents_are_all_found(tmp_path, real_texts):
    lines = [line for line in real_texts("hin_Deva") if len(line.split()) >= 13]
    clean = real_texts("corpus/hi")[:200]
    leaks = [f"{text[:500]} {line} {text[500:]}" for text, line in zip(clean, lines, strict=False)]
    sets = {"name": "flores", "texts": lines}
    corpus = tm.build_corpus(
        {"texts": leaks + clean}, decontaminate=sets, store=tmp_path, workers=1
    )
    assert (list(corpus.dataset()["text"]), corpus.contaminated) == (clean, {"flores": 200})
