"""Plug-ins, installed as a user would install them, and used through the command."""

import csv
import html
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from tokenizers import Tokenizer

from support import EXAMPLES, command, with_the_tests, write_jsonl, write_recipe
from tokenmill import InputError
from tokenmill.evaluation.step import ScoreStep

METRIC = "tokens_per_grapheme"
# The graphemes are split by hand: a vowel sign, an accent or a skin tone joins what is before it.
GRAPHEMES = [["न", "दी", " ", "के", " ", "पा", "स"], [*"caf", "e\u0301", " ", "👍🏽"], [*"a\nmill"]]
TEXTS = ["".join(graphemes) for graphemes in GRAPHEMES]
SUBTITLES = "".join(
    f"{n}\n00:00:0{n},000 --> 00:00:0{n},900\n{text}\n\n" for n, text in enumerate(TEXTS, 1)
)


def install_example(folder, version="1.0.0"):
    """Install a copy of the example, since a build writes beside its source. Return the env."""
    source = shutil.copytree(EXAMPLES / "plugin", folder / "source")
    project = source / "pyproject.toml"
    project.write_text(project.read_text().replace('"1.0.0"', f'"{version}"'))
    offline = "--no-deps", "--no-build-isolation", "--no-index", "--disable-pip-version-check"
    pip = [sys.executable, "-m", "pip", "install", "--quiet", *offline]
    subprocess.run([*pip, "--target", folder / "site", source], check=True)
    return {"PYTHONPATH": with_the_tests(folder / "site")}


def install_code(folder, group, name, value):
    """Write an installed package whose one entry is the expression `value`. Return the env."""
    (info := folder / "site" / "mine-2.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: mine\nVersion: 2.0\n")
    (info / "entry_points.txt").write_text(f"[tokenmill.{group}]\n{name} = mine:ENTRY\n")
    code = f"from tokenmill.plugins import ExportFormat, Metric\nENTRY = {value}\n"
    (folder / "site" / "mine.py").write_text(code)
    return {"PYTHONPATH": with_the_tests(folder / "site")}


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    return install_example(tmp_path_factory.mktemp("example"))


@pytest.fixture(scope="module")
def upgraded(tmp_path_factory):
    return install_example(tmp_path_factory.mktemp("upgraded"), "1.1.0")


@pytest.fixture(scope="module")
def expected_ids(small_bpe):
    tokenizer = Tokenizer.from_file(str(small_bpe / "tokenizer.json"))
    return [tokenizer.encode(text, add_special_tokens=False).ids for text in TEXTS]


@pytest.fixture
def run(tmp_path, small_bpe):
    """`run(env, *flags, **sections)` runs a recipe that scores and encodes TEXTS."""
    write_jsonl(tmp_path / "text" / "corpus.jsonl", TEXTS)

    def run(env, *flags, source="text/corpus.jsonl", require=(), **sections):
        recipe = write_recipe(
            tmp_path / "recipe.yaml",
            sources=[source],
            corpus={"holdout": 0, "keep_out": False},
            tokenizer={"load": small_bpe},
            evaluate={"sets": [source], "require": require},
            encode={"append_eod": False},
            **sections,
        )
        flags = "--no-prefect", "--workers", 1, "--store", tmp_path / "store", *flags
        return command("run", recipe, *flags, cwd=tmp_path, env=env)

    return run


def read_ids(path):
    return [json.loads(line)["input_ids"] for line in Path(path).read_text().splitlines()]


def per_grapheme(ids):
    return sum(map(len, ids)) / sum(map(len, GRAPHEMES))


def built(result):
    return {stage: counts["built"] for stage, counts in result["stages"].items() if counts["built"]}


def test_a_recipe_uses_the_reader_the_metric_and_the_format(
    run, example, upgraded, expected_ids, tmp_path
):
    (tmp_path / "film.srt").write_bytes(SUBTITLES.replace("\n", "\r\n").encode("utf-8-sig"))
    result = run(example, "--json", source="film.srt", export="jsonl").json
    assert read_ids(result["exports"][0]["files"][0]) == expected_ids
    assert result["evaluation"]["results"][0][METRIC] == per_grapheme(expected_ids)
    rebuilt = built(run(upgraded, "--json", source="film.srt", export="jsonl").json)
    assert rebuilt.keys() & {"sets", "ingest"}
    assert "encode" not in rebuilt


def test_a_readers_failure_names_the_file_and_the_line(run, example, tmp_path):
    (tmp_path / "film.txt").write_text(SUBTITLES + "no times\n")
    ran = run(example, source={"path": "film.txt", "format": "srt"})
    assert ran.status == 2
    assert "film.txt, line 14: a subtitle must start with" in ran.err


def test_a_metric_shows_wherever_a_built_in_one_does(run, example, expected_ids):
    value = per_grapheme(expected_ids)
    assert f"{value:.3f}" in run({**example, "COLUMNS": "80"}).out
    evaluation = run(example, "--json").json["evaluation"]
    report = Path(evaluation["report"])
    stored = json.loads(report.with_name("results.json").read_text())
    [row] = csv.DictReader(report.with_name("results.csv").read_text().splitlines())
    assert evaluation["results"][0][METRIC] == stored["results"][0][METRIC] == value
    assert float(row[METRIC]) == value
    assert "Tokens per grapheme&nbsp;↓" in report.read_text()
    assert f"<td>{value:.3f}</td>" in report.read_text()
    code = (
        "import sys; from tokenmill.evaluation.metrics import Score;"
        "from tokenmill.orchestration.markdown import scores_markdown;"
        "print(scores_markdown([Score.model_validate_json(sys.argv[1])]))"
    )
    line = [sys.executable, "-c", code, json.dumps(evaluation["results"][0])]
    *_, head, _, cells, _, _ = subprocess.check_output(
        line, env=os.environ | example, text=True
    ).splitlines()
    assert head.endswith("| Tokens per grapheme |")
    assert html.unescape(cells).endswith(f"| {value:.3f} |")


def test_a_gate_bounds_a_plugins_metric(run, example, expected_ids):
    value = per_grapheme(expected_ids)
    failed = run(example, require={"metric": METRIC, "max": value - 0.01})
    assert failed.status == 1
    assert f"is {value:.6g}, above the max" in failed.err
    assert run(example, require={"metric": METRIC, "max": value}).status == 0


def test_a_new_version_rebuilds_only_the_plugins_steps(
    run, example, upgraded, expected_ids, tmp_path
):
    exports = [{"format": "jsonl", "out": "out/train"}, "npz"]
    run(example, "--json", export=exports)
    assert read_ids(tmp_path / "out" / "train.jsonl") == expected_ids
    assert built(run(example, "--json", export=exports).json) == {}
    rebuilt = built(run(upgraded, "--json", export=exports).json)
    assert rebuilt == {"evaluate": 1, "report": 1, "export": 1}


def test_an_export_beside_the_text_is_not_read_as_text(run, example):
    sections = {"source": "text", "export": {"format": "jsonl", "out": "text/train"}}
    assert run(example, **sections).status == 0
    assert built(run(example, "--json", **sections).json) == {}


def test_an_export_never_replaces_the_corpus(run, example, tmp_path):
    before = (tmp_path / "text" / "corpus.jsonl").read_bytes()
    ran = run(example, export={"format": "jsonl", "out": "text/corpus"})
    assert (ran.status, "holds corpus.jsonl, which tokenmill did not write" in ran.err) == (2, True)
    assert (tmp_path / "text" / "corpus.jsonl").read_bytes() == before


@pytest.mark.parametrize(
    ("section", "key", "name"),
    [
        ("Source", "format", "srt"),
        ("Gate", "metric", METRIC),
        ("ExportSettings", "format", "jsonl"),
    ],
)
def test_the_schema_lists_a_plugin_only_while_it_is_installed(example, section, key, name):
    def choices(env):
        schema = command("schema", env=env).json["$defs"][section]
        return json.dumps(schema.get("anyOf", [schema])[0]["properties"][key])

    assert f'"{name}"' in choices(example)
    assert f'"{name}"' not in choices({})


@pytest.mark.parametrize(("name", "choice"), [("encode", "srt"), ("export", "jsonl")])
def test_the_flags_list_a_plugin(example, name, choice):
    assert choice in command(name, "--help", env={**example, "COLUMNS": "200"}).out


def metric(name="x", compute="lambda totals: 1", more=""):
    return f"Metric({name!r}, 'X', 'lower', '.1f', 'An x.', {compute}, {more})"


@pytest.mark.parametrize(
    ("group", "name", "value", "status", "cause"),
    [
        ("metrics", "x", "1 / 0", 2, "cannot be imported (ZeroDivisionError"),
        ("metrics", "x", "len", 2, "must be a tokenmill.plugins.Metric"),
        ("metrics", "x", metric("y"), 2, 'has the name "y"'),
        ("metrics", "tokens", metric("tokens"), 2, "needs another name"),
        ("metrics", "x", metric(compute="lambda _: float('nan')"), 1, "compute returned nan"),
        ("metrics", "x", metric(more="count=lambda b: b.ids[0].sort()"), 1, "read-only"),
        ("exports", "x", metric(), 2, "must be a tokenmill.plugins.ExportFormat"),
        ("exports", "x", "ExportFormat('x', '.x', lambda s, p: 1 / 0)", 1, "ZeroDivisionError"),
        ("exports", "x", "ExportFormat('x', '.x', lambda s, p: None)", 2, "wrote no file"),
        ("exports", "x", "ExportFormat('x', '.x', lambda s, p: p.touch())", 2, "wrote train,"),
    ],
)
def test_an_error_in_a_plugin_names_it(run, tmp_path, group, name, value, status, cause):
    ran = run(install_code(tmp_path, group, name, value), export=["x"] * (group == "exports"))
    assert ran.status == status
    assert f'tokenmill.{group}: "{name}" of mine==2.0' in ran.err
    assert cause in ran.err
    assert "Traceback" not in ran.err


def test_a_plugin_cannot_replace_a_built_in_entry(run, tmp_path):
    ran = run(install_code(tmp_path, "metrics", "fertility", metric("fertility")))
    assert ran.status == 2
    assert '"fertility" is registered by both tokenmill and mine' in ran.err


def test_a_worker_without_the_plugin_refuses_its_step():
    step = ScoreStep(None, None, held_out=False, plugins=(("x", "mine==2.0"),))
    with pytest.raises(InputError, match=r"from mine==2\.0 .* a worker has no such plug-in"):
        step.build(None)


def test_the_built_in_entries_import_neither_numpy_nor_pyarrow():
    code = (
        "import sys, tokenmill.plugins; from tokenmill.core.registry import EXPORTS, METRICS;"
        "entries = [*EXPORTS.values(), *METRICS.values()];"
        "print(len(entries), *{'numpy', 'pyarrow'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["22"]
