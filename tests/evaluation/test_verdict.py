"""The verdict, and what counts as loss. Expected figures come from `tokenizers` or from paper."""

import json
import unicodedata

import pytest
from tokenizers import Regex, Tokenizer, normalizers

from evaluation.test_ranking import score
from support import EXAMPLES, run_here
from tokenmill.evaluation.verdict import verdict_of


def changed(small_bpe, path, *steps):
    tokenizer = Tokenizer.from_file(str(small_bpe / "tokenizer.json"))
    tokenizer.normalizer = normalizers.Sequence(list(steps))
    tokenizer.save(str(path))
    return path


def tokens(path, language):
    lines = (EXAMPLES / f"eval/{language}.txt").read_text().splitlines()
    return sum(map(len, Tokenizer.from_file(f"{path}/tokenizer.json").encode_batch(lines)))


def test_the_verdict_gives_the_margin_in_each_language_in_the_page_and_the_summary(
    demo, small_bpe, tmp_path
):
    result = run_here(demo(400, compare=[small_bpe]) | {"corpus": {"holdout": 0}}, tmp_path)

    hi, en = (tokens(result.tokenizer.path, x) / tokens(small_bpe, x) - 1 for x in ("hi", "en"))
    assert hi < 0 < en
    said = f"test takes {-hi:.1%} fewer tokens than {{}} on hi and {en:.1%} more on en."
    margins, bits, loss = result.evaluation.verdict
    assert (margins, loss) == (said.format(small_bpe), "test loses no text.")
    assert bits.startswith(f"Beside {small_bpe}, the bigram bits per byte of test are ")
    assert ("Verdict", said.format(small_bpe)) in list(result.lines())
    assert f'"headline">{said.format(small_bpe.name)}<' in result.evaluation.report.read_text()


def test_an_extension_says_what_it_gained_and_whether_english_changed(demo, small_bpe, tmp_path):
    def extended(language):
        recipe = demo() | {"corpus": {"holdout": 0}, "encode": False}
        recipe["sources"] = [s for s in recipe["sources"] if s["language"] == language]
        recipe["tokenizer"] = {"extend": small_bpe, "new_tokens": 150}
        result = run_here(recipe, tmp_path)
        gain = 1 - tokens(result.tokenizer.path, language) / tokens(small_bpe, language)
        start = f"With a vocabulary 150 larger, test takes {gain:.1%} fewer tokens than its base"
        assert result.evaluation.verdict[0].startswith(start)
        return result.evaluation.verdict[0]

    assert extended("hi").endswith(
        "as many on en; English did not change: all 6 lines keep their ids."
    )
    assert "; English changed, in " in extended("en")


def test_white_space_and_unicode_form_are_no_loss_and_real_loss_has_its_size(
    scores, written, small_bpe, toy, tmp_path
):
    texts = ["The  mill,\n\tthe \ufb01eld", unicodedata.normalize("NFD", "A café, a sack")]
    spaces = normalizers.Replace(Regex(r"\s+"), " ")
    tokenizers = [
        changed(small_bpe, tmp_path / "tidy.json", normalizers.NFKC(), spaces),
        changed(small_bpe, tmp_path / "commas.json", normalizers.Replace(",", "")),
        changed(small_bpe, tmp_path / "lower.json", normalizers.Lowercase()),
    ]

    tidy, commas, lower = scores(tokenizers, [written(texts)])
    [unknown] = scores([toy], [written(["the mill picked"])])

    characters = sum(map(len, texts))
    assert (tidy.round_trip, tidy.loses_text) == (0, False)
    assert (commas.lost_share, commas.recased_share) == (pytest.approx(2 / characters), 0)
    assert (lower.lost_share, lower.recased_share) == (0, pytest.approx(2 / characters))
    assert unknown.lost_share == pytest.approx(4 / 15)


def test_loss_late_in_a_large_set_is_found(scores, written, toy):
    texts = ["the picked the pickles."] * 20_000 + ["the mill"] * 3000

    [found] = scores([toy], [written(texts)])

    assert found.lost_share == pytest.approx(4 * 3000 / sum(map(len, texts)), rel=0.02)


def test_the_command_gives_the_verdict_on_its_first_tokenizer(command_here, small_bpe, toy):
    arguments = EXAMPLES / "eval/en.txt", "--tokenizer", toy, "--tokenizer", small_bpe
    first, second = json.loads(command_here("evaluate", *arguments, "--json").out)["verdict"]
    assert first.startswith(f"{toy} takes ")
    assert f"on en (but {toy} loses " in first
    assert second.startswith(f"{toy} loses ")


def test_the_strongest_rival_comes_first_and_a_languages_sets_go_together():
    counts = {"a": (90, 80, 130), "weak": (900, 800, 130), "strong": (100, 100, 100)}
    sets = ("news", "hi"), ("wiki", "hi"), ("mail", "ta")
    scores = [
        score(
            name, text, language=language, tokens=own[n], trained_on_set=name + text == "weakmail"
        )
        for n, (text, language) in enumerate(sets)
        for name, own in counts.items()
    ]
    assert verdict_of(scores) == [
        "a takes 10.0% to 20.0% fewer tokens than strong on the 2 sets in hi and 30.0% more on "
        "mail (ta).",
        "a takes 90.0% fewer tokens than weak on the 2 sets in hi and as many on mail (ta).",
        "a loses no text.",
        "weak was trained on mail (ta), so its scores there are too good.",
    ]


def test_a_lead_on_text_that_was_trained_on_is_doubted_in_the_same_sentence():
    scores = [score("a", tokens=80, trained_on_set=True), score("b", tokens=100)]
    said = "a takes 20.0% fewer tokens than b on hi (but a was trained on it)."
    assert verdict_of(scores)[0] == said


def test_many_languages_are_given_as_a_range():
    scores = [score(x, f"s{n}", tokens=100 - n * (x == "a")) for n in range(1, 41) for x in "ab"]
    assert verdict_of(scores)[0] == "a takes 1.0% to 40.0% fewer tokens than b on 40 sets."


@pytest.mark.parametrize(
    ("bits", "interval", "more", "said"),
    [
        (1.25, (0.2, 0.3), {}, "20.0% lower on hi (a real difference)"),
        (1.25, (0.2, 0.3), {"round_trip": 0.5}, "20.0% lower on hi (a real difference)"),
        (0.8, (-0.3, -0.1), {}, "25.0% higher on hi (a real difference)"),
        (
            0.8,
            (-0.3, -0.1),
            {"round_trip": 0.5},
            "not comparable on hi (b changes that text)",
        ),
        (0.99, (-0.03, 0.01), {}, "no different on hi (within chance)"),
    ],
)
def test_the_verdict_says_which_differences_in_bits_are_real(bits, interval, more, said):
    other = score("b", bigram_bits_per_byte=bits, bigram_difference_interval=interval, **more)
    sentence = verdict_of([score("a", bigram_bits_per_byte=1.0), other])[1]
    assert sentence == f"Beside b, the bigram bits per byte of a are {said}."
