"""Chooses the engine for a tokenizer, and holds a fast one to the reference while it works."""

from functools import lru_cache
from typing import NoReturn

import numpy as np
from numpy.typing import NDArray

from tokenmill.engines import bans, fast_bpe
from tokenmill.engines.definition import Definition, encode_only
from tokenmill.engines.encoded import Encoded, Texts, as_texts, byte_offsets
from tokenmill.engines.probes import HARD_TEXTS
from tokenmill.engines.reference import Reference
from tokenmill.errors import InputError, TokenmillError
from tokenmill.recipe import EngineChoice
from tokenmill.store import Store, StoredFile

# The reference is some 50 times slower, so this share adds under a tenth to the time.
_SAMPLE_SHARE = 0.0012
_FIRST_SAMPLE = 4000
"""Bytes of a shard that are checked beyond its share, so that a small one is checked too."""
_SMALLEST_SAMPLE = 1000


class MismatchError(TokenmillError):
    """The fast engine is now banned for this tokenizer. Encode again, from the start."""


class Engine:
    """Ids equal to the reference's, as fast as they can be had."""

    def __init__(
        self,
        store: Store,
        tokenizer: StoredFile,
        choice: EngineChoice = "auto",
        *,
        allowed: tuple[str, ...] = (),
        markers: tuple[str, ...] = (),
    ) -> None:
        self._store, self._sha256 = store, tokenizer.sha256
        self.definition, self.reference = _reference(store, tokenizer, allowed, markers)
        self._fast: fast_bpe.FastBpe | None = None
        self._forbidden = np.array(self.definition.forbidden, np.uint32)
        self._owed = float(_FIRST_SAMPLE)
        self.reason: str | None = "it was asked for"
        """Why the reference runs, if it does."""
        if choice != bans.REFERENCE:
            self.reason = bans.reason_for_ban(store, fast_bpe.FastBpe.name, self._sha256)
        if self.reason is None:
            fast = _fast(store, tokenizer, allowed, markers)
            self._fast, self.reason = (None, fast) if isinstance(fast, str) else (fast, None)
        if choice == "fastokens" and self._fast is None:
            raise InputError(f"--engine fastokens: {self.reason}. Use --engine auto.")

    @property
    def name(self) -> str:
        return self._fast.name if self._fast else bans.REFERENCE

    def encode(self, texts: Texts) -> Encoded:
        if self._fast is None or not len(texts):
            encoded = self.reference.encode(texts)
        else:
            encoded = self._fast.encode(texts)
            self._check_a_sample(self._fast, texts, encoded)
        if len(special := _among(encoded.ids, self._forbidden)):
            raise TokenmillError(
                f"The tokenizer turned ordinary text into the special id {special[0]}, so nothing "
                "was written. If that is meant, list the token in encode.allowed_special."
            )
        return encoded

    def _check_a_sample(self, fast: fast_bpe.FastBpe, texts: Texts, encoded: Encoded) -> None:
        """Checks the very ids that will be written. Of a long document it checks the head."""
        sizes = np.diff(byte_offsets(texts))
        self._owed += int(sizes.sum()) * _SAMPLE_SHARE
        if self._owed < _SMALLEST_SAMPLE:
            return
        order = np.random.default_rng(len(encoded.ids)).permutation(len(texts))
        fitting = int(np.searchsorted(np.cumsum(sizes[order]), self._owed, side="right"))
        whole = order[:fitting]
        sample, ours = [texts[int(i)].as_py() for i in whole], [encoded[i] for i in whole]
        self._owed -= int(sizes[whole].sum())
        if fitting < len(texts):
            head = texts[int(order[fitting])].as_buffer()[: int(self._owed)].to_pybytes()
            sample.append(head.decode(errors="ignore"))
            ours.append(fast.encode(as_texts(sample[-1:])).ids)
            self._owed = 0
        if not _same(Encoded.of(ours), self.reference.encode(as_texts(sample))):
            self._ban()

    def _ban(self) -> NoReturn:
        reason = f"{self.name} differed from the reference on a sample of the text"
        bans.ban(self._store, self.name, self._sha256, reason)
        raise MismatchError(reason)


@lru_cache(maxsize=1)
def _reference(
    store: Store, tokenizer: StoredFile, allowed: tuple[str, ...], markers: tuple[str, ...]
) -> tuple[Definition, Reference]:
    """Kept, since a worker encodes shard after shard with one tokenizer."""
    definition = encode_only(store.read(tokenizer), allowed=allowed, markers=markers)
    return definition, Reference(definition)


@lru_cache(maxsize=1)
def _fast(
    store: Store, tokenizer: StoredFile, allowed: tuple[str, ...], markers: tuple[str, ...]
) -> fast_bpe.FastBpe | str:
    """The fast engine, or why there is none."""
    definition, reference = _reference(store, tokenizer, allowed, markers)
    if reason := fast_bpe.objection(definition):
        return reason
    try:
        fast = fast_bpe.FastBpe(definition, reference)
    except ValueError as error:
        return f"fastokens cannot load it ({error})"
    spelt = [f"a{token} {token}\n" for token in definition.as_text[:300]]
    probes = as_texts([*HARD_TEXTS, *" ".join(HARD_TEXTS).split(" "), *spelt])
    if not _same(fast.encode(probes), reference.encode(probes)):
        reason = f"{fast.name} differed from the reference on the probe set"
        bans.ban(store, fast.name, tokenizer.sha256, reason)
        return reason
    return fast


def _among(ids: NDArray[np.uint32], wanted: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """Special ids lie at the ends of a vocabulary, so the range of the ids rules most out."""
    if len(ids):
        wanted = wanted[(wanted >= ids.min()) & (wanted <= ids.max())]
    if not len(wanted):
        return wanted
    near = ids[(ids >= wanted.min()) & (ids <= wanted.max())]
    return np.compress(np.isin(near, wanted), near)


def _same(one: Encoded, other: Encoded) -> bool:
    return np.array_equal(one.offsets, other.offsets) and np.array_equal(one.ids, other.ids)
