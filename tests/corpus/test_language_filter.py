import runpy
import struct

import pytest

from filter_support import verdicts
from support import ROOT, write_jsonl
from tokenmill.core.errors import InputError
from tokenmill.corpus.filters import cld2

# Model-written.
SENTENCES = {
    "hi": "गाँव की चक्की सुबह से चल रही है। किसान अपना गेहूँ लेकर आते हैं और आटा लेकर जाते हैं।",
    "mr": "गावातील गिरणी सकाळपासून चालू आहे. शेतकरी आपला गहू घेऊन येतात आणि पीठ घेऊन जातात.",
    "ne": "गाउँको घट्ट बिहानदेखि चलिरहेको छ। किसानहरू आफ्नो गहुँ लिएर आउँछन् र पिठो लिएर जान्छन्।",
    "en": "The mill in the village has run since morning. Farmers bring wheat and take flour.",
}


@pytest.fixture
def mixed(tmp_path):
    write_jsonl(tmp_path / "mixed.jsonl", SENTENCES.values())
    return "mixed.jsonl"


@pytest.mark.parametrize(
    ("label", "code"),
    [("hi", "hi"), ("mar_Deva", "mr"), ("npi", "ne"), ("Hindi", "hi"), ("en-IN", "en")],
)
def test_languages_of_one_script_are_told_apart_by_any_of_their_names(
    corpus_of, mixed, label, code
):
    built = corpus_of({"path": mixed, "language": label}, filters="language")
    assert (built.texts, built.result.skipped["language"]) == ([SENTENCES[code]], 3)


def test_real_documents_of_three_sentences_are_right_both_ways(
    tmp_path, corpus_of, data, real_texts
):
    language_of = {}
    for name in (path.stem for path in (data / "flores200").glob("*.txt")):
        lines = real_texts(name)
        language_of |= {" ".join(lines[n : n + 3]): name for n in range(0, 600, 3)}
    write_jsonl(tmp_path / "all.jsonl", language_of)
    names = sorted(set(language_of.values()))
    sources = ({"name": name, "path": "all.jsonl", "language": name} for name in names)
    rows = corpus_of(*sources, filters="language").run.dataset().to_list()
    assert len(names) == 11
    for name in names:
        kept = [language_of[row["text"]] for row in rows if row["source"] == name]
        assert kept.count(name) >= 0.97 * max(200, len(kept)), name


def test_control_characters_and_text_with_no_letters_do_not_stop_the_run(tmp_path, corpus_of):
    texts = [SENTENCES["en"] + "\0\x1b\x85\ufdd0\U0010ffff", "123 456", "<b>" + SENTENCES["en"]]
    write_jsonl(tmp_path / "a.jsonl", texts)
    assert (
        corpus_of("a.jsonl", filters={"language": {"languages": "en", "threshold": 1}}).texts
        == texts[::2]
    )


@pytest.mark.parametrize(
    ("language", "message"),
    [
        (None, "mixed: the language filter needs the source's language"),
        ("sat", 'CLD2, does not know "sat". Use one of its codes .*hi, .*name a model'),
        ("hi-Latn", 'does not know "hi-Latn"'),
        ("my corpus", 'does not know "my corpus"'),
        ("run_Latn", 'cannot tell "run_Latn": it takes 5 of 10 .* for rw.*cis-lmu/glotlid'),
        ("sr-Latn", "cannot tell .* for bs or hr"),
        ("ary_Arab", "only as a kind of ar.*write ar.*glotlid"),
        ("yue_Hant", "only as a kind of zh"),
        ("kmr", 'cannot tell "kmr"'),
        ("bjn_Latn", "cannot tell .* in its relative min"),
        ("azb_Arab", 'does not know "azb_Arab"'),
        ("ta", "language dropped 4 of the 4 documents.*The corpus is empty"),
    ],
)
def test_a_language_that_cannot_be_kept_is_an_error(corpus_of, mixed, language, message):
    with pytest.raises(InputError, match=message):
        corpus_of({"path": mixed, "language": language}, filters="language")


def kept(texts, language, **settings):
    return [verdict is True for verdict in verdicts("language", texts, language, **settings)]


def test_shares_are_of_words_and_a_url_is_one_word():
    hindi, english = SENTENCES["hi"].split(), SENTENCES["en"].split()
    pages = [" ".join([*hindi[:n], *english[: 15 - n]]) for n in (6, 9)]
    assert (kept(pages, "hi"), kept(pages, "en")) == ([False, True], [True, False])
    assert verdicts("language", pages, "hi")[0].detail == "en 60%, hi 40%"
    assert kept([f"{SENTENCES['hi']} https://example.org/{'-'.join(english * 2)}"], "hi") == [True]


def test_within_one_script_a_language_of_long_words_gains_nothing(udhr):
    finnish, english = (" ".join(udhr[name]).split() for name in ("fin_Latn", "eng_Latn"))
    page = " ".join([*finnish[:172], *english[:228]])
    assert len(" ".join(finnish[:172])) > len(" ".join(english[:228]))
    assert (kept([page], "fi"), kept([page], "en")) == ([False], [True])


def test_a_long_page_is_read_whole_unless_its_slices_agree_and_the_threshold_is_low(udhr):
    german, english = (" ".join(udhr[name]).split() for name in ("deu_Latn", "eng_Latn"))
    assert kept([" ".join([*german[:400], *english[:800]])], "de") == [False]
    with_a_passage = " ".join([*english[:40], *german[:2400]])
    assert kept([with_a_passage], "de") == [True]
    assert kept([with_a_passage], "de", threshold=1) == [False]


def test_a_named_script_is_heeded_and_a_member_of_a_group_is_known():
    chinese = ["這座磨坊位於河邊，農民每天早上都會來。", "这座磨坊位于河边，农民每天早上都会来。"]
    found = [kept(chinese, name) for name in ("zho_Hant", "zho_Hans", "zh")]
    assert found == [[True, False], [False, True], [True, True]]
    uzbek = [
        "Tegirmon ertalabdan beri ishlayapti va dehqonlar bug'doy olib kelishadi.",
        "Тегирмон эрталабдан бери ишлаяпти ва деҳқонлар буғдой олиб келишади.",
    ]
    assert [kept(uzbek, name) for name in ("uzn_Latn", "uz")] == [[True, False], [True, True]]
    assert verdicts("language", uzbek, "uzn_Latn")[1].detail == "uz-Cyrl 100%"
    for name, text in {
        "ckb_Arab": "جووتیارەکان هەموو بەیانییەک گەنمەکەیان دەهێننە ئاشەکە.",
        "pbt_Arab": "بزګران هر سهار خپل غنم ژرندې ته راوړي او اوړه وړي.",
        "Sinhala": "ගොවියෝ සෑම උදෑසනකම මෝලට එති.",
        "Odia": "ଚାଷୀମାନେ ପ୍ରତିଦିନ ସକାଳେ ଆସନ୍ତି।",
        "Filipino": "Dinadala ng mga magsasaka ang kanilang trigo sa gilingan tuwing umaga.",
    }.items():
        assert kept([text, SENTENCES["en"]], name) == [True, False], name


def test_a_user_is_told_what_a_wider_or_a_narrower_code_keeps(tmp_path, corpus_of):
    write_jsonl(tmp_path / "a.jsonl", ["Воденица ради од јутра, а сељаци доносе своје жито."])
    for language, warned in [("sr", 1), ("sr-Cyrl", 0), (["sr", "bs", "hr"], 0)]:
        warnings = corpus_of("a.jsonl", filters={"language": language}).warnings
        assert sum("only text in Cyrl is kept" in warning for warning in warnings) == warned


def test_the_table_of_what_cld2_can_tell_is_what_it_measures_now(data):
    measure = runpy.run_path(ROOT / "benchmarks" / "languages.py")["measure"]
    assert measure(data / "udhr.jsonl.zst") == cld2.MEASURED.read_text()


def test_a_language_keeps_four_fifths_of_its_declaration_or_is_refused_with_a_model(udhr):
    accepted, refusals = set(), []
    for name, rows in udhr.items():
        try:
            assert sum(kept(rows, name)) >= 0.8 * len(rows), name
            accepted.add(name)
        except InputError as error:
            refusals.append(str(error))
    assert all("cis-lmu/glotlid" in refusal for refusal in refusals)
    assert len(accepted) >= 159
    assert {"ind_Latn", "heb_Hebr", "kor_Hang", "jpn_Jpan", "tgl_Latn", "quy_Latn"} < accepted
    assert not any(kept(udhr["zlm_Latn"], "id"))


def write_fasttext(path, label_of):
    """A real classifier in fastText's format, in which each word votes for one label."""
    label_of = label_of | {"</s>": "und"}  # It ends every line.
    labels = [f"__label__{label}" for label in label_of.values()]
    size = len(labels)
    data = struct.pack("<ii", 793712314, 12)
    data += struct.pack("<12id", size, 5, 5, 1, 5, 1, 3, 3, 0, 0, 0, 100, 1e-4)
    data += struct.pack("<iiiqq", 2 * size, size, size, 2 * size, -1)
    for entry in (*label_of, *labels):
        data += entry.encode() + struct.pack("<bqb", 0, 1, entry in labels)
    diagonal = [3.0 * (row == column < size - 1) for row in range(size) for column in range(size)]
    path.write_bytes(data + 2 * struct.pack(f"<?qq{size * size}f", False, size, size, *diagonal))


def test_a_fasttext_model_replaces_cld2_and_its_content_is_in_the_key(tmp_path, corpus_of, mixed):
    def kept(language):
        source = {"path": mixed, "language": language}
        return corpus_of(source, filters={"language": {"model": "lid.bin"}}).texts

    write_fasttext(
        tmp_path / "lid.bin", {"mill": "sat_Olck", "चक्की": "hin_Deva", "गिरणी": "hin_Latn"}
    )
    assert (kept("sat"), kept("hi-Latn")) == ([SENTENCES["en"]], [SENTENCES["mr"]])
    with pytest.raises(InputError, match=r'lid\.bin, does not know "ta".*hin_Deva, hin_Latn, sat'):
        kept("ta")
    write_fasttext(tmp_path / "lid.bin", {"घट्ट": "sat", "mill": "en"})
    assert kept("sat") == [SENTENCES["ne"]]
    with pytest.raises(InputError, match='does not know "sat-Latn"'):
        kept("sat-Latn")
    (tmp_path / "lid.bin").write_text("not a model")
    with pytest.raises(InputError, match=r"lid\.bin: not a fastText classifier"):
        kept("sat")
