"""What each kind of step gives for a fixed recipe.

A store trusts a cached result for as long as the step's `code_version` stays the same. So when this
fails, raise that number, and then put the new pair in tests/golden.json.
"""

import hashlib
import json

import pyarrow.parquet as pq

from support import EXAMPLES, ROOT, run_here

RECIPE = {
    "folder": EXAMPLES,
    "sources": [
        {"name": "hi", "path": "corpus/hi.jsonl", "language": "hi"},
        {"name": "en", "path": "corpus", "language": "en", "max_documents": 30},
        {"name": "lines", "path": "eval", "language": "en", "unit": "line"},
    ],
    "corpus": {"holdout": 0.2, "dedup": True, "normalize": "nfc", "collapse_whitespace": True},
    "evaluate": {"sets": [{"name": "set", "path": "eval/hi.txt", "unit": "line"}]},
    "export": [{"format": "megatron", "shuffle": 1}],
    "features": {"format": "t5style", "sources": [{"name": "qa", "path": "qa/questions.jsonl"}]},
}
# Parquet and charts carry library versions, so what they hold is compared, not their bytes.
BY_STATISTICS = {"ingest", "concat", "evaluate"}
DRAWN = {"report"}


def contents(folder):
    """The rows of each Parquet file, and the bytes of each other file."""
    files = sorted(path for path in folder.iterdir() if path.name != "manifest.json")
    return repr(
        [pq.read_table(f).to_pydict() if f.suffix == ".parquet" else f.read_bytes() for f in files]
    )


def outputs_by_kind(store):
    outputs = {}
    for path in store.glob("keys/*"):
        key = json.loads(path.read_text())
        manifest = (store / "artifacts" / key["version"] / "manifest.json").read_text()
        facts = json.loads(manifest, parse_float=lambda text: round(float(text), 9))
        output = facts["statistics"] if key["kind"] in BY_STATISTICS else key["version"]
        if key["kind"] == "count":
            output = [facts["statistics"], contents(store / "artifacts" / key["version"])]
        if key["kind"] not in DRAWN:
            outputs.setdefault((key["kind"], key["code_version"]), set()).add(json.dumps(output))
    return {
        kind: [code_version, hashlib.sha256("".join(sorted(found)).encode()).hexdigest()[:16]]
        for (kind, code_version), found in sorted(outputs.items())
    }


def test_no_output_changes_without_its_code_version(tmp_path):
    run_here({**RECIPE, "tokenizer": {"vocab_size": 500, "sample_mb": 0.01}}, tmp_path)
    plain = {**RECIPE, "evaluate": False, "export": [], "features": None}
    for kind in ("wordpiece", "word"):
        run_here({**plain, "tokenizer": {"kind": kind, "vocab_size": 500}}, tmp_path)
    run_here({**plain, "tokenizer": {"load": "test@1", "add_tokens": ["mill"]}}, tmp_path)

    found = outputs_by_kind(tmp_path)

    assert found == json.loads((ROOT / "tests" / "golden.json").read_text()), json.dumps(found)
