import pytest

from tokenmill import InputError, Recipe


def read(tmp_path, tokenizer):
    (tmp_path / "r.yaml").write_text(f"name: r\nsources: [x]\ntokenizer: {tokenizer}\n")
    return Recipe.from_file(tmp_path / "r.yaml")


@pytest.mark.parametrize(
    ("tokenizer", "message"),
    [
        ("{kind: unigram, pattern: o200k}", "pattern does not apply to kind unigram, only to bpe"),
        ("{kind: unigram, min_frequency: 2}", "min_frequency does not apply"),
        ("{kind: word, split_digits: false}", "split_digits does not apply"),
        ("{like: gpt2, kind: bpe}", "kind is part of the pipeline"),
        ("{like: gpt2, lowercase: true}", "lowercase is part of the pipeline"),
        ("{like: gpt2, load: gpt2}", "Remove either load or like"),
        ("{load: gpt2, special_tokens: [<a>]}", "or write add_special_tokens"),
        ("{load: gpt2, vocab_size: 5}", "vocab_size is for training"),
        ("{pattern: gtp2}", 'no pattern is called "gtp2"'),
        ("{pattern: '(a'}", "not a regular expression"),
        ("{special_tokens: [[PAD]]}", "Put quotes around it"),
        ("{special_tokens: {eos: <e>}}", '"eos" is not a role'),
        ("{special_tokens: [a]}", "cannot be a special token"),
        ("{vocab_size: 257, special_tokens: [<a>]}", "at least 258"),
        ("{kind: word, vocab_size: 3}", "at least 4"),
        ("{vocab_size: 2000001}", "the limit is 2,000,000"),
    ],
)
def test_a_bad_setting_is_named_with_its_line(tmp_path, tokenizer, message):
    with pytest.raises(InputError, match="line 3") as error:
        read(tmp_path, tokenizer)
    assert message in str(error.value)


@pytest.mark.parametrize(
    "tokenizer",
    [
        "{kind: word, special_tokens: [<a>, {eos_token: <b>}]}",
        "{load: vocab.txt, kind: word, lowercase: no, add_special_tokens: {pad_token: <p>}}",
        "{like: gpt2, min_frequency: 2, add_tokens: one}",
    ],
)
def test_a_dumped_recipe_reads_back(tmp_path, tokenizer):
    recipe = read(tmp_path, tokenizer)
    assert Recipe.model_validate_json(recipe.model_dump_json()) == recipe
