"""Chooses and loads the engine for a tokenizer, and checks its ids against the reference."""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, NoReturn

import numpy as np
from numpy.typing import NDArray

from tokenmill.core.errors import InputError, TokenmillError
from tokenmill.core.user_cache import Entry, cached
from tokenmill.engines import bans
from tokenmill.engines.definition import Definition, encode_only
from tokenmill.engines.encoded import Encoded, Texts, as_texts, byte_offsets
from tokenmill.engines.excerpts import Excerpts, compile_pieces
from tokenmill.engines.native import pipeline
from tokenmill.engines.passages import FAST_PASSAGE_BYTES
from tokenmill.engines.patterns import HARD_TEXTS
from tokenmill.engines.reference import Reference
from tokenmill.recipe import EngineChoice
from tokenmill.store import Store, StoredFile

if TYPE_CHECKING:
    from tokenmill.engines.native.engine import Native


# The reference is up to 80 times slower, so checking this share adds about 5% to the time.
_SAMPLE_SHARE = 0.0006
_FIRST_SAMPLE = 4000
"""Bytes of a shard that are checked beyond its share, so that a small shard is checked too."""
_SMALLEST_SAMPLE = 1000
_MOST_DEFERRED = 100_000
"""Bytes of samples that may wait. For more, the reference loads its whole vocabulary anyway."""
_CACHE: dict[object, "_LoadedEngines"] = {}


class Engine:
    """Encodes text with the native engine if that gives the reference's ids, else the reference.

    Several threads may call `encode` at once.
    """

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
        loaded = _load(store, tokenizer, allowed, markers)
        self.definition, self.reference = loaded.definition, loaded.reference
        self._forbidden = np.array(self.definition.forbidden, np.uint32)
        self._bytes_to_check = float(_FIRST_SAMPLE)
        self._counting = threading.Lock()
        self._samples: list[tuple[str, NDArray[np.uint32]]] = []
        self._bytes_to_defer = 0
        self.fast: Native | None = None
        self.reason: str | None = None
        """The reason why the reference engine is used, or None if the native engine is."""
        if choice == bans.REFERENCE:
            self.reason = "it was asked for"
        elif banned := bans.reason_for_ban(store, pipeline.NAME, self._sha256):
            self.reason = banned
        elif isinstance(fast := loaded.native, str):
            self.reason = fast
        else:
            self.fast = fast
        if choice not in ("auto", self.name):
            raise InputError(f"--engine {choice}: {self.reason}. Use --engine auto.")

    @property
    def name(self) -> str:
        return self.fast.name if self.fast else bans.REFERENCE

    def encode(self, texts: Texts) -> Encoded:
        """Return the ids of the texts. Raises MismatchError if a check of the fast engine fails."""
        if self.fast is None or not len(texts):
            encoded = self.reference.encode(texts)
        else:
            passages = self.reference.cutter.cut(texts, FAST_PASSAGE_BYTES)
            encoded = self.fast.encode(passages.texts)
            self._check_sample(self.fast, passages.texts, encoded)
            encoded = passages.joined(encoded)
        if len(special := _find_ids(encoded.ids, self._forbidden)):
            raise TokenmillError(
                f"The tokenizer turned ordinary text into the special id {special[0]}, so nothing "
                "was written. If you want that, list the token in encode.allowed_special."
            )
        return encoded

    @contextmanager
    def checking_at_end(self) -> Iterator[None]:
        """Check the first samples together when the block ends, and not as they are encoded.

        The reference then needs only the pieces that occur in them. Keep no ids from the block
        until it has ended, since it may then raise MismatchError.
        """
        self._bytes_to_defer = 0 if self.reference.is_loaded else _MOST_DEFERRED
        try:
            yield
        finally:
            self._bytes_to_defer = 0
        self._compare_samples()

    def _check_sample(self, fast: "Native", texts: Texts, encoded: Encoded) -> None:
        """Compare a sample of the ids with the reference's. A long text gives only its start."""
        sizes = np.diff(byte_offsets(texts))
        with self._counting:
            self._bytes_to_check += int(sizes.sum()) * _SAMPLE_SHARE
            if self._bytes_to_check < _SMALLEST_SAMPLE:
                return
            room = min(int(self._bytes_to_check), int(sizes.sum()))
            self._bytes_to_check -= room
        order = np.random.default_rng(len(encoded.ids)).permutation(len(texts))
        fitting = int(np.searchsorted(np.cumsum(sizes[order]), room, side="right"))
        chosen = order[:fitting]
        sample, ours = [texts[int(i)].as_py() for i in chosen], [encoded[i] for i in chosen]
        if fitting < len(texts):
            head = texts[int(order[fitting])].as_buffer()[: room - int(sizes[chosen].sum())]
            sample.append(head.to_pybytes().decode(errors="ignore"))
            ours.append(fast.encode(as_texts(sample[-1:])).ids)
        with self._counting:
            self._samples += zip(sample, map(np.copy, ours), strict=True)
            self._bytes_to_defer -= room
            if self._bytes_to_defer > 0:
                return
        self.reference.load()
        self._compare_samples()

    def _compare_samples(self) -> None:
        with self._counting:
            samples, self._samples = self._samples, []
        if samples:
            texts, ours = zip(*samples, strict=True)
            if not Encoded.of(ours).same_as(self.reference.encode(as_texts(texts))):
                self._ban()

    def _ban(self) -> NoReturn:
        reason = f"{self.name} differed from the reference on a sample of the text"
        bans.ban(self._store, self.name, self._sha256, reason)
        raise bans.MismatchError(reason)


def load_reference(store: Store, tokenizer: StoredFile) -> Reference:
    """Return the reference engine for a tokenizer, from the worker's cache if it is there."""
    return _load(store, tokenizer, (), ()).reference


def _find_ids(ids: NDArray[np.uint32], targets: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """Return the ids that are in `targets`. Most special ids are outside the range of `ids`."""
    if len(ids):
        targets = targets[(targets >= ids.min()) & (targets <= ids.max())]
    if not len(targets):
        return targets
    near = ids[(ids >= targets.min()) & (ids <= targets.max())]
    return np.compress(np.isin(near, targets), near)


class _LoadedEngines:
    """The engines of one tokenizer. A worker caches them, since many steps use the same one."""

    def __init__(
        self, store: Store, file: StoredFile, allowed: tuple[str, ...], markers: tuple[str, ...]
    ) -> None:
        self._store, self._sha256 = store, file.sha256
        self._topic = file.sha256, allowed, markers
        built: list[Reference] = []

        def compiled() -> Entry:
            definition = encode_only(store.read(file), allowed=allowed, markers=markers)
            built.append(Reference(definition))
            return definition.as_entry() | _checked_pieces(built[0])

        with _gc_disabled():
            entry = cached(["definition", self._topic], compiled)
        self.definition = built[0].definition if built else Definition.from_entry(entry)
        excerpts = Excerpts(self.definition, entry) if "pieces" in entry and not built else None
        self.reference = built[0] if built else Reference(self.definition, excerpts)
        self._probe_ids = excerpts and Encoded(entry["probe_ids"], entry["probe_offsets"])

    @cached_property
    def native(self) -> "Native | str":
        """The native engine if it passes the probe set, or else the reason why it is not used."""
        with _gc_disabled():
            try:
                described = pipeline.describe_pipeline(self.definition, self.reference)
            except pipeline.UnsupportedError as error:
                return str(error)
            from tokenmill.engines.native.engine import Native

            tables = partial(cached, ["tables", self._topic])
            native = Native(described, self.definition, self.reference, tables=tables)
            probes = _probes(self.definition)
            if native.encode(probes).same_as(self._probe_ids or self.reference.encode(probes)):
                return native
        reason = f"{native.name} differed from the reference on the probe set"
        bans.ban(self._store, native.name, self._sha256, reason)
        return reason


def _probes(definition: Definition) -> Texts:
    special_texts = [f"a{token} {token}\n" for token in definition.as_text[:300]]
    return as_texts([*HARD_TEXTS, *" ".join(HARD_TEXTS).split(" "), *special_texts])


def _checked_pieces(reference: Reference) -> Entry:
    """Return the tables of `Excerpts` if they give the reference's ids for the probe set.

    Those ids, which are from the whole vocabulary, are kept with the tables.
    """
    if tables := compile_pieces(reference.definition):
        probes = _probes(reference.definition)
        with suppress(InputError):  # It has no unknown token, and cannot encode the probe set.
            expected = reference.encode(probes)
            tokenizer, ids = Excerpts(reference.definition, tables).for_texts(probes.to_pylist())
            encodings = tokenizer.encode_batch_fast(probes.to_pylist(), add_special_tokens=False)
            if [ids[n] for encoding in encodings for n in encoding.ids] == expected.ids.tolist():
                return tables | {"probe_ids": expected.ids, "probe_offsets": expected.offsets}
    return {}


def _load(
    store: Store, file: StoredFile, allowed: tuple[str, ...], markers: tuple[str, ...]
) -> _LoadedEngines:
    """Return the cached engines. Markers that are special already do not need a second load."""
    if marked := _CACHE.get((store, file, allowed, markers)):
        return marked
    plain = _cached(store, file, allowed, ())
    if all(token["content"] not in {*markers} - {*allowed} for token in plain.definition.matched):
        return plain
    del plain
    return _cached(store, file, allowed, markers)


def _cached(
    store: Store, file: StoredFile, allowed: tuple[str, ...], markers: tuple[str, ...]
) -> _LoadedEngines:
    key = store, file, allowed, markers
    if not (loaded := _CACHE.get(key)):
        _CACHE.clear()  # Before loading, since two large tokenizers would take a gigabyte.
        loaded = _CACHE[key] = _LoadedEngines(*key)
    return loaded


@contextmanager
def _gc_disabled() -> Iterator[None]:
    """Pause garbage collection, which would take most of the time of parsing a vocabulary."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.freeze()  # These two make the new objects old, so that the next pass skips them.
            gc.unfreeze()
            gc.enable()
