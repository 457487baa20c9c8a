"""Each piece of the audit's advice is followed as it is written, and the finding must then go."""

import json
import re
import shlex
import shutil

import pytest
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from checks.test_audit import EOS, HINDI, audit, edit, folder, found, saved  # noqa: F401
from support import EXAMPLES, run_here

# ruff: noqa: F811

CORPUS = EXAMPLES / "corpus/hi.jsonl"
LETTERS = ["[UNK]", *"abcdefghijklmnopqrstuvwxyz", "##a", "##b"]


@pytest.fixture
def follow(command_here, tmp_path):
    """`follow(finding, tokenizer)` runs each command of the advice, and yields its result."""

    def run(finding, tokenizer):
        for number, line in enumerate(re.findall(r"`tokenmill (train [^`]+)`", finding.message)):
            words = {"TEXT": CORPUS, "TOKENIZER": tokenizer, "NEW": tmp_path / f"new{number}"}
            ran = command_here(*(words.get(word, word) for word in shlex.split(line)))
            assert ran.status == 0, ran.err
            yield words["NEW"]

    return run


def wordpiece(tmp_path, tokens=LETTERS, **parts):
    model = models.WordPiece({token: n for n, token in enumerate(tokens)}, unk_token="[UNK]")
    splitter, decoder = pre_tokenizers.BertPreTokenizer(), decoders.WordPiece()
    return saved(tmp_path, model, pre_tokenizer=splitter, decoder=decoder, **parts)


def test_both_cures_of_split_marks_work(folder, audit, follow):
    [finding] = found(audit(folder, CORPUS), "splits_marks", "error")

    new, extended = follow(finding, folder)

    assert not found(audit(new, CORPUS), "splits_marks")
    assert not found(audit(extended, CORPUS), "splits_marks")
    old = Tokenizer.from_file(str(folder / "tokenizer.json")).get_vocab()
    assert Tokenizer.from_file(str(extended / "tokenizer.json")).get_vocab().items() > old.items()


@pytest.mark.parametrize("kind", ["wordpiece", "unigram"])
def test_both_cures_of_unknown_text_work(kind, audit, follow, tmp_path):
    path = wordpiece(tmp_path)
    if kind == "unigram":
        model = models.Unigram([(piece, -3.0) for piece in ["<unk>", *"▁abc"]], 0)
        parts = {"pre_tokenizer": pre_tokenizers.Metaspace(), "decoder": decoders.Metaspace()}
        path = saved(tmp_path, model, **parts)
    [finding] = found(audit(path, CORPUS), "loses_text", "error")

    new, extended = follow(finding, path)

    assert not found(audit(new, CORPUS), "loses_text")
    assert not found(audit(extended, CORPUS), "loses_text")


@pytest.mark.parametrize(
    ("normalizer", "check"), [("StripAccents", "loses_text"), ("Lowercase", "normalizes_text")]
)
def test_what_a_normalizer_removes_is_not_cured_by_extending(
    normalizer, check, folder, audit, follow
):
    edit(folder / "tokenizer.json", lambda spec: spec.update(normalizer={"type": normalizer}))
    texts = CORPUS, EXAMPLES / "eval/en.txt"
    [finding] = found(audit(folder, *texts), check)

    [new] = follow(finding, folder)

    assert not found(audit(new, *texts), check)


def test_pruning_removes_most_unused_tokens_and_costs_few_tokens(folder, audit, follow):
    [before] = found(audit(folder, CORPUS), "unused_tokens")

    [pruned] = follow(before, folder)

    assert sum(f.count for f in found(audit(pruned, CORPUS), "unused_tokens")) < before.count / 4
    text = CORPUS.read_text()
    old, new = (Tokenizer.from_file(str(f / "tokenizer.json")) for f in (folder, pruned))
    assert len(new.encode(text)) < 1.05 * len(old.encode(text))


def test_a_few_unreachable_tokens_are_harmless_and_get_no_command(audit, tmp_path):
    [finding] = found(audit(wordpiece(tmp_path, [*LETTERS, "##!"])), "unreachable_tokens")

    assert (finding.matters, "tokenmill" in finding.message) == (False, False)
    assert finding.message.endswith("Nothing needs to be done.")


def test_tokens_without_merges_are_cured_by_extending_the_original(
    folder, small_bpe, audit, follow
):
    edit(folder / "tokenizer.json", lambda spec: spec["model"]["vocab"].update(Ġwatermill=600))
    [finding] = found(audit(folder), "unreachable_tokens", "error")

    [extended] = follow(finding, small_bpe)

    assert not found(audit(extended), "unreachable_tokens")


def test_tokens_that_are_not_bytes_are_cured_as_added_tokens(folder, audit):
    edit(folder / "tokenizer.json", lambda spec: spec["model"]["vocab"].update(चक्की=600))
    [finding] = found(audit(folder), "unreachable_tokens", "error")
    assert "under added_tokens" in finding.message

    def add(spec):
        spec["added_tokens"] += [{**spec["added_tokens"][0], "id": 600, "content": "चक्की"}]

    edit(folder / "tokenizer.json", add)

    assert not audit(folder).errors
    assert Tokenizer.from_file(str(folder / "tokenizer.json")).encode("चक्की").ids == [600]


def test_scores_and_pipelines_are_cured_as_advised(audit, tmp_path):
    def unigram(score):
        pieces = [("<unk>", 0.0), ("a", -1.0), ("b", -1.0), ("ab", score)]
        return audit(saved(tmp_path, models.Unigram(pieces, 0)))

    assert "above the sum" in found(unigram(-2.5), "unreachable_tokens", "error")[0].message
    assert not found(unigram(-1.5), "unreachable_tokens")

    cased = [*LETTERS, "Mill", "Wheel"]
    lowered = audit(wordpiece(tmp_path, cased, normalizer=normalizers.Lowercase()))
    assert "Restore the normalizer" in found(lowered, "unreachable_tokens", "error")[0].message
    assert not found(audit(wordpiece(tmp_path, cased)), "unreachable_tokens")


def test_an_added_token_decodes_well_once_a_recipe_adds_it(small_bpe, audit, tmp_path):
    recipe = {"sources": CORPUS, "evaluate": False, "encode": False}
    recipe["tokenizer"] = {"load": small_bpe, "add_tokens": ["đi"]}

    assert not found(audit(run_here(recipe, tmp_path / "s").tokenizer.path), "loses_text")


@pytest.mark.parametrize(
    ("file", "entries"),
    [
        ("tokenizer_config.json", {"tokenizer_class": "Qwen2Tokenizer"}),
        ("config.json", {"model_type": "qwen2"}),
        ("tokenizer_config.json", {"tokenizer_class": "RobertaTokenizer"}),
    ],
)
def test_the_settings_that_the_advice_quotes_end_a_mismatch(file, entries, folder, audit):
    tokenizer = Tokenizer.from_file(path := str(folder / "tokenizer.json"))
    splitter = pre_tokenizers.Split("he r", "isolated")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([splitter, tokenizer.pre_tokenizer])
    tokenizer.post_processor = processors.TemplateProcessing(f"$A {EOS}", None, [(EOS, 0)])
    tokenizer.save(path)
    edit(folder / file, lambda config: config.update(entries))
    findings = found(audit(folder), "config_mismatch", "error")
    assert findings

    for finding in findings:
        quoted = json.loads("{" + ", ".join(re.findall('`(".+?)`', finding.message)) + "}")
        edit(folder / "tokenizer_config.json", lambda config, new=quoted: config.update(new))

    assert not found(audit(folder), "config_mismatch")


def test_a_small_input_is_not_hidden_by_a_large_one(folder, audit, tmp_path):
    (english := tmp_path / "english.txt").write_text("The mill turns all night.\n" * 2000)

    result = audit(folder, english, HINDI)

    [finding] = found(result, "splits_marks", "error")
    assert finding.shares == [0, finding.share]
    assert f"By set: hi ({finding.share:.1%})." in " ".join(text for _, text in result.lines())


def test_the_report_finds_what_the_command_finds_and_nothing_in_other_scripts(
    folder, audit, tmp_path
):
    letters = sorted(set(HINDI.read_text()) - set(" \nक"))
    bert = wordpiece(tmp_path, ["[UNK]", *letters, *(f"##{letter}" for letter in letters)])
    recipe = {
        "sources": CORPUS,
        "corpus": {"holdout": 0},
        "tokenizer": {"load": shutil.copytree(folder, tmp_path / "own")},
        "evaluate": {"sets": {"path": HINDI}, "compare": [bert]},
        "encode": False,
    }

    report = run_here(recipe, tmp_path / "s").evaluation.report

    audits = json.loads(report.with_name("results.json").read_text())["audits"].values()
    for tokenizer, shown in zip((folder, bert), audits, strict=True):
        alone = [f for f in audit(tokenizer, HINDI).findings if f.check != "unused_tokens"]
        assert shown["findings"] == [finding.model_dump() for finding in alone]
        assert alone[0].severity == "error"
    assert not re.search("[\u0600-\u06ff\u1200-\u137f]", report.read_text())
