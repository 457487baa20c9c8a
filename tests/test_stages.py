"""The stages as plain functions."""

import inspect
import itertools
import json
import logging
import pickle
import shutil
import subprocess
import sys

import pytest
from tokenizers import Tokenizer

import tokenmill as tm
from support import (
    EXAMPLES,
    build_in_this_process,
    example_texts,
    python_blocks,
    read_npz,
    write_jsonl,
    write_recipe,
)
from tokenmill import InputError, recipe
from tokenmill.core.stages import STEP_GROUPS
from tokenmill.execution.pool import WorkerPool

TEXTS = example_texts()
QUESTIONS = EXAMPLES / "qa" / "questions.jsonl"
SETS = [{"name": "lines", "path": EXAMPLES / "eval" / "hi.txt", "unit": "line"}]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(WorkerPool, "run", staticmethod(build_in_this_process))


@pytest.fixture
def corpus():
    return tm.build_corpus({"texts": TEXTS}, holdout=0.2)


@pytest.mark.parametrize(
    ("stage", "section"),
    [
        (tm.build_corpus, recipe.CorpusSettings),
        (tm.train_tokenizer, recipe.TokenizerSettings),
        (tm.evaluate_tokenizer, recipe.EvaluateSettings),
        (tm.encode_corpus, recipe.EncodeSettings),
        (tm.export_tokens, recipe.ExportSettings),
        (tm.build_features, recipe.FeatureSettings),
    ],
)
def test_a_stage_has_every_key_of_its_section_with_the_same_default(stage, section):
    parameters = inspect.signature(stage).parameters
    keywords = {name for name, p in parameters.items() if p.kind is p.KEYWORD_ONLY}
    assert keywords <= section.model_fields.keys() <= parameters.keys()
    for name, field in section.model_fields.items():
        assert field.is_required() or parameters[name].default == field.default


def test_the_stages_make_the_release_that_the_recipe_makes():
    sources = [{"path": EXAMPLES / "corpus" / "hi.jsonl", "language": "hi"}]
    corpus = tm.build_corpus(tm.download_sources(sources, store="a"), holdout=0.2, dedup=True)
    tokenizer = tm.train_tokenizer(corpus, vocab_size=400)
    evaluation = tm.evaluate_tokenizer(tokenizer, corpus, sets=SETS)
    tokens = tm.encode_corpus(corpus, tokenizer, prepend_bos=True)
    export = tm.export_tokens(tokens, format="megatron", shuffle=1)
    features = tm.build_features(
        tokenizer, sources=QUESTIONS, format="t5style", dedup=True, keep_out=SETS
    )
    release = tm.publish_release("hi", evaluation=evaluation, exports=export, features=features)
    assert str(release) == "hi@1"
    assert release.steps.cached == 0

    same = {
        "name": "hi",
        "sources": sources,
        "corpus": {"holdout": 0.2, "dedup": True},
        "tokenizer": {"vocab_size": 400},
        "evaluate": {"sets": SETS},
        "encode": {"prepend_bos": True},
        "export": {"format": "megatron", "shuffle": 1},
        "features": {"sources": QUESTIONS, "format": "t5style", "keep_out": SETS},
    }
    ran = tm.run(same, store="b")
    ours = corpus, tokenizer, evaluation, tokens, export, features
    theirs = ran.corpus, ran.tokenizer, ran.evaluation, ran.tokens, ran.exports[0], ran.features
    assert [result.version for result in ours] == [result.version for result in theirs]
    assert release.evaluation.report.read_bytes() == ran.evaluation.report.read_bytes()
    again = tm.run(same, store="a")
    assert (again.release, again.new_release, again.steps.built) == ("hi@1", False, 0)
    assert recorded_recipe("a") == recorded_recipe("b")


def recorded_recipe(store):
    with open(f"{store}/releases/hi/1.json") as file:  # noqa: PTH123
        return json.load(file)["recipe"]


def test_a_path_will_do_for_a_tokenizer_and_the_ids_are_those_of_the_library(small_bpe):
    tokens = tm.encode_corpus(tm.build_corpus(iter(TEXTS), holdout=0), small_bpe)
    library = Tokenizer.from_file(str(small_bpe / "tokenizer.json"))
    assert read_npz(*tokens.shards["train"]) == [[*library.encode(t).ids, 0] for t in TEXTS]
    assert len(tm.open_tokens(str(tm.publish_release("a", tokens=tokens)))) == len(TEXTS)


def test_texts_in_any_form_give_the_corpus_of_the_same_texts_in_a_file(tmp_path):
    from datasets import Dataset, DatasetDict

    texts = [*TEXTS, "", "a\u2028b\r\nc\0", '"quoted" \\n']
    expected = tm.build_corpus(write_jsonl(tmp_path / "a.jsonl", texts))
    dataset = Dataset.from_dict({"id": range(len(texts)), "text": texts})
    for sources in (
        {"texts": texts},
        [texts],
        (text for text in texts),
        dataset,
        [dataset.with_format("numpy")],
        dataset["text"],
        dataset.to_iterable_dataset(),
        DatasetDict(train=dataset),
        {"texts": dataset.rename_column("text", "body"), "text_field": "body"},
        {"texts": dataset.to_pandas()["text"]},
    ):
        corpus = tm.build_corpus(sources)
        assert (corpus.version, corpus.skipped) == (expected.version, {"blank": 1})
    assert list(corpus.dataset()["text"]) == [text for text in texts if text]
    chosen = tm.build_corpus(dataset.select([5, 2]))
    assert list(chosen.dataset()["text"]) == [texts[5], texts[2]]


def test_a_limit_ends_an_endless_iterable_and_counts_only_what_is_kept():
    texts = ("x" if n % 5 else f"text {n}" for n in itertools.count())
    corpus = tm.build_corpus({"texts": texts, "max_documents": 3}, min_chars=2)
    assert list(corpus.dataset()["text"]) == ["text 0", "text 5", "text 10"]


def test_sets_and_features_take_python_objects_too(small_bpe, tmp_path):
    from datasets import Dataset

    [score] = tm.evaluate_tokenizer(small_bpe, sets={"texts": ["one two", "three"]}).results
    assert (score.documents, score.words) == (2, 3)
    rows = [
        {"question": f"q{n}", "context": text, "answer": text[:5]} for n, text in enumerate(TEXTS)
    ]
    (file := tmp_path / "qa.json").write_text(json.dumps(rows))
    sources = Dataset.from_list(rows), file
    built = [tm.build_features(small_bpe, source, format="squad") for source in sources]
    assert built[0].version == built[1].version


def test_a_wrong_argument_gets_the_words_that_a_recipe_gets(corpus, small_bpe, tmp_path):
    tokens = tm.encode_corpus(corpus, small_bpe)
    for stage, inputs, key, settings in (
        (tm.build_corpus, ["a.txt"], "corpus", {"holdout": "2"}),
        (tm.build_corpus, ["a.txt"], "corpus", {"dedupe": True}),
        (tm.train_tokenizer, [corpus], "tokenizer", {"vocab_size": 10}),
        (tm.train_tokenizer, [corpus], "tokenizer", {"vocabsize": 1000}),
        (tm.train_tokenizer, [corpus], "tokenizer", {"kind": "bep"}),
        (tm.evaluate_tokenizer, ["t"], "evaluate", {"require": [{"metric": "fertility"}]}),
        (tm.encode_corpus, [corpus, "t"], "encode", {"max_unknown": "5"}),
        (tm.export_tokens, [tokens], "export", {"format": "bin"}),
        (tm.build_features, ["t"], "features", {"sources": "a.json"}),
    ):
        path = write_recipe(tmp_path / "r.yaml", **{"sources": "a", "tokenizer": {}, key: settings})
        with pytest.raises(InputError) as from_recipe:
            tm.run(path)
        with pytest.raises(InputError) as from_function:
            stage(*inputs, **settings)
        place, _, words = str(from_function.value).partition(": ")
        assert (place, words) == (stage.__name__, str(from_recipe.value).partition(": ")[2])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c: tm.build_corpus("missing.txt"), "missing.txt: no such file"),
        (lambda c: tm.build_corpus(["long text " * 99]), r'pass text itself as \{"texts"'),
        (lambda c: tm.build_corpus([]), '"sources" is missing'),
        (lambda c: tm.build_corpus(7), "sources: 7 is not valid"),
        (lambda c: tm.build_corpus({"texts": "one string"}), "texts is a str"),
        (lambda c: tm.build_corpus({"texts": ["a", 3]}), "item 2 of its texts has the type int"),
        (lambda c: tm.build_corpus({"texts": ["a", "\ud800"]}), "texts.* line 2: half of a"),
        (lambda c: tm.build_corpus({"texts": [{"body": "a"}]}), "Set text_field: body"),
        (lambda c: tm.build_corpus({"texts": []}), "the texts of texts: no text here"),
        (lambda c: tm.build_corpus({"texts": TEXTS, "path": "a"}), "path is for files"),
        (lambda c: tm.build_corpus(c.dataset().to_pandas()), "Pass one column"),
        (lambda c: tm.build_corpus(iter([str(QUESTIONS)])), "is a path. To read files"),
        (lambda c: tm.build_corpus([[str(EXAMPLES)], QUESTIONS]), "is a path. To read files"),
        (lambda c: tm.build_corpus(EXAMPLES.glob("*")), "is a path. To read files"),
        (lambda c: tm.build_corpus([iter([]), QUESTIONS]), "empty or used up"),
        (lambda c: tm.build_corpus("~no-such-user/a"), "home folder"),
        (lambda c: tm.build_corpus(QUESTIONS, store="~no-such-user/a"), "home folder"),
        (lambda c: tm.publish_release("a", recipe="r.yaml"), "not a Recipe"),
        (lambda c: tm.build_corpus(QUESTIONS, store=QUESTIONS), "cannot hold a store"),
        (lambda c: tm.build_corpus(QUESTIONS, store="x" * 300), "name too long"),
        (lambda c: tm.build_corpus(QUESTIONS, store=3), "store: 3 is not valid"),
        (lambda c: tm.build_corpus(QUESTIONS, workers=0), "too few"),
        (lambda c: tm.build_corpus(QUESTIONS, force="ingset"), "'ingset' is not valid"),
        (lambda c: tm.build_corpus([TEXTS], max_shrink=0.2), "no name says which"),
        (lambda c: tm.download_sources(QUESTIONS, dedup=True), 'unknown argument "dedup"'),
        (lambda c: tm.train_tokenizer("data/"), "Pass the result of build_corpus"),
        (lambda c: tm.train_tokenizer(c, freeze=True), "no name says which"),
        (lambda c: tm.train_tokenizer(c, store="other"), "Use one store"),
        (lambda c: tm.train_tokenizer(type(c)(**dict(c))), "not returned by a stage"),
        (lambda c: tm.encode_corpus(c, c), "tokenizer has the type CorpusResult"),
        (lambda c: tm.encode_corpus(c, "./missing.json"), "there is nothing at"),
        (lambda c: tm.export_tokens(c, "npz"), "Pass the result of encode_corpus"),
        (lambda c: tm.publish_release("a b", corpus=c), "cannot name a release"),
        (lambda c: tm.publish_release("a", corpus=c), "needs a tokenizer"),
        (lambda c: tm.run("missing.yaml"), "Give the path of a YAML recipe"),
        (lambda c: tm.run(7), "Pass a Recipe"),
    ],
)
def test_other_mistakes_get_a_clear_error(corpus, call, message):
    with pytest.raises(InputError, match=message):
        call(corpus)


def test_results_that_do_not_belong_together_are_not_released(corpus, small_bpe, tmp_path):
    tokens = tm.encode_corpus(corpus, small_bpe)
    with pytest.raises(InputError, match="different versions of the tokenizer"):
        tm.publish_release("a", tokens=tokens, tokenizer=tm.train_tokenizer(corpus, vocab_size=300))
    with pytest.raises(InputError, match="different versions of the corpus"):
        tm.publish_release("a", tokens=tokens, corpus=tm.build_corpus([TEXTS[:5]]))
    assert not (tmp_path / ".tokenmill" / "releases").exists()


def test_a_tokenizer_scored_on_another_corpus_is_checked_for_having_seen_it(corpus):
    tokenizer = tm.train_tokenizer(tm.build_corpus([TEXTS], holdout=0), vocab_size=300)
    [score] = tm.evaluate_tokenizer(tokenizer, corpus).results
    assert (score.trained_on_set, score.seen_in_training) == (True, score.documents)


def test_freeze_keeps_the_tokenizer_of_the_named_release():
    def release(texts):
        corpus = tm.build_corpus([texts], name="a")
        tokenizer = tm.train_tokenizer(corpus, vocab_size=300, freeze=True)
        return tm.publish_release("a", corpus=corpus, tokenizer=tokenizer)

    first, second = release(TEXTS[:24]), release(TEXTS)
    assert (str(second), second.tokenizer.version) == ("a@2", first.tokenizer.version)


def test_the_features_of_a_frozen_recipe_have_the_recipes_tokenizer(tmp_path):
    whole = tm.Recipe(
        name="a",
        sources=[write_jsonl(tmp_path / "a.jsonl", TEXTS[:24])],
        tokenizer={"vocab_size": 300, "freeze": True},
        evaluate=False,
        features={"format": "squad", "sources": QUESTIONS},
    )
    released = tm.run(whole).tokenizer.version
    write_jsonl(tmp_path / "a.jsonl", TEXTS)
    part = whole.features_only()
    for name, changes in ("a-features@1", {}), ("a-features-trial@1", {"features.holdout": 0}):
        result = tm.run(part, changes)
        assert (result.release, result.tokenizer.version) == (name, released)


def test_force_all_rebuilds_each_step_of_every_stage_once(small_bpe, monkeypatch):
    cleaning = "line_dedup", "decontaminate", "dedup", "near_dedup"
    everything = {
        "name": "a",
        "sources": EXAMPLES / "corpus",
        "corpus": {"filters": "quality", **dict.fromkeys(cleaning, True)},
        "tokenizer": {"like": small_bpe, "vocab_size": 300},
        "evaluate": {"sets": SETS, "compare": small_bpe},
        "export": "npz",
        "features": {"format": "squad", "sources": QUESTIONS},
    }
    tm.run(everything)
    built = []

    def build(request, watch):
        built.append(request.step.group)
        return build_in_this_process(request, watch)

    monkeypatch.setattr(WorkerPool, "run", staticmethod(build))
    forced = tm.run(everything, force="all")
    # Each of these needs an input that this recipe does not have.
    unused = {"download", "parity", "base", "english", "format-check", "overlap"}
    unused |= {"exclude", "sites", "line-dedup", "rare-tokens"}
    assert set(built) == STEP_GROUPS.keys() - unused
    assert (forced.steps.built, forced.steps.cached) == (len(built), 0)


def test_warnings_are_logged_and_kept_and_a_result_can_be_pickled(corpus, caplog):
    with caplog.at_level(logging.WARNING, "tokenmill"):
        tokenizer = tm.train_tokenizer(corpus, vocab_size=90_000)
    assert caplog.messages == tokenizer.warnings
    assert "of the 90,000 tokens" in caplog.text
    assert tm.encode_corpus(*pickle.loads(pickle.dumps((corpus, tokenizer)))).count > 0


CHAIN = """
import sys
import tokenmill as tm

corpus = tm.build_corpus({"name": "<b>notes</b>", "texts": (f"text {n}" for n in range(99))})
tokens = tm.encode_corpus(corpus, tm.train_tokenizer(corpus, vocab_size=260))
print(tm.publish_release("notes", tokens=tokens), "prefect" in sys.modules)
"""


def test_a_script_needs_no_main_guard_and_imports_no_prefect(tmp_path):
    (tmp_path / "script.py").write_text(CHAIN)
    assert subprocess.check_output([sys.executable, "script.py"], text=True) == "notes@1 False\n"


@pytest.mark.server
def test_in_a_notebook_the_stages_run_and_show_as_tables(tmp_path):
    import nbclient
    from nbformat import v4

    cells = [CHAIN, "tm.build_corpus([{'name': '<b>a</b>', 'texts': ['x']}, ['y']])"]
    notebook = v4.new_notebook(cells=[v4.new_code_cell(cell) for cell in cells])
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=300)
    printed, shown = (cell.outputs[-1] for cell in notebook.cells)
    assert "".join(o.text for o in notebook.cells[0].outputs).endswith("notes@1 False\n"), printed
    assert "&lt;b&gt;a&lt;/b&gt;: 1 document" in shown.data["text/html"]


def test_the_manuals_first_example_runs(tmp_path):
    shutil.copytree(EXAMPLES / "corpus", tmp_path / "corpus")
    exec(python_blocks("python.md")[0], names := {})
    assert len(names["documents"]) == names["corpus"].documents["train"] > 0


def test_an_iterator_loses_no_text_to_a_call_that_failed():
    texts = iter(TEXTS)
    with pytest.raises(InputError, match="holdout"):
        tm.build_corpus(texts, holdout=2)
    assert list(tm.build_corpus(texts).dataset()["text"]) == TEXTS

    cursor = map(lambda n: f"text {1 / (n - 3)}", range(9))  # noqa: C417 (it outlives an error)
    with pytest.raises(ZeroDivisionError):
        tm.build_corpus(cursor)
    with pytest.raises(InputError, match="its first items are gone"):
        tm.build_corpus(cursor)


def test_missing_values_and_numbers_never_become_text():
    rows = ["a", float("nan"), None, 7, {"text": float("nan")}, {"text": 1.5}, {"text": "b"}]
    corpus = tm.build_corpus({"texts": rows, "on_error": "skip"})
    assert list(corpus.dataset()["text"]) == ["a", "b"]
    assert (corpus.skipped["blank"], sum(corpus.skipped.values())) == (3, 5)


def test_a_limit_ends_an_endless_iterable_of_nested_records():
    rows = ({"Doc": {"body": f"text {n}"}} for n in itertools.count())
    corpus = tm.build_corpus({"texts": rows, "text_field": "doc.body", "max_documents": 2})
    assert list(corpus.dataset()["text"]) == ["text 0", "text 1"]


def test_freeze_outlasts_a_release_that_loaded_the_frozen_tokenizer(corpus):
    settings = {"vocab_size": 300, "freeze": True, "name": "a"}
    first = tm.train_tokenizer(tm.build_corpus([TEXTS[:24]]), **settings)
    tm.publish_release("a", tokenizer=first)
    tm.publish_release("a", tokens=tm.encode_corpus(corpus, "a@1"))
    assert tm.train_tokenizer(corpus, **settings).version == first.version
    assert len(tm.load_tokenizer(first)) == 300


def test_a_result_whose_files_are_gone_is_not_released(corpus, small_bpe, tmp_path):
    shutil.rmtree(tmp_path / ".tokenmill" / "artifacts" / corpus.version)
    with pytest.raises(tm.StoreError, match="removed since its stage ran"):
        tm.publish_release("a", corpus=corpus, tokenizer=small_bpe)


def test_a_released_folder_loads_with_no_warning_though_its_vocabulary_lacks_bytes(tmp_path):
    from tokenizers import decoders, models, pre_tokenizers, trainers

    library = Tokenizer(models.BPE())  # Like SmolLM2's, it has only the bytes of its text.
    library.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    library.decoder = decoders.ByteLevel()
    library.train_from_iterator(TEXTS, trainers.BpeTrainer(vocab_size=200, show_progress=False))
    library.save(str(tmp_path / "tokenizer.json"))
    folder = tm.publish_release("a", tokenizer=tmp_path / "tokenizer.json").tokenizer.path
    assert (folder / "tokenizer.tiktoken").exists()
    assert tm.train_tokenizer(load=folder).warnings == []
