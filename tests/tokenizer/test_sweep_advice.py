"""What a sweep says that each candidate costs a model, and which candidate it recommends."""

from collections import Counter

import pytest
from tokenizers import Tokenizer

from support import EXAMPLES, command, in_process, run_here
from tokenmill import InputError, Recipe
from tokenmill.evaluation.stage import GateError
from tokenmill.pipeline.sweep import run_sweep
from tokenmill.recipe import ModelSettings

DEMO = Recipe.from_file(EXAMPLES / "hi-en.yaml").with_overrides({"encode": False})
SIZES = [300, 600, 1200]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.fixture
def swept(store):
    def sweep(overrides=None, kinds=(), sizes=SIZES, new_tokens=(), vary=(), **model):
        with in_process(DEMO.with_overrides(overrides or {}), store) as (run, recipe):
            return run_sweep(run, recipe, kinds, sizes, new_tokens, vary, ModelSettings.of(model))

    return sweep


def said(result):
    return " ".join(text for _, text in result.lines())


def counts_of(candidate, texts):
    """Return how often each token of several bytes occurs, and the number of all the tokens."""
    tokenizer = Tokenizer.from_file(f"{candidate.path}/tokenizer.json")
    counts = Counter(token for text in texts for token in tokenizer.encode(text).tokens)
    vocab = tokenizer.get_vocab().keys() - {"<|endoftext|>"}
    return {token: counts[token] for token in vocab if len(token) > 1}, counts.total()


def test_each_candidate_has_its_embeddings_compute_and_rare_tokens(swept):
    result = swept(model_size="1B", train_tokens="100k")
    train, held_out = (list(result.corpus.dataset(split)) for split in ("train", "validation"))
    assert result.model_width == 2048

    def size(rows, language):
        return sum(len(row["text"].encode()) for row in rows if row["language"] == language)

    for one in result.candidates:
        embeddings = one.vocab_size * 2048
        assert one.embedding_share == pytest.approx(embeddings / (10**9 + embeddings))
        tokens = sum(
            counts_of(one, [row["text"] for row in held_out if row["language"] == code])[1]
            * size(train, code)
            / size(held_out, code)
            for code in ("hi", "en")
        )
        per_byte = tokens / (size(train, "hi") + size(train, "en"))
        assert one.flops_per_byte == pytest.approx(6 * (10**9 + embeddings) * per_byte)
        counts, total = counts_of(one, [row["text"] for row in train])
        assert one.rare_tokens == sum(n / total * 100_000 < 100 for n in counts.values())
    assert 0 < result.candidates[1].rare_tokens < result.candidates[2].rare_tokens


def test_a_smaller_model_or_less_text_gets_a_smaller_vocabulary(swept):
    assert swept(model_size="1B").recommendation.label == "bpe-1200"
    small = swept(model_size="40k", model_width=128)
    cheapest = min(small.candidates, key=lambda one: one.flops_per_byte)
    assert small.recommendation.label == cheapest.label != "bpe-1200"
    scarce = swept(model_size="1B", train_tokens="50k")
    assert [one.rare_share > 0.25 for one in scarce.candidates] == [False, True, True]
    assert scarce.recommendation.label == "bpe-300"
    assert "rare tokens" in scarce.recommendation.rule


def test_the_tokens_of_a_base_are_learnt_already(swept, small_bpe):
    extend = {"tokenizer": {"extend": str(small_bpe), "new_tokens": 10}}
    result = swept(extend, sizes=[], new_tokens=[10, 40], train_tokens=1)
    assert [one.rare_tokens for one in result.candidates] == [10, 40]


def test_the_advice_meets_the_gates_that_its_command_is_held_to(swept, store):
    use = [s.vocabulary_use for s in swept().evaluation.results if s.set == "validation-hi"]
    gate = {"metric": "vocabulary_use", "set": "validation-hi", "min": (use[1] + use[2]) / 2}
    assert use[2] < use[1]
    gated = {"evaluate.require": [gate]}
    result = swept(gated, sizes=SIZES[1:])
    assert result.recommendation.label == "bpe-600"
    assert "bpe-1200 would fail a gate" in said(result)
    assert "larger one" not in said(result)
    passing, failing = (DEMO.with_overrides(gated | one.overrides) for one in result.candidates)
    assert run_here(passing, store).tokenizer.version == result.candidates[0].version
    with pytest.raises(GateError) as failure:
        run_here(failing, store)
    assert result.candidates[1].failed_gates[0] in str(failure.value)


def test_nothing_is_recommended_if_every_candidate_fails_a_gate(swept):
    result = swept({"evaluate.require": [{"metric": "fertility", "max": 1.01}]})
    assert result.recommendation is None
    assert "No candidate meets the recipe's gates" in said(result)
    assert "tokenmill run" not in said(result)
    assert "3 candidates would fail a gate" in result.evaluation.report.read_text()


def test_a_candidate_has_the_added_tokens_that_a_run_gives_it(swept, store):
    added = {"tokenizer.add_tokens": ["the"]}
    [one] = swept(added, sizes=[300]).candidates
    run = run_here(DEMO.with_overrides(added | one.overrides), store)
    assert run.tokenizer.version == one.version


def test_a_larger_size_is_suggested_only_if_none_was_tried_and_the_text_has_more(swept):
    assert "a larger one may do better" in said(swept())
    assert "larger one" not in said(swept(sizes=[300, 50_000, 60_000]))
    assert "larger one" not in said(swept(model_size="40k", model_width=128))


def test_unknown_tokens_save_bits_and_win_nothing(swept):
    result = swept(kinds=["bpe", "word"], sizes=[300], model_size="1B")
    bpe, word = result.evaluation.results[:2]
    assert word.bigram_bits_per_byte < bpe.bigram_bits_per_byte
    assert result.candidates[1].flops_per_byte < result.candidates[0].flops_per_byte
    assert result.recommendation.label == "bpe-300"
    table = next(result.tables())
    assert "Difference" not in [column.title for column in table.columns]


def test_clearly_more_bits_rule_out_a_candidate_of_the_same_size(swept):
    result = swept(sizes=[1200], vary={"pattern": ["o200k", "."]})
    assert result.advice_tables()[0].rows[1][-1] == "clearly more bits than bpe-1200 pattern=o200k"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"model_size": "7"}, "--model-size: .*'7' is not a model's size"),
        ({"model_size": "1 billion"}, "--model-size: .* Write it as 1B"),
        ({"train_tokens": "-3"}, "--train-tokens: .* not a number of tokens"),
        ({"model_size": "1B", "model_width": 0}, "--model-width: "),
        ({"model_width": 512}, "Add --model-size"),
    ],
)
def test_a_bad_model_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        ModelSettings.of(keys)


def test_the_command_gives_the_figures_through_the_flow(swept, store, prefect_server):
    around = swept(sizes=[600, 1200, 2400], model_size="1.5B", train_tokens="2e6")
    plain = around.model_dump(mode="json")["candidates"]
    flags = "--model-size", "1.5B", "--train-tokens", "2M"
    ran = command(
        "sweep", EXAMPLES / "hi-en.yaml", *flags, "--store", store, "--json",
        env={"PREFECT_API_URL": prefect_server},
    )  # fmt: skip
    figures = "embedding_share", "flops_per_byte", "rare_tokens"
    for ours, theirs in zip(ran.json["candidates"], plain, strict=True):
        assert [ours[name] for name in figures] == [theirs[name] for name in figures] != [None] * 3


def test_a_candidate_that_gives_up_the_pattern_of_llama_cpp_is_named(swept):
    result = swept({"tokenizer.pattern": "qwen35"}, kinds=["bpe", "superbpe"], sizes=[600])
    [warning] = [text for text in result.warnings if "llama.cpp" in text]
    assert warning.startswith("superbpe-600: ")
