"""Which documents a mix takes. Each document's ids say which one it is."""

import random
from collections import Counter

import numpy as np
import pytest

from support import read_npz
from token_support import write_folder
from tokenmill import InputError
from tokenmill.exports import selection
from tokenmill.exports.mix import draw
from tokenmill.exports.saved_tokens import export_saved_tokens
from tokenmill.exports.step import MixStep
from tokenmill.recipe import MixSettings


class Corpus:
    """Shards of the sources a, b, c and so on. Document n is the id n, repeated."""

    def __init__(self, folder, lengths_by_source, per_shard=40):
        self.folder, self.owner, self.length = folder, [], []
        shards, sources = [], []
        for source, lengths in enumerate(lengths_by_source):
            documents = [[len(self.owner) + n] * length for n, length in enumerate(lengths)]
            self.owner += "abcdef"[source] * len(lengths)
            self.length += lengths
            for start in range(0, len(documents), per_shard):
                shards.append(documents[start : start + per_shard])
                sources.append(source)
        write_folder(folder / "in", shards, sources, "abcdef"[: len(lengths_by_source)])

    def export(self, format_="npz", shuffle=None, **mix):
        paths = str(self.folder / "in"), format_, str(self.folder / "out")
        return export_saved_tokens(*paths, shuffle=shuffle, mix=MixSettings(**mix))

    def mix(self, **settings):
        """The numbers of the mix's documents, in its order."""
        documents = read_npz(*self.export(**settings).files)
        assert all(ids == [ids[0]] * self.length[ids[0]] for ids in documents)
        return [ids[0] for ids in documents]

    def tokens(self, numbers):
        tokens = Counter()
        for number in numbers:
            tokens[self.owner[number]] += self.length[number]
        return tokens


@pytest.fixture
def corpus(tmp_path):
    """a has 6,000 tokens, and b has 600."""
    return Corpus(tmp_path, [[10, 20, 30] * 100, [5, 15] * 30])


@pytest.mark.parametrize("seed", range(30))
def test_any_mix_meets_its_budget_and_shares_and_repeats_evenly(tmp_path, seed, monkeypatch):
    monkeypatch.setattr(draw, "BLOCK_DOCUMENTS", 37)
    monkeypatch.setattr(selection, "BATCH_TOKENS", 500)
    rng = random.Random(seed)
    lengths = [
        [1 + int(rng.lognormvariate(2.5, 1.2)) for _ in range(rng.randint(40, 300))]
        for _ in range(rng.randint(1, 5))
    ]
    corpus = Corpus(tmp_path, lengths)
    weights = {name: rng.randint(1, 9) for name in "abcde"[: len(lengths)]}
    total, available = sum(weights.values()), corpus.tokens(range(len(corpus.owner)))
    largest = min(4 * available[name] * total // weight for name, weight in weights.items())
    budget = rng.choice([largest, rng.randint(largest // 8, largest)])

    numbers = corpus.mix(tokens=budget, weights=weights, seed=seed)

    tokens, times = corpus.tokens(numbers), Counter(numbers)
    assert tokens.total() == pytest.approx(budget, rel=0.02)
    for name, weight in weights.items():
        assert tokens[name] / tokens.total() == pytest.approx(weight / total, rel=0.02)
        counts = [times[n] for n, owner in enumerate(corpus.owner) if owner == name]
        assert max(counts) - min(counts) <= 1
        assert max(counts) <= 4


def test_every_stretch_has_the_shares_and_no_document_returns_before_its_epoch_ends(corpus):
    numbers = corpus.mix(tokens=4000, weights={"a": 1, "b": 1})
    small = [number for number in numbers if corpus.owner[number] == "b"]
    epochs = [small[start : start + 60] for start in (0, 60, 120)]
    assert [sorted(epoch) for epoch in epochs] == [list(range(300, 360))] * 3
    assert len(set(map(tuple, epochs))) == 3
    for half in (numbers[: len(numbers) // 2], numbers[len(numbers) // 2 :]):
        tokens = corpus.tokens(half)
        assert tokens["a"] / tokens.total() == pytest.approx(0.5, abs=0.1)


def test_a_part_of_a_source_comes_from_all_of_it_and_favours_no_length(corpus):
    numbers = [
        n for seed in range(10) for n in corpus.mix(tokens=1500, weights={"a": 1}, seed=seed)
    ]
    for groups in (Counter(n // 100 for n in numbers), Counter(corpus.length[n] for n in numbers)):
        assert [count / len(numbers) for count in groups.values()] == pytest.approx(
            [1 / 3] * 3, abs=0.06
        )


def test_the_seed_decides_the_documents_and_shuffle_only_their_order(corpus):
    settings = {"tokens": 2000, "weights": {"a": 1, "b": 1}}
    first = corpus.mix(**settings)
    assert corpus.mix(tokens="2k", weights={"b": "50%", "a": "50%"}) == first
    assert Counter(corpus.mix(**settings, seed=1)) != Counter(first)
    reordered = corpus.mix(**settings, shuffle=1)
    assert reordered != first
    assert Counter(reordered) == Counter(first)


def test_a_mix_keeps_its_documents_until_the_code_version_is_raised(tmp_path):
    numbers = Corpus(tmp_path, [[2] * 8, [1] * 3]).mix(tokens=14, weights={"a": 3, "b": 4})
    assert (MixStep.code_version, numbers) == (2, [8, 10, 9, 8, 4, 10, 7, 9, 8, 9, 0])


def test_with_no_budget_it_is_the_largest_that_repeats_nothing(corpus):
    numbers = corpus.mix(weights={"a": 3, "b": 1})
    assert corpus.tokens(numbers) == {"a": 1800, "b": 600}
    assert len(set(numbers)) == len(numbers)


def test_with_no_weights_the_sources_are_one_pool(corpus):
    assert Counter(corpus.mix(tokens=13_200)) == dict.fromkeys(range(360), 2)


@pytest.mark.parametrize(("max_epochs", "largest"), [(4, 8000), (2.5, 5000), (0.7, 1400)])
def test_the_largest_budget_that_a_refusal_names_is_possible(corpus, max_epochs, largest):
    settings = {"weights": {"a": 0.7, "b": 0.3}, "max_epochs": max_epochs}
    with pytest.raises(InputError, match=f'epochs of "b".* possible is {largest:,} tokens'):
        corpus.mix(tokens=largest + 1, **settings)
    assert [path.name for path in corpus.folder.iterdir()] == ["in"]
    assert corpus.tokens(corpus.mix(tokens=largest, **settings))["b"] == 600 * max_epochs


def test_a_refusal_reads_no_shard(corpus):
    for shard in (corpus.folder / "in").glob("*.npz"):
        shard.write_bytes(bytes(shard.stat().st_size))
    with pytest.raises(InputError, match="possible is 26,400 tokens"):
        corpus.mix(tokens="2B")


def test_long_documents_are_combined_to_meet_the_budget(tmp_path):
    corpus = Corpus(tmp_path, [[700, 600, 500, 400, 310]])
    for seed in range(8):
        assert sorted(corpus.mix(tokens=910, seed=seed)) in ([1, 4], [2, 3])


def test_a_mix_that_whole_documents_cannot_meet_is_refused_and_the_old_export_stays(tmp_path):
    corpus = Corpus(tmp_path, [[10] * 100, [1000]])
    path = corpus.export(tokens=2000, weights={"a": 1, "b": 1}).files[0]
    before = path.read_bytes()
    with pytest.raises(InputError, match=r'"b" must give 600 tokens.*Ask for more tokens'):
        corpus.export(tokens=1200, weights={"a": 1, "b": 1})
    assert path.read_bytes() == before


def test_an_npz_from_elsewhere_takes_a_budget_but_no_weights(tmp_path):
    np.savez(
        tmp_path / "a.npz", lens=np.array([2, 0, 1], "u2"), ids=np.array([7, 8, 70_000], ">i8")
    )
    paths = str(tmp_path / "a.npz"), "npz", str(tmp_path / "out")
    documents = read_npz(*export_saved_tokens(*paths, mix=MixSettings(tokens=6)).files)
    assert sorted(documents) == [[], [], [7, 8], [7, 8], [70_000], [70_000]]
    with pytest.raises(InputError, match="does not keep sources apart"):
        export_saved_tokens(*paths, mix=MixSettings(weights={"a": 1}))


def test_empty_shards_are_passed_over_and_an_empty_source_is_refused(tmp_path):
    folder = write_folder(tmp_path / "in", [[], [[1, 2]], [], [[3]], []], [0, 0, 0, 0, 1], "ab")
    paths = str(folder), "npz", str(tmp_path / "out")
    result = export_saved_tokens(*paths, mix=MixSettings(weights={"a": 1, "b": 0}))
    assert sorted(read_npz(*result.files)) == [[1, 2], [3]]
    with pytest.raises(InputError, match='"b" has no tokens'):
        export_saved_tokens(*paths, mix=MixSettings(weights={"a": 1, "b": 1}))


def test_a_damaged_shard_is_not_mixed_in(corpus):
    shard = corpus.folder / "in" / "train-00000.npz"
    data = bytearray(shard.read_bytes())
    data[500] ^= 1
    shard.write_bytes(data)
    with pytest.raises(InputError, match=r"train-00000\.npz"):
        corpus.mix(tokens=100)


def test_a_mix_is_not_mixed_again_even_through_another_export(corpus):
    mixed = corpus.export(tokens=1000).files[0]
    copy = export_saved_tokens(str(mixed), "npz", str(corpus.folder / "copy")).files[0]
    for path in (mixed, copy):
        with pytest.raises(InputError, match="is a mix already"):
            export_saved_tokens(
                str(path), "npz", str(corpus.folder / "again"), mix=MixSettings(tokens=100)
            )
