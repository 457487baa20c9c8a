"""Packs whole conversations into sequences of a given length."""

from bisect import bisect_left, insort
from collections.abc import Sequence

import numpy as np

_WELL_FILLED = 0.97


def pack_sequences(lengths: Sequence[int], capacity: int) -> list[list[int]]:
    """Returns the indices of each sequence's conversations. Both levels are in input order."""
    sequences: list[list[int]] = []
    spaces: list[tuple[int, int]] = []
    # Best fit decreasing: the longest comes first, and goes into the fullest sequence with room.
    for index in sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True):
        at = bisect_left(spaces, (lengths[index], 0))
        if at == len(spaces):
            space, number = capacity, len(sequences)
            sequences.append([])
        else:
            space, number = spaces.pop(at)
        sequences[number].append(index)
        insort(spaces, (space - lengths[index], number))
    return sorted(map(sorted, _level(sequences, lengths, capacity)))


def _level(sequences: list[list[int]], lengths: Sequence[int], capacity: int) -> list[list[int]]:
    """Fills the emptiest sequences, by trading with those that have tokens to spare."""
    sizes, home = np.array(lengths, np.int64), np.empty(len(lengths), np.int64)
    for number, members in enumerate(sequences):
        home[members] = number
    totals = np.bincount(home, sizes).astype(np.int64)
    target = min(int(capacity * _WELL_FILLED), int(totals.sum()) // max(1, len(totals)))
    # Best fit leaves one or two sequences short. If many are, the lengths allow no better.
    for _ in range(500 if sequences else 0):
        poorest = int(totals.argmin())
        if totals[poorest] >= target:
            break
        limits = np.minimum(totals[home] - target, capacity - totals[poorest])
        own = np.flatnonzero(home == poorest)
        best, trade = 0, None
        for given in [None, *own[np.unique(sizes[own], return_index=True)[1]][:32].tolist()]:
            gains = sizes - (0 if given is None else sizes[given])
            gains[gains > limits] = 0
            if gains[taken := int(gains.argmax())] > best:
                best, trade = int(gains[taken]), (given, taken)
        if trade is None:
            break
        given, taken = trade
        totals[[poorest, home[taken]]] += best, -best
        if given is not None:
            home[given] = home[taken]
        home[taken] = poorest
    levelled: list[list[int]] = [[] for _ in sequences]
    for index, number in enumerate(home.tolist()):
        levelled[number].append(index)
    return levelled
