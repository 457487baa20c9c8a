"""Training sequences of one length, shuffled and shared out among ranks.

An epoch is one order of all its windows, whatever the number of ranks. Rank r takes places
r, r + world_size, and so on, so a step of all ranks together is a run of that order.
"""

import math
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import accumulate
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, NamedTuple

from tokenmill.core.errors import InputError
from tokenmill.tokens.joined import Joined
from tokenmill.tokens.permutation import Permutation

if TYPE_CHECKING:
    from tokenmill.tokens.reader import TokenReader

_NO_LOSS = -100
_LEAST = {"length": 1, "seed": 0, "epoch": 0, "rank": 0, "world_size": 1, "start": 0}


@dataclass(frozen=True)
class WindowOptions:
    length: int
    seed: int | None
    epoch: int
    rank: int
    world_size: int
    start: int
    weights: Mapping[str, float] | None
    position_ids: bool
    labels: bool

    def __post_init__(self) -> None:
        for name, least in _LEAST.items():
            value = getattr(self, name)
            if name == "seed" and value is None:
                continue
            if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
                raise InputError(f"windows: {name} is {value!r}. Give an integer from {least} up.")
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


class _Share(NamedTuple):
    """The windows that one source gives to one epoch: `taken` in a row, of a ring of `size`."""

    joined: Joined
    size: int
    first: int
    taken: int
    order: Permutation | None


class Windows(Sequence[Any]):
    """What `TokenReader.windows` gives. A PyTorch DataLoader takes it as its dataset."""

    def __init__(self, tokens: "TokenReader", options: WindowOptions) -> None:
        self._tokens, self._options = tokens, options
        self._shares = None if options.weights is None else _mix(tokens, options.weights, options)
        self._starts = [0, *accumulate(share.taken for share in self._shares or ())]
        total = self._starts[-1] if self._shares else tokens.token_count // options.length
        each = total // options.world_size
        if options.start > each:
            raise InputError(
                f"windows: start is {options.start:,}, and a rank has {each:,} windows in an "
                "epoch. Count start within the epoch: epoch, start = divmod(taken, len(windows))."
            )
        self._places = range(options.rank, total, options.world_size)[options.start : each]
        seed = options.seed
        self._order = None if seed is None else Permutation(total, "windows", seed, options.epoch)

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: int | slice) -> Any:
        try:
            place = self._places[index]
        except IndexError:
            raise IndexError(f"window {index} of {len(self):,}") from None
        if isinstance(place, range):
            return [self._window(one) for one in place]
        return self._window(place)

    def __reduce__(self) -> tuple[type["Windows"], tuple[object, ...]]:
        return Windows, (self._tokens, self._options)

    def _window(self, place: int) -> Any:
        options, joined = self._options, self._tokens._joined
        number = self._order(place) if self._order else place
        if self._shares:
            source = bisect_right(self._starts, number) - 1
            joined, size, first, _, order = self._shares[source]
            number = (first + number - self._starts[source]) % size
            number = order(number) if order else number
        ids = joined.span(number * options.length, options.length)
        if not (options.position_ids or options.labels):
            return ids
        window = {"input_ids": ids}
        if options.position_ids:
            window["position_ids"] = joined.positions(number * options.length, options.length)
        if options.labels:
            window["labels"] = ids.copy()
            if options.position_ids:  # A document's first token cannot be told from the last one.
                window["labels"][window["position_ids"] == 0] = _NO_LOSS
        return window


def _mix(
    tokens: "TokenReader", weights: Mapping[str, float], options: WindowOptions
) -> list[_Share]:
    """The longest epoch that keeps to the weights and repeats no window.

    A source with windows to spare goes on in the next epoch from where it stopped.
    """
    sources = tokens._by_source()
    wanted = _checked(weights, sources, tokens)
    sizes = {label: sources[label].tokens // options.length for label in wanted}
    scale = min(sizes[label] / weight for label, weight in wanted.items())
    shares = []
    for position, (label, joined) in enumerate(sources.items()):
        if label not in wanted:
            continue
        size, seed = sizes[label], options.seed
        if not size:
            raise InputError(
                f'windows: source "{label}" has {joined.tokens:,} tokens, too few for a window of '
                f"{options.length:,}. Leave it out of weights, or shorten the windows."
            )
        count = max(1, round(scale * wanted[label]))
        order = None if seed is None else Permutation(size, "source", seed, position)
        shares.append(_Share(joined, size, options.epoch * count, count, order))
    return shares


def _checked(
    weights: Mapping[str, object], sources: Mapping[str, Joined], tokens: "TokenReader"
) -> dict[str, Fraction]:
    """The weights above 0, exactly, so that every rank rounds them alike."""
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
            raise InputError(f'windows: "{label}" weighs {weight!r}. Give a number from 0 up.')
        if weight:
            exact[label] = Fraction(float(weight))
    if not exact:
        raise InputError("windows: no weight is above 0. Give some source a share.")
    return exact
