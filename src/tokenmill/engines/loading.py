"""Loads a tokenizer's engines, and keeps them: a worker does step after step with one tokenizer."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Protocol

from tokenmill.engines import bans
from tokenmill.engines.definition import encode_only
from tokenmill.engines.encoded import Encoded, Texts, as_texts
from tokenmill.engines.native import design
from tokenmill.engines.probes import HARD_TEXTS
from tokenmill.engines.reference import Reference
from tokenmill.store import Store, StoredFile

_KEPT: dict[object, "Loaded"] = {}


class Fast(Protocol):
    name: str

    def encode(self, texts: Texts) -> Encoded: ...


class Loaded:
    def __init__(
        self, store: Store, file: StoredFile, allowed: tuple[str, ...], markers: tuple[str, ...]
    ) -> None:
        self._store, self._sha256 = store, file.sha256
        with _no_collection():
            self.definition = encode_only(store.read(file), allowed=allowed, markers=markers)
        self.reference = Reference(self.definition)
        self.fast_name = design.NAME if self.reference.model in design.MODELS else "fastokens"
        """The one fast engine that is for this kind of model."""

    @cached_property
    def fast(self) -> Fast | str:
        """The fast engine once it has passed the probe set, or why there is none."""
        with _no_collection():
            fast = self._native() if self.fast_name == design.NAME else self._fastokens()
        if isinstance(fast, str):
            return fast
        spelt = [f"a{token} {token}\n" for token in self.definition.as_text[:300]]
        probes = as_texts([*HARD_TEXTS, *" ".join(HARD_TEXTS).split(" "), *spelt])
        if not fast.encode(probes).same_as(self.reference.encode(probes)):
            reason = f"{fast.name} differed from the reference on the probe set"
            bans.ban(self._store, fast.name, self._sha256, reason)
            return reason
        return fast

    def _native(self) -> Fast | str:
        try:
            known = design.design_of(self.definition, self.reference)
        except design.UnknownPartError as error:
            return str(error)
        from tokenmill.engines.native.engine import Native

        return Native(known, self.definition, self.reference)

    def _fastokens(self) -> Fast | str:
        from tokenmill.engines import fast_bpe

        if reason := fast_bpe.objection(self.definition):
            return reason
        try:
            return fast_bpe.FastBpe(self.definition, self.reference)
        except ValueError as error:
            return f"fastokens cannot load it ({error})"


def load(
    store: Store, file: StoredFile, allowed: tuple[str, ...], markers: tuple[str, ...]
) -> Loaded:
    """Markers are nearly always special already. Evaluation and encoding then share one load."""
    if marked := _KEPT.get((store, file, allowed, markers)):
        return marked
    plain = _kept(store, file, allowed, ())
    if all(token["content"] not in {*markers} - {*allowed} for token in plain.definition.matched):
        return plain
    del plain
    return _kept(store, file, allowed, markers)


def _kept(
    store: Store, file: StoredFile, allowed: tuple[str, ...], markers: tuple[str, ...]
) -> Loaded:
    key = store, file, allowed, markers
    if not (loaded := _KEPT.get(key)):
        _KEPT.clear()  # First, since two large tokenizers would take a gigabyte.
        loaded = _KEPT[key] = Loaded(*key)
    return loaded


@contextmanager
def _no_collection() -> Iterator[None]:
    """A vocabulary is many small lists, and looking for cycles in them takes most of the time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
