"""`tokenmill gguf`, against llama.cpp's own programs and converter."""

# ruff: noqa: F811 (the fixtures are imported)

import json

import pytest
from gguf import GGUFReader
from tokenizers import (
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

from bpe_support import split_by
from llama_cpp_support import (  # noqa: F401
    completion,
    llama_ids,
    llama_programs,
    llama_source,
    share_of_same_ids,
)
from model_support import EOS, as_spec, byte_bpe, extended, save_model, save_tokenizer
from support import EXAMPLES, command, example_texts, run_here, write_jsonl
from token_support import invoke
from tokenmill.engines import patterns

pytestmark = pytest.mark.usefixtures("llama_programs")

TEXTS = example_texts()
HINDI = ["नदी के किनारे पुरानी चक्की है।", "किसानों ने कहा कि इस साल गेहूँ की फ़सल अच्छी हुई है।"]
CODE = "def turn(wheel):\n    if wheel:\n        return 1\n\n    return 0\n"
TEMPLATE = "{% for m in messages %}<|start|>{{ m.content }}<|stop|>{% endfor %}"


@pytest.fixture(autouse=True)
def _in_its_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def gguf(*arguments):
    return invoke("gguf", *arguments, "--out", "out/f.gguf", "--workers", 1, "--json")


def made(tmp_path, texts=None, **settings):
    """Train or extend a tokenizer, and return the result."""
    path = EXAMPLES / "corpus" if texts is None else write_jsonl(tmp_path / "t.jsonl", texts)
    recipe = {"folder": tmp_path, "sources": [{"path": path}], "corpus": {"holdout": 0}}
    recipe |= {"tokenizer": settings, "evaluate": False, "encode": False}
    return run_here(recipe, tmp_path / "store").tokenizer


def loaded(result):
    return Tokenizer.from_file(str(result.path / "tokenizer.json"))


def base_bpe(pre_tokenizer, texts=()):
    """Save as base.json a byte-level BPE that was trained on English and code without tokenmill."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizer, decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=700, initial_alphabet=alphabet, special_tokens=[EOS], show_progress=False
    )
    english = [text for text in TEXTS if text.isascii()]
    tokenizer.train_from_iterator([*english, *[CODE, "a \n\n\nb", *texts] * 200], trainer)
    tokenizer.save("base.json")
    return tokenizer


def like_smollm2():
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False)
    return base_bpe(pre_tokenizers.Sequence([pre_tokenizers.Digits(True), as_bytes]))


def values_in(path):
    return {name: field.contents() for name, field in GGUFReader(path).fields.items()}


def test_qwen35_is_the_pattern_in_llama_cpps_source(llama_source):
    written = patterns.QWEN35.replace("\\", "\\\\")
    spelt_out = "(?:'[sS]|'[tT]|'[rR][eE]|'[vV][eE]|'[mM]|'[lL][lL]|'[dD])"
    written = written.replace("(?i:'s|'t|'re|'ve|'m|'ll|'d)", spelt_out)
    assert f'"{written}"' in (llama_source / "src" / "llama-vocab.cpp").read_text()


@pytest.mark.parametrize(
    ("pattern", "name"),
    [("qwen35", "qwen35"), ("gpt2", "gpt-2"), ("qwen2", "qwen2"), ("llama3", "llama-bpe")],
)
def test_a_pattern_that_llama_cpp_has_gives_the_same_ids_on_hard_text(tmp_path, pattern, name):
    # The others have characters that are newer than llama.cpp's tables, or the separator.
    hard = [*patterns.HARD_TEXTS[:11], CODE, *HINDI]
    result = made(tmp_path, [*TEXTS, *hard * 20], pattern=pattern, vocab_size=2000)
    assert result.llama_cpp == f"It has this split pattern, as {name}"
    assert gguf(result.path).json["pre_tokenizer"] == name
    assert share_of_same_ids("out/f.gguf", [*hard, *TEXTS[:50]], loaded(result)) == 1


def test_special_tokens_and_chat_templates_carry_over(tmp_path):
    tokenizer = Tokenizer.from_str(json.dumps(byte_bpe()))
    tokenizer.add_special_tokens(["<|start|>", "<|stop|>", "<pad>"])
    tokenizer.add_tokens(["<think>"])
    tokenizer.post_processor = processors.TemplateProcessing(
        "<|start|> $A", special_tokens=[("<|start|>", 269)]
    )
    templates = [{"name": "default", "template": TEMPLATE}, {"name": "tool_use", "template": "T"}]
    roles = {"eos_token": "<|stop|>", "pad_token": "<pad>", "bos_token": "<|start|>"}
    save_tokenizer(as_spec(tokenizer), tmp_path / "tok", chat_template=templates, **roles)
    assert gguf("tok").json["adds_bos"]

    values = values_in("out/f.gguf")
    ids = [values[f"tokenizer.ggml.{role}_token_id"] for role in ("bos", "eos", "padding")]
    assert ids == [269, 270, 271]
    assert values["tokenizer.chat_template"] == TEMPLATE
    assert values["tokenizer.chat_template.tool_use"] == "T"
    text = "the<think> mill<|stop|>"
    assert llama_ids("out/f.gguf", text) == tokenizer.encode(text).ids
    as_text = llama_ids("out/f.gguf", text, "--no-parse-special")
    assert (272 in as_text, 270 in as_text) == (True, False)


def test_an_extension_keeps_its_ids_in_prose_and_is_refused_for_code_until_it_has_qwen35(tmp_path):
    like_smollm2()
    prose = ["\n\n".join(HINDI), " \n".join(HINDI), "The mill.\r\nIts wheel."]
    write_jsonl(tmp_path / "prose.jsonl", prose)
    write_jsonl(tmp_path / "code.jsonl", [CODE])
    result = made(tmp_path, HINDI * 9, extend="base.json", new_tokens=40)
    assert "before you train a model" in result.llama_cpp

    ran = gguf(result.path, "prose.jsonl", "code.jsonl")
    assert (ran.status, (tmp_path / "out").exists()) == (1, False)
    assert "pattern: qwen35" in ran.err

    written = gguf(result.path, "prose.jsonl").json
    assert share_of_same_ids("out/f.gguf", prose, loaded(result)) == 1
    assert any("code and rare characters" in warning for warning in written["warnings"])

    result = made(tmp_path, HINDI * 9, extend="base.json", new_tokens=40, pattern="qwen35")
    assert gguf(result.path, "prose.jsonl", "code.jsonl").json["pre_tokenizer"] == "qwen35"
    assert share_of_same_ids("out/f.gguf", [*prose, CODE], loaded(result)) == 1


def test_english_whose_paragraphs_get_other_ids_is_not_said_to_keep_them(tmp_path):
    base, text = like_smollm2(), "The mill.\n\nIts wheel."
    for pattern in (None, "qwen35"):
        result = made(tmp_path, HINDI * 9, extend="base.json", new_tokens=40, pattern=pattern)
        is_same = loaded(result).encode(text).ids == base.encode(text).ids
        assert is_same == (result.base.kept_ids.share == 1) == (pattern is None)


def test_an_extended_smollm2_gives_our_ids_on_flores(hub, data, tmp_path):
    texts = data / "stories" / "hi", data / "corpus" / "ta.jsonl.zst"
    base = "--extend", "HuggingFaceTB/SmolLM2-135M", "--new-tokens", 8000, "--sample-mb", 3
    assert invoke("train", *texts, *base, "--out", "tok", "--workers", 1).status == 0
    assert gguf("tok").status == 0
    tokenizer = Tokenizer.from_file("tok/tokenizer.json")
    for language in ("hin_Deva", "tam_Taml", "eng_Latn"):
        lines = (data / "flores200" / f"{language}.txt").read_text().split("\n")[:-1]
        assert share_of_same_ids("out/f.gguf", lines, tokenizer) >= 0.99


@pytest.mark.parametrize(("emoji", "is_exact"), [([], True), (["I \u2764\ufe0f it"], False)])
def test_qwen2s_pattern_becomes_qwen35_unless_that_changes_the_ids_of_emoji(
    tmp_path, emoji, is_exact
):
    base = base_bpe(split_by(patterns.QWEN2), emoji)
    result = made(tmp_path, HINDI * 9, extend="base.json", new_tokens=40)
    new = loaded(result)
    assert len(new.pre_tokenizer.pre_tokenize_str("किनारे")) == 1
    assert result.llama_cpp.endswith("as qwen35") == is_exact
    for text in (CODE, "I \u2764\ufe0f it", "Don't pay 1,250.\n\n"):
        assert new.encode(text).ids == base.encode(text).ids


def test_an_extended_bpe_with_byte_fallback_is_written(tmp_path):
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", byte_fallback=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    fixed = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    trainer = trainers.BpeTrainer(vocab_size=600, special_tokens=fixed, show_progress=False)
    tokenizer.train_from_iterator([text for text in TEXTS if text.isascii()], trainer)
    spec = as_spec(tokenizer)
    spec |= {"pre_tokenizer": None, "added_tokens": spec["added_tokens"][:3]}
    tokenizer = Tokenizer.from_str(json.dumps(spec))
    spaces = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    tokenizer.normalizer = normalizers.Sequence(spaces)
    undo = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence(undo)
    tokenizer.save("base.json")

    result = made(tmp_path, HINDI * 9, extend="base.json", new_tokens=50)
    assert gguf(result.path).json["tokenizer_model"] == "llama"
    assert share_of_same_ids("out/f.gguf", [*HINDI, CODE, "水车"], loaded(result), "</s>") == 1


@pytest.mark.parametrize(
    ("settings", "model", "separator"),
    [
        ({"kind": "unigram"}, "t5", "</s>"),
        ({"kind": "wordpiece", "lowercase": True, "strip_accents": True}, "bert", "[SEP]"),
    ],
)
def test_other_kinds_are_written_for_the_text_that_they_serve(tmp_path, settings, model, separator):
    english = [text for text in TEXTS if text.isascii()]
    result = made(tmp_path, english, vocab_size=600, **settings)
    assert gguf(result.path, "t.jsonl").json["tokenizer_model"] == model
    assert share_of_same_ids("out/f.gguf", english, loaded(result), separator) == 1
    assert llama_ids("out/f.gguf", english[0]) == loaded(result).encode(english[0]).ids


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"kind": "word"}, "no tokenizer of whole words"),
        ({"kind": "unigram"}, "no byte fallback"),
        ({"pattern": "qwen35", "lowercase": True}, "does not run this tokenizer's normalizer"),
        ({"pattern": r"\S{1,3}"}, "--pattern qwen35"),
    ],
)
def test_a_tokenizer_that_llama_cpp_cannot_follow_is_refused_with_the_cause(
    tmp_path, settings, cause
):
    result = made(tmp_path, vocab_size=900, **settings)
    assert "has this split pattern" not in result.llama_cpp
    ran = gguf(result.path)
    assert (ran.status > 0, (tmp_path / "out").exists()) == (True, False)
    assert cause in ran.err


def test_nothing_is_written_unchecked_or_over_a_file_of_the_user(tmp_path, monkeypatch):
    save_tokenizer(byte_bpe(), tmp_path / "tok")
    (tmp_path / "out").mkdir()
    (tmp_path / "out/f.gguf").write_text("mine")
    assert (gguf("tok").status, (tmp_path / "out/f.gguf").read_text()) == (2, "mine")

    (tmp_path / "out/f.gguf").unlink()
    monkeypatch.setenv("PATH", str(tmp_path))
    ran = gguf("tok")
    assert (ran.status, list((tmp_path / "out").iterdir())) == (2, [])
    assert "llama-tokenize is not on PATH" in ran.err


def test_a_model_with_too_few_rows_or_no_converter_is_refused(tmp_path, llama, llama_source):
    assert "has no convert_hf_to_gguf.py" in gguf(llama, "--llama-cpp", tmp_path).err
    save_tokenizer(extended(byte_bpe(), ("o", "n")), llama)
    ran = gguf(llama, "--llama-cpp", llama_source)
    assert (ran.status, "tokenmill adapt" in ran.err) == (2, True)


def test_a_model_that_would_stop_at_an_ordinary_token_is_refused(tmp_path, torch, llama_source):
    spec = byte_bpe() | {"added_tokens": []}
    del spec["model"]["vocab"][EOS]
    ran = gguf(save_model(tmp_path / "model", spec), "--llama-cpp", llama_source)
    assert (ran.status, "no EOS token" in ran.err) == (2, True)
    assert not (tmp_path / "out" / "f.gguf").exists()


def test_a_model_with_padded_rows_continues_a_prompt_as_in_transformers(
    tmp_path, torch, llama_source
):
    from model_support import load_model

    tokenizer = Tokenizer.from_str(json.dumps(byte_bpe()))
    tokenizer.post_processor = processors.TemplateProcessing(
        f"$A {EOS}", special_tokens=[(EOS, 268)]
    )
    sizes = {"vocab_size": 288, "hidden_size": 64, "intermediate_size": 64}
    folder = save_model(tmp_path / "model", as_spec(tokenizer), "Qwen2ForCausalLM", **sizes)
    (folder / "generation_config.json").write_text('{"eos_token_id": [268, 200]}')
    source_before = {path: path.stat().st_mtime_ns for path in llama_source.rglob("*.py*")}
    ran = command("gguf", folder, "--llama-cpp", llama_source, "--out", "out/f.gguf", "--json")
    assert json.loads(ran.out).get("model") == str(folder), ran.err
    assert source_before == {path: path.stat().st_mtime_ns for path in llama_source.rglob("*.py*")}

    values = values_in("out/f.gguf")
    assert len(values["tokenizer.ggml.tokens"]) == 288
    assert values["tokenizer.ggml.eot_token_id"] == 200
    prompt = tokenizer.encode("the mill", add_special_tokens=False).ids
    best = load_model(folder)(torch.tensor([prompt])).logits[0, -1].argmax().item()
    words = "llama-completion -m out/f.gguf -n 1 -c 64 -t 1 --temp 0 -no-cnv --no-display-prompt -p"
    assert completion([*words.split(), "the mill"]) == tokenizer.decode([best])
