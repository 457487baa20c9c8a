"""WARC files and HTML files are read as the main text of each page."""

import gzip
import zlib

import brotli
import pytest

from tokenmill.core.digests import digest_of_bytes
from tokenmill.core.errors import InputError
from tokenmill.corpus import large_file
from tokenmill.corpus.cleaning import Cleaning
from tokenmill.corpus.ingest import IngestStep
from tokenmill.execution.steps import BuildContext
from tokenmill.io.parts import Part
from tokenmill.io.readers import ReadOptions, warc
from tokenmill.io.streams import zstd

FIRST = "The mill stands by the river, and its wheel has turned for two hundred years."
SECOND = "चक्की नदी के किनारे है, और उसका पहिया दो सौ साल से घूम रहा है।"
TEXT = f"{FIRST}\n\n{SECOND}"


def page(content=f"<p>{FIRST}</p><p>{SECOND}</p>", head=""):
    return (
        f"<!doctype html><html><head>{head}<title>The mill</title><script>var a;</script></head>"
        '<body><nav><a href="/">Home</a></nav><div><div>Sunny</div></div>'
        f"<div>{content}</div><footer>© The Miller</footer></body></html>"
    )


PAGE = page().encode()


def record(body, kind="response", content_type="application/http; msgtype=response", **more):
    headers = {"Type": kind, "Target_URI": "https://mill.example/a"} | more
    lines = ["WARC/1.1", *(f"WARC-{k.replace('_', '-')}: {v}" for k, v in headers.items())]
    lines += [f"Content-Type: {content_type}", f"Content-Length: {len(body)}", "", ""]
    return "\r\n".join(lines).encode() + body + b"\r\n\r\n"


def http(body=PAGE, *headers, status="200 OK", content_type="text/html"):
    lines = [f"HTTP/1.1 {status}", *([f"Content-Type: {content_type}"] * bool(content_type))]
    return "\r\n".join([*lines, *headers, "", ""]).encode() + body


def chunked(data):
    chunks = [data[start : start + 50] for start in range(0, len(data), 50)]
    return b"".join(b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in [*chunks, b""])


CHUNKED, GZIP = "Transfer-Encoding: chunked", "Content-Encoding: gzip"
SOUND = [
    http(),
    http(chunked(PAGE), CHUNKED),
    http(chunked(gzip.compress(PAGE)), GZIP, CHUNKED),
    http(zlib.compress(PAGE), "content-encoding: Deflate"),
    http(zlib.compress(PAGE, wbits=-15), "Content-Encoding: deflate"),
    http(brotli.compress(PAGE), "Content-Encoding: br"),
    http(zstd.compress(PAGE), "Content-Encoding: zstd"),
    http(PAGE, GZIP, CHUNKED),  # Decoded by the crawler.
    http(PAGE, "Content-Encoding: br"),
    http(PAGE, "Content-Encoding: identity", content_type="application/xhtml+xml"),
    http(content_type=None),
    b"HTTP/1.1 100 Continue\r\n\r\n" + http(),
    b"HTTP/2 200\nContent-Type: text/html\n\n" + PAGE,
]


@pytest.mark.parametrize(
    ("name", "save"), [("a.warc", bytes), ("a.warc.gz", gzip.compress), ("part-0", bytes)]
)
def test_a_page_is_read_however_the_server_sent_it(tmp_path, corpus_of, name, save):
    records = [record(b"software: x", "warcinfo"), record(b"GET / HTTP/1.1\r\n\r\n", "request")]
    records += [*map(record, SOUND), record(PAGE, "resource", "text/html")]
    (tmp_path / name).write_bytes(b"".join(map(save, records)))
    built = corpus_of(name)
    rows = built.run.dataset()
    assert list(rows["text"]) == [TEXT] * (len(SOUND) + 1)
    assert (set(rows["url"]), rows["row"][0], built.warnings) == ({"https://mill.example/a"}, 3, [])


def test_what_is_no_page_is_counted_and_never_stops_a_crawl(tmp_path, corpus_of):
    records = [
        record(http(status="301 Moved")),
        record(http(status="404 Not Found")),
        record(http(status="206 Partial Content")),
        record(http(b"\x89PNG\0\0", content_type="image/png")),
        record(http(b"User-agent: *", content_type="text/plain")),
        record(http(b"%PDF-1.4 words")),
        record(http(), Identified_Payload_Type="application/pdf"),
        record(b"mill.example. 60 IN A 192.0.2.1", content_type="text/dns"),
        record(b"a log", "resource", "text/plain", Target_URI="metadata://gnu.org/wget.log"),
        record(http(b""), "revisit"),
        record(http(b"\x1f\x8b\x08\xff damaged", GZIP)),
        record(http(page("<p>Un café au lait.</p>").encode("cp1252"))),
        record(http(gzip.compress(bytes(65 << 20), 1), GZIP)),
        record(http()),
    ]
    (tmp_path / "a.warc").write_bytes(b"".join(records))
    built = corpus_of("a.warc")
    lost = {"bad_response": 1, "bad_encoding": 1, "too_large": 1}
    assert (
        built.result.skipped == {"blank": 0, "redirect": 1, "http_error": 2, "not_html": 6} | lost
    )
    assert built.texts == [TEXT]
    assert built.warnings == ["a: skipped bad rows (1 bad response, 1 bad encoding, 1 too large)."]


def test_a_page_that_the_crawler_cut_is_read_as_far_as_it_goes(texts_in):
    cut = PAGE[: PAGE.index("किनारे".encode()) + 1]
    stored = gzip.compress(cut + bytes(20), 0)[:-28]
    bodies = http(cut), http(stored, GZIP), http(b"ffff\r\n" + cut, CHUNKED)
    content = b"".join(record(body, Truncated="length") for body in bodies)
    assert texts_in("a.warc", content) == [f"{FIRST}\n\nचक्की नदी के"] * 3


def segmented(data):
    first = record(data[:99], Record_ID="<urn:1>", Segment_Number=1)
    rest = {"Segment_Origin_ID": "<urn:1>", "Segment_Total_Length": len(data)}
    return (
        first
        + record(http(status="500"))
        + record(data[99:], "continuation", Segment_Number=2, **rest)
    )


def test_a_response_goes_on_in_its_continuation_records(texts_in):
    assert texts_in("a.warc", segmented(http(gzip.compress(PAGE), GZIP))) == [TEXT]


def test_a_cut_off_warc_file_is_never_skipped(texts_in):
    with pytest.raises(InputError, match=r"a\.warc, record 2: .*cut off"):
        texts_in("a.warc", record(http()) + record(http())[:-50], on_error="skip")


ENCODED = [
    ("Мельница стоит у реки.", "cp1251", "windows-1251"),
    ("“Un café” à 5 €.", "cp1252", "ISO-8859-1"),
    ("朱镕基的磨坊。", "gbk", "gb2312"),
    ("水車小屋①です。", "cp932", "Shift_JIS"),
    ("똠방각하 방앗간", "cp949", "euc-kr"),
    ("“โรงสี”", "cp874", "tis-620"),
]


def test_the_declared_encoding_is_heeded(texts_in):
    records, expected = [], []
    for text, codec, label in ENCODED:
        old = f'<meta http-equiv="Content-Type" content="text/html; charset={label}">'
        late = f"<!-- <meta charset=utf-8> --><style>{' ' * 5000}</style><META CHARSET='{label}'>"
        for head, content_type in [
            ('<meta charset="utf-8">', f'text/html; Charset="{label}"'),
            (old, "text/html"),
            (late, "text/html; charset=none"),
        ]:
            records.append(
                http(
                    page(f"<p>{text * 4}</p>", head).replace("©", "").encode(codec),
                    content_type=content_type,
                )
            )
            expected.append(text * 4)
    for codec in ("utf-8-sig", "utf-16"):
        records.append(http(page().encode(codec), content_type="text/html; charset=koi8-r"))
    assert texts_in("a.warc", b"".join(map(record, records))) == [*expected, TEXT, TEXT]


def test_a_page_that_declares_the_wrong_encoding_can_be_repaired(tmp_path, corpus_of):
    (tmp_path / "a.warc").write_bytes(record(http(content_type="text/html; charset=latin1")))
    assert corpus_of("a.warc", filters=["repair"]).texts == [TEXT]


def test_encoding_is_for_pages_that_declare_none(texts_in):
    content = page("<p>Мельница стоит у самой реки.</p>").encode("cp1251")
    with pytest.raises(InputError, match=r"a\.html, page 1: .*not valid utf-8.*set encoding"):
        texts_in("a.html", content)
    assert texts_in("a.html", content, encoding="cp1251") == ["Мельница стоит у самой реки."]
    assert texts_in("a.warc", record(http(content)), encoding="cp1251") == [
        "Мельница стоит у самой реки."
    ]
    assert texts_in("a.html", page(head="<meta charset=utf-8>"), encoding="cp1251") == [TEXT]
    assert texts_in("a.html", PAGE.replace(b"var a", b"caf\xe9")) == [TEXT]


def test_a_saved_site_gives_each_page_with_its_own_url(tmp_path, corpus_of):
    (site := tmp_path / "site").mkdir()
    (site / "a.html").write_text(page(head='<link rel=canonical href="https://mill.example/a">'))
    (site / "b.HTM").write_text(f"<!-- saved from url=(0022)https://mill.example/b -->{page()}")
    (site / "c.html.gz").write_bytes(gzip.compress(PAGE))
    (site / "index.php?p=4").write_bytes(PAGE)
    built = corpus_of({"path": "site", "keep_fields": ["url", "title"]})
    rows = built.run.dataset()
    assert list(rows["url"]) == ["https://mill.example/a", "https://mill.example/b", None, None]
    assert (set(rows["text"]), set(rows["title"]), built.warnings) == ({TEXT}, {"The mill"}, [])


PARAGRAPHS = f"<p>{FIRST}</p><p>{SECOND}</p>"
LAYOUTS = {
    "a class that names a sidebar": (f'<div class="has sidebar share">{PARAGRAPHS}</div>', TEXT),
    "comments": (
        f"{PARAGRAPHS * 2}<div id=comments><p>{'Nice. ' * 99}</p></div>",
        f"{TEXT}\n\n{TEXT}",
    ),
    "a forum": (
        f"<noscript><div class=comment>{PARAGRAPHS * 2}</div></noscript>",
        f"{TEXT}\n\n{TEXT}",
    ),
    "hidden until a script runs": (f"<div hidden><main>{PARAGRAPHS}</main></div>", TEXT),
    "a caption": (
        f"<figure><img alt=a><figcaption>A wheel</figcaption></figure>{PARAGRAPHS}",
        TEXT,
    ),
    "a headline": (
        f"<h1>Mill News</h1><article><header><h1>The mill</h1></header><div>{PARAGRAPHS}</div>",
        f"The mill\n\n{TEXT}",
    ),
    "dates, tags and readings": (
        "<p>On <time>Monday</time> the <a rel=tag>mill</a> was <ruby>水車<rt>すいしゃ</ruby>.</p>",
        "On Monday the mill was 水車.",
    ),
    "a short lead": (f"<p>Lead.</p><div>{PARAGRAPHS}</div>", f"Lead.\n\n{TEXT}"),
    "a short section": (
        f"<section><p>First.</p></section><section>{PARAGRAPHS}</section>",
        f"First.\n\n{TEXT}",
    ),
    "a poem": ("<div>" + "Turn, wheel,<br>" * 20 + f"</div></div><div><p>{FIRST}</p>", None),
    "a list": (f"<p>{FIRST}</p><ul><li>wheat</li><li>rye</li></ul>", f"{FIRST}\n\n  wheat\n  rye"),
    "tags that are never closed": ("<div>" * 50_000 + PARAGRAPHS, f"Sunny\n\n{TEXT}"),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_the_main_text_is_found_in_any_layout(texts_in, name):
    content, expected = LAYOUTS[name]
    [text] = texts_in("a.html", page(content))
    assert text == expected if expected else text.count("Turn, wheel,") == 20


def test_a_large_warc_file_gives_the_same_on_several_cores(tmp_path, monkeypatch):

    monkeypatch.setattr(large_file, "MIN_TEXT_BYTES", 0)
    monkeypatch.setattr(warc, "BLOCK_BYTES", 3000)
    (path := tmp_path / "a.warc").write_bytes(data := b"".join(map(segmented, SOUND[:4] * 3)))
    part = Part(str(path), path.name, "warc", 0, len(data), digest_of_bytes(data), False, True)
    step, found = IngestStep((part,), ReadOptions(), Cleaning(), 10**6, 0, "a"), []
    assert large_file.is_large_file(part, step.options)
    for cores in (1, 2):
        (folder := tmp_path / str(cores)).mkdir()
        outcome = step.build(BuildContext(None, folder, lambda _: None, cores=cores))
        found.append((outcome, (folder / "00000.parquet").read_bytes()))
    assert found[0] == found[1]
    assert found[0][0].statistics["shards"][0]["documents"] == 12
