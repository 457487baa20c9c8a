"""Runs the same texts through two or more encoders, and shows where they differ.

`compare` serves `tokenmill parity`, and `FormatCheck` the format check. Both, and the audit, find
their short examples with a `Pair`.
"""

import heapq
import os
import re
import time
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeAlias, TypeVar, get_args

import orjson

from tokenmill.checks import libraries
from tokenmill.checks.findings import (
    Difference,
    DifferenceCounts,
    DifferenceKind,
    ImplementationResult,
    Parity,
    Side,
)
from tokenmill.checks.libraries import Encode, UnavailableError
from tokenmill.core.errors import InputError
from tokenmill.core.text import counted
from tokenmill.engines.definition import Definition, Json, encode_only
from tokenmill.engines.encoded import Texts, as_texts, bytes_of, in_batches
from tokenmill.engines.reference import Reference
from tokenmill.execution.subprocesses import map_in_threads
from tokenmill.tokenizer.load.origin import SourceFormat

if TYPE_CHECKING:
    from tokenmill.checks.implementations import Implementation, Output

T = TypeVar("T")
Place: TypeAlias = tuple[str | None, int]
"""A document's file and row."""
Batch: TypeAlias = tuple[Texts, Sequence[Place]]

IDS_SHOWN = 12
_SHORT = 40
"""An example of more characters than this is shortened inside its words too."""
_MAX_TRIES = 400
_KINDS: tuple[DifferenceKind, ...] = get_args(DifferenceKind)
_BATCH_BYTES = 1 << 19
"""This much text is compared at a time. Its ids are Python lists, which take far more memory."""


@dataclass(frozen=True)
class Pair(Generic[T]):
    """Two encoders whose outputs should be the same."""

    first: Callable[[str], T]
    second: Callable[[str], T]
    disagree: Callable[[str, T, T], bool] = lambda _, first, second: first != second
    """Given a text and both of its outputs, this says whether they count as a difference."""

    def differs(self, text: str) -> bool:
        return self.disagree(text, self.first(text), self.second(text))

    def example(
        self, text: str, keep: Callable[[str], bool] = lambda _: True
    ) -> tuple[str, tuple[T, T]]:
        """Return a short part of the text that still differs and passes `keep`, and its outputs."""

        def differs(part: str) -> bool:
            return self.differs(part) and keep(part)

        short = shortened(re.findall(r"\s*\S+|\s+", text), differs)
        short = shortened(list(short), differs) if len(short) > _SHORT else short
        return short, (self.first(short), self.second(short))


def shortened(units: list[str], differs: Callable[[str], bool]) -> str:
    """Return the text of the units, cut at its end and then its start while it still differs."""
    step = len(units) // 2
    for _ in range(_MAX_TRIES):
        if not step:
            break
        shorter = next((u for u in (units[:-step], units[step:]) if differs("".join(u))), None)
        units = shorter or units
        step = min(step, len(units) // 2) if shorter else step // 2
    return "".join(units)


def compare(
    implementations: Sequence["Implementation"], batches: Iterable[Batch], show: int, threads: int
) -> Parity:
    """Return how each implementation differs from the first, with `show` examples at most."""
    results = [ImplementationResult(name=one.name) for one in implementations]
    found = Parity(implementations=results)
    worst: list[tuple[int, int, int, str, Place]] = []  # Kind, document, implementation, ...
    work = partial(_compare_batch, implementations)
    compared = map_in_threads(work, _in_slices(batches), threads, ahead=threads)
    with _on_one_thread(), closing(compared):
        for (texts, places), seconds, documents in compared:
            found.bytes += len(bytes_of(texts))
            for result, own in zip(results, seconds, strict=True):
                result.seconds += own
            for number, (place, differing) in enumerate(zip(places, documents, strict=True)):
                found.documents += 1
                _count(found, [any(column) for column in zip(*differing, strict=True)])
                for index, kinds in enumerate(differing, 1):
                    _count(results[index], kinds)
                    if any(kinds):
                        text = texts[number].as_py()
                        case = kinds.index(True), found.documents, index, text, place
                        worst = heapq.nsmallest(show, [*worst, case])
        found.differences = [
            _difference(text, place, kind, (implementations[0], implementations[index]))
            for kind, _, index, text, place in worst
        ]
    for result in results:
        result.speedup = round(results[0].seconds / max(result.seconds, 1e-9), 3)
    found.speedup = results[1].speedup
    return found


def _in_slices(batches: Iterable[Batch]) -> Iterator[Batch]:
    for texts, places in batches:
        start = 0
        for some in in_batches(texts, _BATCH_BYTES):
            yield some, places[start : start + len(some)]
            start += len(some)


def _compare_batch(
    implementations: Sequence["Implementation"], batch: Batch
) -> tuple[Batch, list[float], list[list[list[bool]]]]:
    """Return the batch, the time that each implementation took to encode it, and the differences.

    Those are, for each text and each implementation but the first, a flag for each kind.
    """
    texts, seconds = batch[0], []
    outputs: list[list[Output]] = []
    for one in implementations:
        started = time.thread_time()
        encoded = one.encode(texts)
        seconds.append(time.thread_time() - started)
        known = outputs[0] if outputs and one.decodes_as(implementations[0]) else None
        outputs.append(one.outputs(texts, encoded, known))
    documents = [
        [[a != b for a, b in zip(first, other, strict=True)] for other in others]
        for first, *others in zip(*outputs, strict=True)
    ]
    return batch, seconds, documents


def _count(counts: DifferenceCounts, kinds: Sequence[bool]) -> None:
    counts.id_differences += kinds[0]
    counts.id_differences_with_special_tokens += kinds[1]
    counts.decoding_differences += kinds[2]


def _difference(
    text: str, place: Place, kind: int, both: tuple["Implementation", "Implementation"]
) -> Difference:
    """Return a short example from a document. `kind` is the field of `Output` that differs."""
    pair = Pair(both[0].output, both[1].output, lambda _, one, other: one[kind] != other[kind])
    short, outputs = pair.example(text)
    first, second = (output[kind] for output in outputs)
    unequal = (n for n, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    sides = []
    for one, (ids, with_special_tokens, decoded) in zip(both, outputs, strict=True):
        ids = with_special_tokens if _KINDS[kind] == "ids_with_special_tokens" else ids
        tokens = [one.tokenizer.vocabulary.readable(id_) for id_ in ids]
        sides.append(Side(name=one.name, ids=ids, tokens=tokens, decoded=decoded))
    return Difference(
        kind=_KINDS[kind],
        file=place[0],
        row=place[1],
        text=short,
        position=next(unequal, min(len(first), len(second))),
        sides=(sides[0], sides[1]),
    )


@contextmanager
def _on_one_thread() -> Iterator[None]:
    """Keep tokenizers on the calling thread, so that times compare. It reads this at every call."""
    before = os.environ.get("TOKENIZERS_PARALLELISM", "true")
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    try:
        yield
    finally:
        os.environ["TOKENIZERS_PARALLELISM"] = before


def compare_vocabulary(data: bytes, source: SourceFormat, path: Path) -> list[str]:
    """Return warnings on the entries of the vocabulary that get other ids, each taken as a text."""
    try:
        check = FormatCheck(data, source, path)
    except UnavailableError as error:
        return [f"its ids are not checked, since {error}"]
    return check.describe(check.entries, "entries of its vocabulary")


class _Cause(NamedTuple):
    """A known reason why a library gives other ids, and a test of whether it applies to a text."""

    reason: str
    explains: Callable[[str], bool] = lambda _: True


class FormatCheck:
    """A tokenizer.json and the file that it was converted from, each on its own library."""

    def __init__(self, data: bytes, source: SourceFormat, path: Path) -> None:
        """Raises UnavailableError if the library cannot run the file at `path`."""
        self._source, self._path = source, path
        definition = encode_only(data)
        self._reference = Reference(definition)
        self._special = {number: definition.added[number] for number in definition.forbidden}
        self._causes: list[_Cause] = []
        self._beyond_library: set[int] = set()
        """The ids of added tokens, around which the library has no ids of its own to compare."""
        self.entries: list[str] = []
        """The vocabulary, as texts. An entry that is a part of a character is left out."""
        theirs = {
            libraries.SENTENCEPIECE: self._sentencepiece,
            libraries.TIKTOKEN: self._tiktoken,
            libraries.BERT: self._bert,
        }[source.library](orjson.loads(data), definition)
        self._pair = Pair(self._ours, theirs, self._disagree)

    def describe(self, texts: Sequence[str], what: str) -> list[str]:
        """Return a warning if any of the texts get other ids. `what` says what they are.

        For a bare SentencePiece model, whose ids are SentencePiece's alone, it raises InputError.
        """
        encoded = self._reference.encode(as_texts(texts))
        outputs = ((t, encoded[n].tolist(), self._pair.second(t)) for n, t in enumerate(texts))
        left = [text for text, ours, theirs in outputs if self._disagree(text, ours, theirs)]
        if not left:
            return []
        library = self._source.library
        sentences = [f"{library} gives other ids for {len(left):,} of the {len(texts):,} {what}."]
        if library == libraries.SENTENCEPIECE and not self._source.class_name:
            raise InputError(
                f"tokenizer {self._source.file}: {sentences[0]} "
                f"{self._example(left[0], _Cause(''))} No tokenizer.json can "
                "follow this model. Give the tokenizer.json that was published with it."
            )
        other = _Cause(
            f"tokenizers, whose ids tokenmill gives, does not follow {library} exactly. "
            "`tokenmill parity --show 5` lists such texts."
        )
        for cause in (*self._causes, other):
            explained = [cause.explains(text) for text in left]
            if any(explained):
                example = self._example(left[explained.index(True)], cause)
                sentences.append(f"In {counted(sum(explained), 'case')}, {cause.reason} {example}")
            left = [text for text, done in zip(left, explained, strict=True) if not done]
        return [" ".join(sentences)]

    def _ours(self, text: str) -> list[int]:
        ids: list[int] = self._reference.encode(as_texts([text]))[0].tolist()
        return ids

    def _disagree(self, text: str, ours: list[int], theirs: list[int]) -> bool:
        if theirs == ours or not self._beyond_library.isdisjoint([*ours, *theirs]):
            return False
        # That a special token in the text stays text is tokenmill's rule, and no fault.
        return not any(self._special[n] in text for n in self._special.keys() & theirs)

    def _example(self, text: str, cause: _Cause) -> str:
        short, (ours, theirs) = self._pair.example(text, cause.explains)
        shown = _quoted(short[:_SHORT])
        return f"For {shown} it gives {theirs[:IDS_SHOWN]}, not {ours[:IDS_SHOWN]}."

    def _cured_by_nfc(self, text: str) -> bool:
        composed = unicodedata.normalize("NFC", text)
        return composed != text and not self._pair.differs(composed)

    def _sentencepiece(self, spec: Json, definition: Definition) -> Encode:
        vocabulary = spec["model"]["vocab"]
        if isinstance(vocabulary, list):
            vocabulary = {piece: number for number, (piece, _) in enumerate(vocabulary)}
        added = {token: number for number, token in definition.added.items()}
        model = libraries.SentencePieceModel(self._path.read_bytes(), vocabulary | added)
        self.entries = [piece.replace("▁", " ").removeprefix(" ") for piece in model.pieces]
        if self._source.class_name:
            reason = (
                f"the class {self._source.class_name}, which its config names, has rules of its "
                "own, and tokenmill follows them as AutoTokenizer does."
            )
            self._causes.append(_Cause(reason))
        self._beyond_library = {token["id"] for token in definition.matched}
        return model.encode

    def _tiktoken(self, spec: Json, definition: Definition) -> Encode:
        from tokenmill.tokenizer.load.ranks import as_text, read_ranks

        ranks = read_ranks(self._path, self._path.name)
        self.entries = as_text(ranks)
        encoding = libraries.tiktoken_encoding(ranks, str(self._source.pattern))

        def encode(text: str) -> list[int]:
            return encoding.encode_ordinary(self._reference.normalize(text))

        reason = (
            "the pattern does not match all of the text. tiktoken drops the rest, and tokenmill "
            "keeps it. Check the pattern."
        )
        normalize = self._reference.normalize
        self._causes.append(_Cause(reason, lambda t: encoding.decode(encode(t)) != normalize(t)))
        return libraries.with_added_tokens(encode, definition.matched)

    def _bert(self, spec: Json, definition: Definition) -> Encode:
        from tokenmill.tokenizer.load.token_files import read_tokens

        tokens = read_tokens(self._path)
        self.entries = [re.sub("^##(?=.)", "a", token) for token in tokens]
        if (split := libraries.bert_splitter(spec)) is None:
            raise UnavailableError.of(libraries.BERT, "its class does not split text as BERT does")
        reason = (
            "the text is not in NFC, to which only the Python code converts it. "
            "`corpus.normalize: nfc` (--normalize nfc) cures that."
        )
        self._causes.append(_Cause(reason, self._cured_by_nfc))
        ids = {token: number for number, token in definition.added.items()}
        ids |= {token: number for number, token in enumerate(tokens)}
        special = [*definition.as_text, *(token["content"] for token in definition.matched)]
        encode = libraries.bert_encoder(spec["model"], ids, special, split)
        return libraries.with_added_tokens(encode, definition.matched)


def _quoted(text: str) -> str:
    """Return the text in quotes. Unless it is in NFC, its combining marks are escaped to show."""
    if unicodedata.is_normalized("NFC", text):
        return repr(text)
    return "".join(ascii(c)[1:-1] if unicodedata.combining(c) else c for c in repr(text))
