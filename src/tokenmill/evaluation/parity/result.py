"""What a parity check found. `parity --json` prints it."""

from typing import Literal

from pydantic import BaseModel

from tokenmill.core.errors import TokenmillError
from tokenmill.core.results import JobResult
from tokenmill.core.text import counted

Kind = Literal["ids", "ids_with_special_tokens", "decoding"]


class Differing(BaseModel):
    """Counts of documents."""

    id_differences: int = 0
    id_differences_with_special_tokens: int = 0
    decoding_differences: int = 0


class Timed(Differing):
    """One implementation, against the first."""

    name: str
    seconds: float = 0
    """Processor time to encode, on one thread."""
    speedup: float = 1


class Side(BaseModel):
    name: str
    ids: list[int]
    tokens: list[str]
    decoded: str


class Difference(BaseModel):
    kind: Kind
    file: str | None
    """None for the built-in strings."""
    row: int
    """The document's line or record in that file, from 1."""
    text: str
    """A short part of the document that still differs. The sides are of this text."""
    position: int
    """Where the sides first part, from 0: a token, or for `decoding` a character."""
    sides: tuple[Side, Side]


class Findings(Differing):
    """Its counts are of documents on which any implementation differs from the first."""

    documents: int = 0
    bytes: int = 0
    speedup: float = 1
    """The second implementation's: our engine, or the other tokenizer."""
    implementations: list[Timed] = []
    not_run: list[str] = []
    """Why there is no independent implementation."""
    differences: list[Difference] = []


class ParityResult(Findings, JobResult):
    tokenizer: str
    against: str | None

    @property
    def ids_differ(self) -> bool:
        return bool(self.id_differences or self.id_differences_with_special_tokens)

    @property
    def verdict(self) -> str:
        documents = counted(self.documents, "document")
        if not self.ids_differ:
            return f"No id differs in {documents}."
        return (
            f"Ids differ in {self.id_differences:,} of {documents}, and in "
            f"{self.id_differences_with_special_tokens:,} with special tokens."
        )


class ParityError(TokenmillError):
    def __init__(self, result: ParityResult) -> None:
        super().__init__(f"{result.tokenizer}: {result.verdict}")
        self.result = result
