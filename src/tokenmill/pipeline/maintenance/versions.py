"""Lists the releases with their settings and scores, and pins them."""

from collections.abc import Iterator

from pydantic import BaseModel

from tokenmill.core.errors import InputError
from tokenmill.core.results import Lines, Result
from tokenmill.core.table import Column, Table, count, decimals, percent
from tokenmill.pipeline.outputs.folder import Outputs, find_outputs
from tokenmill.store import Store
from tokenmill.store.records import Record
from tokenmill.store.releases import Release, all_releases, find_release, is_pinned, pin_name

_COLUMNS = (
    Column("Release"),
    Column("Date (UTC)"),
    Column("Documents", count),
    Column("Tokens", count),
    Column("Vocabulary", count),
    Column("Set"),
    Column("Fertility", decimals(3)),
    Column("Continued", percent),
)


class SetScore(BaseModel):
    """A tokenizer's main scores on one evaluation set."""

    set: str
    fertility: float
    continued_words: float
    word_metrics_apply: bool


class Version(BaseModel):
    """One release, as `versions` lists it."""

    release: str
    created: str
    pinned: bool
    tokenizer: str
    """The version of the tokenizer."""
    tokenizer_changed: bool
    """Whether the tokenizer gives a text other ids than that of the release listed before."""
    kind: str
    vocab_size: int
    batch_size: int | None
    """The batch size of the training. None for a tokenizer that was loaded."""
    documents: int
    tokens: int | None
    scores: list[SetScore]
    outputs: Outputs | None = None
    """The release's paths in its output folder, if a folder on this machine still holds it."""

    def rows(self) -> Iterator[list[object]]:
        """Yield a row for each set. Only the first row has the release's own figures."""
        marks = {"pinned": self.pinned, "new ids": self.tokenizer_changed}
        marked = ", ".join(mark for mark, applies in marks.items() if applies)
        name = f"{self.release} ({marked})" if marked else self.release
        date = self.created[:16].replace("T", " ")
        own: list[object] = [name, date, self.documents, self.tokens, self.vocab_size]
        scores: list[list[object]] = [
            [s.set, s.fertility, s.continued_words]
            if s.word_metrics_apply
            else [s.set, "n/a", "n/a"]
            for s in self.scores
        ]
        for score in scores or [["", "", ""]]:
            yield [*own, *score]
            own = [""] * len(own)


class Versions(Result):
    """The result of `versions`."""

    releases: list[Version]
    warnings: list[str]

    def tables(self) -> Iterator[Table]:
        if self.releases:
            yield Table(_COLUMNS, [row for release in self.releases for row in release.rows()])


def versions(store: Store, name: str | None) -> Versions:
    """List the releases of one name, or all of them."""
    releases, damaged = all_releases(store)
    chosen = [release for release in releases if name in (None, release.name)]
    if name and not chosen:
        names = ", ".join(sorted({release.name for release in releases})) or "none"
        raise InputError(f"{name}: has no release in {store} (the names there: {names}).")
    before: dict[str, str] = {}
    listed = []
    for release in chosen:
        changed = before.get(release.name, release.meaning) != release.meaning
        listed.append(_version(store, release, changed))
        before[release.name] = release.meaning
    return Versions(releases=listed, warnings=list(map(str, damaged)))


def _version(store: Store, release: Release, tokenizer_changed: bool) -> Version:
    settings: Record = release.recipe["tokenizer"]
    return Version(
        release=str(release),
        created=release.created,
        pinned=is_pinned(store, release),
        tokenizer=release.parts["tokenizer"],
        tokenizer_changed=tokenizer_changed,
        batch_size=None if settings["load"] else settings["batch_size"],
        documents=sum(release.documents),
        outputs=find_outputs(store, release),
        **release.facts,
    )


class Pin(Result):
    """The result of `pin`."""

    release: str
    pinned: bool

    def lines(self) -> Lines:
        yield "Pinned" if self.pinned else "Unpinned", self.release


def set_pin(store: Store, reference: str, *, pinned: bool) -> Pin:
    """Protect a release from `gc`, or remove that protection."""
    release = find_release(store, reference)
    if pinned:
        store.backend.create(pin_name(release), b"")
    else:
        store.backend.remove(pin_name(release))
    return Pin(release=str(release), pinned=pinned)
