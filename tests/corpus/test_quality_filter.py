"""The texts that break each rule are model-written."""

import random
import re
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from filter_support import verdicts
from support import example_texts, write_jsonl
from tokenmill.corpus.filters import measures
from tokenmill.corpus.filters.measures import measure

PROSE = example_texts()[-1]
BAD = [
    ("too_short", "Page not found"),
    ("too_short", "Acknowledgements"),
    ("word_length", "t h e m i l l i s v e r y o l d ."),
    ("word_length", "Themillisoldandgrey andthewheelturnsslowly inthewaterallthedaylong."),
    ("symbols", "Look at this #mill #flour #village #river now."),
    ("symbols", "Well... I do not know… maybe... yes."),
    ("few_letters", "Total 12,300.50 | 99.1% | 2024-01-05 | +91 555 0100 | 7/8."),
    ("bullet_lines", "• Wheat flour, fine.\n• Rice flour.\n- Gram flour, roasted.\n* Corn meal."),
    ("ellipsis_lines", "\n".join(f"{text[:90]}..." for text in example_texts()[-4:])),
    ("repeated_paragraphs", f"{PROSE}\r\n\r\n{PROSE}"),
    ("repeated_lines", f"{PROSE}\n  {PROSE}"),
    (
        "frequent_ngram",
        "Cheap flour here, cheap flour there, get CHEAP FLOUR and cheap flour today.",
    ),
    ("frequent_ngram", "便宜面粉好，便宜面粉多，快来买便宜面粉，都是便宜面粉。"),
    ("repeated_ngrams", f"{PROSE} {PROSE}"),
    (
        "no_sentences",
        " | ".join(f"{a}{b} page" for a in ("home", "shop", "news") for b in "abcdefgh"),
    ),
    ("boilerplate", "Welcome to our shop. This website uses cookies, so please accept them."),
    ("boilerplate", "स्वागत है।\nसर्वाधिकार सुरक्षित, चक्की समाचार।"),
    ("boilerplate", f"{PROSE} Lorem Ipsum dolor."),
]


@pytest.mark.parametrize(("reason", "text"), BAD)
def test_each_rule_drops_its_own_kind_of_text(tmp_path, corpus_of, reason, text):
    write_jsonl(tmp_path / "a.jsonl", [*example_texts(), text])
    built = corpus_of("a.jsonl", filters="quality")
    assert (built.texts, built.result.skipped) == (example_texts(), {"blank": 0, reason: 1})


@pytest.mark.parametrize(
    ("text", "words", "sentences"),
    [
        ("किसान गेहूँ लाते हैं। वे आटा ले जाते हैं॥", 9, 2),
        ("चक्की चलती है | नदी बहती है |", 6, 2),
        ("క్రొత్త స్వ‌రం వచ్చింది.", 3, 1),
        ("水车在河边。它转得很慢！", 5, 2),
        ("ወፍጮው ይዞራል፡፡ ውሃው ይፈሳል:: ሰዎች፡ይመጣሉ።", 6, 3),
        ("चक्की चलती है I नदी बहती है l किसान आते हैं ।", 11, 3),
        ("Ջրաղացը պտտվում է: Գետը հոսում է:", 6, 2),
        ("چکی چلتی ہے- دریا بہتا ہے-", 6, 2),
        ("𑄟𑄚𑄪𑄌𑄴 𑄃𑄊𑄬𑅁 𑄛𑄚𑄨 𑄃𑄊𑄬𑅁", 4, 2),
        ("Note: a | b - c; I do", 6, 1),
        ("It is 3.5 km to example.org from here! Go.", 11, 2),
    ],
)
def test_marks_are_letters_and_each_script_ends_sentences_in_its_way(text, words, sentences):
    found = measure(pa.array([text], pa.large_string()), [], [])
    assert (found["words"][0], found["sentence_words"][0]) == (words, words / sentences)


def test_every_rule_has_a_setting(tmp_path, corpus_of):
    texts = [text for _, text in BAD]
    write_jsonl(tmp_path / "a.jsonl", texts)
    shares = "bullet_lines ellipsis_lines repeated_paragraphs repeated_lines frequent_ngram"
    off = {f"max_{name}": 1 for name in [*shares.split(), "repeated_ngrams", "boilerplate"]}
    off |= {f"min_{name}": 0 for name in ("characters", "words", "word_length", "letters")}
    off |= {f"max_{name}": 999 for name in ("word_length", "symbols", "unpunctuated_words")}
    off["banned_phrases"] = []
    assert corpus_of("a.jsonl", filters={"quality": off}).texts == texts
    strict = corpus_of("a.jsonl", filters={"quality": off | {"max_words": 5}})
    assert strict.texts == [texts[0], texts[1], texts[3]]


@pytest.mark.parametrize(
    "name",
    [
        *(f"corpus/{code}" for code in ("hi", "bn", "ta", "te", "mr", "en", "zh")),
        *(f"modern/{code}" for code in ("hi", "bn", "ta", "te", "mr")),
        *("tha_Thai", "zho_Hans", "arb_Arab"),
    ],
)
def test_the_defaults_keep_real_prose(tmp_path, corpus_of, real_texts, name):
    """Rows of `modern` in which no sentence ends are titles and the names of categories."""
    texts = [t for t in real_texts(name) if "modern" not in name or re.search("[.!?।]", t)]
    write_jsonl(tmp_path / "a.jsonl", texts := texts[:: len(texts) // 1000])
    assert corpus_of("a.jsonl", filters="quality").result.sources[0].documents >= 0.97 * len(texts)


def test_no_translation_of_the_declaration_loses_more_than_two_of_ten_rows(udhr):
    for name, rows in udhr.items():
        kept = [verdict is True for verdict in verdicts("quality", rows)]
        assert all(sum(kept[n : n + 10]) >= 8 for n in range(0, len(kept), 10)), name


def test_a_spread_says_exactly_what_another_threshold_would_drop(tmp_path, corpus_of):
    texts = [" ".join(PROSE.split()[:n]) + "." for n in range(1, 26)] + [t for _, t in BAD]
    write_jsonl(tmp_path / "a.jsonl", texts)
    [*_, row] = corpus_of("a.jsonl", filters="quality", shard_mb=0.001).result.sources[0].funnel
    assert len(row.spreads) == 16
    for spread in row.spreads:
        for index, edge in list(enumerate(spread.edges))[:12]:
            if spread.setting.endswith("word_length") or (spread.setting, edge) == ("max_words", 1):
                continue  # Some of these would be on the wrong side of the other bound.
            passing = slice(index + 1, None) if spread.is_minimum else slice(index + 1)
            at_threshold = spread.edges.index(spread.threshold) + 1
            now = slice(at_threshold, None) if spread.is_minimum else slice(at_threshold)
            kept = verdicts("quality", texts, **{spread.setting: edge}).count(True)
            assert kept - row.left == sum(spread.documents[passing]) - sum(spread.documents[now])


def test_a_document_too_long_for_the_hash_tables_measures_the_same(monkeypatch):
    choose = random.Random(0).choices
    pieces = ["mill ", "river ", "水", "车", "ก", "wheel\n", "\n\n", ". "]
    texts = pa.array(["".join(choose(pieces, k=k)) for k in (9, 20_000)], pa.large_string())
    at_once = measure(texts, [], [])
    monkeypatch.setattr(measures, "_MAX_KEYS", 256)
    in_passes = measure(texts, [], [])
    assert at_once["repeated_ngrams"][1] > 0 < at_once["repeated_paragraphs"][1]
    np.testing.assert_equal(in_passes, at_once)


@given(st.lists(st.text("ab \n", max_size=120), min_size=1, max_size=3))
def test_repetition_equals_a_plain_count(texts):
    found = measure(pa.array(["x", *texts], pa.large_string())[1:], [], [])
    for index, text in enumerate(texts):
        words, lines = text.split(), [line.strip() for line in text.split("\n") if line.strip()]
        size = len("".join(words)) or 1
        grams = {n: list(zip(*(words[i:] for i in range(n)), strict=False)) for n in range(2, 6)}
        uses = Counter(grams[2] + grams[3] + grams[4])
        frequent = max((n * len("".join(g)) for g, n in uses.items() if n >= 3), default=0)
        again = {i + k for i, g in enumerate(grams[5]) if g in grams[5][:i] for k in range(5)}
        repeated = sum(len(line) for i, line in enumerate(lines) if line in lines[:i])
        assert found["frequent_ngram"][index] == min(frequent / size, 1)
        assert found["repeated_ngrams"][index] == sum(len(words[i]) for i in again) / size
        assert found["repeated_lines"][index] == repeated / (len("".join(lines)) or 1)
