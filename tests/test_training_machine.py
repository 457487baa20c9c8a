"""What a trainer's own environment makes of our outputs. Each test installs old packages."""

import json
import shutil
import subprocess
import sys
import venv

import pytest
from tokenizers import Tokenizer

from support import EXAMPLES, absent, example_texts, read_npz, run_here, write_jsonl
from tokenmill import open_tokens

READ = """
import json, pickle, sys
from importlib.metadata import distributions
import tokenmill

tokens = tokenmill.open_tokens("out/shards", split="train")
windows = pickle.loads(pickle.dumps(tokens.windows(16, seed=None, position_ids=True)))
examples = tokenmill.open_features("out/features")
print(json.dumps({
    "installed": sorted(f"{d.name} {d.version}" for d in distributions() if d.name != "tokenmill"),
    "documents": [document.tolist() for document in tokens],
    "released": [d.tolist() for d in tokenmill.open_tokens("test@1", store="store")],
    "window": windows[0]["input_ids"].tolist(),
    "packed": tokenmill.open_tokens("test@1", store="store").windows(64, pack=True).documents(0),
    "batch": len(tokenmill.Seq2SeqCollator(0, 0)(examples[:3])["input_ids"]),
}))
"""
ENCODE = """
import json, sys, transformers

texts = json.load(sys.stdin)
tokenizers = map(transformers.AutoTokenizer.from_pretrained, sys.argv[1:])
print(json.dumps([transformers.__version__, *(dict(one(texts)) for one in tokenizers)]))
"""


def environment(folder, *packages):
    """The interpreter of a new environment that has only these packages."""
    if sys.version_info >= (3, 13):
        pytest.skip("these old packages have no wheels for this Python")
    venv.create(folder)
    python = folder / "bin" / "python"
    pip = [shutil.which("uv"), "pip"] if shutil.which("uv") else [sys.executable, "-m", "pip"]
    install = ["install", "--python", python] if len(pip) == 2 else ["--python", python, "install"]
    done = subprocess.run([*pip, *install, *packages], capture_output=True, text=True)
    if done.returncode:
        absent(f"the package index cannot be used: {done.stderr[-300:]}")
    return python


def test_numpy_alone_reads_shards_and_features(wheel, tmp_path):
    python = environment(tmp_path / "env", "--no-deps", "numpy==1.26.0", wheel)
    recipe = {
        "sources": EXAMPLES / "corpus",
        "tokenizer": {"vocab_size": 400},
        "evaluate": False,
        "features": {"format": "squad", "sources": EXAMPLES / "qa"},
        "out": str(tmp_path / "out"),
    }
    documents = read_npz(*run_here(recipe, tmp_path / "store").tokens.shards["train"])
    read = json.loads(subprocess.check_output([python, "-I", "-c", READ], cwd=tmp_path))
    here = open_tokens(tmp_path / "out" / "shards").windows(64, pack=True)
    assert read == {
        "packed": list(map(list, here.documents(0))),
        "installed": ["numpy 1.26.0"],
        "documents": documents,
        "released": documents,
        "window": documents[0][:16],
        "batch": 3,
    }
    done = subprocess.run([python.with_name("tokenmill"), "--help"], capture_output=True, text=True)
    assert (done.returncode, "--no-deps" in done.stderr) == (1, True), done.stderr


@pytest.mark.download
def test_transformers_4_gives_the_same_ids_with_every_kind(small_bpe, tmp_path):
    python = environment(tmp_path / "env", "transformers==4.46.0", "tokenizers==0.20.0")
    kinds = ["bpe", "superbpe", "unigram", "wordpiece", "word"]
    settings = [{"kind": kind, "vocab_size": 700} for kind in kinds]
    settings += [{"extend": str(small_bpe), "new_tokens": 100}, {"load": str(small_bpe)}]
    source = write_jsonl(tmp_path / "text.jsonl", example_texts())
    folders = [tmp_path / f"out-{number}" for number in range(len(settings))]
    for tokenizer, out in zip(settings, folders, strict=True):
        recipe = {"sources": source, "tokenizer": tokenizer, "evaluate": False, "encode": False}
        run_here({**recipe, "out": str(out)}, tmp_path / "store")
    texts = [*example_texts()[::6], "  Tabs\tand 12345 digits,\n\n水车 and 🙂 "]
    paths = [folder / "tokenizer" for folder in folders]
    printed = subprocess.check_output(
        [python, "-I", "-c", ENCODE, *paths], input=json.dumps(texts).encode()
    )
    version, *encoded = json.loads(printed)
    assert version == "4.46.0"
    for path, old in zip(paths, encoded, strict=True):
        today = Tokenizer.from_file(str(path / "tokenizer.json")).encode_batch(texts)
        assert old["input_ids"] == [one.ids for one in today], path
    assert "token_type_ids" not in encoded[0]
