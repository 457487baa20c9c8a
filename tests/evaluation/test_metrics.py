import math
import random
import statistics

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from support import example_texts
from tokenmill.core.errors import InputError
from tokenmill.evaluation import metrics
from tokenmill.evaluation.metrics import METRICS, renyi_efficiency
from tokenmill.evaluation.words import code_points, tokens_over_each_word


def shown(score, name):
    return METRICS[name].format(METRICS[name].of(score))


def test_every_metric_matches_a_count_by_hand(scores, toy, written):
    # the | pick ##ed | pick ##l ##ed .      and      pick | [UNK] | the
    [score] = scores([toy], [written(["the picked pickled.", "pick  né\tthe"])])
    assert (score.documents, score.words, score.tokens) == (2, 6, 10)
    assert (score.characters, score.bytes, score.vocab_size) == (31, 32, 10)
    assert (score.fertility, score.continued_words) == (10 / 6, 2 / 6)
    assert (score.isolated_fertility, score.isolated_continued_words) == (10 / 6, 2 / 6)
    assert (score.bytes_per_token, score.characters_per_token) == (3.2, 3.1)
    assert (score.unknown_rate, score.round_trip, score.vocabulary_use) == (0.1, 0.5, 0.6)
    assert score.partial_character_rate == 0
    entropy = math.log2(0.3**2.5 + 2 * 0.2**2.5 + 3 * 0.1**2.5) / -1.5
    assert score.renyi_efficiency == pytest.approx(entropy / math.log2(10))


def test_renyi_efficiency_matches_the_examples_of_its_authors_scorer(monkeypatch):
    monkeypatch.setattr(metrics, "RENYI_ORDER", 3)  # The scorer's default, which they come from.
    assert renyi_efficiency([3, 2, 1, 1], 4) == pytest.approx(0.8031528501359657)
    assert renyi_efficiency([3, 3, 2, 2, 1], 5) == pytest.approx(0.9105681923824472)
    assert renyi_efficiency([7], 5) == 0


@given(st.text("ab क\n\u00a0\u3000😀", max_size=20), st.data())
def test_tokens_are_counted_for_each_word_that_they_touch(text, data):
    offsets = st.integers(0, len(text))
    spans = [sorted(pair) for pair in data.draw(st.lists(st.tuples(offsets, offsets), max_size=8))]
    expected, at = [], 0
    for word in text.split():
        start = text.index(word, at)
        at = start + len(word)
        expected.append(sum(bool({*range(start, at)} & {*range(*span)}) for span in spans))
    array = np.array(spans, np.int64).reshape(-1, 2)
    assert tokens_over_each_word(code_points(text), array).tolist() == expected


def test_running_and_isolated_words_are_counted_as_the_library_splits_them(
    scores, small_bpe, written
):
    texts, library = example_texts(), Tokenizer.from_file(str(small_bpe / "tokenizer.json"))
    alone = [len(library.encode(word).ids) for text in texts for word in text.split()]
    [score] = scores([small_bpe], [written(texts)])
    assert score.fertility == sum(len(library.encode(text).ids) for text in texts) / len(alone)
    assert score.isolated_fertility == pytest.approx(statistics.mean(alone))
    assert score.isolated_continued_words == sum(n > 1 for n in alone) / len(alone)
    assert score.fertility != score.isolated_fertility
    assert score.round_trip == 1


def test_bytes_of_a_character_are_partial_in_byte_level_and_byte_fallback_models(
    scores, small_bpe, written, tmp_path
):
    pieces = [("<unk>", 0.0), ("a", -1.0), *((f"<0x{byte:02X}>", -9.0) for byte in range(256))]
    fallback = Tokenizer(models.Unigram(pieces, 0, byte_fallback=True))
    fallback.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    fallback.decoder = decoders.ByteFallback()
    fallback.save(str(tmp_path / "fallback.json"))
    for score in scores([small_bpe, tmp_path / "fallback.json"], [written(["a😀~"])]):
        assert (score.tokens, score.partial_character_rate, score.round_trip) == (6, 4 / 6, 1)


def test_text_that_contains_a_special_token_is_scored_as_text(scores, small_bpe, written):
    [score] = scores([small_bpe], [written(["<|endoftext|>"])])
    assert score.tokens > 3
    assert score.round_trip == 1


def test_a_tokenizer_that_drops_all_of_the_text_still_gets_a_score(scores, written, tmp_path):
    Tokenizer(models.BPE({"a": 0, "b": 1}, [])).save(str(tmp_path / "ab.json"))
    [score] = scores([tmp_path / "ab.json"], [written(["xyz"])])
    assert (score.tokens, score.round_trip, score.bytes_per_token) == (0, 0, 0)


def test_the_interval_is_as_wide_as_the_standard_error_says(scores, toy, written):
    generator = random.Random(0)
    words = {"the": 1, "picked": 2, "pickled": 3}
    documents = [generator.choices(list(words), k=12) for _ in range(600)]
    means = [statistics.mean(words[word] for word in document) for document in documents]
    reach = 1.96 * statistics.stdev(means) / math.sqrt(len(means))
    texts = [" ".join(document) for document in documents]
    forwards, backwards, single = scores([toy], [written(t) for t in (texts, texts[::-1], ["the"])])
    assert forwards.fertility_interval == pytest.approx(
        (statistics.mean(means) - reach, statistics.mean(means) + reach), abs=reach * 0.15
    )
    assert backwards.fertility_interval == forwards.fertility_interval
    assert single.fertility_interval is None


@pytest.mark.parametrize(
    ("text", "apply"),
    [
        ("水车转了一整夜。", False),
        ("ภาษาไทยไม่มีช่องว่าง แต่มีวรรค", False),
        ("これはテキストです", False),
        ("한국어 문장은 띄어 쓴다", True),
        ("नदी के किनारे चक्की", True),
        ("The sign for water is 水.", True),
    ],
)
def test_word_metrics_apply_only_to_scripts_with_spaces(scores, toy, written, text, apply):
    [score] = scores([toy], [written([text])])
    assert score.word_metrics_apply == apply
    assert (shown(score, "fertility") != "n/a") == apply
    assert shown(score, "bytes_per_token") != "n/a"


def test_a_treebank_supplies_its_own_words_in_any_script(scores, toy, tmp_path):
    rows = [("1-2", "水水"), ("1", "水"), ("2", "水"), ("2.1", "pickled"), ("3", "picked")]
    lines = ["# text = 水水水水", *("\t".join([*row, *"_" * 8]) for row in rows)]
    (tmp_path / "zh.conllu").write_text("\n".join(lines) + "\n\n")
    [score] = scores([toy], [{"path": tmp_path / "zh.conllu"}])
    assert (score.words, score.isolated_words) == (1, 3)
    assert (shown(score, "fertility"), shown(score, "isolated_fertility")) == ("n/a", "1.333")


def test_a_share_is_never_rounded_to_none_or_all():
    assert [METRICS["round_trip"].format(v) for v in (0, 1e-5, 0.99999, 1)] == [
        *("0.0%", "<0.1%", ">99.9%", "100.0%")
    ]


@pytest.fixture
def translations(written):
    """One, two and three tokens a document."""
    words = {"hi": "picked", "en": "the", "ta": "pickled"}
    return [written([w, w], name=f"in-{k}", language=k, parallel=True) for k, w in words.items()]


def test_premiums_are_over_english_unless_a_pivot_is_named(scores, toy, translations, written):
    *rows, other = scores([toy], [*translations, written(["the"], language="en")])
    assert [(row.premium, row.pivot) for row in rows] == [(2, "en"), (1, "en"), (3, "en")]
    # With sorted costs c, the Gini is (n + 1 - 2 * sum((n + 1 - i) * c[i]) / sum(c)) / n.
    assert [row.gini for row in rows] == pytest.approx([(4 - 2 * (3 + 4 + 3) / 6) / 3] * 3)
    assert (other.premium, other.gini) == (None, None)
    assert [row.premium for row in scores([toy], translations, pivot="hi")] == [1, 0.5, 1.5]


def test_parallel_sets_of_one_language_are_pooled(scores, toy, translations, written):
    more = [written([w], language=k, parallel=True) for k, w in (("hi", "the"), ("en", "the"))]
    assert [row.premium for row in scores([toy], translations[:2] + more)] == [5 / 3, 1] * 2


def test_sets_that_cannot_be_translations_are_refused(scores, toy, translations, written):
    with pytest.raises(InputError, match="1 document in bn and 2 in en"):
        scores([toy], [*translations, written(["the"], language="bn", parallel=True)])
    with pytest.raises(InputError, match="there is only hi"):
        scores([toy], translations[:1])
    with pytest.raises(InputError, match=r'evaluate\.pivot.*"fr".*hi, en, ta'):
        scores([toy], translations, pivot="fr")
