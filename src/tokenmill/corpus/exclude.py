"""The steps of `corpus.exclude`, which takes sites and documents out, with all their copies.

They run after every step that rewrites text, and before `dedup`. A document is compared as it was
read and after each rewrite, since any of those texts may be the one that is listed or shared.
"""

import io
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from tokenmill.core.errors import InputError
from tokenmill.core.text import counted, some
from tokenmill.core.urls import address_of, url_field, url_in
from tokenmill.corpus.dedup import MinHashStep, open_masks, read_signatures, write_masks
from tokenmill.corpus.masks import CleanedShard, Dropped
from tokenmill.corpus.shards import Shard, unpack_fields
from tokenmill.corpus.sources import IngestedSource
from tokenmill.execution.run import Run
from tokenmill.execution.steps import BuildContext, Outcome, Step
from tokenmill.recipe.sources import CleaningSettings, CorpusSettings
from tokenmill.store import Artifact, Store, StoredFile
from tokenmill.store.records import Record

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from tokenmill.corpus.duplicates import SignatureIndex, Signatures

EXCLUDE = "exclude"
SIGNATURES_AT_ONCE = 100_000
"""How many excluded texts are looked for in one pass over the corpus's signatures."""
_PLACES = "places.npy"
_URL = r"^\s*https?://\S+\s*$"


def exclude(
    run: Run,
    settings: CleaningSettings,
    sources: Sequence[IngestedSource],
    shards: Sequence[Shard],
    earlier: Sequence[tuple[int, Shard]],
    listed: Sequence[IngestedSource],
) -> list[CleanedShard]:
    """Return the shards without the excluded documents and their copies.

    Args:
        sources: The sources as they were read.
        shards: Each of their shards as it is now.
        earlier: What each step was given, with the shard's position.
        listed: The sources of `exclude.documents`.
    """
    assert settings.exclude
    read = [(s, f"{source.label} {n}") for source in sources for n, s in enumerate(source.shards)]
    lists = tuple(shard for source in listed for shard in source.shards)
    pages = run.build([PagesStep(s, settings.exclude.sites, lists, title) for s, title in read])
    _check_urls(run, settings.exclude.sites, sources, pages)

    def signed(pairs: Sequence[tuple[Shard, str]]) -> list[SignedShard]:
        files = run.build([MinHashStep(*pair) for pair in pairs])
        return [SignedShard(pair[0], file) for pair, file in zip(pairs, files, strict=True)]

    rewritten = {
        (n, shard.file): (shard, read[n][1])
        for n, shard in (*earlier, *enumerate(shards))
        if shard.documents and shard.file != read[n][0].file
    }
    texts = [[own] for own in signed(read)]
    for (n, _), own in zip(rewritten, signed(list(rewritten.values())), strict=True):
        texts[n].append(own)
    as_copies = settings.near_dedup.threshold if settings.near_dedup else 1
    step = ExcludeStep(
        tuple(shards),
        tuple(map(tuple, texts)),
        tuple(found.places for found in pages),
        tuple(
            signed([(shard, f"{s.label} {n}") for s in listed for n, shard in enumerate(s.shards)])
        ),
        min(settings.exclude.threshold, as_copies),
        as_copies,
    )
    [(cleaned, found)] = run.build([step])
    missing = sum(shard.documents for shard in lists) - pages[0].listed_urls - found
    if missing > 0 and isinstance(settings, CorpusSettings):
        run.warn(
            f"exclude.documents: no source has {counted(missing, 'listed text')}, or a near-copy. "
            "Give each document's whole text. To drop what has a passage, use decontaminate."
        )
    return cleaned


def _check_urls(
    run: Run, sites: Sequence[str], sources: Sequence[IngestedSource], pages: Sequence["Pages"]
) -> None:
    """Raise InputError if no page has a URL to go by, and warn of what matched nothing."""
    if not (sites or pages[0].listed_urls):
        return
    labels = (source.label for source in sources for _ in source.shards)
    without: Counter[str] = Counter()
    for label, found in zip(labels, pages, strict=True):
        without[label] += found.without_url
    if without.total() == sum(source.documents for source in sources):
        raise InputError(
            "exclude: names sites or URLs, and no document has a url. Keep the field that holds "
            "it, as in `keep_fields: [url]` or `[page.url]`."
        )
    # With `sites`, every source's URLs were read whether it keeps them or not.
    for source in () if sites else sources:
        if without[source.label] == source.documents > 0 and not url_field(
            source.source.keep_fields
        ):
            raise InputError(
                f"exclude.documents: lists URLs, and {source.label} does not keep its own, so a "
                "listed page could stay in it. Give it `keep_fields: [url]`."
            )
    if counts := [f"{counted(n, 'document')} of {label}" for label, n in without.items() if n]:
        run.warn(f"exclude: {some(counts)} have no url, so they can only be found as copies.")
    matched = {site for found in pages for site in found.sites}
    if unused := [site for site in sites if site not in matched]:
        run.warn(f"exclude.sites: no page is from {some(unused)}. Check the spelling.")


def _places_in(store: Store, shard: Shard) -> "NDArray[np.int64]":
    """Return a number for each row of a shard's file, which a rewrite of its text leaves alone."""
    from tokenmill.corpus.parquet import read_places

    files, rows = read_places(store, shard)
    places: NDArray[np.int64] = files.astype("i8") << 40 | rows
    return places


class Pages(NamedTuple):
    """The documents of one shard whose URL is excluded."""

    places: StoredFile
    sites: list[str]
    """The entries of `exclude.sites` that matched."""
    without_url: int
    listed_urls: int
    """How many of `exclude.documents` are a URL and no text. It is the same for each shard."""


@dataclass(frozen=True)
class PagesStep(Step[Pages]):
    """Finds a shard's documents that are from an excluded site, or whose URL is listed."""

    kind = "exclude-pages"
    group = EXCLUDE
    code_version = 1

    shard: Shard
    sites: tuple[str, ...]
    listed: tuple[Shard, ...]
    title: str

    def settings(self) -> Record:
        return {"sites": sorted(self.sites)}

    def inputs(self) -> object:
        return [self.shard.file.sha256, [shard.content for shard in self.listed]]

    def build(self, context: BuildContext) -> Outcome:
        import numpy as np

        sites, urls = set(self.sites), _listed_urls(context.store, self.listed)
        positions, matched, with_url = [], set(), 0
        for position, address in enumerate(self._addresses(context.store) if sites or urls else ()):
            if address:
                with_url += 1
                matched.update(found := sites.intersection(_enclosing(address)))
                if found or address in urls:
                    positions.append(position)
        np.save(context.folder / _PLACES, _places_in(context.store, self.shard)[positions])
        context.advance(self.size)
        counts = {"without_url": self.shard.documents - with_url, "listed_urls": urls.total()}
        return Outcome({}, {"sites": sorted(matched), **counts})

    def open(self, store: Store, artifact: Artifact) -> Pages:
        return Pages(artifact.files[_PLACES], **artifact.notes)

    def _addresses(self, store: Store) -> Iterator[str | None]:
        from tokenmill.corpus.parquet import read_fields

        for packed in read_fields(store, self.shard):
            yield from map(address_of, map(url_in, unpack_fields(packed, len(packed))))


def _enclosing(address: str) -> Iterator[str]:
    """Yield a page's address, that of each folder above it, its site and that site's domains."""
    yield address
    yield from (address[: cut.start()] for cut in re.finditer("[/?]", address))
    site = re.split("[/?]", address, maxsplit=1)[0]
    yield from (site[dot.end() :] for dot in re.finditer(r"\.", site))


@lru_cache(maxsize=1)
def _listed_urls(store: Store, listed: tuple[Shard, ...]) -> Counter[str | None]:
    import pyarrow.compute as pc

    from tokenmill.corpus.parquet import read_documents

    batches = (batch.texts for shard in listed for batch in read_documents(store, shard))
    urls = (texts.filter(pc.match_substring_regex(texts, _URL)).to_pylist() for texts in batches)
    return Counter(address_of(url) for batch in urls for url in batch)


class SignedShard(NamedTuple):
    """A shard with the MinHash signatures of its documents."""

    shard: Shard
    signatures: StoredFile

    @property
    def versions(self) -> list[str]:
        return [*self.shard.versions, self.signatures.version]


@dataclass(frozen=True)
class ExcludeStep(Step[tuple[list[CleanedShard], int]]):
    """Masks the excluded documents and their copies, and counts the listed texts that it found."""

    kind = EXCLUDE
    code_version = 1

    shards: tuple[Shard, ...]
    texts: tuple[tuple[SignedShard, ...], ...]
    """Each shard as it was read, and after each step that rewrote it."""
    pages: tuple[StoredFile, ...]
    """For each shard, the places of the documents whose URL is excluded."""
    listed: tuple[SignedShard, ...]
    threshold: float
    copy_threshold: float
    """How like a copy a further document must be: as like as `dedup` or `near_dedup` asks."""

    def settings(self) -> Record:
        return {"threshold": self.threshold, "copy_threshold": float(self.copy_threshold)}

    def inputs(self) -> object:
        return {
            "shards": [shard.content for shard in self.shards],
            "texts": [[text.shard.file.sha256 for text in own] for own in self.texts],
            "signatures": [
                [t.signatures.sha256 for t in own] for own in (*self.texts, self.listed)
            ],
            "pages": [file.sha256 for file in self.pages],
        }

    def build(self, context: BuildContext) -> Outcome:
        with context.store.backend.scratch() as scratch, (scratch / "queue").open("a+b") as queue:
            search = _Search(context.store, self, queue)
            found = search.run()
        drops = ((index, search.drops(index)) for index in sorted(search.found))
        return replace(write_masks(context, self.shards, drops), notes={"found": found})

    def open(self, store: Store, artifact: Artifact) -> tuple[list[CleanedShard], int]:
        return open_masks(self.shards, artifact), artifact.notes["found"]


_NAMED = 0
"""What stands for the number of equal hashes, for a document that is itself excluded."""


class _Search:
    """Looks for the texts in a queue on disk. Each document that is found joins the queue."""

    def __init__(self, store: Store, step: ExcludeStep, queue: BinaryIO) -> None:
        import numpy as np

        from tokenmill.corpus.duplicates import PERMUTATIONS

        self._store, self._step, self._queue = store, step, queue
        self._entry = np.dtype([("signature", "u2", PERMUTATIONS), ("threshold", "f8")])
        self.found: dict[int, dict[int, int]] = defaultdict(dict)
        """For each shard, the places of its documents that go, each with its equal hashes."""

    def run(self) -> int:
        """Find every document that goes, and return how many listed texts were found."""
        import numpy as np

        from tokenmill.corpus.duplicates import SignatureIndex

        for text in self._step.listed:
            for _, signatures in read_signatures(self._store, text.signatures):
                self._enqueue(signatures, self._step.threshold)
        listed = sum(text.shard.documents for text in self._step.listed)
        for index, file in enumerate(self._step.pages):
            places = np.load(io.BytesIO(self._store.read(file)), allow_pickle=False)
            self._add(index, dict.fromkeys(places.tolist(), _NAMED))
        done = found = 0
        while True:
            self._queue.seek(done * self._entry.itemsize)
            data = self._queue.read(SIGNATURES_AT_ONCE * self._entry.itemsize)
            if not len(entries := np.frombuffer(data, self._entry)):
                return found
            known = SignatureIndex(entries["signature"], entries["threshold"])
            is_listed = np.arange(len(entries)) < listed - done
            for index in range(len(self._step.shards)):
                self._add(index, self._matches(index, known, is_listed))
            found += int((known.was_matched & is_listed).sum())
            done += len(entries)

    def drops(self, index: int) -> list[Dropped]:
        """Return the documents that go, of those that a shard still has."""
        from tokenmill.corpus.duplicates import PERMUTATIONS
        from tokenmill.corpus.parquet import kept_positions

        shard, found = self._step.shards[index], self.found[index]
        positions = kept_positions(self._store, shard)
        places = _places_in(self._store, shard)[positions]
        return [
            Dropped(position, "excluded", "is named by exclude")
            if found[place] == _NAMED
            else Dropped(
                position,
                "excluded_copy",
                f"about {found[place] / PERMUTATIONS:.0%} like an excluded document",
            )
            for position, place in zip(positions.tolist(), places.tolist(), strict=True)
            if place in found
        ]

    def _matches(
        self, index: int, known: "SignatureIndex", is_listed: "NDArray[np.bool_]"
    ) -> dict[int, int]:
        from tokenmill.corpus.duplicates import PERMUTATIONS

        matches: dict[int, int] = {}
        for shard, file in self._step.texts[index]:
            hits: dict[int, int] = {}
            for positions, signatures in read_signatures(self._store, file):
                rows, others, equal = known.find(signatures)
                equal[is_listed[others] & (equal == PERMUTATIONS)] = _NAMED
                hits.update(zip(positions[rows].tolist(), equal.tolist(), strict=True))
            places = _places_in(self._store, shard)[list(hits)].tolist() if hits else []
            for place, count in zip(places, hits.values(), strict=True):
                if matches.get(place) != _NAMED:
                    matches[place] = count
        return matches

    def _add(self, index: int, matches: dict[int, int]) -> None:
        """Note some documents of a shard, and queue the texts of those that are new."""
        import numpy as np

        if not matches:
            return
        step, found = self._step, self.found[index]
        named = [p for p, equal in matches.items() if equal == _NAMED and found.get(p) != _NAMED]
        copies = [p for p, equal in matches.items() if equal != _NAMED and p not in found]
        found.update((place, matches[place]) for place in (*named, *copies))
        for shard, file in step.texts[index] if named or copies else ():
            places = _places_in(self._store, shard)
            is_named, is_copy = np.isin(places, named), np.isin(places, copies)
            for positions, signatures in read_signatures(self._store, file):
                for chosen, threshold in (is_named, step.threshold), (is_copy, step.copy_threshold):
                    own = signatures[chosen[positions]]
                    distinct = np.unique(own.view(f"V{2 * own.shape[1]}"), return_index=True)[1]
                    self._enqueue(own[distinct], threshold)

    def _enqueue(self, signatures: "Signatures", threshold: float) -> None:
        import numpy as np

        entries = np.empty(len(signatures), self._entry)
        entries["signature"], entries["threshold"] = signatures, threshold
        self._queue.write(entries.tobytes())
