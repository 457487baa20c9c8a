"""What the audit and the parity check found, as `--json` prints it and as people read it."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Literal

from pydantic import BaseModel

from tokenmill.core.errors import TokenmillError
from tokenmill.core.results import JobResult, Lines
from tokenmill.core.table import Column, Table, count, decimals, fine_percent
from tokenmill.core.text import counted, some

DifferenceKind = Literal["ids", "ids_with_special_tokens", "decoding"]

MAX_EXAMPLES = 10
_TITLES = {
    "cannot_load": "Its files cannot be loaded",
    "config_mismatch": "AutoTokenizer disagrees with tokenizer.json",
    "duplicates": "Tokens, ids or merges are repeated",
    "holes": "Some ids have no token",
    "loses_text": "Text is lost",
    "normalizes_text": "Text is normalized",
    "special_ids": "Its files disagree on special tokens",
    "splits_marks": "Words are split at vowel signs or accents",
    "unreachable_tokens": "Some tokens can never be produced",
    "unused_tokens": "Some tokens are not used",
}
_WHAT_DIFFERS = {
    "ids": "the ids differ at token",
    "ids_with_special_tokens": "with special tokens, the ids differ at token",
    "decoding": "the decoded texts differ at character",
}
_TOKENS_AROUND, _CHARACTERS_AROUND = 8, 40
_MIN_BYTES_TO_TIME = 1_000_000


class Finding(BaseModel):
    """One fault of a tokenizer."""

    check: str
    """The name of the check that found it, such as `holes`."""
    title: str
    """What was found, in a few words."""
    severity: Literal["error", "warning"]
    """An error is a fault in the files, or damage to the input. Sound tokenizers have warnings."""
    matters: bool
    """Whether it can harm a model of your text. Every error does, and so does a large loss."""
    message: str
    """The message says what is wrong, and how to fix it or that nothing needs to be done."""
    examples: list[str]
    """Up to ten tokens, ids or words that show the fault."""
    count: int | None = None
    """The number of tokens, ids, lines or characters that are affected."""
    share: float | None = None
    """The share of the vocabulary, or of the text, that is affected."""
    shares: list[float] = []
    """The affected share of each input, in their order. It is empty for a fault in the files."""

    def where(self, inputs: Sequence[str]) -> str:
        """Return a sentence on the share of each input that is affected, if there are several."""
        pairs = sorted(zip(inputs, self.shares, strict=False), key=lambda pair: -pair[1])
        affected = [f"{name} ({fine_percent(share)})" for name, share in pairs if share]
        return f"By set: {some(affected, MAX_EXAMPLES)}." if pairs[1:] else ""

    @classmethod
    def of(
        cls,
        check: str,
        message: str,
        examples: Iterable[str],
        *,
        error: bool,
        count: int | None = None,
        total: int | None = None,
        title: str = "",
        matters: bool = False,
    ) -> "Finding":
        """Return a finding with the first few examples."""
        return cls(
            check=check,
            title=title or _TITLES[check],
            matters=error or matters,
            severity="error" if error else "warning",
            message=message,
            examples=list(islice(examples, MAX_EXAMPLES)),
            count=count,
            share=count / total if count and total else None,
        )


class Audit(BaseModel):
    """The faults of one tokenizer, with the errors first."""

    findings: list[Finding]

    @property
    def errors(self) -> int:
        return sum(finding.severity == "error" for finding in self.findings)

    @property
    def verdict(self) -> str:
        warnings = len(self.findings) - self.errors
        return f"{counted(self.errors, 'error')} and {counted(warnings, 'warning')}"


class AuditResult(Audit, JobResult):
    """The result of `tokenmill audit`."""

    tokenizer: str
    inputs: list[str]
    """The labels of the inputs."""

    def lines(self) -> Lines:
        for finding in self.findings:
            said = f"{finding.title} ({finding.check}). {finding.message}"
            yield finding.severity.capitalize(), f"{said} {finding.where(self.inputs)}".strip()
            yield from (("", f"  {example}") for example in finding.examples)
        yield "Audit", f"{self.tokenizer}: {self.verdict}."


class DifferenceCounts(BaseModel):
    """The numbers of documents that differ from those of the first implementation."""

    id_differences: int = 0
    """The documents whose ids differ, without special tokens."""
    id_differences_with_special_tokens: int = 0
    """The documents whose ids differ with the tokens that the tokenizer adds, such as `[CLS]`."""
    decoding_differences: int = 0
    """The documents that decode to other text."""


class ImplementationResult(DifferenceCounts):
    """One implementation's differences and speed, compared with the first implementation."""

    name: str
    seconds: float = 0
    """The processor time that it took to encode, on one thread."""
    speedup: float = 1
    """The first implementation's time divided by this one's."""


class Side(BaseModel):
    """What one implementation made of the text of a difference."""

    name: str
    ids: list[int]
    tokens: list[str]
    decoded: str


class Difference(BaseModel):
    """A document on which two implementations differ."""

    kind: DifferenceKind
    """The first kind of output that differs."""
    file: str | None
    """The document's file. It is None for a built-in string."""
    row: int
    """The document's line or record in that file, from 1."""
    text: str
    """A short part of the document on which the two still differ."""
    position: int
    """The first token that differs, from 0. For `decoding`, it is the first such character."""
    sides: tuple[Side, Side]
    """What each of the two implementations makes of `text`."""

    def lines(self) -> Lines:
        """Yield rows with the document's place, the text, and the output of each side."""
        place = f"{_escaped(self.file)}, row" if self.file else "Hard string"
        yield "Difference", f"{place} {self.row}: {_WHAT_DIFFERS[self.kind]} {self.position + 1}"
        text = self.text[: 5 * _CHARACTERS_AROUND]
        rows = [("text", f'"{_escaped(text)}"' + ("" if text == self.text else "…"))]
        rows += [(_escaped(side.name), self._around_position(side)) for side in self.sides]
        width = max(len(name) for name, _ in rows)
        yield from (("", f"  {name:<{width}}  {shown}") for name, shown in rows)

    def _around_position(self, side: Side) -> str:
        around = _CHARACTERS_AROUND if self.kind == "decoding" else _TOKENS_AROUND
        start, stop = max(0, self.position - around), self.position + around
        if self.kind == "decoding":
            shown, length = f'"{_escaped(side.decoded[start:stop])}"', len(side.decoded)
        else:
            pairs = zip(side.tokens[start:stop], side.ids[start:stop], strict=True)
            shown, length = " ".join(f'"{_escaped(t)}"={n}' for t, n in pairs), len(side.ids)
        return f"{'… ' if start else ''}{shown or 'nothing'}{' …' if stop < length else ''}"


class Parity(DifferenceCounts):
    """How several implementations compare. A document is counted if any of them differs on it."""

    documents: int = 0
    bytes: int = 0
    speedup: float = 1
    """The speed-up of the second implementation: tokenmill's engine, or the other tokenizer."""
    implementations: list[ImplementationResult] = []
    not_run: list[str] = []
    """The reasons why no independent implementation was run."""
    differences: list[Difference] = []
    """As many examples as `--show` asks for. Those with other ids come first."""


class ParityResult(Parity, JobResult):
    """The result of `tokenmill parity`."""

    tokenizer: str
    against: str | None
    """The tokenizer that it was compared with, if `--against` named one."""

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

    def lines(self) -> Lines:
        unlisted = (self.ids_differ or self.decoding_differences) and not self.differences
        yield "Parity", self.verdict + (" --show 5 lists some differences." if unlisted else "")
        yield from (("Not run", reason) for reason in self.not_run)
        for difference in self.differences:
            yield from difference.lines()

    def tables(self) -> Iterator[Table]:
        columns = [
            Column("Tokenizer" if self.against else "Implementation"),
            Column("Seconds", decimals(3)),
            Column("MB/s", decimals(1)),
            Column("Speed-up", "{:.1f}x".format),
            *(Column(title, count) for title in ("Ids differ", "With special", "Text differs")),
        ]
        rows = []
        for number, one in enumerate(self.implementations):
            speed = self.bytes / 1e6 / max(one.seconds, 1e-9)
            counts = (getattr(one, n) if number else None for n in DifferenceCounts.model_fields)
            rows.append([_escaped(one.name), one.seconds, speed, one.speedup, *counts])
        caution = "On so little text, the times are not reliable."
        yield Table(columns, rows, caution if self.bytes < _MIN_BYTES_TO_TIME else "")


class ParityError(TokenmillError):
    """The parity flow raises this where ids differ."""

    def __init__(self, result: ParityResult) -> None:
        super().__init__(f"{result.tokenizer}: {result.verdict}")
        self.result = result


def _escaped(text: str) -> str:
    """Return the text with joiners and unusual spaces escaped, since they cause differences."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
