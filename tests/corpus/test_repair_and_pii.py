"""The filters that rewrite text. Every text is model-written, and no address is anyone's."""

import html
import re

import pytest
from ftfy import bad_codecs  # noqa: F401 (It registers the sloppy encodings.)
from hypothesis import given
from hypothesis import strategies as st

from filter_support import verdicts
from support import write_jsonl
from tokenmill.core.errors import InputError
from tokenmill.corpus.filters import Drop, Rewrite

HINDI = "गाँव की चक्की सुबह से चल रही है।\nकिसान अपना गेहूँ लेकर आते हैं, और आटा लेकर जाते हैं।"
SOUND = [
    HINDI,
    "क्‍ष और क्‌ष, می‌خواهم, 👨‍👩‍👧, soft\xadhyphen, \ufeffﬁne ＡＢＣ “quotes” ‘too’\r\ne\u0301",
    "A MINHA IRMÃ E O IRMÃO. A letra Ã é nasal. TÔI ĐÃ CÓ NHÀ. „Spaß“ für 5 €, 20 °C, ½ l",
    "One line\x85and the next.",
    "AT&T; R&D; Q&A; see https://example.org/?a=1&copy=2&reg=3 and &muon; or &#0; &#x110000;",
    '<p class="a">Fish &amp; chips</p>',
    "In HTML, a space that does not break is &nbsp; and a less-than sign is &lt;.",
    "Write the ampersand as &amp; in a page.",
    'text = text.replace("&", "&amp;")',
    "Type `a &lt; b` there.",
    "int copy = 1;\nint *p = &copy;\n",
    "If UTF-8 is read as Latin-1, you see cafÃ© on the page.",
]


def rewritten(name, texts, language=None, **settings):
    pairs = zip(texts, verdicts(name, texts, language, **settings), strict=True)
    return [text if verdict is True else getattr(verdict, "text", None) for text, verdict in pairs]


def test_repair_leaves_sound_text_markup_and_code_byte_for_byte():
    assert rewritten("repair", SOUND) == SOUND


@pytest.mark.parametrize("encoding", ["latin-1", "sloppy-windows-1252", "sloppy-windows-1251"])
def test_repair_undoes_a_wrong_decoding_of_a_text_of_a_line_or_of_a_word(encoding):
    def garbled(text):
        return text.encode().decode(encoding)

    texts = [
        HINDI,
        "Déjà vu: l’été à Orléans.\nÇa\nva.",
        "Мельница стоит у реки.",
        "水车在河边，转得很慢。",
    ]
    texts = texts[:3] if "1251" in encoding else texts  # ftfy knows Chinese in the other two only.
    assert rewritten("repair", list(map(garbled, texts))) == texts
    assert rewritten("repair", [f"{HINDI}\n{garbled(text)}" for text in texts[::2]]) == [
        f"{HINDI}\n{text}" for text in texts[::2]
    ]
    assert rewritten("repair", [f"{HINDI} It{garbled('’')}s “so”."]) == [f"{HINDI} It’s “so”."]


def test_repair_counts_lines_and_entities_and_drops_what_lost_its_bytes():
    twice = HINDI.encode().decode("latin-1").encode().decode("latin-1")
    texts = [twice, "Tom &amp;amp; Jerry&#8217;s &#x915;&nbsp;", "caf&Atilde;&copy;", "It\x92s so."]
    assert verdicts("repair", texts) == [
        Rewrite(HINDI, {"mojibake": 2}),
        Rewrite("Tom & Jerry’s क\xa0", {"entity": 4}),
        Rewrite("café", {"mojibake": 1, "entity": 2}),
        Rewrite("It’s so.", {"mojibake": 1}),
    ]
    assert rewritten("repair", texts[:2], mojibake=False, entities=False) == texts[:2]
    lossy = [HINDI.encode().decode("cp1252", errors) for errors in ("replace", "ignore")]
    assert [type(verdict) for verdict in verdicts("repair", lossy)] == [Drop, Drop]


@pytest.mark.parametrize("name", ["udhr", "modern/mr", "corpus/zh", "tur_Latn", "ita_Latn"])
def test_repair_changes_in_real_text_only_its_few_true_faults(data, real_texts, name):
    texts = real_texts("./udhr" if name == "udhr" else name)
    for old, new in zip(texts, rewritten("repair", texts), strict=True):
        assert new == old or new in (html.unescape(old), old.replace("\x92", "’")), old


PERSONAL = [
    ("en", "Write to ⟦EMAIL a.b+mill@mail.example.co.in⟧, or <⟦EMAIL o'neil@EXAMPLE.ORG⟧>."),
    ("en", "It is ⟦EMAIL asha [at] example [dot] org⟧.Thanks"),
    ("zh", "请发邮件到⟦EMAIL li.ming@example.cn⟧联系，或拨打⟦PHONE 13912345678⟧。"),
    ("hi", "पता ⟦EMAIL राम@उदाहरण.भारत⟧ है। ईमेल-⟦EMAIL ram१२@example.com⟧।"),
    (
        None,
        "⟦PHONE +91 98765 43210⟧ 10 to 5, ⟦PHONE +1 (555) 010-4477⟧, ⟦PHONE 0044 20 7946 0958⟧.",
    ),
    (
        None,
        "Use ⟦PHONE (202) 555-0143⟧ (or ⟦PHONE 202.555.0143⟧), not ⟦PHONE 020 7946 0958⟧.",
    ),
    (None, "रमेश (⟦PHONE ९८७६५४३२१०⟧) और सीता ⟦PHONE +९१-९८७६५-४३२१०⟧ या ⟦PHONE ०११-२३४५६७८९⟧।"),
    (
        "hi",
        "⟦PHONE 9876543210⟧ ⟦PHONE 9876543211⟧/⟦PHONE 9876543212⟧ पर 12/03/2020 ⟦PHONE 9876543213⟧",
    ),
    ("bn", "রহিম ⟦PHONE ০১৭১২-৩৪৫৬৭৮⟧, ফোন: ⟦PHONE ৯৫৫১২৩৪⟧, ⟦PHONE ৯৫৫১২৩৫⟧"),
    ("fa", "علی ⟦PHONE ۰۹۱۲ ۳۴۵ ۶۷۸۹⟧ و ⟦PHONE +٩٧١ ٥٠ ١٢٣ ٤٥٦٧⟧"),
    ("ta", "ராமன் ⟦PHONE ௯௮௭௬௫ ௪௩௨௧௦⟧ மற்றும் ⟦PHONE ＋８６ １３９ １２３４ ５６７８⟧"),
    ("fr", "Marie, ⟦PHONE 01 99 00 12 34⟧. Tél. : ⟦PHONE 06.39.98.12.34⟧"),
    ("en", "From ⟦IP 203.0.113.7⟧:8080, ⟦IP 192.168.1.1⟧, ⟦IP 10.0.0.5⟧ and DNS ⟦IP 8.8.8.8⟧."),
    (None, "⟦IP 23.45.67.89⟧ saw ⟦PHONE 8 (495) 123-45-67⟧ and ⟦PHONE 91 98765 43210⟧."),
    ("hi", "पता ⟦IP १९८.५१.१००.२३⟧ और [⟦IP 2001:db8::8a2e:370:7334⟧]।"),
]
NOT_PERSONAL = [
    "12.03.2020, 2020-03-12 10:30:45, 01-02-2020 09, 05/06/2021 in 1990-1995 and 2019 2020 2021.",
    "तारीख १५-०८-१९४७ को, संपर्क 1947-1950 में, फोन 12.03.2020 को आया।",
    "It costs Rs. 9876543210, ₹98,76,54,321, $1 234 567 890, 1.200.100.200 € or 9876543210 रुपये.",
    "मोबाइल की कीमत 1249999 है, आबादी 7000000000 है, और 9,876,543,210 या +1 000 000 000।",
    "John 3:16-18, Psalm 119:105, ऋग्वेद १०.९०.१.२, ॥ १२३ ॥, गीता 2.47, 1.1.1.1 and 12 13 14 15 16.",
    "ISBN 978-0-306-40615-7, ISBN 0306406152, 0-306-40615-2, doi:10.1000/0123456789, PIN 110001.",
    "Pi is 3.14159265358, at +28.6139391 77.2090212, and 2 + 9876543210 = 9876543212.",
    "Version 91.0.44.12, Flash 14.0.0.110, 999.1.1.1, 1.2.3.4.5, 127.0.0.1 and 255.255.255.0.",
    "Use std::vector, a[1::2], 00:1A:2B:3C:4D:5E, commit 5729a26d6aef05140015505a, id-014483-0003.",
    "@asha said @5 pm to tod@s.Vale: icon@2x.png, react@18.2.0, git@example.org:a/b, x@self.bias",
    "प्रकरण क्र २२/२००८ -२००९ अन्वये",
    "60201 45886 56225 74621 and the mobile users rose to 12345678 at last.",
]
MARKED = re.compile(r"⟦(\w+) (.*?)⟧")


@pytest.mark.parametrize(("language", "marked"), PERSONAL)
def test_pii_replaces_and_counts_each_kind_in_any_digits(language, marked):
    [verdict] = verdicts("pii", [MARKED.sub(r"\2", marked)], language)
    kinds = [kind.lower() for kind, _ in MARKED.findall(marked)]
    assert verdict == Rewrite(MARKED.sub(r"<\1>", marked), {k: kinds.count(k) for k in kinds})


@pytest.mark.parametrize("language", [None, "hi", "en", "de"])
def test_pii_leaves_dates_prices_verses_and_codes(language):
    assert rewritten("pii", NOT_PERSONAL, language) == NOT_PERSONAL


@given(st.text("0179९ .-/()+@:a&#;Ã©\n", max_size=60))
def test_the_filters_take_any_mix_of_digits_and_signs(text):
    [new] = rewritten("pii", [text], "hi")
    assert re.fullmatch(".+".join(map(re.escape, re.split("<[A-Z]+>", new))), text, re.DOTALL)
    assert len(verdicts("repair", [text])) == 1


def test_pii_has_a_setting_for_each_kind_and_for_the_countries():
    text = "a@example.org 203.0.113.7 9841234567"
    assert rewritten("pii", [text], email="[mail]", ip="no", regions="np") == [
        "[mail] 203.0.113.7 <PHONE>"
    ]
    with pytest.raises(InputError, match='"INDIA" is not a country'):
        verdicts("pii", [text], regions="India")


@pytest.mark.parametrize("key", ["keep_out", "decontaminate"])
def test_test_text_is_found_in_whichever_version_of_a_document_has_it(tmp_path, corpus_of, key):
    tests = [
        "The miller’s address is mill@example.org and he answers within a day.",
        "Bread &amp; butter were sold at the gate of the mill every day.",
        "The baker wrote from <EMAIL> about the flour that never came.",
    ]
    pages = [tests[0].encode().decode("cp1252"), tests[1], tests[2].replace("<EMAIL>", "b@a.org")]
    write_jsonl(tmp_path / "a.jsonl", [*pages, HINDI])
    write_jsonl(tmp_path / "test.jsonl", tests)
    built = corpus_of("a.jsonl", filters=["repair", "pii"], **{key: ["test.jsonl"]})
    assert (built.texts, built.result.contaminated) == ([HINDI], {"test": 3})


def test_the_repair_of_one_source_runs_before_the_filters_of_the_corpus(tmp_path, corpus_of):
    write_jsonl(tmp_path / "a.jsonl", [HINDI.encode().decode("latin-1")])
    source = {"path": "a.jsonl", "language": "hi", "filters": ["repair"]}
    assert corpus_of(source, filters=["language"]).texts == [HINDI]


def test_restored_text_has_the_form_that_the_corpus_asks_for(tmp_path, corpus_of):
    write_jsonl(tmp_path / "a.jsonl", ["cafe\u0301 &#32;ça".encode().decode("latin-1")])
    assert corpus_of("a.jsonl", filters="repair").texts == ["cafe\u0301  ça"]
    built = corpus_of("a.jsonl", filters="repair", normalize="nfc", collapse_whitespace=True)
    assert (built.texts, built.warnings) == (["caf\xe9 ça"], [])
    with pytest.raises(InputError, match="nfkc runs before repair"):
        corpus_of("a.jsonl", filters="repair", normalize="nfkc")
