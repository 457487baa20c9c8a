"""Examples as text, the same for every input layout, and the shards that hold them."""

import hashlib
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from tokenmill.store import Store, StoredFile

Task = Literal["questions", "dialogues"]


class Question(NamedTuple):
    idx: int | None
    id: str | None
    group: int
    """A hash of its passage, which decides its split."""
    question: str
    context: str
    history: Sequence[str]
    answer: str | None
    """None if it is unanswerable."""
    answer_start: int
    """Where the answer starts in the context, or -1 if it is not there."""


class Dialogue(NamedTuple):
    idx: int | None
    id: str | None
    group: int
    """A hash of the dialogue that it is cut from, which decides its split."""
    turns: Sequence[str]
    knowledge: str
    target: str


Example = Question | Dialogue


@dataclass(frozen=True)
class ExampleShard:
    """A zstd-compressed JSON list, with each example as a list of its fields."""

    file: StoredFile
    content: str
    """A hash of its examples in order. Encoding is keyed on it, not on the file's bytes."""
    bytes: int
    source: int


def group_of(text: str) -> int:
    """Returns a text's hash, ignoring differences in white space and Unicode normalisation."""
    plain = " ".join(unicodedata.normalize("NFC", text).split())
    return int.from_bytes(hashlib.sha256(plain.encode()).digest()[:8], "little")


def is_held_out(example: Example, holdout: float) -> bool:
    """Returns whether the example is in the validation split."""
    return example.group < holdout * 2**64


def read_examples(store: Store, shard: ExampleShard, task: Task) -> list[Example]:
    """Returns the examples of a shard, in order."""
    import orjson
    import pyarrow as pa

    data = pa.decompress(store.read(shard.file), shard.bytes, "zstd", asbytes=True)
    make = Question._make if task == "questions" else Dialogue._make
    return [make(row) for row in orjson.loads(data)]
