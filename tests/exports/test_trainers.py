"""The recipes of docs/trainers.md, each run in its trainer's own environment."""

import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from chat_support import say, write_records
from support import ROOT, absent, code_blocks, example_texts, run_here
from token_support import invoke
from tokenmill import open_features, open_tokens

PAGE = "trainers.md"
QUIET = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1"}


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    """The output folders of a recipe with text and chats, which are packed and not."""
    folder, texts = tmp_path_factory.mktemp("trainers"), example_texts()
    chats = [{"messages": say(f"Question {n}?", text[: 9 * n + 5])} for n, text in enumerate(texts)]
    recipe = {
        "sources": write_records(folder / "a.jsonl", [{"text": text} for text in texts]),
        "tokenizer": {"vocab_size": 400},
        "evaluate": False,
    }
    features = {"format": "chat", "chat_template": "chatml", "max_seq_length": 1101, "holdout": 0}
    features["sources"] = write_records(folder / "chats.jsonl", chats)
    for pack in (False, True):
        sections = {"features": {**features, "pack": pack}, "out": str(folder / f"pack-{pack}")}
        run_here({**recipe, **sections}, folder / "store")
    return folder


def exported(outputs, commands, tmp_path, monkeypatch):
    """Yield a folder for text and for each kind of chats, with the rows that it should give."""
    text, chats = commands.splitlines()
    for number, (line, pack) in enumerate([(text, True), (chats, True), (chats, False)]):
        out, folder = outputs / f"pack-{pack}", tmp_path / str(number)
        shutil.copytree(out / "tokenizer", folder / "model")
        (folder / "out").symlink_to(out)
        (folder / "examples").symlink_to(out / "features")
        monkeypatch.chdir(folder)
        ran = invoke(*shlex.split(line, comments=True)[1:])
        assert ran.status == 0, ran.err
        windows = open_tokens("out/shards").windows(2048, pack=True)
        yield folder, list(windows if line is text else open_features("examples"))


def assert_is_one_of(rows, got):
    """Check that a row of a batch is one of ours, followed by padding that takes no loss."""
    [ours] = [r for r in rows if r["input_ids"].tolist() == got["input_ids"][: len(r["input_ids"])]]
    size = len(ours["input_ids"])
    assert got["labels"] == ours["labels"].tolist() + [-100] * (len(got["labels"]) - size)
    if "position_ids" in ours:
        assert got["position_ids"][:size] == ours["position_ids"].tolist()


def assert_trains(python, recipe, cases, tmp_path):
    script, folders = Path(__file__).with_name("trainer_steps.py"), [case[0] for case in cases]
    environment = {
        **os.environ,
        **QUIET,
        "HF_HOME": str(tmp_path / "cache"),
        "OMP_NUM_THREADS": "1",
    }
    done = subprocess.run(
        [python, "-I", script, recipe, *folders], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    for folder, rows in cases:
        steps = json.loads((folder / "steps.json").read_text())
        assert len(steps) == 2
        for batch in steps:
            assert batch.pop("loss") == pytest.approx(batch.pop("one_by_one"), rel=1e-5)
            for columns in zip(*batch.values(), strict=True):
                assert_is_one_of(rows, dict(zip(batch, columns, strict=True)))


def test_trl_trains_on_our_ids_labels_and_documents(outputs, tmp_path, monkeypatch):
    if not (python := ROOT / "build" / "trl" / "bin" / "python").exists():
        absent("TRL has no environment in build/trl: see .ci/run")
    (recipe := tmp_path / "train.py").write_text(code_blocks(PAGE, "python")[0])
    cases = list(exported(outputs, code_blocks(PAGE, "sh")[0], tmp_path, monkeypatch))
    assert_trains(python, recipe, cases, tmp_path)


def test_llamafactory_trains_on_our_ids_labels_and_documents(outputs, tmp_path, monkeypatch):
    if not (python := ROOT / "build" / "llamafactory" / "bin" / "python").exists():
        pytest.skip("LLaMA-Factory has no environment in build/llamafactory")
    (recipe := tmp_path / "train.yaml").write_text(code_blocks(PAGE, "yaml")[0])
    cases = list(exported(outputs, code_blocks(PAGE, "sh")[1], tmp_path, monkeypatch))
    assert_trains(python, recipe, cases, tmp_path)


def test_datasets_opens_the_folder_for_llamafactory(outputs, tmp_path, monkeypatch):
    from datasets import load_from_disk

    for folder, rows in exported(outputs, code_blocks(PAGE, "sh")[1], tmp_path, monkeypatch):
        dataset = load_from_disk(folder / "data" / "train")
        assert len({tuple(row["input_ids"]) for row in dataset}) == len(dataset) == len(rows)
        for row in dataset:
            assert_is_one_of(rows, row)
            positions = np.array(row.get("position_ids", range(len(row["labels"]))))
            assert row["attention_mask"] == (positions == 0).cumsum().tolist()
            assert "position_ids" not in row or len(positions) in (1104, 2048)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--format", "megatron"], "no labels"),
        (["--format", "parquet", "--pack", 64], "packed when they are made"),
        (["--format", "parquet", "--split", "validation"], "no examples"),
        (["--format", "parquet", "--tokens", 500], "take none of"),
    ],
)
def test_an_export_that_would_spoil_the_examples_is_refused(outputs, tmp_path, flags, cause):
    given = "test@1", "--store", outputs / "store", "--features", "--out", tmp_path / "a"
    ran = invoke("export", *given, *flags)
    assert (ran.status, cause in ran.err, list(tmp_path.iterdir())) == (2, True, [])
