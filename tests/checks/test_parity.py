import json
import shutil
import sys

import pytest
import sentencepiece
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, processors

from support import EXAMPLES, example_texts, in_process, run_here, write_jsonl
from tokenmill.checks import comparison
from tokenmill.checks.comparison import shortened
from tokenmill.checks.parity import check_parity, parity_recipe
from tokenmill.engines.encoded import Encoded
from tokenmill.engines.native.engine import Native
from tokenmill.engines.patterns import HARD_TEXTS
from tokenmill.execution.steps import perform

GPT2 = "openai-community/gpt2"
CORPUS = EXAMPLES / "corpus"


@pytest.fixture
def parity(common_store):
    def check(tokenizer, *inputs, against=None, show=0, store=common_store):
        source = {"path": inputs, "unit": "line"}
        recipe = parity_recipe(str(tokenizer), against and str(against), source, {})
        with in_process(recipe, store) as (run, _):
            return check_parity(run, recipe, show)

    return check


def differences(result):
    return {
        row.name: (row.id_differences, row.id_differences_with_special_tokens)
        for row in result.implementations[1:]
    }


def edited(source, target, edit):
    spec = json.loads(source.read_text())
    edit(spec)
    target.write_text(json.dumps(spec))
    return target


def without(merge):
    def edit(spec):
        merges = spec["model"]["merges"]
        merges.remove(merge if isinstance(merges[0], list) else " ".join(merge))

    return edit


def test_gpt2_agrees_on_flores_until_a_merge_is_removed(parity, hub, data, tmp_path):
    english, hindi = data / "flores200/eng_Latn.txt", data / "flores200/hin_Deva.txt"
    result = parity(GPT2, english, hindi)
    assert differences(result) == {"tokenmill (native)": (0, 0), "tiktoken": (0, 0)}
    assert (result.documents, result.decoding_differences, result.ids_differ) == (4018, 0, False)

    copy = edited(hub(GPT2), tmp_path / "copy.json", without(["Ġw", "ith"]))
    intact, broken = Tokenizer.from_file(str(hub(GPT2))), Tokenizer.from_file(str(copy))
    lines = english.read_text().splitlines()
    expected = [n for n, x in enumerate(lines, 1) if intact.encode(x).ids != broken.encode(x).ids]
    result = parity(copy, english, against=GPT2, show=2)
    assert result.id_differences == len(expected) > 100
    assert [(d.file, d.row) for d in result.differences] == [
        (english.name, n) for n in expected[:2]
    ]
    assert result.decoding_differences == 0


def test_the_command_exits_1_and_shows_where_ids_differ(
    command_here, small_bpe, common_store, tmp_path
):
    copy = edited(small_bpe / "tokenizer.json", tmp_path / "copy.json", without(["Ġt", "he"]))
    flags = ["--store", common_store]
    ran = command_here("parity", CORPUS, "--tokenizer", copy, "--show", 1, *flags)
    vocabulary = Tokenizer.from_file(str(copy)).get_vocab()
    assert ran.status == 1
    rows = [line.strip() for line in ran.out.splitlines()]
    start = next(n for n, row in enumerate(rows) if row.endswith("the ids differ at token 1"))
    assert rows[start + 1 : start + 4] == [
        'text        " the"',
        f'tokenizers  " t"={vocabulary["Ġt"]} "he"={vocabulary["he"]}',
        f'tiktoken    " the"={vocabulary["Ġthe"]}',
    ]
    assert "Speed-up" in ran.out

    found = command_here("parity", "--tokenizer", small_bpe, "--json", *flags).json
    assert (found["documents"], found["id_differences"]) == (len(HARD_TEXTS), 0)
    assert found["decoding_differences"] == 0
    reference, ours, _ = found["implementations"]
    assert found["speedup"] == pytest.approx(reference["seconds"] / ours["seconds"], abs=0.001)


@pytest.mark.parametrize(
    ("settings", "independent"),
    [
        ({}, "tiktoken"),
        ({"pattern": "gpt2", "split_digits": True, "lowercase": True}, "tiktoken"),
        ({"pattern": r"\p{L}+", "add_tokens": ["mill", "mill's"]}, "tiktoken"),
        ({"kind": "wordpiece"}, "pure-Python BERT"),
        ({"kind": "wordpiece", "split_digits": True}, "pure-Python BERT (WordPiece only)"),
        ({"kind": "unigram"}, None),
        ({"kind": "word"}, None),
    ],
)
def test_every_kind_that_we_train_agrees_with_itself(
    parity, demo, common_store, tmp_path, settings, independent
):
    recipe = demo() | {"evaluate": False, "encode": False}
    recipe["tokenizer"] |= settings
    (text := tmp_path / "more.txt").write_text("The mill's 1234 millers.\n[SEP] </s> <|endoftext|>")
    path = run_here(recipe, common_store).tokenizer.path
    result = parity(path, CORPUS, text)
    assert list(differences(result))[1:] == ([independent] if independent else [])
    assert len(result.not_run) == (independent is None)
    assert (result.documents, result.ids_differ, result.decoding_differences) == (50, False, 0)


def test_ids_that_do_not_follow_the_merges_are_mapped_for_tiktoken(parity, small_bpe, tmp_path):
    def reverse(spec):
        vocabulary = spec["model"]["vocab"]
        vocabulary.update({piece: len(vocabulary) - n for piece, n in vocabulary.items() if n})

    result = parity(edited(small_bpe / "tokenizer.json", tmp_path / "t.json", reverse), CORPUS)
    assert (differences(result)["tiktoken"], result.decoding_differences) == ((0, 0), 0)


def test_a_stale_special_id_shows_only_with_special_tokens(parity, small_bpe, tmp_path):
    for number, expected in ((0, 0), (7, 48)):
        tokenizer = Tokenizer.from_file(str(small_bpe / "tokenizer.json"))
        tokenizer.post_processor = processors.TemplateProcessing(
            single="$A <|endoftext|>", special_tokens=[("<|endoftext|>", number)]
        )
        tokenizer.save(str(tmp_path / "t.json"))
        result = parity(tmp_path / "t.json", CORPUS, show=1)
        assert differences(result)["tiktoken"] == (0, expected)
        assert result.ids_differ == bool(expected)
    assert [side.ids[-1] for side in result.differences[0].sides] == [7, 0]


def test_a_difference_in_decoding_alone_is_counted_and_is_no_failure(
    parity, toy, written, tmp_path
):
    other = edited(
        shutil.copyfile(toy, tmp_path / "a.json"),
        tmp_path / "b.json",
        lambda spec: spec["decoder"].update(cleanup=False),
    )
    result = parity(toy, written(["the", "the pick."])["path"], against=other, show=5)
    assert (result.decoding_differences, result.ids_differ) == (1, False)
    [difference] = result.differences
    assert (difference.kind, difference.row, difference.position) == ("decoding", 2, 4)
    assert [side.decoded for side in difference.sides] == ["pick.", "pick ."]


def test_a_sentencepiece_model_is_run_on_sentencepiece(parity, tmp_path):
    with (tmp_path / "own.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(example_texts()),
            model_writer=file,
            vocab_size=300,
            minloglevel=2,
        )
    result = parity(tmp_path / "own.model", EXAMPLES / "eval")
    assert differences(result)["sentencepiece"] == (0, 0)


def test_sentencepiece_and_xlm_r_differ_on_15_lines_of_bengali(parity, hub, data):
    result = parity("FacebookAI/xlm-roberta-base", data / "flores200/ben_Beng.txt", show=1)
    ours, independent = differences(result).values()
    assert (ours, independent) == ((0, 0), (15, 15))
    assert len(result.differences[0].text) <= 40


def test_a_missing_implementation_is_named_with_its_extra(parity, small_bpe, monkeypatch):
    monkeypatch.setitem(sys.modules, "tiktoken", None)
    result = parity(small_bpe)
    assert list(differences(result)) == ["tokenmill (native)"]
    assert result.not_run == [
        "tiktoken was not run: it is not installed. The extra tokenmill[parity] installs it."
    ]


def test_a_bug_in_our_engine_is_found_though_the_check_passed_before(
    parity, small_bpe, written, monkeypatch, tmp_path
):
    text = written(["a zebra", "the mill"])["path"]
    assert not parity(small_bpe, text, store=tmp_path / "store").ids_differ
    right = Native.encode

    def wrong(self, texts):
        encoded = right(self, texts)
        zebras = ["zebra" in text for text in texts.to_pylist()]
        return Encoded.of([encoded[n][::-1] if z else encoded[n] for n, z in enumerate(zebras)])

    monkeypatch.setattr(Native, "encode", wrong)
    result = parity(small_bpe, text, show=1, store=tmp_path / "store")
    assert differences(result) == {"tokenmill (native)": (1, 1), "tiktoken": (0, 0)}
    assert result.differences[0].text == " zebra"


def test_threads_and_cut_documents_give_the_same_counts(small_bpe, tmp_path, monkeypatch):
    def break_it(spec):
        without(["Ġt", "he"])(spec)
        spec["post_processor"] = json.loads(processor.__getstate__())

    processor = processors.TemplateProcessing("$A <|endoftext|>", None, [("<|endoftext|>", 7)])
    copy = edited(small_bpe / "tokenizer.json", tmp_path / "copy.json", break_it)
    texts = ["one two " * 150_000, *example_texts()]
    recipe = parity_recipe(
        str(copy), None, {"path": [str(write_jsonl(tmp_path / "t.jsonl", texts))]}, {}
    )
    monkeypatch.setattr(comparison, "_BATCH_BYTES", 2000)
    with in_process(recipe, tmp_path / "store") as (run, _):
        run.workers.run = lambda request, monitor: perform(
            request.step, request.store, force=False, advance=monitor.advance, cores=3
        )
        result = check_parity(run, recipe, 2)

    intact, broken = (Tokenizer.from_file(str(f)) for f in (small_bpe / "tokenizer.json", copy))
    rows = [
        n for n, x in enumerate(texts[1:], 2) if intact.encode(x).ids != broken.encode(x).ids[:-1]
    ]
    assert differences(result) == {"tokenmill (native)": (0, 49), "tiktoken": (len(rows), 49)}
    assert [difference.row for difference in result.differences] == rows[:2]


@given(st.text("ab", max_size=300), st.text("ab", max_size=300))
def test_an_example_is_cut_down_to_what_causes_the_difference(before, after):
    assert shortened(list(f"{before}xay{after}"), lambda text: "xay" in text) == "xay"
