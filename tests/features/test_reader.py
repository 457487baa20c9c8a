import json
import pickle

import numpy as np
import pytest

from support import EXAMPLES, run_here
from tokenmill import InputError, open_features
from tokenmill.features.folder import check_target, copy_features
from tokenmill.store.location import store_at

RECORDS = [{"question": f"q{n}", "context": "c" * 99, "answer": str(n)} for n in range(30)]


def plain(examples):
    return [
        {name: np.asarray(value).tolist() for name, value in example.items()}
        for example in examples
    ]


def copy(built, folder):
    check_target(folder)
    return copy_features(store_at(built.store), built.result.version, folder)


def test_examples_have_the_stated_fields_and_types(build):
    dialogue = build([{"context": ["a"], "knowledge": "k", "target": "t"}], format="dialog")
    shared = {"input_ids": "int32", "labels": "int32", "attention_mask": "int8", "idx": int}
    for built, own in (
        (build(RECORDS), {"no_answer": bool}),
        (dialogue, {"token_type_ids": "int32"}),
    ):
        example = built.open()[0]
        assert {k: getattr(v, "dtype", type(v)) for k, v in example.items()} == shared | own
        assert example["attention_mask"].tolist() == [1] * len(example["input_ids"])


def test_examples_are_found_by_position_across_shards(build):
    examples = build(RECORDS, shard_mb=0.001).open()
    assert [examples[n]["idx"] for n in (0, 17, np.int64(29), -1, -30)] == [0, 17, 29, 29, 0]
    assert [example["idx"] for example in examples[5:20:7]] == [5, 12, 19]
    assert plain(examples) == plain(build(RECORDS).open())
    with pytest.raises(IndexError):
        examples[30]
    with pytest.raises(KeyError, match="no example"):
        examples.source_id(30)


def test_changing_an_example_changes_nothing_else(build):
    examples = build(RECORDS).open()
    examples[0]["labels"][:] = -100
    assert examples[0]["labels"].min() >= 0


def test_a_copy_can_be_moved_and_holds_no_pickle(build, tmp_path):
    built = build(RECORDS, shard_mb=0.001)
    for path in copy(built, tmp_path / "out")["train"]:
        with np.load(path, allow_pickle=False) as arrays:
            assert dict(arrays)["input_lens"].sum() == len(arrays["input_ids"])
    moved = (tmp_path / "out").rename(tmp_path / "moved")
    assert (
        plain(open_features(moved))
        == plain(built.open())
        == plain(open_features(built.result.path))
    )
    assert len(open_features(moved, "validation")) == 0


def test_a_new_copy_replaces_the_old_shards_and_nothing_else(build, tmp_path):
    copy(build(RECORDS, shard_mb=0.001), out := tmp_path / "out")
    (out / "notes.txt").write_text("mine")
    sent = pickle.dumps(open_features(out))
    assert plain(pickle.loads(sent)) == plain(open_features(out))
    copy(build(RECORDS[:2]), out)
    assert [path.name for path in out.glob("*.npz")] == ["train-00000.npz"]
    assert (len(open_features(out)), (out / "notes.txt").read_text()) == (2, "mine")
    with pytest.raises(InputError, match="replaced after they were opened"):
        pickle.loads(sent)


def test_someone_elses_tokenizer_is_not_overwritten(tokenizer_folders):
    with pytest.raises(InputError, match=r"holds tokenizer\.json"):
        check_target(tokenizer_folders["t5"])


@pytest.mark.parametrize("name", ["train-00000.npz", "tokenizer.json", "tokenmill-features.json"])
def test_a_changed_file_is_noticed(build, tmp_path, name):
    copy(build(RECORDS), out := tmp_path / "out")
    data = bytearray((out / name).read_bytes())
    data[300 if name.endswith("npz") else 0] ^= 1
    (out / name).write_bytes(data)
    with pytest.raises(InputError, match=name):
        open_features(out)


def test_what_is_not_features_is_refused(build, tokenizer_folders, tmp_path):
    with pytest.raises(InputError, match="holds no features"):
        open_features(tmp_path)
    copy(build(RECORDS), out := tmp_path / "out")
    with pytest.raises(InputError, match="no split 'test'"):
        open_features(out, "test")
    (out / "tokenmill-features.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(InputError, match="Upgrade tokenmill"):
        open_features(out)
    recipe = {"sources": [EXAMPLES / "eval"], "tokenizer": {"load": tokenizer_folders["bpe"]}}
    run_here({**recipe, "evaluate": False, "encode": False}, tmp_path / "store")
    with pytest.raises(InputError, match="test@1: has no features"):
        open_features("test@latest", store=tmp_path / "store")
