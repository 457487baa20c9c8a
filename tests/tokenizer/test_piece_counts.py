"""The pieces that training counts are those that the reference's pre-tokenizer makes."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers

from support import example_texts
from tokenmill.engines import patterns
from tokenmill.engines.patterns import HARD_TEXTS
from tokenmill.engines.scanner import GPT2, O200K, SCANNERS, Scanner
from tokenmill.tokenizer.kinds import wordpiece
from tokenmill.tokenizer.kinds.components import piece_bytes, spec_of
from tokenmill.tokenizer.train.counts import PieceCounts, concatenated, count_pieces, sum_counts

PATTERNS = {
    "gpt2": None,
    "o200k": patterns.O200K,
    "o200k-digits": patterns.O200K_DIGITS,
    "llama3": patterns.LLAMA3,
    "qwen2": patterns.QWEN2,
    "qwen35": patterns.QWEN35,
}
PARTS = [
    *"aAǅʰक中\u093e\u0301sStTmdDrReEvVlLſK1१²Ⅷ./!'",
    *"  \t\n\r\x0b\x0c\x1c\x85\xa0\u2028\u3000\0😀𝔘\u0c5c",
    *("'s", "'LL", "'re", "'vE", "'ſ", "\r\n", "1234", "ΟΣ", "\u1112\u1161"),
]
MIXED = st.lists(
    st.lists(st.sampled_from(PARTS), min_size=3, max_size=30).map("".join)
    | st.text(st.characters(codec="utf-8")),
    min_size=5,
)


def byte_level(pattern):
    tokenizer = Tokenizer(models.BPE())
    steps = [pre_tokenizers.Split(Regex(pattern), "isolated")] if pattern else []
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=not pattern)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*steps, as_bytes])
    return tokenizer


def ours(tokenizer, texts):
    # A slice, and an empty batch, are what sampling leaves of a shard.
    batch = pa.array(["before", *texts, "after"], pa.large_string())
    return count_pieces(spec_of(tokenizer), [batch[:0], batch[1:-1]]).as_dict()


def theirs(tokenizer, texts, decode=piece_bytes):
    normalize = tokenizer.normalizer.normalize_str if tokenizer.normalizer else str
    split = tokenizer.pre_tokenizer.pre_tokenize_str
    counts = Counter(piece for text in texts for piece, _ in split(normalize(text)))
    return {decode(piece): count for piece, count in counts.items()}


@pytest.mark.parametrize("name", PATTERNS)
def test_the_scanner_splits_mixed_strings_as_the_reference_does(name):
    tokenizer = byte_level(PATTERNS[name])
    known = [*HARD_TEXTS, *example_texts()]
    assert ours(tokenizer, known) == theirs(tokenizer, known)

    @settings(max_examples=25)
    @given(MIXED)
    def check(texts):
        assert ours(tokenizer, texts) == theirs(tokenizer, texts)

    check()
    drawn = np.random.default_rng(0).integers(len(PARTS), size=(3000, 6))
    texts = ["".join(PARTS[n] for n in row) for row in drawn]
    assert ours(tokenizer, texts) == theirs(tokenizer, texts)


@pytest.mark.parametrize(
    ("scanner", "pattern"),
    [
        (Scanner(O200K), patterns.O200K),
        (
            Scanner(GPT2),
            r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+",
        ),
        (SCANNERS[patterns.PHRASES], patterns.PHRASES),
        (SCANNERS[patterns.QWEN35], patterns.QWEN35),
    ],
    ids=["o200k", "gpt2", "phrases", "qwen35"],
)
def test_every_code_point_is_split_as_the_references_regex_splits_it(scanner, pattern):
    """Unassigned and private-use code points are tried in runs, which must not be split."""
    every = "".join(map(chr, [*range(0xD800), *range(0xE000, 0x110000)]))
    unassigned = r"\p{Cn}\p{Co}"
    named = normalizers.Replace(Regex(f"[{unassigned}]+"), "").normalize_str(every)
    rest = normalizers.Replace(Regex(f"[^{unassigned}]+"), "").normalize_str(every)
    assert len(named) + len(rest) == len(every)
    texts = ["".join(f"a'{c}a{c}1" for c in named[n : n + 200]) for n in range(0, len(named), 200)]
    texts += [f"!{rest[n : n + 500]}!" for n in range(0, len(rest), 500)]
    sizes = np.diff(scanner.split(*concatenated(texts), 4000))
    # Making a Python object of each piece would take ten times as long as marking its end does.
    mark = normalizers.Replace(Regex(rf"(?:{pattern})\K"), "\uffff\uffff")
    expected = [
        len(piece)
        for text in texts
        for piece in mark.normalize_str(text).encode().split("\uffff\uffff".encode())[:-1]
    ]
    assert sizes.tolist() == expected


@pytest.mark.parametrize("options", [{}, {"lowercase": True, "strip_accents": True}])
def test_wordpiece_splits_each_distinct_chunk_once_and_gets_the_same_words(options):
    kind = wordpiece.KIND
    given_ = {**kind.options, "normalize": "nfkc", "split_digits": True, **options}
    tokenizer = kind.build(given_, kind.special_tokens)

    @settings(max_examples=25)
    @given(MIXED)
    def check(texts):
        assert ours(tokenizer, [*texts, *texts[:2]]) == theirs(tokenizer, [*texts, *texts[:2]], str)

    check()


def test_a_normalizer_that_looks_across_a_space_is_given_whole_documents():
    tokenizer = Tokenizer(models.WordLevel())
    tokenizer.normalizer = normalizers.Replace("New York", "New_York")
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    assert ours(tokenizer, ["in New York"]) == {"in": 1, "New_York": 1}


def test_the_scanner_reads_normalized_text():
    tokenizer = byte_level(patterns.O200K)
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFKC(), normalizers.Lowercase()])
    assert ours(tokenizer, HARD_TEXTS) == theirs(tokenizer, HARD_TEXTS)


@pytest.mark.parametrize("pattern", [patterns.O200K, "a+"])
def test_a_piece_past_the_limit_is_cut_and_loses_nothing(pattern):
    counts = ours(byte_level(pattern), ["a" * 9000])
    assert {len(piece): count for piece, count in counts.items()} == {4000: 2, 1000: 1}


def test_counts_are_summed_in_64_bits_however_many_parts_there_are():
    parts = [{}, *({f"w{n % 7}": 2**40 + n, "all": 1, f"own{n}": 2} for n in range(60))]
    parts += [{"\0" * n: 1 for n in range(20)}, {f"{n:012}": n + 1 for n in range(20_000)}] * 2
    total = sum_counts(map(PieceCounts.of, parts))
    assert total.as_dict() == sum(map(Counter, parts), Counter())
