"""`corpus.exclude` takes sites and documents out, and lets no copy of them stay."""

import json
import random

import numpy as np
import pytest

from support import run_here, write_jsonl
from tokenmill.core.errors import InputError
from tokenmill.corpus import exclude
from tokenmill.corpus.duplicates import SignatureIndex


def page(seed, words=200):
    draw = random.Random(seed)
    return " ".join(f"w{draw.randrange(10**6)}" for _ in range(words))


def edited(text, *positions):
    return " ".join("other" if n in positions else word for n, word in enumerate(text.split()))


@pytest.fixture
def crawl(tmp_path):
    def write(rows, name="crawl.jsonl"):
        lines = (json.dumps({"url": url, "text": text}) + "\n" for url, text in rows)
        (tmp_path / name).write_text("".join(lines))
        return name

    return write


@pytest.mark.parametrize("dedup", [{}, {"dedup": True}, {"dedup": True, "near_dedup": True}])
def test_a_site_goes_with_its_copies_and_near_copies_in_every_source(
    tmp_path, crawl, corpus_of, dedup, monkeypatch
):
    monkeypatch.setattr(exclude, "SIGNATURES_AT_ONCE", 2)
    half = " ".join([*page(1).split()[:100], page(9, 100)])
    rows = [
        ("https://early.example/a", page(1)),
        ("https://WWW.Gone.example:443/a", page(1)),
        ("http://m.gone.example/b", page(2)),
        ("https://gone.example/c", page(3)),
        ("https://mirror.example/b", edited(page(2), 50, 150)),
        ("https://notgone.example/", page(4)),
        ("https://gone.example.org/?from=gone.example", half),
    ]
    write_jsonl(tmp_path / "books.jsonl", [page(3).upper(), page(5)])
    settings = {"exclude": {"sites": ["gone.example"]}, "shard_mb": 0.002, **dedup}
    built = corpus_of(crawl(rows), "books.jsonl", **settings)
    assert built.texts == [page(4), half, page(5)]
    assert built.result.skipped == {"blank": 0, "excluded": 3, "excluded_copy": 3}
    assert built.warnings[0].startswith("exclude: 2 documents of books have no url")


def test_the_url_is_read_from_a_source_that_does_not_keep_it(tmp_path, crawl, corpus_of):
    urls = "https://gone.example/", "https://stays.example/"
    nested = [{"text": page(n), "metadata": {"url": url}} for n, url in enumerate(urls)]
    (tmp_path / "nested.jsonl").write_text("\n".join(map(json.dumps, nested)))
    (tmp_path / "wiki_00").write_text(
        "".join(
            f'<doc id="{n}" url="{url}" title="T">\n{page(n)}\n</doc>\n'
            for n, url in enumerate(urls, 2)
        )
    )
    kept = {"path": crawl(zip(urls, [page(4), page(5)], strict=True)), "keep_fields": "url"}
    built = corpus_of("nested.jsonl", "wiki_00", kept, exclude={"sites": "gone.example"})
    assert (built.texts, built.warnings) == ([page(1), page(3), page(5)], [])
    assert built.run.dataset()["title"][1] == "T"


def test_a_path_takes_out_that_part_of_a_site_and_a_listed_url_one_page(tmp_path, crawl, corpus_of):
    paths = ["", "ann", "ann/", "ann/1", "anna", "p?id=1", "p?id=2", "b%C3%A9", "bob/1"]
    name = crawl([(f"https://blog.example/{path}", page(path)) for path in paths])
    (tmp_path / "urls.txt").write_text("http://www.blog.example/bé/\nhttps://blog.example\n")
    sites = ["https://blog.example/ann/", "blog.example/p?id=1", "*.typo.example"]
    built = corpus_of(
        name, exclude={"sites": sites, "documents": {"path": "urls.txt", "unit": "line"}}
    )
    assert built.texts == [page(path) for path in ("anna", "p?id=2", "bob/1")]
    assert built.warnings[0] == "exclude.sites: no page is from typo.example. Check the spelling."


def test_listed_urls_stop_the_run_if_a_source_does_not_keep_its_own(tmp_path, crawl, corpus_of):
    write_jsonl(tmp_path / "urls.jsonl", ["https://a.example/1"])
    first, second = (crawl([("https://a.example/1", page(n))], f"{n}.jsonl") for n in (1, 2))
    with pytest.raises(InputError, match="lists URLs, and 2 does not keep its own"):
        corpus_of(
            {"path": first, "keep_fields": "url"}, second, exclude={"documents": "urls.jsonl"}
        )


def test_a_listed_document_goes_with_its_near_copies_and_one_that_is_nowhere_is_named(
    tmp_path, corpus_of
):
    texts = [page(1), "Call me", f"Home\n{page(1)}\nAbout us", page(2), "Call me later", "?!"]
    write_jsonl(tmp_path / "text.jsonl", texts)
    write_jsonl(tmp_path / "takedown.jsonl", [page(1).replace(" ", "\r\n"), "Call me", page(7)])
    built = corpus_of("text.jsonl", exclude={"documents": ["takedown.jsonl"]})
    assert built.texts == texts[3:]
    assert built.result.skipped["excluded"] + built.result.skipped["excluded_copy"] == 3
    [warning] = built.warnings
    assert warning.startswith("exclude.documents: no source has 1 listed text")


def test_copies_are_found_before_and_after_a_filter_rewrites_them(tmp_path, crawl, corpus_of):
    (tmp_path / "rules.py").write_text(
        "def body(d):\n"
        "    line = 0 if d['url'].endswith('x') else -1\n"
        "    return 'spam' not in d['url'] and d['text'].split('\\n')[line]"
    )
    rows = [
        ("https://gone.example/1", f"{page(11)}\n{page(1)}"),
        ("https://a.example/equal-after", f"{page(12)}\n{page(1)}"),
        ("https://gone.example/2", f"{page(13)}\n{page(2)}"),
        ("https://a.example/equal-before-x", f"{page(13)}\n{page(2)}"),
        ("https://gone.example/spam", page(3)),
        ("https://a.example/copy-of-a-filtered-page", page(3)),
        ("https://a.example/listed-as-released", f"{page(14)}\n{page(4)}"),
        ("https://a.example/listed-as-read", f"{page(15)}\n{page(5)}"),
        ("https://a.example/then-equal-to-that", f"{page(16)}\n{page(5)}"),
        ("https://a.example/stays", f"{page(17)}\n{page(6)}"),
    ]
    write_jsonl(tmp_path / "takedown.jsonl", [page(4), rows[7][1]])
    source = {"path": crawl(rows), "keep_fields": "url"}
    settings = {"filters": ["rules.py:body"], "dedup": True}
    corpus_of(source, **settings)
    excluded = {"sites": "gone.example", "documents": "takedown.jsonl"}
    built = corpus_of(source, **settings, exclude=excluded)
    assert built.texts == [page(6)]
    assert (built.built["ingest"], built.built["filter"]) == (0, 0)


def test_no_document_comes_back_that_near_dedup_dropped_for_a_copy(crawl, corpus_of):
    versions = [edited(page(1, 400), *range(0, 24 * n, 6)) for n in range(12)]
    rows = [(f"https://site{n}.example/", text) for n, text in enumerate([*versions, page(2)])]
    assert corpus_of(crawl(rows), near_dedup=True).texts == [versions[0], page(2)]
    blocked = {"sites": "site0.example"}
    assert corpus_of(crawl(rows), near_dedup=True, exclude=blocked).texts == [page(2)]
    assert versions[-1] in corpus_of(crawl(rows), exclude=blocked).texts


def test_a_near_copy_is_at_least_what_near_dedup_takes_for_one(crawl, corpus_of):
    copy = edited(page(1, 400), *range(0, 120, 6))
    rows = [("https://gone.example", page(1, 400)), ("https://a.example", copy), (None, page(2))]
    loose = {"near_dedup": {"threshold": 0.5}}
    assert copy not in corpus_of(crawl(rows), **loose).texts
    strict = {"sites": "gone.example", "threshold": 0.9}
    assert corpus_of(crawl(rows), exclude=strict).texts == [copy, page(2)]
    assert corpus_of(crawl(rows), exclude=strict, **loose).texts == [page(2)]


def test_examples_lose_the_listed_documents_too(tmp_path, small_bpe):
    chats = [
        {"messages": [{"role": "user", "content": "Go"}, {"role": "assistant", "content": page(n)}]}
        for n in range(3)
    ]
    (tmp_path / "chats.jsonl").write_text("".join(json.dumps(chat) + "\n" for chat in chats))
    write_jsonl(tmp_path / "takedown.jsonl", [page(1)])
    recipe = {
        "folder": tmp_path,
        "tokenizer": {"load": small_bpe},
        "corpus": {"exclude": {"sites": "gone.example", "documents": "takedown.jsonl"}},
        "features": {"format": "chat", "sources": "chats.jsonl", "chat_template": "chatml"},
    }
    [source] = run_here(recipe, tmp_path / "store").features.sources
    assert (source.read, source.kept) == (3, 2)


@pytest.mark.parametrize(
    ("sites", "message"),
    [
        ("gone.example", "no document has a url"),
        ("blocked.txt", '"blocked.txt" is not a site'),
        ("a.example, b.example", "is not a site"),
        ("https://", "is not a site"),
    ],
)
def test_sites_that_could_match_nothing_are_refused(tmp_path, corpus_of, sites, message):
    write_jsonl(tmp_path / "text.jsonl", [page(1)])
    with pytest.raises(InputError, match=message):
        corpus_of("text.jsonl", exclude={"sites": sites})


@pytest.mark.parametrize("threshold", [0.5, 0.7, 0.9, 1])
def test_the_index_finds_every_signature_that_a_full_comparison_finds(threshold):
    draw = np.random.default_rng(0)
    known = draw.integers(0, 2**16, (50, 128), np.uint16)
    changed = draw.random((400, 128)) < np.linspace(0, 0.6, 400)[:, None]
    asked = known[draw.integers(0, 50, 400)] + changed.astype(np.uint16)
    equal = (asked[:, None] == known).sum(axis=2)
    rows, others, counts = SignatureIndex(known, np.full(50, threshold)).find(asked)
    assert rows.tolist() == np.flatnonzero(equal.max(axis=1) >= 128 * threshold).tolist()
    assert (others == equal.argmax(axis=1)[rows]).all()
    assert (counts == equal.max(axis=1)[rows]).all()


def test_a_listed_text_is_found_between_two_rewrites(tmp_path, crawl, corpus_of):
    listed = "Write to mill@gone.example or call +91 98765 43210, " + page(0, 15)
    footer = page("footer", 19)
    texts = [listed, *(page(n, 60) for n in range(1, 12))]
    name = crawl([(f"https://a.example/{n}", f"{text}\n{footer}") for n, text in enumerate(texts)])
    write_jsonl(tmp_path / "takedown.jsonl", [listed])
    settings = {"filters": "pii", "line_dedup": True, "exclude": {"documents": "takedown.jsonl"}}
    assert corpus_of(name, **settings).texts == texts[1:]
