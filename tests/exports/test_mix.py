"""A mix in a recipe, on the command line and in Python: its formats, and what it says of itself."""

import importlib.util
import json
import re
import shlex
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import tokenmill as tm
from support import (
    absent,
    example_texts,
    python_blocks,
    read_npz,
    run_here,
    write_jsonl,
)
from token_support import flat, invoke, lists, read_llmc, read_megatron, wide_tokenizer
from tokenmill import InputError, open_tokens
from tokenmill.exports.formats import FORMATS
from tokenmill.pipeline.run import load_recipe
from tokenmill.pipeline.status import status
from tokenmill.recipe import MixSettings, Recipe

LANGUAGES = {"news": "hi", "books": "hi", "english": "en"}
MIX = {"tokens": "12k", "weights": {"hi": 0.7, "english": 0.3}}
FLAGS = "--tokens", "12k", "--weight", "hi=0.7", "--weight", "english=0.3"


def recipe_in(folder, tokenizer, **sections):
    """Each source's documents are runs of five of the demo's words, and no two are the same."""
    texts, sources = example_texts(), []
    for name, some in zip(LANGUAGES, (texts[:16], texts[16:24], texts[24:]), strict=True):
        words = " ".join(some).split()
        runs = dict.fromkeys(" ".join(words[at : at + 5]) for at in range(len(words) - 5))
        path = write_jsonl(folder / "text" / f"{name}.jsonl", runs)
        sources.append({"name": name, "path": str(path), "language": LANGUAGES[name]})
    return {
        "name": "test",
        "sources": sources,
        "corpus": {"holdout": 0.2, "shard_mb": 0.03, "dedup": True},
        "tokenizer": {"load": str(tokenizer)},
        "evaluate": False,
        "folder": str(folder),
        **sections,
    }


@pytest.fixture(scope="module")
def recipe(tmp_path_factory, small_bpe):
    exports = [{"format": name, "out": f"out/{name}"} for name in FORMATS]
    folder = tmp_path_factory.mktemp("mix")
    return recipe_in(folder, small_bpe, mix=MIX, export=exports, evaluate={})


@pytest.fixture(scope="module")
def run(recipe):
    return run_here(recipe, Path(recipe["folder"], "store"))


@pytest.fixture(scope="module")
def exports(run):
    return {export.format: export for export in run.exports}


@pytest.fixture(scope="module")
def mixed(exports):
    return read_npz(*exports["npz"].files)


def train_documents(run):
    """The source of each train document, by its ids."""
    index = json.loads((run.tokens.path / "tokens.json").read_text())["splits"]["train"]
    return {
        tuple(ids): list(LANGUAGES)[entry["source"]]
        for entry, path in zip(index, run.tokens.shards["train"], strict=True)
        for ids in read_npz(path)
    }


def tokens_by_source(run, documents):
    """A document that is not of the train split raises KeyError."""
    sources, tokens = train_documents(run), Counter()
    for ids in documents:
        tokens[sources[tuple(ids)]] += len(ids)
    return tokens


def export(run, out, *flags, format_="npz", tokens="test@1"):
    flags = "--store", run.store, "--format", format_, "--out", out, "--json", *flags
    return invoke("export", tokens, *flags)


def built(run):
    return {stage: counts.built for stage, counts in run.stages.items() if counts.built}


def test_a_language_and_a_source_get_their_shares_of_train_documents(run, mixed):
    tokens = tokens_by_source(run, mixed)
    assert tokens["news"] + tokens["books"] == pytest.approx(8400, rel=0.002)
    assert tokens["english"] == pytest.approx(3600, rel=0.002)
    assert tokens["news"] > tokens["books"] > 0
    validation = set(map(tuple, read_npz(*run.tokens.shards["validation"])))
    assert validation
    assert validation.isdisjoint(map(tuple, mixed))


def test_every_format_holds_the_same_mix(exports, mixed):
    assert read_megatron(exports["megatron"].path) == mixed
    assert pq.read_table(*exports["parquet"].files)["input_ids"].to_pylist() == mixed
    assert lists(open_tokens(exports["shards"].path)) == mixed
    assert read_llmc(*exports["llmc"].files) == flat(mixed)
    assert np.fromfile(*exports["nanogpt"].files, "<u2").tolist() == flat(mixed)
    assert {(e.documents, e.tokens) for e in exports.values()} == {(len(mixed), len(flat(mixed)))}


def test_the_command_writes_the_same_files_as_the_recipe(run, exports, tmp_path):
    for name, own in exports.items():
        result = export(run, tmp_path / name, *FLAGS, format_=name).json
        assert [Path(f).read_bytes() for f in result["files"]] == [
            f.read_bytes() for f in own.files
        ]
        assert (result["mix"], result["warnings"]) == (own.mix.model_dump(), [])


def test_exported_shards_are_mixed_by_language_as_their_release_is(run, mixed, tmp_path):
    plain = export(run, tmp_path / "plain", format_="shards").json
    assert "has a mix, but this export is the whole train split" in plain["warnings"][0]
    assert (
        read_npz(*export(run, tmp_path / "a", *FLAGS, tokens=plain["path"]).json["files"]) == mixed
    )


def test_ids_above_65535_are_mixed_whole(tmp_path):
    recipe = recipe_in(tmp_path, wide_tokenizer(tmp_path / "t"), mix=MIX, export="megatron")
    run = run_here(recipe, tmp_path / "store")
    documents = read_megatron(run.exports[0].path)
    assert max(flat(documents)) > 65_535
    assert tokens_by_source(run, documents)["english"] == 3600


def test_the_result_the_readmes_and_the_report_give_what_the_files_hold(run, exports, mixed):
    tokens, available = tokens_by_source(run, mixed), tokens_by_source(run, train_documents(run))
    page = run.evaluation.report.read_text()
    report = re.sub(r"(<[^>]+>)+", " | ", page[page.index('<section id="mix">') :])
    for position, (name, language) in enumerate(LANGUAGES.items()):
        share, epochs = tokens[name] / tokens.total(), tokens[name] / available[name]
        row = f"| {name} | {language} | {tokens[name]:,} | {share:.2%} | {epochs:.3f} |"
        assert row in report
        for result in exports.values():
            source = result.mix.sources[position]
            assert (source.name, source.tokens) == (name, tokens[name])
            assert (source.share, source.epochs) == (share, epochs)
            assert row in result.readme.read_text()
            assert row in next(result.tables()).markdown()


def test_each_prefix_of_the_data_path_has_one_weights_documents_once(run, exports, mixed):
    flag, *words = shlex.split(exports["megatron"].data_path)
    assert (flag, words[::2]) == ("--data-path", ["0.7", "0.3"])
    sources = train_documents(run)
    for prefix, language in zip(words[1::2], ("hi", "en"), strict=True):
        expected = {ids for ids in map(tuple, mixed) if LANGUAGES[sources[ids]] == language}
        assert sorted(map(tuple, read_megatron(prefix))) == sorted(expected)
    readme = exports["megatron"].readme.read_text()
    assert "--data-path 0.7 megatron.part0 0.3 megatron.part1\n" in readme


@pytest.mark.filterwarnings("ignore")
def test_megatron_takes_the_data_path(run, tmp_path):
    if importlib.util.find_spec("megatron") is None:
        absent("megatron-core is not installed")
    from megatron.core.datasets.indexed_dataset import IndexedDataset
    from megatron.core.datasets.utils import get_blend_from_list

    line = export(run, tmp_path / "my $data" / "a", *FLAGS, format_="megatron").json["data_path"]
    prefixes, weights = get_blend_from_list(shlex.split(line)[1:])
    assert weights == [0.7, 0.3]
    datasets = map(IndexedDataset, prefixes)
    found = [set(tokens_by_source(run, lists(dataset[:]))) for dataset in datasets]
    assert found == [{"news", "books"}, {"english"}]


def test_a_plain_export_removes_the_parts_and_readme_of_the_mix_that_it_replaces(run, tmp_path):
    assert len(export(run, tmp_path / "a", *FLAGS, format_="megatron").json["files"]) == 6
    assert export(run, tmp_path / "a", format_="megatron").json["mix"] is None
    assert sorted(path.name for path in tmp_path.glob("[!.]*")) == [
        "a.bin",
        "a.bin.json",
        "a.bin.origins",
        "a.idx",
    ]


def test_a_readme_of_the_users_is_not_replaced(run, tmp_path):
    assert export(run, tmp_path, format_="shards").status == 0
    (tmp_path / "README.md").write_text("Mine.")
    assert (
        "holds README.md, which tokenmill did not write"
        in export(run, tmp_path, *FLAGS, format_="shards").err
    )
    assert (tmp_path / "README.md").read_text() == "Mine."


def test_split_all_keeps_validation_as_it_is_beside_the_mix(run, mixed, tmp_path):
    path = export(run, tmp_path / "a", *FLAGS, "--split", "all", format_="shards").json["path"]
    assert lists(open_tokens(path, "train")) == mixed
    assert lists(open_tokens(path, "validation")) == read_npz(*run.tokens.shards["validation"])


def test_another_mix_encodes_nothing_again(tmp_path, small_bpe):
    recipe, store = recipe_in(tmp_path, small_bpe, mix=MIX), tmp_path / "store"
    [shards] = run_here(recipe, store).exports
    assert shards.format == "shards"
    assert "| source 2 | hi |" in shards.readme.read_text()
    assert built(run_here(recipe, store)) == {}

    recipe["mix"] = {**MIX, "seed": 1}
    reasons = status(load_recipe(recipe), str(store)).stages["export"].reasons
    assert reasons == ["mix.seed changed from 0 to 1"]
    run = run_here(recipe, store)
    assert (built(run), run.release) == ({"export": 1}, "test@2")

    exports = [{"format": "npz", "split": "validation", "out": "out/a"}, "npz"]
    with pytest.raises(InputError, match="largest budget that is possible"):
        run_here({**recipe, "mix": {"tokens": "2B"}, "export": exports}, store)
    assert not (tmp_path / "out").exists()


def test_an_export_may_have_its_own_mix_or_none(tmp_path, small_bpe):
    exports = [
        {"format": "npz", "split": "validation", "shuffle": False},
        {"format": "npz", "mix": False, "shuffle": False},
        {"format": "npz", "mix": {"tokens": 2000, "weights": {"books": 1}}},
    ]
    run = run_here(recipe_in(tmp_path, small_bpe, mix=MIX, export=exports), tmp_path / "store")
    validation, plain, own = (read_npz(*export.files) for export in run.exports)
    assert validation == read_npz(*run.tokens.shards["validation"])
    assert plain == read_npz(*run.tokens.shards["train"])
    assert tokens_by_source(run, own) == {"books": pytest.approx(2000, rel=0.02)}
    assert any("takes nothing from news, english" in warning for warning in run.warnings)
    assert any("mix has no effect" in warning for warning in run.warnings)


def test_the_stage_in_python_shares_the_recipes_cache(run, exports):
    result = tm.export_tokens(run.tokens, "npz", mix=MIX)
    assert (result.version, result.cached) == (exports["npz"].version, True)
    with pytest.raises(InputError, match="never takes validation"):
        tm.export_tokens(run.tokens, "npz", split="validation", mix=MIX)


def test_the_manuals_example_runs(run):
    names = {"tm": tm, "tokens": run.tokens}
    exec(python_blocks("shards.md")[-1], names)
    assert names["export"].tokens == pytest.approx(50_000, rel=0.02)
    assert list(names["epochs"]) == list(LANGUAGES)


def test_a_wrong_name_is_refused_before_the_corpus_is_read(tmp_path, small_bpe):
    recipe = recipe_in(tmp_path, small_bpe, mix={"weights": {"hindi": 1}})
    with pytest.raises(InputError, match=r'"hindi".*\(news, books, english\).*\(hi, en\)'):
        run_here(recipe, tmp_path / "store")
    assert not list(tmp_path.glob("store/artifacts/*/*.parquet"))


def test_a_name_of_both_a_source_and_a_language_needs_a_prefix(tmp_path, small_bpe):
    recipe = recipe_in(tmp_path, small_bpe)
    recipe["sources"][0]["name"], recipe["sources"][1]["name"] = "hi", "<b>|*"
    run = run_here(recipe, tmp_path / "store")

    def mix(*weights):
        return export(run, tmp_path / "a", *(f"--weight={weight}" for weight in weights))

    assert 'Write "source:hi" or "language:hi"' in mix("hi=1").err
    for weights, sources in (
        (["source:hi=1"], {"news"}),
        (["language:hi=1"], {"news", "books"}),
        (["language:hi=1", "source:hi=0"], {"books"}),
    ):
        assert set(tokens_by_source(run, read_npz(*mix(*weights).json["files"]))) == sources
    assert "<b>|*" not in (tmp_path / "a_ids.npz.README.md").read_text()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--tokens 5GB", "Write it as 2B"),
        ("--tokens 1,500B", "Write it as 2B"),
        ("--tokens 0", "whole number from 1"),
        ("--tokens 1.5", "whole number from 1"),
        ("--tokens 1k --split validation", "never takes validation"),
        ("--tokens 1k --max-epochs 0", "greater than 0"),
        ("--tokens 1M --max-epochs 1", "max_epochs is 1"),
        ("--seed 1", "needs tokens"),
        ("--weight hi", "NAME=W"),
        ("--weight hi=0.7,en=0.3", "one NAME=W for each flag"),
        ("--weight hi=1 --weight hi=2", "has a weight already"),
        ("--weight hi=-1", "greater than or equal to 0"),
        ("--weight hi=nan", "finite"),
        ("--weight hi=0", "no weight is above 0"),
        ("--weight hi=70% --weight en=30", "add up to 3,070%"),
        ("--weight hi=1 --weight books=1", "cover the source books"),
    ],
)
def test_bad_flags_are_refused_with_the_cause(run, tmp_path, flags, message):
    ran = export(run, tmp_path / "a", *flags.split())
    assert (ran.status, message in ran.err) == (2, True), ran.err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("written", "tokens"),
    [
        ("2B", 2_000_000_000),
        ("500M", 500_000_000),
        ("1.1 t", 1_100_000_000_000),
        ("8.2M", 8_200_000),
        ("2e9", 2_000_000_000),
        ("2,000,000", 2_000_000),
        ("2_000", 2000),
        (2e9, 2_000_000_000),
    ],
)
def test_a_budget_is_read_as_people_write_it(written, tokens):
    assert MixSettings(tokens=written).tokens == tokens


def test_names_that_yaml_would_take_for_values_stay_names(tmp_path):
    text = "name: a\nsources: a\ntokenizer: {}\nmix: {tokens: 1e3, weights: {no: 1, 2024: 3}}"
    (tmp_path / "a.yaml").write_text(text)
    mix = Recipe.from_file(tmp_path / "a.yaml").mix
    assert (mix.tokens, mix.weights) == (1000, {"no": 1, "2024": 3})
