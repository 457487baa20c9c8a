"""One way to turn a tokenizer's text into ids and back, and the two that every tokenizer has."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from tokenmill.engines.checked import Engine, MismatchError
from tokenmill.engines.definition import encode_only, parts
from tokenmill.engines.encoded import Encoded, Texts
from tokenmill.engines.reference import Reference
from tokenmill.evaluation.vocabulary import Vocabulary
from tokenmill.store import Store, StoredFile

Native: TypeAlias = Encoded | Sequence[Sequence[int] | NDArray[np.uint32]]
"""Each document's ids, in whatever form is quickest for the implementation."""

NO_ID = 2**32 - 1
"""Stands for a token that the vocabulary does not have."""


class Subject:
    """The tokenizer that is being checked."""

    def __init__(self, store: Store, file: StoredFile) -> None:
        self.store, self.file = store, file
        data = store.read(file)
        self.spec = json.loads(data)
        self.definition = encode_only(data)
        self.vocabulary = Vocabulary(data)
        self.library = Tokenizer.from_buffer(data)
        self.ids = {piece: number for number, piece in self.vocabulary.pieces.items()}
        self.before: list[int] = []
        self.after: list[int] = []
        for before, after in self._frames():
            self.before = [self.ids.get(token, NO_ID) for token in before] + self.before
            self.after += [self.ids.get(token, NO_ID) for token in after]

    def _frames(self) -> Iterator[tuple[list[str], list[str]]]:
        """The special tokens that it adds, by name: the ids noted beside them may be stale."""
        for processor in parts(self.spec["post_processor"]):
            if "cls" in processor:
                yield [processor["cls"][0]], [processor["sep"][0]]
            elif processor["type"] == "TemplateProcessing":
                sides: list[list[str]] = [[]]
                for item in processor["single"]:
                    if special := item.get("SpecialToken"):
                        sides[-1] += processor["special_tokens"][special["id"]]["tokens"]
                    else:
                        sides.append([])
                yield sides[0], sides[-1] if sides[1:] else []


class Implementation(ABC):
    name: str

    def __init__(self, subject: Subject) -> None:
        self.subject = subject

    @abstractmethod
    def encode(self, texts: Texts) -> Native:
        """With no special token added, and those in the text treated as text. This is timed."""

    def framed(self, texts: Texts, bare: list[list[int]]) -> list[list[int]]:
        """With the special tokens that the tokenizer adds."""
        return [self.subject.before + ids + self.subject.after for ids in bare]

    def decode(self, ids: list[int]) -> str:
        return str(self.subject.library.decode(ids, skip_special_tokens=False))


class HuggingFace(Implementation):
    def __init__(self, subject: Subject, name: str = "tokenizers") -> None:
        super().__init__(subject)
        self.name = name
        self._reference = _Framing(subject)

    def encode(self, texts: Texts) -> Native:
        return self._reference.encode(texts)

    def framed(self, texts: Texts, bare: list[list[int]]) -> list[list[int]]:
        return self._reference.framed(texts)


class _Framing(Reference):
    def __init__(self, subject: Subject) -> None:
        super().__init__(subject.definition)
        if (processor := subject.library.post_processor) is not None:
            self._tokenizer.post_processor = processor

    def framed(self, texts: Texts) -> list[list[int]]:
        encodings = self._tokenizer.encode_batch_fast(texts.to_pylist(), add_special_tokens=True)
        return [encoding.ids for encoding in encodings]


class Ours(Implementation):
    """The engine that `encode` uses. Its time includes the checks that it makes as it goes."""

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject)
        self._engine = _Unsparing(subject.store, subject.file)
        self.name = f"tokenmill ({self._engine.name})"

    def encode(self, texts: Texts) -> Native:
        return self._engine.encode(texts)


class _Unsparing(Engine):
    """Where a run would drop a fast engine that went wrong, a parity check shows what it gave."""

    def encode(self, texts: Texts) -> Encoded:
        try:
            return super().encode(texts)
        except MismatchError:
            if self.fast is None:
                raise
            return self.fast.encode(texts)


def as_lists(native: Native, which: range) -> list[list[int]]:
    documents = (native[index] for index in which)
    return [ids.tolist() if isinstance(ids, np.ndarray) else list(ids) for ids in documents]
