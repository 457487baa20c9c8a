import random

from support import read_npz, run_here, write_jsonl
from tokenmill.corpus import dedup


def test_text_is_untouched_unless_the_recipe_asks(tmp_path, corpus_of):
    texts = ["e\u0301  ﬁ\n\n\n", "e\u0301  ﬁ\n\n\n", " x"]
    write_jsonl(tmp_path / "a.jsonl", [*texts, "", "\u3000\n", None])
    built = corpus_of("a.jsonl")
    assert (built.texts, built.result.skipped, built.result.changed) == (texts, {"blank": 3}, {})


def test_runs_of_newlines_and_of_spaces_collapse_and_nothing_else(tmp_path, corpus_of):
    write_jsonl(tmp_path / "a.jsonl", ["  a   b\n\n\nc \n \n\t\td\n\n", "same"])
    built = corpus_of("a.jsonl", collapse_whitespace=True)
    assert built.texts == [" a b\nc \n \n\t\td\n", "same"]
    assert built.result.changed == {"collapsed": 1}


def test_normalising_comes_before_the_length_limit_and_dedup(tmp_path, corpus_of):
    write_jsonl(tmp_path / "a.jsonl", ["cafe\u0301", "caf\u00e9", "e\u0301e\u0301", "ﬁx"])
    nfc = corpus_of("a.jsonl", normalize="nfc", min_chars=3, dedup=True)
    assert nfc.texts == ["caf\u00e9"]
    assert nfc.result.skipped == {"blank": 0, "short": 2, "duplicate": 1}
    assert nfc.result.changed == {"normalized": 1}
    assert corpus_of("a.jsonl", normalize="nfkc", min_chars=3).texts[-1] == "fix"


def test_the_first_copy_wins_across_shards_and_sources(tmp_path, corpus_of, monkeypatch):
    monkeypatch.setattr(dedup, "DOCUMENTS_PER_BUCKET", 100)
    rng = random.Random(0)
    groups = [[f"document {rng.randrange(500)}" for _ in range(400)] for _ in range(2)]
    groups.insert(1, groups[0])
    sources = [write_jsonl(tmp_path / f"{n}.jsonl", texts) for n, texts in enumerate(groups)]
    originals = {}
    for n, texts in enumerate(groups):
        for row, text in enumerate(texts, 1):
            originals.setdefault(text, (text, f"{n}.jsonl", row))

    built = corpus_of(*sources, dedup=True, shard_mb=0.002)

    assert [(r["text"], r["file"], r["row"]) for r in built.run.dataset()] == list(
        originals.values()
    )
    assert built.result.skipped["duplicate"] == 1200 - len(originals)


def test_an_unchanged_mask_encodes_nothing_again(tmp_path, small_bpe):
    groups = {"a": ["one", "two", "one"], "b": ["two", "three"], "c": ["three", "four"]}
    sources = [write_jsonl(tmp_path / f"{name}.jsonl", texts) for name, texts in groups.items()]
    recipe = {"tokenizer": {"load": small_bpe}, "corpus": {"dedup": True, "holdout": 0}}
    run_here({**recipe, "sources": sources[:2], "evaluate": False}, tmp_path / "store")
    grown = run_here({**recipe, "sources": sources, "evaluate": False}, tmp_path / "store")
    assert (grown.stages["encode"].built, grown.stages["encode"].cached) == (1, 2)
    assert [len(read_npz(path)) for path in grown.tokens.shards["train"]] == [2, 1, 1]
