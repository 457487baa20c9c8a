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
COLOURS = """() => [
  ...[...document.querySelectorAll('.name')].map(name =>
    [name.textContent, getComputedStyle(name.querySelector('.swatch')).backgroundColor]),
  ...[...document.querySelectorAll('figure rect')].map(bar =>
    [bar.parentNode.querySelector('title').textContent, getComputedStyle(bar).fill]),
]"""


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
