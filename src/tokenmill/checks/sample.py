"""The text that the checks run on: built-in probes, the user's shards, and samples of those.

Every sample depends on the text alone, so that a check gives the same result on every machine.
"""

import json
import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, pairwise
from typing import TYPE_CHECKING, Protocol

from tokenmill.corpus.shards import Shard
from tokenmill.execution.steps import BuildContext, Outcome, Step
from tokenmill.store import Artifact, Store, StoredFile
from tokenmill.store.records import Record

if TYPE_CHECKING:
    from tokenmill.corpus.shards import Documents
    from tokenmill.engines.encoded import Texts

PROBES = (
    "Two  spaces,\ta tab, and a line break.\n",
    "The old mill stands by the river, and its wheel turns all night.",
    "She didn't think they'd finish, but it's done and we're glad.",
    "In 2019 the village had 1,284 people and 37 farms; by 2024 it had 12500.",
    '"Where is the flour?" asked the baker (who was already late).',
    "A well-known rule: weigh the grain twice, and write the number down!",
    "Send the YouTube link and the PDF to mill@example.org before 10:30.",
    "for sack in sacks: total += sack.weight_kg * 0.95",
    "Le vieux moulin tourne près de la rivière, même en été.",
    "Die Mühle am Fluss mahlt Getreide für das größte Dorf.",
    "El niño llevó el maíz al molino por la mañana.",
    "Değirmen ırmağın kıyısında bütün gece çalışır.",
    "Chiếc cối xay cũ nằm bên dòng sông và quay suốt đêm.",
    "Ọlọ àtijọ́ náà wà lẹ́bàá odò.",
    "Старая мельница стоит у реки, и её колесо крутится всю ночь.",
    "Ο παλιός μύλος στέκεται δίπλα στο ποτάμι.",
    "تَدُورُ الطَّاحُونَةُ القديمة بجانب النهر طوال الليل.",
    "הטחנה הישנה עומדת ליד הנהר.",
    "नदी के किनारे पुरानी चक्की है, और उसका पहिया रात भर घूमता है।",
    "किसानों ने कहा कि इस साल गेहूँ की फ़सल अच्छी हुई है।",
    "नदीच्या काठावर जुनी गिरणी रात्रभर चालते.",
    "নদীর ধারে পুরোনো কলটি সারা রাত ঘোরে।",
    "ஆற்றின் கரையில் பழைய ஆலை இரவு முழுவதும் இயங்குகிறது.",
    "నది ఒడ్డున పాత మిల్లు రాత్రంతా తిరుగుతుంది.",
    "โรงสีเก่าตั้งอยู่ริมแม่น้ำและทำงานตลอดทั้งคืน",
    "አሮጌው ወፍጮ በወንዙ ዳር ይገኛል።",
    "老磨坊在河边，水车转了一整夜。",
    "古い水車は川のそばで一晩中まわっています。",
    "오래된 물레방아가 강가에서 밤새 돌아간다.",
    "Fresh bread today 🙂 for €3 or ₹250.",
)
"""Model-written lines of ordinary text. `engines.patterns.HARD_TEXTS` has the unusual ones."""

NO_TEXT = "The input has no text. Give other files, or none for the built-in probes."
SHARDS_TO_SAMPLE = 8
"""A check takes the shards with the lowest hashes, which rarely change as a corpus grows."""

_LONGEST_LINE = 10_000
"""A line of more characters than this is sampled in parts."""
_LONGEST_DOCUMENT = 5000
"""A sampled document is cut to this many characters, so that it cannot fill the sample."""
_SET_CHARACTERS, _SET_DOCUMENTS, _SHORTEST_START = 30_000, 500, 1000
_SET_LINES_BYTES = 250_000
_SAMPLE = "sample.json"
_EXCERPT_BYTES = 128
_LONGEST_WORD = 2048
"""A longer word is cut. WordPiece's limit is lower, so a word that exceeds it is noticed."""
_WORD_REACH = 512
"""A sampled word is cut this many bytes from the sampled byte, which is above that limit too."""
_SPACE = re.compile(b"[ \n]")
_WORD = re.compile(rf"[^ \n]{{1,{_LONGEST_WORD}}}")


class TextSet(Protocol):
    """What the checks need of an evaluation set."""

    @property
    def name(self) -> str: ...
    @property
    def language(self) -> str | None: ...
    @property
    def shards(self) -> tuple[Shard, ...]: ...
    @property
    def holdout(self) -> float | None: ...
    def documents(self, context: BuildContext) -> Iterator["Documents"]: ...


@dataclass(frozen=True)
class SetSampleStep(Step[StoredFile]):
    """Stores the starts of some of a set's documents, on which every tokenizer is then measured."""

    kind = "set-sample"
    group = "costs"
    is_small = True
    code_version = 1

    text: TextSet

    @property
    def label(self) -> str:
        return f"sample of {self.text.name}"

    @property
    def size(self) -> int:
        return sum(shard.bytes for shard in self.text.shards)

    @property
    def needs(self) -> Sequence[str]:
        return [version for shard in self.text.shards for version in shard.versions]

    def settings(self) -> Record:
        return {"holdout": self.text.holdout}

    def inputs(self) -> object:
        return [shard.content for shard in self.text.shards]

    def _sample(self, batches: Iterable["Documents"]) -> list[str]:
        return document_starts(batches)

    def build(self, context: BuildContext) -> Outcome:
        sample = self._sample(self.text.documents(context))
        (context.folder / _SAMPLE).write_text(json.dumps(sample))
        return Outcome({})

    def open(self, store: Store, artifact: Artifact) -> StoredFile:
        return artifact.files[_SAMPLE]


@dataclass(frozen=True)
class SetLinesStep(SetSampleStep):
    """Stores lines from all over a set, on which text loss is measured and the audit is run."""

    kind = "set-lines"
    group = "loss"

    text_bytes: int
    """The size of the set. It follows from the key's inputs."""

    def _sample(self, batches: Iterable["Documents"]) -> list[str]:
        share = _SET_LINES_BYTES / max(1, self.text_bytes)
        return list(sampled_lines((documents.texts for documents in batches), share))


def all_documents(context: BuildContext, shard: Shard) -> Iterator["Documents"]:
    """Yield all of a shard's documents in batches, and report the step's progress."""
    from tokenmill.corpus.parquet import read_documents

    for documents in read_documents(context.store, shard):
        yield documents
        context.advance(shard.bytes * len(documents) // shard.documents)


def sampled_documents(store: Store, shard: Shard, size: int) -> Iterator[str]:
    """Yield about `size` bytes of a shard: the documents with the lowest hashes in each batch."""
    from tokenmill.corpus.parquet import read_documents

    room = 0.0
    for documents in read_documents(store, shard):
        if shard.bytes <= size:
            yield from documents.texts.to_pylist()
            continue
        room += size * len(documents) / shard.documents
        for index in documents.digests[:, 1].argsort():
            if room <= 0:
                break
            text = documents.texts[index].as_py()[:_LONGEST_DOCUMENT]
            room -= len(text.encode())
            yield text


def document_starts(batches: Iterable["Documents"]) -> list[str]:
    """Return the starts of the documents with the lowest hashes, whatever their order or shard."""
    lowest: list[tuple[int, str]] = []
    for documents in batches:
        hashes = documents.digests[:, 1]
        for index in hashes.argsort()[:_SET_DOCUMENTS].tolist():
            text = documents.texts[index].as_py()[: _SET_CHARACTERS + 1]
            lowest.append((int(hashes[index]), text))
        lowest = sorted(lowest)[:_SET_DOCUMENTS]
    longest = max(_SHORTEST_START, _SET_CHARACTERS // max(1, len(lowest)))
    sample, room = [], _SET_CHARACTERS
    for _, text in lowest:
        if room > 0:
            space = text.rfind(" ", longest // 2, longest + 1)
            sample.append(text[: space if len(text) > longest and space > 0 else longest])
            room -= len(sample[-1])
    return sample


def sampled_lines(batches: Iterable["Texts"], share: float) -> Iterator[str]:
    """Yield about this share of the lines of the texts, spread evenly."""
    import numpy as np

    from tokenmill.engines.encoded import bytes_of, utf8_of

    credit = 1.0
    for texts in batches:
        (data, offsets), view = utf8_of(texts), bytes_of(texts)
        for start, end in pairwise(np.union1d(offsets, np.flatnonzero(data == 10) + 1).tolist()):
            if credit < 1 and end - start <= _LONGEST_LINE:  # Most lines need no decoding.
                credit += share
                continue
            line = str(view[start:end], "utf-8")
            for at in range(0, len(line), _LONGEST_LINE):
                if credit >= 1:
                    yield line[at : at + _LONGEST_LINE]
                    credit -= 1
                credit += share


def excerpts(texts: "Texts", share: float) -> list[str]:
    """Return about this share of the texts, as runs of whole words that are spread evenly."""
    import numpy as np

    from tokenmill.engines.encoded import byte_offsets, bytes_of

    data, offsets = bytes_of(texts), byte_offsets(texts) - byte_offsets(texts)[0]

    def next_word(position: int) -> int:
        """Return the first white space, end of a text or multiple of _LONGEST_WORD from here."""
        position = min(position, len(data))
        end = min(position + -position % _LONGEST_WORD, offsets[offsets.searchsorted(position)])
        end = space.start() if (space := _SPACE.search(data, position, end)) else int(end)
        while end < len(data) and data[end] & 0xC0 == 0x80:
            end += 1
        return end

    stride, jitter = max(_EXCERPT_BYTES, round(_EXCERPT_BYTES / share)), random.Random(len(data))
    sample = []
    for block in range(0, len(data), stride):
        position = block + jitter.randint(0, stride - _EXCERPT_BYTES)
        start, end = next_word(position), next_word(position + _EXCERPT_BYTES)
        inner = offsets[np.searchsorted(offsets, start) : np.searchsorted(offsets, end)].tolist()
        sample += [str(data[a:b], "utf-8") for a, b in pairwise([start, *inner, end]) if a < b]
    return sample


def all_words(batches: Iterable["Texts"]) -> dict[str, float]:
    """Return each word of the texts, with its count."""
    counts: Counter[str] = Counter()
    for texts in batches:
        for text in texts.to_pylist():
            counts.update(match[0] for match in _WORD.finditer(text))
    return dict(counts)


def sampled_words(batches: Iterable["Texts"], stride: int) -> dict[str, float]:
    """Return the word at one random byte of every `stride`, with an estimate of its count.

    A long word is hit more often than a short one, so each hit counts for less.
    """
    from tokenmill.engines.encoded import byte_offsets, bytes_of

    counts: dict[str, float] = defaultdict(float)
    jitter, done = random.Random(stride), 0
    positions = (block + int(jitter.random() * stride) for block in count(0, stride))
    position = next(positions)
    for texts in batches:
        data, offsets = bytes_of(texts), byte_offsets(texts) - byte_offsets(texts)[0]
        while (at := position - done) < len(data):
            number = offsets.searchsorted(at, "right")
            start = max(offsets[number - 1], at - _WORD_REACH)
            end = min(offsets[number], at + _WORD_REACH)
            before, after = (
                bytes(part).replace(b"\n", b" ") for part in (data[start:at], data[at:end])
            )
            if rest := after.partition(b" ")[0]:
                word = before.rpartition(b" ")[2] + rest
                counts[word.decode(errors="ignore")] += stride / len(word)
            position = next(positions)
        done += len(data)
    return counts
