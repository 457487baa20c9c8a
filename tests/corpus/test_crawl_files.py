"""WET files and wikiextractor's output. The files are written as those tools write them."""

import bz2
import gzip
import html
import json

import pytest

from tokenmill.core.errors import InputError

PAGES = {
    "https://mill.example/": "The mill\nWARC/1.0\r\n\r\nit turns grain into flour\n",
    "https://chakki.example/चक्की": "चक्की\nचक्की अनाज पीसती है।",
}
ARTICLES = {'The "Mill"': "A mill has 2 < 3 stones & a wheel.\n</doc>", "नदी": "नदी बहती है।"}


def wet_record(kind, text, url=None, content_type="text/plain", **more):
    body = text if isinstance(text, bytes) else text.encode()
    headers = ["WARC/1.0", f"WARC-Type: {kind}", *([f"WARC-Target-URI: {url}"] if url else [])]
    headers += ["WARC-Date: 2026-01-01T00:00:00Z", f"Content-Type: {content_type}"]
    headers += [f"WARC-{name.replace('_', '-')}: {value}" for name, value in more.items()]
    return (
        "\r\n".join([*headers, f"Content-Length: {len(body)}", "", ""]).encode()
        + body
        + b"\r\n\r\n"
    )


RECORDS = [
    wet_record("warcinfo", "description: two pages\r\n"),
    *(wet_record("conversion", text, url) for url, text in PAGES.items()),
]
WET = b"".join(RECORDS)


def wiki(form, articles=ARTICLES):
    for number, (title, text) in enumerate(articles.items(), 1):
        url, text = f"https://wiki.example?curid={number}", html.escape(text, quote=False)
        if form == "json":
            fields = {"id": str(number), "revid": "7", "url": url, "title": title, "text": text}
            yield json.dumps(fields) + "\n"
        else:
            yield f'<doc id="{number}" url="{url}" title="{title}">\n{title}\n\n{text}\n\n</doc>\n'


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.warc.wet", WET),
        ("a.warc.wet.gz", b"".join(map(gzip.compress, RECORDS))),
        ("saved.txt", b"\xef\xbb\xbf" + WET),
        ("part-0", WET),
    ],
)
def test_a_wet_file_gives_each_page_with_its_url(tmp_path, corpus_of, name, content):
    (tmp_path / name).write_bytes(content)
    built = corpus_of(name)
    rows = built.run.dataset()
    assert dict(zip(rows["url"], rows["text"], strict=True)) == PAGES
    assert (list(rows["row"]), built.warnings) == ([2, 3], [])


def test_keep_fields_chooses_among_the_headers_of_a_page(tmp_path, corpus_of):
    (tmp_path / "a.wet").write_bytes(WET)
    rows = corpus_of({"path": "a.wet", "keep_fields": "date"}).run.dataset()
    assert list(rows["date"]) == ["2026-01-01T00:00:00Z"] * 2
    assert "url" not in rows.column_names


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (WET[:-20], "record 3: .*cut off"),
        (WET[: len(WET) - len(RECORDS[2]) + 30], "record 3: .*no Content-Length"),
        (WET.replace(b"into flour", b"into fine flour"), "record 2: .*Content-Length is wrong"),
        (WET + b"not a record\n", "record 4: .*WARC version"),
    ],
)
def test_a_damaged_wet_file_is_never_skipped(texts_in, content, message):
    with pytest.raises(InputError, match=rf"a\.wet, {message}"):
        texts_in("a.wet", content, on_error="skip")


def test_a_page_that_is_not_utf8_is_skipped_and_counted(tmp_path, corpus_of):
    (tmp_path / "a.wet").write_bytes(
        wet_record("conversion", b"caf\xe9", "https://a.example") + WET
    )
    built = corpus_of("a.wet")
    assert (built.texts, built.result.skipped["not_utf8"]) == (list(PAGES.values()), 1)
    [warning] = built.warnings
    assert "1 page" in warning
    assert "encoding" not in warning


def segments(text, url, *, ids=True):
    """Three records, whose cuts fall inside characters."""
    data = text.encode()
    first, origin = (
        ({"Record_ID": "<urn:1>"}, {"Segment_Origin_ID": "<urn:1>"}) if ids else ({}, {})
    )
    total = {"Segment_Total_Length": len(data)} if ids else {}
    return [
        wet_record("conversion", data[:4], url, Segment_Number=1, **first),
        wet_record("continuation", data[4:8], url, Segment_Number=2, **origin),
        wet_record("continuation", data[8:], url, Segment_Number=3, **origin, **total),
    ]


@pytest.mark.parametrize("ids", [True, False])
def test_a_page_goes_on_in_its_continuation_records(texts_in, ids):
    first, second, third = segments("नदी बहती है।", "https://river.example", ids=ids)
    content = first + RECORDS[1] + second + third + RECORDS[2]
    assert texts_in("a.wet", content) == ["नदी बहती है।", *PAGES.values()]


@pytest.mark.parametrize("present", [[0], [1, 2], [0, 2]])
def test_a_page_that_lacks_a_segment_is_a_bad_row(texts_in, present):
    records = segments("The river flows.", "https://river.example")
    content = b"".join(records[n] for n in present) + WET
    with pytest.raises(InputError, match=r"record 1: a page in several segments.*cat"):
        texts_in("a.wet", content)
    assert texts_in("a.wet", content, on_error="skip") == list(PAGES.values())


@pytest.mark.parametrize(("name", "save"), [("a.arc", bytes), ("a.arc.gz", gzip.compress)])
def test_an_arc_file_is_refused_by_its_formats_name(texts_in, name, save):
    content = b"filedesc://a.arc 0.0.0.0 20120101000000 text/plain 9\n1 0 Mill\n\n"
    with pytest.raises(InputError, match="ARC format"):
        texts_in(name, save(content))


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("wiki_00", "doc"),
        ("wiki_00", "lines"),
        ("wiki.jsonl", "lines"),
        ("wiki.json", "sorted"),
        ("wiki.json", "array"),
    ],
)
def test_entities_and_title_only_pages_are_read_alike_in_each_layout(
    tmp_path, corpus_of, name, layout
):
    title, url = "Salt &amp; &quot;Flour&quot;", "https://wiki.example?curid=1"
    pages = [
        {"id": "1", "url": url, "title": title, "text": text}
        for text in (f"{title}\n", f"{title}\n\n1 &lt; 2 &amp;amp; &copy=3")
    ]
    element = '<doc id="{id}" url="{url}" title="{title}">\n{text}\n</doc>\n'
    contents = {
        "doc": "".join(element.format(**page) for page in pages),
        "lines": "\n".join(map(json.dumps, pages)),
        "sorted": "\n".join(json.dumps(p, sort_keys=True, separators=(",", ":")) for p in pages),
        "array": json.dumps(pages, indent=2),
    }
    (tmp_path / name).write_text(contents[layout])
    rows = corpus_of(name).run.dataset()
    assert list(rows["text"]) == ['Salt & "Flour"\n\n1 < 2 &amp; &copy=3']
    assert list(rows["title"]) == ['Salt & "Flour"']


@pytest.mark.parametrize("form", ["doc", "json"])
@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("wiki_00", str.encode),
        ("wiki_00.bz2", lambda text: bz2.compress(text.encode())),
        ("wiki_00.txt", lambda text: text.replace("\n", "\r\n").encode("utf-16")),
    ],
)
def test_wikiextractor_gives_each_article_with_its_title(tmp_path, corpus_of, form, name, save):
    (tmp_path / name).write_bytes(save("".join(wiki(form, {**ARTICLES, "Redirect": ""}))))
    built = corpus_of(name)
    rows = built.run.dataset()
    heading = "{}\n\n" if form == "doc" else ""
    assert list(rows["text"]) == [heading.format(title) + text for title, text in ARTICLES.items()]
    assert list(rows["title"]) == list(ARTICLES)
    assert rows["url"][1] == "https://wiki.example?curid=2"
    assert (built.result.skipped, built.warnings) == ({"blank": 1}, [])


def test_an_article_with_no_end_and_text_between_articles_are_bad_rows(texts_in):
    first, second = wiki("doc")
    with pytest.raises(InputError, match="wiki_00, line 8: a <doc> with no </doc>"):
        texts_in("wiki_00", first + second[:-8])
    with pytest.raises(InputError, match="wiki_00, line 8: text outside any <doc>"):
        texts_in("wiki_00", first + "stray\n" + second)
    assert len(texts_in("wiki_00", first[:-7] + second, on_error="skip")) == 1


def test_format_text_still_reads_the_markup(texts_in):
    content = "".join(wiki("doc"))
    assert texts_in("wiki_00", content, format="text") == [content]


def test_a_folder_may_mix_files_with_and_without_fields(tmp_path, corpus_of):
    (folder := tmp_path / "mixed").mkdir()
    for name, content in {"a.txt": b"first", "b.wet": WET, "c.txt": b"last"}.items():
        (folder / name).write_bytes(content)
    rows = corpus_of("mixed").run.dataset()
    assert list(rows["text"]) == ["first", *PAGES.values(), "last"]
    assert list(rows["url"]) == [None, *PAGES, None]
