"""The report with four tokenizers and eleven languages, as a browser lays it out."""

import shutil

import pytest

from support import example_texts, run_here, write_jsonl

ARABIC, INDENTED = "BBC قال إن الطاحونة تدور طوال الليل", "  \tThe mill turns."
OVERLAPS = """() => {
  const labels = [...document.querySelectorAll('figure text, figure h4')];
  const boxes = labels.map(label => [label.textContent, label.getBoundingClientRect()]);
  const meet = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
    && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 3;
  const cut = labels.filter(label => label.getBoundingClientRect().right
    > label.closest('.panel').getBoundingClientRect().right + 1).map(label => label.textContent);
  const pairs = boxes.flatMap(([text, box], n) =>
    boxes.slice(0, n).filter(([, other]) => meet(box, other)).map(([other]) => [text, other]));
  return [labels.length, [...cut, ...pairs]];
}"""
BROKEN_WORDS = r"""() => {
  const broken = [], walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    const node = walker.currentNode, range = document.createRange();
    if (!node.parentElement.closest('th, .name, .headline, #comparisons, dt')) continue;
    for (const word of node.data.matchAll(/[\p{L}\p{M}\p{N}]+/gu)) {
      range.setStart(node, word.index);
      range.setEnd(node, word.index + word[0].length);
      const boxes = [...range.getClientRects()];
      if (boxes.some(box => box.top > boxes[0].top + 8)) broken.push(word[0]);
    }
  }
  return broken;
}"""
NAMES_OUT_OF_VIEW = """() => [...document.querySelectorAll('.wide')].flatMap(box => {
  box.scrollLeft = box.scrollWidth;
  const edges = box.getBoundingClientRect();
  return [...box.querySelectorAll('tr:not(.set) > :first-child, .set bdi')].filter(name => {
    const own = name.getBoundingClientRect();
    return own.left < edges.left - 1 || (name.tagName == 'TH' && own.width > edges.width / 2);
  }).map(name => name.textContent);
})"""
LEFT_EDGES = """(element, parts) => parts.map(part => {
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  while (walker.nextNode() && !walker.currentNode.data.includes(part));
  const range = document.createRange(), start = walker.currentNode.data.indexOf(part);
  range.setStart(walker.currentNode, start);
  range.setEnd(walker.currentNode, start + part.length);
  return range.getBoundingClientRect().left;
})"""
COLOURS = """() => [
  ...[...document.querySelectorAll('.name')].map(name =>
    [name.textContent, getComputedStyle(name.querySelector('.swatch')).backgroundColor]),
  ...[...document.querySelectorAll('figure rect')].map(bar =>
    [bar.parentNode.querySelector('title').textContent, getComputedStyle(bar).fill]),
]"""


@pytest.fixture
def opened(opened):
    """Closes a test's page, since each large one that stays open slows the next."""
    pages = []

    def open_page(path, **screen):
        pages.append(opened(path, **screen))
        return pages[-1]

    yield open_page
    for page, _ in pages:
        page.close()


@pytest.fixture(scope="module")
def report(demo, toy, small_bpe, tmp_path_factory):
    folder, texts = tmp_path_factory.mktemp("layout"), example_texts()
    lines = {"ar": [ARABIC] * 3, "en": [INDENTED, *texts[30:32]], "zh": ["水车转了一整夜"] * 3}
    lines |= {f"language-{n}": [text[:200] for text in texts[5 * n :][:3]] for n in range(8)}
    sets = [
        {"name": name, "path": write_jsonl(folder / f"{name}.jsonl", own), "parallel": True}
        for name, own in lines.items()
    ]
    copy = shutil.copy(toy, folder / "a-tokenizer-with-a-long-name.json")
    recipe = demo(sets=sets, compare=[toy, small_bpe, copy])
    recipe["sources"].append({"path": write_jsonl(folder / "ta.jsonl", ["ஆலை"]), "language": "ta"})
    recipe["export"] = [
        {"format": "megatron", "mix": {"weights": {"hi": 1, "en": 1}, "tokens": 500}}
    ]
    return run_here(recipe, folder / "store").evaluation.report


@pytest.mark.parametrize(("width", "scheme"), [(400, "dark"), (800, "light"), (1920, "light")])
def test_the_verdict_is_first_headers_stay_and_no_label_covers_another(
    opened, report, width, scheme
):
    page, _ = opened(report, viewport={"width": width, "height": 700}, color_scheme=scheme)
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator(".headline").bounding_box()["y"] < 200
    background = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert (background == "rgb(255, 255, 255)") == (scheme == "light")
    count, overlaps = page.evaluate(OVERLAPS)
    assert (count > 150, overlaps) == (True, [])

    row = page.locator("#scores tbody tr").nth(40)
    row.evaluate("row => row.scrollIntoView({block: 'center'})")
    header = page.locator("#scores thead th").first.bounding_box()
    assert 0 <= header["y"] < row.bounding_box()["y"] < 700


@pytest.fixture(scope="module")
def crowded(demo, small_bpe, tmp_path_factory):
    """Nine tokenizers with long names, on sets with long names in three scripts."""
    folder = tmp_path_factory.mktemp("crowded")
    names = [f"multilingual_tokenizer_of_{n}_thousand_pieces.json" for n in range(8)]
    lines = {
        "أخبار اليوم": "تَدُورُ الطاحونة",
        "மொழிபெயர்ப்பு": "ஆலை",
        "hindi_news_validation_2024": "नदी",
    }
    sets = [
        {"name": name, "path": write_jsonl(folder / f"{n}.jsonl", [line]), "parallel": True}
        for n, (name, line) in enumerate(lines.items())
    ]
    compare = [shutil.copy(small_bpe / "tokenizer.json", folder / name) for name in names]
    recipe = demo(sets=sets, compare=compare) | {"encode": False}
    return run_here(recipe, folder / "store").evaluation.report


@pytest.mark.parametrize("name", ["report", "crowded"])
def test_every_column_shows_on_a_laptop(opened, request, name):
    page, _ = opened(request.getfixturevalue(name), viewport={"width": 1280, "height": 700})
    edges = page.evaluate(
        "[...document.querySelectorAll('table')].map(t => t.getBoundingClientRect().right)"
    )
    assert max(edges) <= 1280 - 24
    assert page.evaluate(BROKEN_WORDS) == []


@pytest.mark.parametrize("name", ["report", "crowded"])
def test_on_a_phone_no_word_is_broken_and_a_rows_name_stays_in_view(opened, request, name):
    page, _ = opened(request.getfixturevalue(name), viewport={"width": 400, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 400
    assert page.evaluate(BROKEN_WORDS) == page.evaluate(NAMES_OUT_OF_VIEW) == []
    assert page.locator("#scores .wide").first.evaluate("box => box.scrollLeft") > 100


def test_a_right_to_left_example_reads_in_order_under_a_heading_in_words(opened, crowded):
    page, _ = opened(crowded, viewport={"width": 1280, "height": 700})
    row = page.locator("#audit tr", has_text="تَدُورُ").first
    assert row.locator("th").inner_text().startswith("Words are split at vowel signs")
    chip = row.locator(".chip", has_text="تَدُورُ")
    word, verb, last_piece, first_piece = chip.evaluate(
        LEFT_EDGES, ["تَدُورُ", "becomes", "ور |", "ت |"]
    )
    assert word < verb < last_piece < first_piece


def test_sources_have_the_labels_of_the_terminal(opened, report):
    page, _ = opened(report)
    assert page.locator("#settings tbody th").all_inner_texts() == ["hi", "en", "ta"]
    assert page.locator("#mix tbody th").all_inner_texts() == ["hi", "en", "ta"]


def test_each_tokenizer_has_one_colour_of_its_own(opened, report):
    pairs = set(map(tuple, opened(report)[0].evaluate(COLOURS)))
    assert len(pairs) == len(dict(pairs)) == len(set(dict(pairs).values())) == 4


def test_samples_keep_their_direction_and_their_leading_white_space(opened, report):
    page, _ = opened(report)
    arabic = page.locator("#samples .text", has_text="الطاحونة").first
    assert (arabic.text_content(), arabic.get_attribute("dir")) == (ARABIC, "rtl")
    indented = page.locator("#samples .text", has_text="The mill turns.").first
    assert indented.text_content() == INDENTED
    assert all(mark.bounding_box()["width"] > 1 for mark in indented.locator("i").all())
    assert indented.locator("i").count() == 3


def test_a_language_with_no_held_out_text_is_shown_as_not_scored(opened, report):
    assert "validation-ta is not scored" in opened(report)[0].inner_text("#verdict")
