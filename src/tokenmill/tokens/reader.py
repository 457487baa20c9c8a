"""Token shards as a trainer reads them: documents, and windows of one length.

It needs only numpy, and never imports torch.
"""

import math
import operator
import os
import sys
import warnings
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import accumulate
from numbers import Integral, Real
from typing import Any, NamedTuple, overload

from numpy.typing import NDArray

from tokenmill.core.errors import InputError
from tokenmill.core.packed import IGNORED, PackedCollator, check_plain_batches, collator_for
from tokenmill.store.location import Location, nearest_store
from tokenmill.store.s3.cache import local_cache
from tokenmill.tokens.listing import TokenListing, list_release, list_tokens
from tokenmill.tokens.mapped import JoinedShards
from tokenmill.tokens.origins import Origin
from tokenmill.tokens.packing import Piece
from tokenmill.tokens.permutation import Permutation

_MINIMUMS = {"length": 1, "seed": 0, "epoch": 0, "rank": 0, "world_size": 1, "start": 0}
_RANK_COUNTS = ("WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE")
"""The variables in which torchrun, srun and mpirun give the number of ranks."""


def open_tokens(
    tokens: Location,
    split: str | None = None,
    store: Location | None = None,
    *,
    fingerprint: str | None = None,
) -> "TokenReader":
    """Open a release such as `hi-en@3`, an exported folder or one npz, without reading it.

    `split` is `train` or `validation`. Unset: the one that was exported, else `train`.
    `store` is where a release is looked up. With the `fingerprint` of an earlier reader, it raises
    InputError unless the tokens are still the same.
    """
    listing = list_tokens(tokens, store)
    if fingerprint not in (None, listing.fingerprint):
        raise InputError(
            f"{os.fspath(tokens)}: holds other tokens than those with the fingerprint "
            f"{fingerprint}. Open the release that training began with, or restore the files."
        )
    reader = TokenReader(listing, listing.choose_split(split))
    if listing.store and os.fspath(tokens).endswith("@latest") and not fingerprint:
        refuse_latest(os.fspath(tokens), listing.location)
        reader._latest = os.fspath(tokens), os.getpid()
    return reader


class TokenReader(Sequence[NDArray[Any]]):
    """One split's documents in corpus order, each a read-only array of its ids.

    A reader and its windows can be pickled, as a DataLoader's workers need. The pickle holds the
    location and the fingerprint of the tokens, and none of their ids.
    """

    def __init__(self, listing: TokenListing, split: str) -> None:
        self._listing = listing
        self._joined = JoinedShards(listing.splits[split])
        self._latest: tuple[str, int] | None = None
        """`NAME@latest`, if it was opened as that, and the process that looked it up."""
        self.split = split
        self.fingerprint = listing.fingerprint
        """A hash of the tokens. Keep it in a checkpoint, and give it to `open_tokens`."""
        self.release = listing.release
        """The release, as `NAME@N`. None for an npz or a folder that came from no release."""
        self.tokenizer: str | None = listing.vocabulary.tokenizer.get("name")
        """The tokenizer's folder. For one npz, the tokenizer's name, if that is known."""
        if listing.tokenizer_files:
            self.tokenizer = str(listing.tokenizer_files[0].parent)
        self.token_count = self._joined.tokens
        self.dtype = listing.vocabulary.dtype
        self.vocab_size = listing.vocabulary.size
        """The tokenizer's largest id plus one: the rows that an embedding needs."""
        self.eod_id = listing.vocabulary.eod_id
        self.bos_id = listing.vocabulary.bos_id

    @property
    def sources(self) -> dict[str, int]:
        """Each source's count of tokens. Empty if the shards do not keep sources apart."""
        return {label: joined.tokens for label, joined in self._by_source.items()}

    def __len__(self) -> int:
        return self._joined.documents

    @overload
    def __getitem__(self, index: int) -> NDArray[Any]: ...

    @overload
    def __getitem__(self, index: slice) -> list[NDArray[Any]]: ...

    def __getitem__(self, index: int | slice) -> NDArray[Any] | list[NDArray[Any]]:
        if isinstance(index, slice):
            return [self._joined.document(number) for number in range(len(self))[index]]
        return self._joined.document(self._number(index))

    def origin(self, index: int) -> Origin:
        """Return the `source`, `file` and `row` of a document."""
        return self._listing.origins.find(self.split, self._number(index), self._listing.labels)

    def _number(self, index: int) -> int:
        number = operator.index(index)
        if not -len(self) <= number < len(self):
            raise IndexError(f"document {number} of {len(self):,}")
        return number % len(self)

    def __repr__(self) -> str:
        counts = f"{len(self):,} documents, {self.token_count:,} tokens"
        return f"<tokens of {self._listing.location}, {self.split}: {counts}>"

    def __reduce__(self) -> tuple[Callable[..., "TokenReader"], tuple[object, ...]]:
        listing = self._listing
        store = str(listing.store) if listing.store else None
        return _reopen, (listing.location, store, self.split, listing.fingerprint)

    def windows(
        self,
        length: int,
        seed: int | None = 0,
        epoch: int = 0,
        rank: int = 0,
        world_size: int = 1,
        start: int = 0,
        *,
        weights: Mapping[str, float] | None = None,
        position_ids: bool = False,
        labels: bool = False,
        pack: bool = False,
    ) -> "Windows":
        """Return one rank's training sequences for one epoch: int64 arrays of `length` tokens.

        Args:
            length: Tokens in a window. Windows run across documents and shards.
            seed: With `epoch`, decides the order. None keeps corpus order.
            epoch: Each epoch has its own order.
            rank: Which of the `world_size` equal, disjoint shares to return.
            world_size: How many ranks there are.
            start: How many windows this rank has already taken in this epoch.
            weights: Each source's share of the windows. A source that is not named is left out.
            position_ids: Return dicts of `input_ids` and positions that restart at each document.
            labels: Return dicts of `input_ids` and the `labels` that transformers expects.
            pack: Fill windows by best fit, and cut only the documents that are longer than one.
                Return dicts of `input_ids`, `labels` and `position_ids`. There is no corpus order.
        """
        columns = position_ids or pack, labels or pack
        if pack and seed is None:  # Unshuffled, the windows with the longest documents come first.
            seed = 0
        options = WindowOptions(
            length, seed, epoch, rank, world_size, start, weights, *columns, pack
        )
        self._check_same_tokens(options)
        if seed is not None:
            self._warn_about_small_cache()
        windows = Windows(self, options)
        if not (len(windows) or options.start):
            warnings.warn(
                f"{self!r} gives no window of {length:,} tokens to each of {world_size} ranks.",
                stacklevel=2,
            )
        return windows

    @cached_property
    def _by_source(self) -> dict[str, JoinedShards]:
        labels = [self._listing.label(file.source) for file in self._joined.files]
        pairs = list(zip(labels, self._joined.files, strict=True))
        return {
            label: JoinedShards([file for source, file in pairs if source == label])
            for label in dict.fromkeys(labels)
            if label is not None
        }

    def _warn_about_small_cache(self) -> None:
        size = sum(f.stored[1].size for f in self._joined.files if f.stored and f.is_remote)
        if size and size > (limit := local_cache().limit):
            warnings.warn(
                f"{self!r} takes {size / 1e9:.3g} GB and the local cache holds {limit / 1e9:.3g} "
                "GB, so shuffled windows will fetch shards again and again. Raise "
                "TOKENMILL_CACHE_GB, or export shuffled shards and read them with seed=None.",
                stacklevel=3,
            )

    def _check_same_tokens(self, options: "WindowOptions") -> None:
        """Raise InputError if other ranks, or the run that is resumed, may have other tokens."""
        location = self._listing.location
        if options.world_size > 1:
            agree_with_other_ranks(location, f"{self.split} {options.epoch}", self.fingerprint)
        if self._latest:
            reference, process = self._latest
            if process == os.getpid():  # Ranks that were forked from it share its release.
                refuse_latest(reference, location, options.world_size)
            if options.start and not location.endswith("@1"):
                raise InputError(
                    f"windows: start resumes an earlier run, and {reference} may have moved "
                    f"since: it is {location} now. Open the release that training began with."
                )


def _reopen(location: str, store: str | None, split: str, fingerprint: str) -> TokenReader:
    """Unpickle a reader. Raise InputError if its tokens have changed since it was pickled."""
    if store:
        listing = list_release(nearest_store(store, location), location, check=False)
    else:
        listing = list_tokens(location, None)
    if listing.fingerprint != fingerprint:
        raise InputError(
            f"{location}: holds other tokens than when this reader was pickled. "
            "Restore those, or open the tokens again."
        )
    return TokenReader(listing, split)


@dataclass(frozen=True)
class WindowOptions:
    """The checked arguments of `TokenReader.windows`."""

    length: int
    seed: int | None
    epoch: int
    rank: int
    world_size: int
    start: int
    weights: Mapping[str, float] | None
    position_ids: bool
    labels: bool
    pack: bool = False

    def __post_init__(self) -> None:
        for name, minimum in _MINIMUMS.items():
            value = getattr(self, name)
            if name == "seed" and value is None:
                continue
            if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
                raise InputError(
                    f"windows: {name} is {value!r}. Give an integer from {minimum} up."
                )
            object.__setattr__(self, name, int(value))  # numpy's own integers would overflow.
        if self.rank >= self.world_size:
            raise InputError(
                f"windows: rank is {self.rank} and world_size is {self.world_size}. "
                "Ranks count from 0, and end below world_size."
            )
        if self.weights is not None:
            if not isinstance(self.weights, Mapping):
                raise InputError('windows: give each weight by its name, as in {"hindi": 0.7}.')
            object.__setattr__(self, "weights", dict(self.weights))


class WindowDocument(NamedTuple):
    """A document that a window holds, or holds a part of."""

    source: str
    file: str
    """The input file, relative to its source's folder."""
    row: int
    """The line or record in that file, counted from 1."""
    number: int
    """The document is `tokens[number]`, and `inspect --doc` shows it."""
    start: int
    """The first of its tokens that the window holds."""
    length: int
    """How many of its tokens the window holds."""


class _SourceWindows(NamedTuple):
    """One source's windows in one epoch: `length` from `first`, wrapping around at `size`."""

    joined: JoinedShards
    size: int
    first: int
    length: int
    order: Permutation | None
    packed: Callable[[int], list[Piece]] | None
    """Gives the pieces of a window, if windows are packed."""

    @classmethod
    def whole(cls, joined: JoinedShards, options: WindowOptions, *key: int) -> "_SourceWindows":
        """Return all windows of some shards. `key` decides which documents are packed together."""
        if not options.pack:
            return cls(joined, size := joined.tokens // options.length, 0, size, None, None)
        packing = joined.packing(options.length)
        return cls(joined, len(packing), 0, len(packing), None, packing.shuffled(*key))


class Windows(Sequence[Any]):
    """Training sequences of one length. A PyTorch DataLoader takes them as its dataset.

    An epoch is one order of all its windows, whatever the number of ranks. Rank r takes positions
    r, r + world_size, and so on, so in each step the ranks together take consecutive windows.
    """

    def __init__(self, tokens: TokenReader, options: WindowOptions) -> None:
        self._tokens, self._options, self._has_collator = tokens, options, False
        self._is_checked = False
        self._sources = (
            [_SourceWindows.whole(tokens._joined, options, options.seed or 0, options.epoch)]
            if options.weights is None
            else _weighted_epoch(tokens, options.weights, options)
        )
        self._starts = [0, *accumulate(source.length for source in self._sources)]
        total = self._starts[-1]
        per_rank = total // options.world_size
        if options.start > per_rank:
            raise InputError(
                f"windows: start is {options.start:,}, and a rank has {per_rank:,} windows in an "
                "epoch. Count start within the epoch: epoch, start = divmod(taken, len(windows))."
            )
        self._positions = range(options.rank, total, options.world_size)[options.start : per_rank]
        seed = options.seed
        self._order = None if seed is None else Permutation(total, "windows", seed, options.epoch)

    def __len__(self) -> int:
        return len(self._positions)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return [self[number] for number in range(len(self))[index]]
        options, (source, number) = self._options, self._locate(index)
        if source.packed:
            pad_id = self._tokens.eod_id or 0
            return source.joined.packed(source.packed(number), options.length, pad_id)
        span = number * options.length, options.length
        ids = source.joined.span(*span)
        if not (options.position_ids or options.labels):
            return ids
        window = {"input_ids": ids}
        if options.position_ids:
            window["position_ids"] = source.joined.positions(*span)
        if options.labels:
            window["labels"] = ids.copy()
            if options.position_ids:  # Do not predict a document from the one before it.
                window["labels"][window["position_ids"] == 0] = IGNORED
        return window

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        """Return the windows of a batch. PyTorch's DataLoader calls this."""
        if self._options.position_ids and not self._has_collator and not self._is_checked:
            check_plain_batches()
            self._is_checked = True
        return [self[index] for index in indices]

    def documents(self, index: int) -> list[WindowDocument]:
        """Return the documents in a window, in order, each with its `source`, `file` and `row`."""
        (source, number), length, tokens = self._locate(index), self._options.length, self._tokens
        joined, everything = source.joined, tokens._joined
        pieces = source.packed(number) if source.packed else joined.pieces(number * length, length)
        documents = []
        for shard, position, *part in pieces:
            if joined is not everything:
                shard = everything.files.index(joined.files[shard])
            document = everything.document_starts[shard] + position
            documents.append(WindowDocument(*tokens.origin(document), document, *part))
        return documents

    def __reduce__(self) -> tuple[object, ...]:
        return Windows, (self._tokens, self._options), {"_has_collator": self._has_collator}

    def collator(self, model: Any) -> PackedCollator:
        """Return the `data_collator` or `collate_fn` with which no document sees another.

        It runs the transformers model a few times, and raises InputError if that cannot be done.
        """
        if not self._options.position_ids:
            raise InputError(
                "windows: a collator needs to know where documents start. Set position_ids=True."
            )
        collator = collator_for(model, 0)  # Windows have one length, so nothing is padded.
        self._has_collator = True
        return collator

    def _locate(self, index: int) -> tuple[_SourceWindows, int]:
        """Return the source of a window, and the window's number in that source."""
        try:
            position = self._positions[index]
        except IndexError:
            raise IndexError(f"window {index} of {len(self):,}") from None
        number = self._order(position) if self._order else position
        source = self._sources[at := bisect_right(self._starts, number) - 1]
        number = (source.first + number - self._starts[at]) % source.size
        return source, source.order(number) if source.order else number


def _weighted_epoch(
    tokens: TokenReader, weights: Mapping[str, float], options: WindowOptions
) -> list[_SourceWindows]:
    """Plan the longest epoch that follows the weights and repeats no window.

    A source with unused windows continues in the next epoch from where it stopped.
    """
    sources = tokens._by_source
    exact_weights = _checked_weights(weights, sources, tokens)
    # A source goes on in the next epoch, so it must be packed alike in every epoch.
    seed = options.seed
    whole = {s: _SourceWindows.whole(sources[s], options, seed or 0) for s in exact_weights}
    scale = min(whole[label].size / weight for label, weight in exact_weights.items())
    parts = []
    for position, (label, joined) in enumerate(sources.items()):
        if label not in exact_weights:
            continue
        if not (size := whole[label].size):
            raise InputError(
                f'windows: source "{label}" has {joined.tokens:,} tokens, too few for a window of '
                f"{options.length:,}. Leave it out of weights, or shorten the windows."
            )
        count = max(1, round(scale * exact_weights[label]))
        order = None if seed is None else Permutation(size, "source", seed, position)
        parts.append(whole[label]._replace(first=options.epoch * count, length=count, order=order))
    return parts


def _checked_weights(
    weights: Mapping[str, object], sources: Mapping[str, JoinedShards], tokens: TokenReader
) -> dict[str, Fraction]:
    """Return the weights above 0 as exact fractions, so that every rank rounds them alike."""
    if not sources:
        raise InputError(
            f"windows: weights need sources, which {tokens!r} does not keep apart. "
            "Open a release, or a folder that was exported without a shuffle."
        )
    exact = {}
    for label, weight in weights.items():
        if label not in sources:
            raise InputError(
                f'windows: weights name "{label}", and {tokens!r} has no such source. '
                f"Name some of {', '.join(sources)}."
            )
        if not isinstance(weight, Real) or not 0 <= float(weight) < math.inf:
            raise InputError(f'windows: "{label}" has weight {weight!r}. Give a number from 0 up.')
        if weight:
            exact[label] = Fraction(float(weight))
    if not exact:
        raise InputError("windows: no weight is above 0. Give some source a share.")
    return exact


def refuse_latest(reference: str, release: str, world_size: int = 1) -> None:
    """Raise InputError if this is one of several processes that each look up `NAME@latest`."""
    if reference.endswith("@latest") and (world_size > 1 or _is_one_of_several()):
        raise InputError(
            f"{reference}: each rank or DataLoader worker looks it up by itself, and a run that "
            f"ends in between would give them different data. Open {release} in all of them."
        )


def agree_with_other_ranks(location: str, topic: str, fingerprint: str) -> None:
    """Raise InputError if another rank of the process group found other data at this place.

    The first rank leaves its fingerprint in the group's key-value store, so no rank has to wait.
    """
    if _group_size() > 1:
        store = sys.modules["torch.distributed"].distributed_c10d._get_default_store()
        first = store.compare_set(f"tokenmill {location} {topic}", "", fingerprint)
        if first.decode() != fingerprint:
            raise InputError(
                f"{location}: holds other tokens here than for another rank, so it was replaced "
                "while the job started. Start again, from a release or from a copy that stays."
            )


def _is_one_of_several() -> bool:
    counts = (os.environ.get(name, "") for name in _RANK_COUNTS)
    loader = sys.modules.get("torch.utils.data")
    return (
        any(count.isdecimal() and int(count) > 1 for count in counts)
        or _group_size() > 1
        or bool(loader and loader.get_worker_info())
    )


def _group_size() -> int:
    group = sys.modules.get("torch.distributed")
    return (
        group.get_world_size() if group and group.is_available() and group.is_initialized() else 1
    )
