"""How two releases differ: settings, data, vocabulary and scores."""

import json

from pydantic import BaseModel

from tokenmill.core.results import Lines, Result
from tokenmill.pipeline.maintenance.changes import (
    Change,
    FileChanges,
    changed_settings,
    released_files,
)
from tokenmill.pipeline.maintenance.versions import SetScore
from tokenmill.store import Store
from tokenmill.store.releases import Release, find_release, whole_part
from tokenmill.tokenizer.stored import DEFINITION


class SourceDiff(BaseModel):
    name: str
    documents: tuple[int, int]
    files: FileChanges


class VocabularyDiff(BaseModel):
    sizes: tuple[int, int]
    shared: int
    """Pieces that both have."""
    same_id: int
    """Pieces that both have under the same id."""
    overlap: float
    """`shared` as a share of all the pieces in either."""


class ScoreDiff(BaseModel):
    set: str
    before: SetScore | None
    after: SetScore | None


class Diff(Result):
    """Each pair is the first release's value, then the second's."""

    releases: tuple[str, str]
    tokenizer_changed: bool
    settings: list[Change]
    data: list[SourceDiff]
    vocabulary: VocabularyDiff
    scores: list[ScoreDiff]

    def lines(self) -> Lines:
        meaning = "differ in meaning" if self.tokenizer_changed else "mean the same"
        yield "Ids", f"those of {' and '.join(self.releases)} {meaning}"
        yield from _under("Settings", [str(change) for change in self.settings])
        data = [
            "; ".join(
                [f"{one.name}: {_move(*one.documents, ',')} documents", *one.files.sentences()]
            )
            for one in self.data
        ]
        yield from _under("Data", data)
        words = self.vocabulary
        shared = (
            f"{words.shared:,} shared ({words.overlap:.1%}), {words.same_id:,} with the same id"
        )
        yield "Vocabulary", f"{_move(*words.sizes, ',')} pieces, {shared}"
        yield from _under("Scores", [_score_line(one) for one in self.scores])


def _under(heading: str, texts: list[str]) -> Lines:
    return (("" if n else heading, text) for n, text in enumerate(texts or ["no difference"]))


def _move(before: float | None, after: float | None, form: str) -> str:
    shown = ["none" if one is None else format(one, form) for one in (before, after)]
    return " to ".join(dict.fromkeys(shown))


def _score_line(diff: ScoreDiff) -> str:
    a, b = (one if one and one.word_metrics_apply else None for one in (diff.before, diff.after))
    fertility = _move(a.fertility if a else None, b.fertility if b else None, ".3f")
    continued = _move(a.continued_words if a else None, b.continued_words if b else None, ".1%")
    return f"{diff.set}: fertility {fertility}, continued words {continued}"


def diff(store: Store, first: str, second: str) -> Diff:
    a, b = find_release(store, first), find_release(store, second)
    settings = [
        {k: v for k, v in one.recipe.items() if k not in ("name", "folder")} for one in (a, b)
    ]
    old, new = ({s["set"]: SetScore(**s) for s in one.facts["scores"]} for one in (a, b))
    return Diff(
        releases=(str(a), str(b)),
        tokenizer_changed=a.meaning != b.meaning,
        settings=changed_settings(*settings),
        data=_data(store, a, b),
        vocabulary=_vocabulary(_pieces(store, a), _pieces(store, b)),
        scores=[ScoreDiff(set=s, before=old.get(s), after=new.get(s)) for s in {**old, **new}],
    )


def _data(store: Store, a: Release, b: Release) -> list[SourceDiff]:
    counts = [dict(zip(one.labels, one.documents, strict=True)) for one in (a, b)]
    files = [dict(zip(one.labels, released_files(store, one), strict=True)) for one in (a, b)]
    found = [
        SourceDiff(
            name=label,
            documents=(counts[0].get(label, 0), counts[1].get(label, 0)),
            files=FileChanges.between(files[0].get(label, {}), files[1].get(label, {})),
        )
        for label in {**counts[0], **counts[1]}
    ]
    return [one for one in found if len(set(one.documents)) > 1 or one.files.sentences()]


def _pieces(store: Store, release: Release) -> dict[str, int]:
    definition = whole_part(store, release, release.parts["tokenizer"]).files[DEFINITION]
    spec = json.loads(store.read(definition))
    vocab = spec["model"]["vocab"]
    pieces = vocab if isinstance(vocab, dict) else {one[0]: n for n, one in enumerate(vocab)}
    return {**pieces, **{token["content"]: token["id"] for token in spec["added_tokens"]}}


def _vocabulary(a: dict[str, int], b: dict[str, int]) -> VocabularyDiff:
    shared = len(a.keys() & b.keys())
    return VocabularyDiff(
        sizes=(len(a), len(b)),
        shared=shared,
        same_id=len(a.items() & b.items()),
        overlap=shared / (len(a) + len(b) - shared),
    )
