"""`tokenmill audit`: each fault is planted in a sound tokenizer, and sound ones have no error."""

import itertools
import json
import random
import shutil
from pathlib import Path

import pytest
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from support import EXAMPLES, command, example_texts, in_process, run_here
from tokenmill.checks.audit import audit_tokenizer
from tokenmill.core.errors import InputError

EOS = "<|endoftext|>"
HINDI, ENGLISH = (EXAMPLES / "eval" / f"{language}.txt" for language in ("hi", "en"))


@pytest.fixture
def audit(tmp_path):
    def run(tokenizer, *inputs, **bare):
        recipe = {
            "sources": "unread",
            "tokenizer": {"load": str(tokenizer), **bare},
            "evaluate": {"sets": [{"path": str(path)} for path in inputs]},
        }
        with in_process(recipe, tmp_path / "store") as (run, checked):
            return audit_tokenizer(run, checked)

    return run


@pytest.fixture
def folder(small_bpe, tmp_path):
    return shutil.copytree(small_bpe, tmp_path / "tokenizer")


def edit(path, change):
    content = json.loads(path.read_text()) if path.exists() else {}
    change(content)
    path.write_text(json.dumps(content))


def saved(tmp_path, model, **parts):
    tokenizer = Tokenizer(model)
    for name, part in parts.items():
        setattr(tokenizer, name, part)
    tokenizer.save(str(path := tmp_path / "made.json"))
    return path


def found(result, check, severity=None):
    return [f for f in result.findings if f.check == check and severity in (None, f.severity)]


def examples(result, check, severity=None):
    return "\n".join(e for finding in found(result, check, severity) for e in finding.examples)


def unreachable(result):
    return sum(finding.count for finding in found(result, "unreachable_tokens"))


@pytest.mark.parametrize("kind", ["bpe", "superbpe", "unigram", "wordpiece", "word"])
def test_our_own_kinds_have_no_error(kind, audit, tmp_path):
    sources = [{"path": str(EXAMPLES / "corpus")}]
    recipe = {"sources": sources, "tokenizer": {"kind": kind, "vocab_size": 900}, "evaluate": False}
    path = run_here({**recipe, "corpus": {"holdout": 0}}, tmp_path / "trained").tokenizer.path

    for result in (audit(path), audit(path, HINDI, ENGLISH)):
        assert not result.errors, result.findings
    if kind == "bpe":
        assert [finding.check for finding in result.findings] == ["unused_tokens"]


@pytest.mark.parametrize(
    "repo",
    [
        "openai-community/gpt2",
        "google-bert/bert-base-uncased",
        "google-bert/bert-base-multilingual-cased",
        "FacebookAI/xlm-roberta-base",
        "google-t5/t5-small",
        "HuggingFaceTB/SmolLM2-135M",
    ],
)
def test_published_tokenizers_have_no_error(repo, hub, audit):
    result = audit(repo)

    assert not result.errors, result.findings
    assert bool(found(result, "config_mismatch")) == ("SmolLM2" in repo)
    assert bool(found(result, "unreachable_tokens")) == ("gpt2" not in repo and "Smol" not in repo)


def test_tokens_appended_without_merges_are_unreachable(folder, audit):
    new = {"Ġwatermill": 600, "चक्की": 601, "<spare>": 602}
    assert not unreachable(audit(folder))  # It has many pieces that are parts of characters.
    edit(folder / "tokenizer.json", lambda spec: spec["model"]["vocab"].update(new))

    result = audit(folder)

    assert unreachable(result) == 3
    assert "' watermill'" in examples(result, "unreachable_tokens", "error")
    assert "'चक्की'" in examples(result, "unreachable_tokens", "error")
    assert examples(result, "unreachable_tokens", "warning") == "'<spare>' (id 602)"


@pytest.mark.parametrize("model", ["bpe", "prefix", "suffix", "unigram"])
@pytest.mark.parametrize("seed", range(3))
def test_the_unreachable_tokens_are_those_that_no_short_word_gives(model, seed, audit, tmp_path):
    rng = random.Random(seed)
    words = ["".join(w) for n in range(1, 9) for w in itertools.product("ab", repeat=n)]
    if model == "unigram":
        pieces = ["a", "b", *rng.sample(words[2:30], 14)]
        built = models.Unigram([("<unk>", 0.0), *((p, -rng.uniform(1, 6)) for p in pieces)], 0)
    else:
        prefix, suffix = "##" * (model == "prefix"), "</w>" * (model == "suffix")
        pieces, merges = list(dict.fromkeys(f for c in "ab" for f in (c, prefix + c + suffix))), []
        while len(merges) < 14:
            a, b = rng.choice(pieces), rng.choice(pieces)
            new = a + b.removeprefix(prefix)
            fits = b.startswith(prefix) and not (suffix and a.endswith(suffix))
            if fits and new not in pieces and new.count("a") + new.count("b") <= 4:
                pieces.append(new)
                merges.append((a, b))
        marks = {"continuing_subword_prefix": prefix, "end_of_word_suffix": suffix}
        vocab = {piece: number for number, piece in enumerate([*pieces, "c", "##c", "c</w>"])}
        built = models.BPE(vocab, merges, **{k: v for k, v in marks.items() if v})
        words += [f"c{word}c" for word in words] + [f"c{word}" for word in words]
        words += [f"{word}c" for word in words]
    never = set(pieces) - {token.value for word in words for token in built.tokenize(word)}

    result = audit(saved(tmp_path, built, pre_tokenizer=pre_tokenizers.WhitespaceSplit()))

    listed = {line.split("'")[1] for line in examples(result, "unreachable_tokens").splitlines()}
    assert listed - {"##c", "c</w>"} == never


def test_a_unigram_piece_inside_a_word_is_reachable_though_not_at_its_start(audit, tmp_path):
    pieces = [("<unk>", 0), ("▁ing", -1), ("ing", -2), *((c, -5) for c in "▁ing")]
    path = saved(tmp_path, models.Unigram(pieces, 0), pre_tokenizer=pre_tokenizers.Metaspace())

    assert not unreachable(audit(path))


def test_tokens_that_the_pipeline_rules_out_are_unreachable(audit, tmp_path):
    tokens = ["[UNK]", "mill", "##s", "##ing", "Mill", "a-b", "##!"]
    model = models.WordPiece({token: n for n, token in enumerate(tokens)}, unk_token="[UNK]")
    parts = {
        "normalizer": normalizers.Lowercase(),
        "pre_tokenizer": pre_tokenizers.BertPreTokenizer(),
    }

    [finding] = found(audit(saved(tmp_path, model, **parts)), "unreachable_tokens", "error")

    assert finding.examples == ["'Mill' (id 4)", "'a-b' (id 5)", "'##!' (id 6)"]


def test_split_marks_are_an_error_in_the_users_text_only(folder, audit):
    assert "'नदी' becomes 'नद | ी'" in examples(audit(folder), "splits_marks", "warning")
    assert found(audit(folder, HINDI), "splits_marks", "error")
    assert not found(audit(folder, ENGLISH), "splits_marks")


def test_stripped_vowel_signs_are_named(folder, audit):
    edit(folder / "tokenizer.json", lambda spec: spec.update(normalizer={"type": "StripAccents"}))

    assert "U+093E" in examples(audit(folder, HINDI), "loses_text", "error")
    assert "U+093E" in examples(audit(folder), "loses_text", "warning")


@pytest.mark.parametrize(
    "model", [models.BPE({"a": 0}, []), models.Unigram([("a", -1.0)])], ids=["drops", "fails"]
)
def test_a_model_with_no_unknown_token_and_no_bytes_loses_text(model, audit, tmp_path):
    path = saved(tmp_path, model, decoder=decoders.Fuse())
    (text := tmp_path / "in.txt").write_text("a水a")

    assert found(audit(path), "loses_text", "error")
    assert "水 U+6C34" in examples(audit(path, text), "loses_text", "error")


def test_an_added_token_that_is_decoded_as_bytes_is_found(folder, audit):
    tokenizer = Tokenizer.from_file(path := str(folder / "tokenizer.json"))
    tokenizer.add_tokens(["đi", "watermill"])
    tokenizer.save(path)

    assert examples(audit(folder), "loses_text", "error") == "'đi' becomes '\\x11i'"


def test_a_missing_byte_is_named(folder, audit):
    def rename(spec):
        spec["model"]["vocab"]["<spare>"] = spec["model"]["vocab"].pop("Ą")

    edit(folder / "tokenizer.json", rename)

    assert examples(audit(folder), "loses_text") == "0x04 '\\x04'"


def template(number):
    processor = processors.TemplateProcessing(f"$A {EOS}", special_tokens=[(EOS, number)])
    return json.loads(processor.__getstate__())


@pytest.mark.parametrize(
    ("file", "entries", "shown"),
    [
        ("tokenizer.json", {"post_processor": template(7)}, "is 7 there, and 0 in the vocabulary"),
        ("tokenizer.json", {"post_processor": template(0) | {"special_tokens": {}}}, EOS),
        ("tokenizer_config.json", {"added_tokens_decoder": {"9": {"content": EOS}}}, "is 9 there"),
        ("tokenizer_config.json", {"pad_token": "<pad>"}, "pad_token is '<pad>'"),
        ("special_tokens_map.json", {"eos_token": "a"}, "'a' in special_tokens_map.json"),
        ("added_tokens.json", {EOS: 5}, "is 5 there"),
        ("config.json", {"eos_token_id": 2}, f"but '{EOS}' is 0"),
        ("config.json", {"text_config": {"bos_token_id": 50256}}, "50256, which no token has"),
        ("config.json", {"vocab_size": 599}, "is 599"),
        ("generation_config.json", {"eos_token_id": [2, 3]}, "eos_token_id is 3"),
    ],
)
def test_a_special_id_that_disagrees_is_an_error(file, entries, shown, folder, audit):
    edit(folder / "generation_config.json", lambda c: c.update(eos_token_id=[0], pad_token_id=0))
    assert not found(audit(folder), "special_ids")
    edit(folder / file, lambda content: content.update(entries))

    assert shown in examples(audit(folder), "special_ids", "error")


@pytest.mark.parametrize(
    ("file", "entries"),
    [
        ("tokenizer_config.json", {"tokenizer_class": "GPT2Tokenizer"}),
        ("config.json", {"model_type": "qwen2"}),
    ],
)
def test_a_class_that_changes_ids_is_found_with_its_share(file, entries, folder, audit, tmp_path):
    from transformers import AutoTokenizer

    tokenizer = Tokenizer.from_file(path := str(folder / "tokenizer.json"))
    letters = pre_tokenizers.Split(Regex("he r"), "isolated")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([letters, tokenizer.pre_tokenizer])
    tokenizer.save(path)
    lines = ["the mill", "a sack", "and the wheel", "by the river"]
    (text := tmp_path / "in.txt").write_text("\n".join(lines))
    assert not found(audit(folder, text), "config_mismatch")
    edit(folder / file, lambda content: content.update(entries))
    auto = AutoTokenizer.from_pretrained(folder)
    changed = [line for line in lines if auto.encode(line) != tokenizer.encode(line).ids]

    [finding] = found(audit(folder, text), "config_mismatch", "error")

    assert changed == ["by the river"]
    assert (finding.count, finding.share) == (1, 0.25)
    assert "25.0%" in finding.message


def test_holes_and_shared_ids_are_found(audit, tmp_path):
    path = saved(tmp_path, models.WordLevel({"<unk>": 0}, "<unk>"))
    edit(path, lambda spec: spec["model"]["vocab"].update(a=1, b=1, c=5, d=7, again=8))
    path.write_text(path.read_text().replace('"again"', '"a"'))

    result = audit(path)

    assert examples(result, "holes", "error") == "ids 2 to 4\nid 6"
    assert examples(result, "duplicates", "error") == "id 1: 'a', 'b'\n'a': ids 1, 8"


def test_a_bare_vocabulary_is_audited_as_it_is_written(audit, tmp_path):
    (path := tmp_path / "vocab.txt").write_text("[UNK]\n[CLS]\n[SEP]\nmill\n##s\nmill\n")

    result = audit(path, kind="wordpiece", lowercase=True)

    assert examples(result, "duplicates") == "'mill': ids 3, 5"
    with pytest.raises(InputError, match="pattern does not apply"):
        audit(path, kind="wordpiece", lowercase=True, pattern="gpt2")


def test_a_tokenizer_that_cannot_be_loaded_still_gets_its_findings(folder, audit):
    edit(folder / "tokenizer.json", lambda spec: spec["model"]["vocab"].pop("Ġthe"))
    with pytest.raises(Exception, match="Ġthe"):
        Tokenizer.from_file(str(folder / "tokenizer.json"))

    result = audit(folder)

    assert "Ġthe" in examples(result, "cannot_load", "error")
    assert found(result, "holes", "error")
    (folder / "tokenizer.json").write_text('{"model": ')
    assert [finding.check for finding in audit(folder).findings] == ["cannot_load"]


@pytest.mark.parametrize("engine", ["reference", "native"])
def test_unused_tokens_are_counted_on_all_of_the_input(
    engine, folder, audit, tmp_path, monkeypatch
):
    if engine == "native":
        monkeypatch.setattr("tokenmill.checks.audit_encoding.SMALL_BYTES", 0)
    (path := tmp_path / "in.txt").write_text(text := " ".join(example_texts()[-3:]))
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    learned = set(range(257, 600))

    [finding] = found(audit(folder, path), "unused_tokens", "warning")

    assert finding.count == len(learned - set(ids := tokenizer.encode(text).ids))
    assert f"{len(ids):,} tokens" in finding.message


def test_the_command_exits_1_on_an_error_and_2_on_bad_input(folder):
    sound = command("audit", folder, ENGLISH, "--unit", "line")
    edit(folder / "generation_config.json", lambda config: config.update(eos_token_id=5))
    broken = command("audit", folder, "--json")

    assert (sound.status, broken.status) == (0, 1)
    assert "0 errors and 1 warning" in sound.out
    first = json.loads(broken.out)["findings"][0]
    assert (first["check"], first["severity"]) == ("special_ids", "error")
    assert "generation_config.json" in first["message"]
    assert "eos_token_id is 5" in first["examples"][0]
    assert command("audit", folder / "absent.json").status == 2


def test_the_report_has_a_cached_audit_of_each_tokenizers_own_files(folder, tmp_path):
    edit(folder / "generation_config.json", lambda config: config.update(eos_token_id=5))
    recipe = {
        "sources": [{"path": str(EXAMPLES / "corpus")}],
        "tokenizer": {"vocab_size": 400},
        "corpus": {"holdout": 0},
        "evaluate": {"sets": [{"path": str(ENGLISH)}], "compare": [str(folder)]},
    }

    first = run_here(recipe, tmp_path / "store")
    (folder / "generation_config.json").unlink()
    fixed = run_here(recipe, tmp_path / "store")

    before, after = (Path(run.evaluation.report).read_text() for run in (first, fixed))
    assert "no findings" in before
    assert "eos_token_id is 5" in before
    assert "&lt;|endoftext|&gt;&#39; is 0" in before
    assert "disagree on special tokens" not in after
    assert "Words are split" not in after  # The set is English.
    assert (fixed.stages["audit"].built, fixed.stages["audit"].cached) == (1, 1)
