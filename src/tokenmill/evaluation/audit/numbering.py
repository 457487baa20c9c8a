"""The checks `holes` and `duplicates`: each id from 0 up has one token, and each token one id."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import TypeVar

from tokenmill.core.text import counted
from tokenmill.evaluation.audit.files import Files
from tokenmill.evaluation.audit.result import Finding
from tokenmill.tokenizer.importers import unused_token

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


def check_holes(files: Files, ids: Mapping[str, int]) -> Iterator[Finding]:
    """`ids` is the vocabulary as it loads, with the added tokens."""
    listed = {number for _, number in files.entries}
    taken = sorted(listed | set(ids.values()))
    gaps = [(low + 1, high - 1) for low, high in pairwise([-1, *taken]) if high - low > 1]
    if missing := sum(last - first + 1 for first, last in gaps):
        yield Finding.of(
            "holes",
            f"Its ids go up to {taken[-1]} and leave out {counted(missing, 'id')}. An embedding "
            f"table with a row for each token is too small. Give the model {taken[-1] + 1:,} rows, "
            "and fill the holes with placeholder tokens before you add any token.",
            (f"id {first}" if first == last else f"ids {first} to {last}" for first, last in gaps),
            error=True,
            count=missing,
            total=taken[-1] + 1,
        )
    if filled := sorted(filled_ids(ids)):
        yield Finding.of(
            "holes",
            f"Its files have no token of their own for {counted(len(filled), 'id')}. tokenmill "
            "puts placeholders there. Keep the holes, since closing them would shift later ids.",
            (f"id {number}" for number in filled),
            error=False,
            count=len(filled),
            total=taken[-1] + 1,
        )


def filled_ids(ids: Mapping[str, int]) -> set[int]:
    """Return the holes that tokenmill filled when it converted the tokenizer."""
    return {n for token, n in ids.items() if token[:1] == "[" and token == unused_token(n)}


def check_duplicates(files: Files, ids: Mapping[str, int]) -> Iterator[Finding]:
    """`ids` is the vocabulary as it loads, with the added tokens."""
    entries = list(dict.fromkeys(files.entries))
    added = [(token, ids.get(token, number)) for token, number in files.added]
    if shared := _repeated([(n, token) for token, n in dict.fromkeys([*entries, *added])]):
        yield Finding.of(
            "duplicates",
            f"Several tokens share {counted(len(shared), 'id')}, so a model cannot tell them apart "
            f"and decoding gives only one. Give each token its own id in {files.vocabulary}.",
            (f"id {n}: {', '.join(map(repr, tokens))}" for n, tokens in shared.items()),
            error=True,
            count=len(shared),
        )
    if repeated := _repeated(entries):
        yield Finding.of(
            "duplicates",
            f"{files.vocabulary} lists {counted(len(repeated), 'token')} under several ids, of "
            "which only one is ever produced. Rename the other entries to placeholders. Do not "
            "delete them, which could shift later ids.",
            (f"{token!r}: ids {', '.join(map(str, ns))}" for token, ns in repeated.items()),
            error=True,
            count=len(repeated),
        )
    merges = Counter(map(str, files.merges))
    if twice := [merge for merge, times in merges.items() if times > 1]:
        yield Finding.of(
            "duplicates",
            f"It lists {counted(len(twice), 'merge')} more than once. tokenizers takes the last "
            "rank, and other libraries may take the first. Keep only the last of each.",
            twice,
            error=False,
            count=len(twice),
        )


def _repeated(pairs: Sequence[tuple[K, V]]) -> dict[K, list[V]]:
    """Return the values of each key that has more than one."""
    times, found = Counter(key for key, _ in pairs), defaultdict(list)
    for key, value in pairs:
        if times[key] > 1:
            found[key].append(value)
    return found
