"""Finds the boilerplate among the lines that pages of one site share. It sorts on disk.

Lines are compared by their words, so case, spacing and punctuation do not matter, and a line with
no word is passed over. There are two rounds of counting:

1. How many pages have each line.
2. How many of those pages are different. A page counts if it has enough rarer text beside the line.
   Copies of one article have none, however many there are, so they do not erase each other.
   Captures of one URL count as one page together.

A run of shared lines is then removed, unless it looks like a heading, a refrain or a quotation.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokenmill.corpus.duplicates import Partitions, Rows, partitioned
from tokenmill.corpus.words import BASE, WORD, Hashes, Ints, split_words

Flags = NDArray[np.bool_]
Lines = NDArray[Any]
LINE = np.dtype(
    [("key", "<u8"), ("position", "<u4"), ("number", "<u4"), ("size", "<u2"), ("marks", "u1")]
)
"""A line's hash with its site's, its page's position in the shard, its number in the page, the
weight of its words, and its count of `_MARKS`. Each page starts with a row of size 0, whose key is
that of the site alone, so that the site's pages are counted as a line is. Its number is a hash of
the URL."""
_MARKS = r"[^|\s]\s*[|•·»›]\s*[^|\s]|\S [>/] \S|©"
"""What separates the items of a menu that is on one line, and a footer's copyright sign."""

_SENTENCE = 10 * WORD
"""A line of this size is prose. A shorter one may be a heading, or an item of a menu."""
_HEADING = 3 * WORD
_MENU_ITEMS = 3
_NOTICE = 20 * WORD
"""A page is a copy if it has this much more shared prose than text of its own."""
_ARTICLE = 75 * WORD
_OWN_TEXT = 30 * WORD
"""A page with this much text of its own is a page of its own, however long its menus are."""
_MOST = 0.5
"""A line on this share of a site's pages is a part of its frame."""
_RARE = 0.01
"""A line on under this share of a site's pages is removed only at a page's start or end."""
_WHOLE_PAGE = 1000
"""What one page adds to the second count. One of several copies adds a part of this."""
_MOST_CAPTURES = 100
"""A URL that more pages have is not their own, as when a site gives all the same link."""
_SHARD_BITS = 24


def lines_of(texts: pa.LargeStringArray, positions: Ints, sites: Hashes, urls: Hashes) -> Lines:
    """Return the rows of some pages. The last two have a hash for each, or 0 if it has no URL."""
    split = pc.split_pattern(texts, "\n")
    flat, pages = split.flatten(), pc.list_parent_indices(split).to_numpy()
    words = split_words(flat)
    counts = np.diff(words.bounds)
    kept = np.flatnonzero(counts)
    starts, pages, offsets = words.bounds[kept], pages[kept], split.offsets.to_numpy()
    places = np.arange(len(words.hashes)) - starts.repeat(counts[kept])
    mixed = (words.hashes + places.view(np.uint64)) * BASE
    lines = np.zeros(len(kept), LINE)
    lines["key"] = np.add.reduceat(mixed ^ mixed >> np.uint64(32), starts) + sites[pages]
    lines["position"], lines["number"] = positions[pages], kept - offsets[pages]
    lines["size"] = np.add.reduceat(words.weights, starts, dtype=np.int64).clip(1, 0xFFFF)
    is_table = pc.starts_with(flat, "|").to_numpy(zero_copy_only=False)
    marks = pc.count_substring_regex(flat, _MARKS).to_numpy() * ~is_table
    lines["marks"] = marks[kept].clip(0, _MENU_ITEMS)
    heads = np.zeros(len(texts), LINE)
    heads["key"], heads["position"], heads["number"] = sites, positions, urls >> np.uint64(32)
    return np.insert(lines, np.searchsorted(pages, np.arange(len(texts))), heads)


def find_boilerplate(
    read: Callable[[int], Iterable[Lines]],
    sources: Sequence[int],
    rows: int,
    min_pages: int,
    scratch: Path,
    batch_size: int,
) -> Iterator[tuple[int, NDArray[np.uint32]]]:
    """Yield the index of each shard that has boilerplate, and the runs of lines to remove.

    A run is a page's position, the numbers of its first and last line, and its count of lines.

    Args:
        read: Yields a shard's rows, in batches of whole pages.
        sources: Each shard's source, which stands for the site of a page with no URL.
        rows: How many rows there are in all. About `batch_size` are in memory, and one shard's.
    """
    shards = range(len(sources))

    def once_a_page(shard: int) -> Iterator[Rows]:
        for lines in read(shard):
            keys = _keys(lines, sources[shard])[_occurrences(lines)[0]]
            keys = np.concatenate([keys, _url_keys(lines)[_url_keys(lines) > 0]])
            yield np.column_stack([keys, np.ones_like(keys)])

    counts = _Sums(map(once_a_page, shards), rows, 2, scratch / "pages", batch_size)

    def pages(shard: int) -> Iterator[_Pages]:
        table = counts.of(shard)
        for lines in read(shard):
            keys = _keys(lines, sources[shard])
            counts_of = (_look_up(table, own).clip(1) for own in (keys, _url_keys(lines)))
            yield _Pages(lines, keys, *counts_of, min_pages=min_pages)

    votes = ((batch.votes() for batch in pages(shard)) for shard in shards)
    least = min_pages * _WHOLE_PAGE - _WHOLE_PAGE // 2
    different = _Sums(votes, rows, least, scratch / "different", batch_size)
    for shard in different.shards:
        table = different.of(shard)
        runs = np.concatenate([batch.runs(table) for batch in pages(shard)])
        if len(runs):
            yield shard, runs.astype("<u4")


def _keys(lines: Lines, source: int) -> Hashes:
    is_head = lines["size"] == 0
    has_no_site = (lines["key"][is_head] == 0)[is_head.cumsum() - 1]
    keys: Hashes = lines["key"] + has_no_site * np.uint64(source + 1) * BASE
    return keys


def _url_keys(lines: Lines) -> Hashes:
    """Return a key for each page's URL, or 0 if it has none."""
    heads = lines[lines["size"] == 0]
    keys: Hashes = heads["key"] + heads["number"] * BASE
    return keys


def _occurrences(lines: Lines) -> tuple[Flags, Flags]:
    """Return whether each line is the first of its kind in its page, and whether it has others."""
    in_page = lines["key"] + lines["position"] * BASE
    order = np.argsort(in_page, kind="stable")
    is_same = in_page[order[1:]] == in_page[order[:-1]]
    is_first = np.ones(len(lines), np.bool_)
    is_first[order[1:][is_same]] = False
    repeats = ~is_first
    repeats[order[:-1][is_same]] = True
    return is_first, repeats


class _Sums:
    """Adds up the rows of a key and a value of all shards, and keeps the sums from `least` up."""

    def __init__(
        self, shards: Iterable[Iterable[Rows]], rows: int, least: int, folder: Path, batch_size: int
    ) -> None:
        def entries() -> Iterator[Rows]:
            for shard, batches in enumerate(shards):
                keys, values = np.concatenate([np.empty((0, 2), np.uint64), *batches]).T
                keys, inverse = np.unique(keys, return_inverse=True)
                sums = np.bincount(inverse, values).astype(np.uint64)
                yield np.column_stack([keys, sums << _SHARD_BITS | shard])

        self._folder, by_shard = folder, Partitions(folder, batch_size)
        for part in partitioned(entries(), rows, folder.with_suffix(".keys"), batch_size):
            keys, values = np.concatenate(list(part)).T
            inverse = np.unique(keys, return_inverse=True)[1]
            sums = np.bincount(inverse, values >> _SHARD_BITS).astype(np.uint64)[inverse]
            owners, kept = values & (1 << _SHARD_BITS) - 1, sums >= least
            by_shard.add(owners[kept], np.column_stack([keys, sums])[kept])
        self.shards = by_shard.finish()
        """The shards that have any such key."""
        for shard in self.shards:
            table = np.concatenate(list(by_shard.read(shard, 2)))
            np.save(folder / f"{shard}.npy", table[np.argsort(table[:, 0])].T.copy())

    def of(self, shard: int) -> Rows:
        """Return a shard's keys in order, above their sums."""
        path = self._folder / f"{shard}.npy"
        return np.load(path) if path.exists() else np.zeros((2, 1), np.uint64)


def _look_up(table: Rows, keys: Hashes) -> Ints:
    at = np.searchsorted(table[0, :-1], keys)
    return np.where(table[0, at] == keys, table[1, at], 0).astype(np.int64)


class _Pages:
    """The lines of some pages that `min_pages` pages have, each with what else its page has."""

    def __init__(
        self, lines: Lines, keys: Hashes, counts: Ints, captures: Ints, *, min_pages: int
    ) -> None:
        is_head, (is_first, repeats) = lines["size"] == 0, _occurrences(lines)
        self._is_end = np.append(is_head, True)
        at = self._at = np.flatnonzero((counts >= min_pages) & ~is_head)
        pages = is_head.cumsum() - 1
        self._lines, self._keys = lines[at], keys[at]
        self._is_first, self._repeats = is_first[at], repeats[at]
        self._most_votes = (
            _WHOLE_PAGE // np.where(captures > _MOST_CAPTURES, 1, captures)[pages[at]]
        )
        self._share = counts[at] / counts[is_head][pages[at]]

        # Beside a line, text on half as many pages or fewer is the page's own. Text on about as
        # many is part of the same block. Text on over twice as many is left out of account.
        ranks = pages << 40 | counts
        order = np.argsort(ranks)
        ranks, sizes = ranks[order], (lines["size"] * is_first)[order].astype(np.int64)
        start, middle, stop = (
            np.searchsorted(ranks, pages[at] << 40 | most, "right")
            for most in (0, counts[at] // 2, 2 * counts[at])
        )

        def between(values: Ints, first: Ints, last: Ints) -> Ints:
            sums = np.concatenate([[0], values.cumsum()])
            found: Ints = sums[last] - sums[first]
            return found

        self._own, self._block = between(sizes, start, middle), between(sizes, middle, stop)
        self._prose = between(sizes * (sizes >= _SENTENCE), middle, stop)
        self._unique = between(sizes * _WHOLE_PAGE // counts[order], start, middle)

    def votes(self) -> Rows:
        """Return each line's key, with what its page adds to the count of different pages."""
        needed = np.maximum(np.minimum(self._block / 4, _OWN_TEXT), self._prose - _NOTICE)
        votes = (self._own >= needed) * self._unique // self._own.clip(1)
        votes = np.minimum(votes, self._most_votes)
        return np.column_stack([self._keys, votes.astype(np.uint64)])[self._is_first]

    def runs(self, different: Rows) -> Ints:
        """Return the runs to remove, given the lines that enough different pages have."""
        sizes = self._lines["size"].astype(np.int64)
        # Lists of posts share the whole text of each, which stays on the post's own page.
        is_article = (self._prose - self._own > _ARTICLE) & (sizes >= _SENTENCE)
        is_article &= self._share < _MOST
        shared = np.flatnonzero((_look_up(different, self._keys) > 0) & ~is_article)
        at, lines = self._at[shared], self._lines[shared]
        firsts = np.flatnonzero(np.diff(at, prepend=-2) > 1)
        counts = np.diff(firsts, append=len(at))
        lasts = firsts + counts - 1
        size = np.add.reduceat(sizes[shared], firsts)
        marks = np.add.reduceat(lines["marks"], firsts, dtype=np.int64)
        share = np.maximum.reduceat(self._share[shared], firsts)
        is_refrain = np.logical_and.reduceat(self._repeats[shared], firsts)
        at_start, at_end = self._is_end[at[firsts] - 1], self._is_end[at[lasts] + 1]
        at_edge, after_title = at_start | at_end, self._is_end[(at[firsts] - 2).clip(0)]

        is_menu = (counts + marks >= _MENU_ITEMS) | (at_edge & (marks > 0))
        is_frame = (share >= _MOST) & (at_edge | (after_title & (size > _HEADING)))
        is_notice = ~is_refrain & ((size >= _SENTENCE) | is_frame)
        remove = (is_menu | is_notice) & (at_edge | after_title | (share >= _RARE))
        first, last = lines["number"][firsts], lines["number"][lasts]
        runs: Ints = np.column_stack([lines["position"][firsts], first, last, counts])[remove]
        return runs
