import io
import shutil

import pytest
import sentencepiece
from tokenizers import Tokenizer

from support import example_texts
from tokenmill import InputError

WORDS = ["the", "of", "and", "a", "to", "in", "is", "was", "it", "for", "on", "that", "as", "with"]


def lines(path, tokens):
    path.write_text("".join(f"{token}\n" for token in tokens))
    return path


@pytest.mark.parametrize(
    ("repo", "files", "given"),
    [
        ("openai-community/gpt2", ["vocab.json", "merges.txt"], "merges.txt"),
        ("FacebookAI/roberta-base", ["vocab.json", "merges.txt"], ""),
        ("google-bert/bert-base-uncased", ["vocab.txt"], "vocab.txt"),
        ("google-bert/bert-base-cased", ["vocab.txt"], ""),
        ("google-bert/bert-base-cased", ["vocab.txt", "tokenizer_config.json", "config.json"], ""),
        ("google-t5/t5-small", ["spiece.model"], "spiece.model"),
    ],
)
def test_raw_files_give_the_ids_of_the_hubs_tokenizer(
    run_with, auto, hub, flores, tmp_path, repo, files, given
):
    (folder := tmp_path / "raw").mkdir()
    for name in files:
        shutil.copyfile(hub(repo, name), folder / name)
    ours, theirs = auto(run_with(load=folder / given)), Tokenizer.from_file(str(hub(repo)))
    assert ours(flores)["input_ids"] == [encoding.ids for encoding in theirs.encode_batch(flores)]
    pair = ours(flores[0], flores[1], return_token_type_ids=True)
    assert pair["input_ids"] == theirs.encode(flores[0], flores[1]).ids
    assert pair["token_type_ids"] == theirs.encode(flores[0], flores[1]).type_ids


@pytest.mark.parametrize(
    "options",
    [
        {"model_type": "unigram", "user_defined_symbols": ["<turn>"]},
        {"model_type": "bpe"},
        {"model_type": "unigram", "add_dummy_prefix": False, "byte_fallback": True},
        {
            "model_type": "bpe",
            "byte_fallback": True,
            "normalization_rule_name": "identity",
            "remove_extra_whitespaces": False,
        },
    ],
)
def test_a_sentencepiece_model_gives_sentencepieces_ids(run_with, auto, tmp_path, options):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(example_texts()),
        model_writer=model,
        vocab_size=500,
        minloglevel=2,
        num_threads=1,
        **options,
    )
    (folder := tmp_path / "sp").mkdir()
    (folder / "mine.model").write_bytes(model.getvalue())
    ours = auto(run_with(load=folder))
    texts = [*example_texts(), "  two  spaces ", "水 and\nlines", "a<turn>b"]
    theirs = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue()).encode(texts)
    assert ours(texts, add_special_tokens=False)["input_ids"] == theirs
    assert (ours.unk_token_id, ours.bos_token_id, ours.eos_token_id) == (0, 1, 2)


@pytest.mark.parametrize(
    ("options", "file", "message"),
    [
        ({"kind": "bpe"}, "vocab.json", "o200k pattern"),
        ({"kind": "bpe", "pattern": "gpt2"}, "vocab.json", "gpt2 pattern"),
        ({"kind": "wordpiece"}, "vocab.txt", "cased, since"),
        ({"kind": "wordpiece", "lowercase": True}, "vocab.txt", "keeping accents"),
        ({"kind": "word"}, "vocab.txt", "words split by basic_english"),
    ],
)
def test_exported_files_load_again_with_the_same_ids(run_with, auto, options, file, message):
    trained = run_with(vocab_size=900, **options)
    loaded = run_with(load=trained.tokenizer.path / file)
    assert auto(loaded)(example_texts()) == auto(trained)(example_texts())
    assert any(message in warning for warning in loaded.warnings)


def test_an_unclear_vocabulary_asks_for_its_kind_and_case(run_with, auto, tmp_path):
    path = lines(tmp_path / "mine.txt", ["[UNK]", "नदी", "don", "'", "t"])
    with pytest.raises(InputError, match=r"Set tokenizer.kind \(--kind\)"):
        run_with(load=path)
    with pytest.raises(InputError, match=r"Set tokenizer\.lowercase"):
        run_with(load=path, kind="word")
    lower, cased = (run_with(load=path, kind="word", lowercase=flag) for flag in (True, False))
    assert auto(lower)("नदी Don't")["input_ids"] == [1, 2, 3, 4]
    assert auto(cased)("नदी Don't")["input_ids"] == [1, 0, 3, 4]
    assert not lower.warnings


@pytest.mark.parametrize(("end", "encoding"), [("\r\n", "utf-8-sig"), (" \n", "utf-16")])
def test_a_vocabulary_saved_on_windows_reads_like_a_clean_one(run_with, tmp_path, end, encoding):
    clean = run_with(load=lines(tmp_path / "clean.txt", ["<unk>", *WORDS]))
    (tmp_path / "vocab.txt").write_bytes(
        (end.join(["<unk>", *WORDS]) + "\n  \n\n").encode(encoding)
    )
    assert run_with(load="vocab.txt").tokenizer.version == clean.tokenizer.version


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            {"vocab.txt": "<unk>\nthe\nThe", "added_tokens.json": '{"b": "c"}'},
            "its text and its id",
        ),
        ({"vocab.txt": "a\nb\n"}, "no single unknown token"),
        ({"vocab.txt": "<unk>\na 5\nb 3\n"}, "one token a line"),
        ({"vocab.txt": ""}, "empty"),
        ({"vocab.json": "{}"}, "needs vocab.json and merges.txt"),
        ({"vocab.json": '{"a":', "merges.txt": ""}, "line 1: not JSON"),
        ({"vocab.json": '{"a": 0, "b": 0}', "merges.txt": ""}, "an id of its own"),
        ({"vocab.json": '{"a": 0}', "merges.txt": "#version: 0.2\na a"}, "line 2: 'aa' is not in"),
        ({"vocab.json": '{"a": 0}', "merges.txt": ""}, "not byte-level"),
        ({"spiece.model": "version https://git-lfs"}, "not a SentencePiece model"),
        ({"spiece.model": ""}, "not a SentencePiece model"),
        ({"a.model": "", "b.model": ""}, "holds both a.model and b.model"),
        ({"tokenizer.json": "{"}, "cannot be read"),
        ({"vocab.txt": "<unk>", "tokenizer_config.json": "["}, "not a JSON object"),
        ({"vocab.json": "{}", "config.json": '{"model_type": "bert"}'}, "finds no vocabulary"),
        ({"notes.md": ""}, "no vocabulary"),
    ],
)
def test_bad_files_are_refused_with_the_cause(run_with, tmp_path, files, message):
    (folder := tmp_path / "bad").mkdir()
    for name, text in files.items():
        (folder / name).write_text(text)
    with pytest.raises(InputError, match="bad") as error:
        run_with(load=folder)
    assert message in str(error.value)


def test_a_hint_that_the_files_contradict_is_an_error(run_with, small_bpe):
    with pytest.raises(InputError, match="is bpe, not word"):
        run_with(load=small_bpe, kind="word")
    with pytest.raises(InputError, match="lowercase does not apply"):
        run_with(load=small_bpe, lowercase=True)


def test_merges_from_an_unknown_pattern_ask_for_it(run_with, auto):
    trained = run_with(vocab_size=900, pattern="[^.]+")
    with pytest.raises(InputError, match=r"set tokenizer\.pattern"):
        run_with(load=trained.tokenizer.path / "vocab.json")
    loaded = run_with(load=trained.tokenizer.path / "vocab.json", pattern="[^.]+")
    assert auto(loaded)(example_texts()) == auto(trained)(example_texts())
