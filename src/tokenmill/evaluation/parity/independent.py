"""What the implementations that share no code with Hugging Face tokenizers have in common."""

import re
from abc import abstractmethod

from tokenmill.engines.encoded import Texts
from tokenmill.evaluation.parity.implementation import Implementation, Native, Subject


class UnavailableError(Exception):
    """Its text says why an implementation cannot run the tokenizer."""

    @classmethod
    def of(cls, name: str, reason: str) -> "UnavailableError":
        return cls(f"{name} was not run: {reason}.")


class Independent(Implementation):
    """None of them knows of added tokens, so those are cut out of the text first."""

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject)
        tokens = sorted(subject.definition.matched, key=lambda token: -len(token["content"]))
        self._added_ids = [token["id"] for token in tokens]
        spelt = (
            r"\s*" * token["lstrip"]
            + r"(?<!\w)" * token["single_word"]
            + f"({re.escape(token['content'])})"
            + r"(?!\w)" * token["single_word"]
            + r"\s*" * token["rstrip"]
            for token in tokens
        )
        self._added = re.compile("|".join(spelt)) if tokens else None

    @abstractmethod
    def encode_plain(self, text: str) -> list[int]: ...

    def encode(self, texts: Texts) -> Native:
        return [self._encode_one(text) for text in texts.to_pylist()]

    def _encode_one(self, text: str) -> list[int]:
        ids: list[int] = []
        done = 0
        for match in self._added.finditer(text) if self._added else ():
            ids += self.encode_plain(text[done : match.start()]) if match.start() > done else []
            ids.append(self._added_ids[(match.lastindex or 1) - 1])
            done = match.end()
        return ids + self.encode_plain(text[done:]) if done < len(text) else ids
