"""Chooses the engine for a tokenizer, and holds a fast one to the reference while it works."""

from functools import lru_cache
from typing import NoReturn

import numpy as np

from tokenmill.engines import bans, fast_bpe
from tokenmill.engines.definition import Definition, encode_only
from tokenmill.engines.encoded import Encoded, Texts, as_texts, byte_offsets
from tokenmill.engines.probes import HARD_TEXTS
from tokenmill.engines.reference import Reference
from tokenmill.errors import InputError, TokenmillError
from tokenmill.recipe import EngineChoice
from tokenmill.store import Store, StoredFile

# The reference is some 25 times slower, so this share adds about a tenth to the time.
_SAMPLE_SHARE = 0.004
_SMALLEST_SAMPLE = 16_000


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
            if not _agrees_on_a_sample(self._fast, self.reference, texts, encoded):
                self._ban()
        if len(special := encoded.ids[np.isin(encoded.ids, self.definition.forbidden)]):
            raise TokenmillError(
                f"The tokenizer turned ordinary text into the special id {special[0]}, so nothing "
                "was written. If that is meant, list the token in encode.allowed_special."
            )
        return encoded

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


def _agrees_on_a_sample(
    fast: fast_bpe.FastBpe, reference: Reference, texts: Texts, encoded: Encoded
) -> bool:
    """Checks the very ids that will be written. Of a long document it checks the head."""
    sizes = np.diff(byte_offsets(texts))
    budget = max(_SMALLEST_SAMPLE, int(sizes.sum() * _SAMPLE_SHARE))
    order = np.random.default_rng(len(encoded.ids)).permutation(len(texts))
    fitting = int(np.searchsorted(np.cumsum(sizes[order]), budget, side="right"))
    whole = order[:fitting]
    if not _same(Encoded.of([encoded[i] for i in whole]), reference.encode(texts.take(whole))):
        return False
    heads = as_texts([texts[int(i)].as_py()[: budget // 4] for i in order[fitting : fitting + 1]])
    return _same(fast.encode(heads), reference.encode(heads))


def _same(one: Encoded, other: Encoded) -> bool:
    return np.array_equal(one.offsets, other.offsets) and np.array_equal(one.ids, other.ids)
