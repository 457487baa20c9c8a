"""Chooses the engine for a tokenizer, and holds a fast one to the reference while it works."""

from typing import NoReturn

import numpy as np
from numpy.typing import NDArray

from tokenmill.core.errors import InputError, TokenmillError
from tokenmill.engines import bans
from tokenmill.engines.encoded import Encoded, Texts, as_texts, byte_offsets
from tokenmill.engines.loading import Fast, load
from tokenmill.recipe import EngineChoice
from tokenmill.store import Store, StoredFile

# On a sample the reference is up to 80 times slower, so this adds about a twentieth to the time.
_SAMPLE_SHARE = 0.0006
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
        loaded = load(store, tokenizer, allowed, markers)
        self.definition, self.reference = loaded.definition, loaded.reference
        self._forbidden = np.array(self.definition.forbidden, np.uint32)
        self._owed = float(_FIRST_SAMPLE)
        self.fast: Fast | None = None
        self.reason: str | None = None
        """Why the reference runs, if it does."""
        if choice == bans.REFERENCE:
            self.reason = "it was asked for"
        elif choice not in ("auto", loaded.fast_name):
            self.reason = f"that engine is not for {self.reference.model} tokenizers"
        elif banned := bans.reason_for_ban(store, loaded.fast_name, self._sha256):
            self.reason = banned
        elif isinstance(loaded.fast, str):
            self.reason = loaded.fast
        else:
            self.fast = loaded.fast
        if choice not in ("auto", self.name):
            raise InputError(f"--engine {choice}: {self.reason}. Use --engine auto.")

    @property
    def name(self) -> str:
        return self.fast.name if self.fast else bans.REFERENCE

    def encode(self, texts: Texts) -> Encoded:
        if self.fast is None or not len(texts):
            encoded = self.reference.encode(texts)
        else:
            encoded = self.fast.encode(texts)
            self._check_a_sample(self.fast, texts, encoded)
        if len(special := _among(encoded.ids, self._forbidden)):
            raise TokenmillError(
                f"The tokenizer turned ordinary text into the special id {special[0]}, so nothing "
                "was written. If that is meant, list the token in encode.allowed_special."
            )
        return encoded

    def _check_a_sample(self, fast: Fast, texts: Texts, encoded: Encoded) -> None:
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
        if not Encoded.of(ours).same_as(self.reference.encode(as_texts(sample))):
            self._ban()

    def _ban(self) -> NoReturn:
        reason = f"{self.name} differed from the reference on a sample of the text"
        bans.ban(self._store, self.name, self._sha256, reason)
        raise MismatchError(reason)


def _among(ids: NDArray[np.uint32], wanted: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """Special ids lie at the ends of a vocabulary, so the range of the ids rules most out."""
    if len(ids):
        wanted = wanted[(wanted >= ids.min()) & (wanted <= ids.max())]
    if not len(wanted):
        return wanted
    near = ids[(ids >= wanted.min()) & (ids <= wanted.max())]
    return np.compress(np.isin(near, wanted), near)
