"""Encodes each distinct word once, for tokenizers whose ids are those of their words in a row.

Most words repeat, above all in questions that share a passage. T5, BERT and XLM-R have no fast
engine, and this makes them several times quicker than the reference.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokenmill.engines.checked import Engine, MismatchError
from tokenmill.engines.definition import Definition, Json
from tokenmill.engines.encoded import Encoded, Texts, byte_offsets

# Each looks at no more than one character with its marks, or at the ends of the text.
_LOCAL_NORMALIZERS = {"BertNormalizer", "Precompiled", "Nmt", "Lowercase", "Strip", "StripAccents"}
_LOCAL_NORMALIZERS |= {"NFC", "NFD", "NFKC", "NFKD"}
_RUN_OF_SPACES = {"Regex": " {2,}"}
_DROP_SPACES = {"WhitespaceSplit", "Whitespace", "BertPreTokenizer"}
_LONGEST_MEAN_WORD = 60
"""In bytes. Text with fewer spaces, such as Chinese, has no words that repeat."""
_CHECKED_ONE_IN = 200


class ByWords:
    """A text with a word that might affect its neighbours goes to the engine whole."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        normalizers, splitters = _parts(engine.definition)
        self._spaces_count = splitters[0]["type"] not in _DROP_SPACES or any(
            one["type"] == "Replace" for one in normalizers
        )
        self._plain_is_safe = all(self._stands_alone(chr(code)) for code in range(0x21, 0x7F))

    @staticmethod
    def suits(definition: Definition) -> bool:
        normalizers, splitters = _parts(definition)
        first, *later = splitters or [{"type": None}]
        return (
            not definition.matched
            and all(
                one["type"] in _LOCAL_NORMALIZERS or one.get("pattern") == _RUN_OF_SPACES
                for one in normalizers
            )
            and (first["type"] in _DROP_SPACES or _marks_every_word(first))
            and all(_marks_every_word(one) for one in later)
        )

    def encode(self, texts: Texts) -> Encoded:
        """Raises MismatchError if a sample of the texts gives other ids when encoded whole."""
        split = pc.split_pattern(texts, " ")
        if byte_offsets(texts)[-1] > _LONGEST_MEAN_WORD * len(split.values):
            return self._engine.encode(texts)
        words = split.values.dictionary_encode()
        pieces, bounds = words.indices.to_numpy(), split.offsets.to_numpy()
        unsafe = self._unsafe(words.dictionary)[pieces]
        whole = np.logical_or.reduceat(unsafe, bounds[:-1])
        if whole.any():  # Each such text becomes a single piece, numbered after the words.
            sizes = np.diff(bounds)
            kept = ~np.repeat(whole, sizes)
            kept[bounds[:-1]] = True
            pieces = pieces[kept]
            bounds = np.concatenate([[0], np.where(whole, 1, sizes).cumsum()])
            pieces[bounds[:-1][whole]] = len(words.dictionary) + np.arange(whole.sum())
        distinct = pa.concat_arrays([words.dictionary, texts.filter(whole)])
        encoded = _in_a_row(self._engine.encode(distinct), pieces, bounds)

        sample = np.arange(0, len(texts), _CHECKED_ONE_IN)
        expected = self._engine.reference.encode(texts.take(sample))
        if not all(
            np.array_equal(encoded[at], expected[n]) for n, at in enumerate(sample.tolist())
        ):
            raise MismatchError("encoding word by word differed from the reference on a sample")
        return encoded

    def _unsafe(self, words: Texts) -> NDArray[np.bool_]:
        plain = pc.match_substring_regex(words, "^[!-~]+$").to_numpy(zero_copy_only=False)
        unsafe: NDArray[np.bool_] = ~(plain & self._plain_is_safe)
        unsafe[unsafe] = [not self._stands_alone(w) for w in words.filter(unsafe).to_pylist()]
        return unsafe

    def _stands_alone(self, word: str) -> bool:
        """Asks the normaliser itself. T5's, for one, joins a space to a vowel sign after it."""
        normalize = self._engine.reference.normalize
        alone = normalize(word)
        if self._spaces_count and (not alone or alone != alone.strip().strip("\u2581")):
            return False
        return normalize(f"x {word} x") == f"x {alone} x"


def _parts(definition: Definition) -> tuple[list[Json], list[Json]]:
    def listed(part: Json | None, key: str) -> list[Json]:
        return part.get(key, [part]) if part else []

    spec = definition.spec
    return listed(spec["normalizer"], "normalizers"), listed(spec["pre_tokenizer"], "pretokenizers")


def _marks_every_word(splitter: Json) -> bool:
    wanted = {
        "type": "Metaspace",
        "replacement": "\u2581",
        "prepend_scheme": "always",
        "split": True,
    }
    return splitter == wanted


def _in_a_row(known: Encoded, pieces: NDArray[np.int32], bounds: NDArray[np.int64]) -> Encoded:
    """Text i is the pieces from `bounds[i]` to `bounds[i + 1]`, each of which indexes `known`."""
    lists = pa.LargeListArray.from_arrays(known.offsets, known.ids).take(pieces)
    return Encoded(lists.values.to_numpy(), lists.offsets.to_numpy()[bounds])
