"""`line_dedup` removes what many pages of a site share, and nothing that belongs to a page."""

import json
import random

import pytest

from tokenmill.corpus import line_dedup

MENU = "Home\nNews\nSport\nContact us"
FOOTER = "No part of this site may be copied without the written consent of its owners."


def prose(seed, lines=3, words=20):
    draw = random.Random(seed)
    return "\n".join(
        " ".join("".join(draw.choices("abcdefgh", k=5)) for _ in range(words)) + "."
        for _ in range(lines)
    )


def framed(text, menu=MENU):
    return f"{menu}\n\n{text}\n\n{FOOTER}"


@pytest.fixture
def write(tmp_path):
    """`write(name, texts, site)` saves pages, and returns a source for them."""

    def write(name, texts, site="mill.example"):
        urls = (site and f"https://{'www.' * (n % 2)}{site}/{name}/{n}" for n in range(len(texts)))
        rows = (json.dumps({"text": t, "url": url}) for t, url in zip(texts, urls, strict=True))
        (path := tmp_path / f"{name}.jsonl").write_text("\n".join(rows))
        return {"path": path.name, **({"keep_fields": "url"} if site else {})}

    return write


BODIES = [prose(n) for n in range(12)]


@pytest.mark.parametrize("site", ["mill.example", None])
def test_menus_and_footers_go_though_no_shard_has_them_twice(write, corpus_of, monkeypatch, site):
    monkeypatch.setattr(line_dedup, "LINES_PER_BUCKET", 7)
    source = write("a", [*map(framed, BODIES), framed("***")], site)
    built = corpus_of(source, line_dedup=True, shard_mb=0.001 if site else 32)
    assert built.texts == BODIES
    assert built.result.shards > 5 or not site
    row = built.result.sources[0].funnel[-1]
    assert (row.step, row.rewritten, row.changes) == ("line_dedup", 12, {"shared_line": 60})
    assert row.dropped == {"only_shared_lines": 1}


def test_pages_are_compared_within_a_site_or_else_within_a_source(write, corpus_of):
    pages = list(map(framed, BODIES))
    sites = "a.example", "a.example", "b.example", None, None
    parts = pages[:3], pages[3:5], pages[5:6], pages[6:9], pages[9:]
    sources = [write(f"s{n}", *pair) for n, pair in enumerate(zip(parts, sites, strict=True))]
    assert corpus_of(*sources, line_dedup=True).texts == BODIES[:5] + pages[5:]
    built = corpus_of(*sources, line_dedup={"min_pages": 3})
    assert built.texts == [*BODIES[:5], pages[5], *BODIES[6:]]
    assert (built.built["count-lines"], built.built["shared-lines"]) == (0, 1)
    assert corpus_of(*(s | {"filters": []} for s in sources), line_dedup=True).texts == pages


@pytest.mark.parametrize(
    "template",
    [
        "{title}\nHome | News | Sport\n{body}",
        "{title}\nहोम समाचार खेल संपर्क\n{body}",
        "{title}\n首页\n新闻\n体育\n{body}",
        "{title}\n{body}\n© 2026 Mill",
        "Mill News\n{title}\n{body}",
        f"{{title}}\n{FOOTER}\n{{body}}",
    ],
)
def test_a_frame_of_any_shape_goes(write, corpus_of, template):
    parts = [{"title": prose(-n, 1, 4), "body": body} for n, body in enumerate(BODIES, 1)]
    built = corpus_of(write("a", [template.format(**own) for own in parts]), line_dedup=True)
    assert built.texts == ["{title}\n{body}".format(**own) for own in parts]


def test_headings_refrains_and_markup_stay(write, corpus_of):
    refrain = "And the wheel goes round and round, and the river runs down to the sea."
    layout = "{}\nIngredients\n{}\n```\nHistory\nEarly years\n{}\n{r}\n{}\n{r}\n{}\n"
    layout += "उसकी करुणा सदा की है |\n{}"
    bodies = [layout.format(*prose(n, 6).split("\n"), r=refrain) for n in range(12)]
    assert corpus_of(write("a", list(map(framed, bodies))), line_dedup=True).texts == bodies


def test_a_quotation_on_a_few_pages_of_a_large_site_stays(write, corpus_of):
    pages = [f"{prose(n)}\n{FOOTER * (n < 6)}\n{prose(-n - 1)}" for n in range(700)]
    assert corpus_of(write("a", pages), line_dedup=True).texts == pages


ARTICLE, POEM = prose("article", 4), prose("poem", 20, 5)
COPIES = {
    "exact": [ARTICLE] * 30,
    "with a counter": [f"{ARTICLE}\nRead {n} times" for n in range(30)],
    "with a comment": [f"{ARTICLE}\n{prose(n + 99, 1)}" for n in range(30)],
    "edited": [f"{ARTICLE}\n{prose(n % 3 + 99, 1)}\n{n}" for n in range(30)],
    "of a poem": [f"{prose(n + 99, 1, 6)}\n{POEM}" for n in range(30)],
    "of two articles": [f"{prose(n % 2 + 99)}\n{prose('lead', 1)}\nx{n}" for n in range(30)],
}


@pytest.mark.parametrize("name", COPIES)
def test_copies_of_a_page_do_not_erase_each_other(write, corpus_of, name):
    copies = COPIES[name]
    assert corpus_of(write("alone", copies), line_dedup=True).texts == copies
    built = corpus_of(write("a", [framed(text) for text in copies + BODIES]), line_dedup=True)
    assert built.texts == copies + BODIES


def test_a_site_that_was_crawled_many_times_is_cleaned_and_then_deduplicated(write, corpus_of):
    source = write("a", [framed(body) for _ in range(9) for body in BODIES])
    assert corpus_of(source, line_dedup=True, dedup=True).texts == BODIES


def test_a_post_stays_on_its_own_page_though_lists_of_posts_repeat_it(write, corpus_of):
    post = prose("post", 6)
    lists = [f"{prose(n + 99, 9)}\n{post}" for n in range(6)]
    texts = corpus_of(write("a", [post, *lists, *BODIES]), line_dedup=True).texts
    assert [text for text in texts if post in text] == [post]


def test_a_new_file_reuses_the_old_counts_and_the_old_shards(write, corpus_of):
    other = "Start\nWeather\nMarkets"
    sources = [
        write("a", list(map(framed, BODIES[:6]))),
        write("b", [framed(body, other) for body in BODIES[6:10]], "b.example"),
    ]
    corpus_of(*sources, line_dedup=True)
    new = write("c", [framed(body, other) for body in BODIES[10:]], "b.example")
    built = corpus_of(*sources, new, line_dedup=True)
    assert (built.built["count-lines"], built.built["line-dedup"]) == (1, 2)
    assert built.texts == BODIES


def test_menus_are_repaired_first_and_pages_are_judged_without_them(write, corpus_of):
    pages = [framed(body, "होम\nसमाचार\nखेल") for body in [*BODIES, "Too short."]]
    pages[0] = pages[0].encode().decode("latin-1")
    filters = ["repair", {"quality": {"min_words": 10}}]
    assert corpus_of(write("a", pages), line_dedup=True, filters=filters).texts == BODIES


@pytest.mark.parametrize("key", ["keep_out", "decontaminate"])
@pytest.mark.parametrize("form", ["{}", MENU + "\n{}"])
def test_a_test_page_is_kept_out_with_its_frame_or_without(write, corpus_of, key, form):
    test, pages = write("held", [form.format(BODIES[0])]), [f"{MENU}\n{body}" for body in BODIES]
    assert corpus_of(write("a", pages), line_dedup=True, **{key: [test]}).texts == BODIES[1:]


def test_little_is_removed_from_real_prose(write, corpus_of, real_texts):
    texts = real_texts("modern/hi")[:10_000]
    left = corpus_of(write("a", texts, None), line_dedup=True).texts
    assert sum(map(len, left)) > 0.99 * sum(map(len, texts))


def test_captures_of_one_url_are_one_page(tmp_path, corpus_of):
    captures = [f"{prose('lead')}\n{prose(f'update {n}', lines=6)}" for n in range(6)]
    rows = [{"text": framed(text), "url": "https://mill.example/live"} for text in captures]
    rows += [{"text": framed(t), "url": f"https://mill.example/{n}"} for n, t in enumerate(BODIES)]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    source = {"path": "a.jsonl", "keep_fields": "url"}
    assert corpus_of(source, line_dedup=True, shard_mb=0.004).texts == captures + BODIES


def test_a_link_that_a_site_gives_all_its_pages_does_not_make_them_one(tmp_path, corpus_of):
    bodies = [prose(n) for n in range(120)]
    rows = [{"text": framed(text), "url": "https://mill.example/"} for text in bodies]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert corpus_of({"path": "a.jsonl", "keep_fields": "url"}, line_dedup=True).texts == bodies
