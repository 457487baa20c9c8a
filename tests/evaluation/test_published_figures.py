"""The figures come from scripts that share no code with tokenmill, and from the papers."""

import pytest

MBERT = "google-bert/bert-base-multilingual-cased"
XLMR = "FacebookAI/xlm-roberta-base"
GPT2 = "openai-community/gpt2"

pytestmark = pytest.mark.usefixtures("hub")


def test_isolated_metrics_on_a_treebank_are_those_of_rust_et_al(scores, data):
    rows = scores([MBERT, XLMR], [{"path": data / "ud/en_ewt-ud-dev.conllu"}])
    assert [
        (r.isolated_words, round(r.isolated_fertility, 4), round(r.isolated_continued_words, 4))
        for r in rows
    ] == [(25_148, 1.2807, 0.1387), (25_148, 1.3201, 0.2286)]


def test_fertility_and_premium_on_flores_are_the_published_ones(scores, data):
    files = (data / f"flores200/{name}.txt" for name in ("hin_Deva", "eng_Latn"))
    rows = scores([XLMR, GPT2], [{"path": f, "unit": "line", "parallel": True} for f in files])
    assert [round(row.fertility, 3) for row in rows] == [1.490, 7.803, 1.392, 1.232]
    # Petrov et al. encode each language as one text, so theirs differ a little.
    assert [row.premium for row in rows] == pytest.approx([1.25, 7.46, 1, 1], rel=0.01)
