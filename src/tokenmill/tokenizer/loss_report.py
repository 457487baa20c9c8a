"""What a tokenizer loses of one language's text, as JSON fields, summary lines and warnings."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from pydantic import PrivateAttr

from tokenmill.core.results import Lines, Result
from tokenmill.core.text import counted
from tokenmill.store.records import Record

_CHARACTERS_KEPT, _CHARACTERS_SHOWN = 50, 8
_SCRIPT_SHARE = 0.001
"""A change to fewer letters and marks than this affects foreign words, and not the script."""
_MANY_UNKNOWN = 0.01

_DAMAGE = {
    "unknown": (
        "turns {} into the unknown token",
        "Use a tokenizer that covers this text, such as one of kind bpe or unigram.",
    ),
    "dropped": (
        "drops {}",
        "Use a tokenizer whose pipeline and vocabulary keep them, such as one of kind bpe "
        "without strip_accents.",
    ),
    "changed": (
        "turns {} into other characters",
        "Use a tokenizer whose normalizer and decoder keep them, such as one of kind bpe "
        "without strip_accents.",
    ),
    "added": ("adds characters that amount to {}", "Check its normalizer and its decoder."),
}
"""The causes that lose text, each with what the tokenizer does, and the fix."""
MESSAGES = _DAMAGE | {
    "compatibility": (
        "rewrites {} in another spelling, as NFKC does",
        "Use a tokenizer that keeps the script's own spelling, as with normalize: nfc.",
    ),
    "split": (
        "splits {} from the letters that they belong to, so no token can be a whole word",
        "Train with kind: bpe and pattern: o200k, which keeps marks with their letters.",
    ),
}
INTENDED = {
    "white_space": "white space",
    "case": "case",
    "unicode_form": "Unicode form",
    "compatibility": "compatibility forms",
}


class Finding(Result):
    cause: str
    share: float
    """Of the language's characters."""
    characters: list[str]
    """The most frequent first, and not all if there are many."""
    example: tuple[str, str] | None
    """A word from the text, and what becomes of it."""
    _shares: Mapping[str, float] = PrivateAttr(default_factory=dict)

    def share_of(self, *categories: str) -> float:
        """Return the part of `share` whose characters are in these Unicode categories."""
        shares = self._shares.items()
        return sum(share for c, share in shares if unicodedata.category(c).startswith(categories))

    @property
    def damages_script(self) -> bool:
        """Whether it affects how the language is usually written."""
        if self.cause == "compatibility":  # Thai's sara am, and not a ligature or a wide comma.
            return self.share_of("Lo", "M") >= _SCRIPT_SHARE
        limit = _MANY_UNKNOWN if self.cause == "unknown" else _SCRIPT_SHARE
        return self.cause in MESSAGES and self.share_of("L", "M", "N", "Cf") >= limit


class TextLoss(Result):
    """What a tokenizer does to one language, or to one source that has no language."""

    language: str | None
    sources: list[str]
    sampled_characters: int
    lost_share: float
    """Of the characters: those that are unknown, dropped or changed into others."""
    findings: list[Finding]

    @classmethod
    def of(cls, language: str | None, samples: Sequence[tuple[str, float, Record]]) -> "TextLoss":
        """Sum the samples of some shards. Each comes with its source's label and its weight."""
        total = sum(weight * sample["characters"] for _, weight, sample in samples)
        shares: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        examples: dict[str, tuple[str, str]] = {}
        for _, weight, sample in samples:
            examples = sample["examples"] | examples
            for cause, counts in sample["counts"].items():
                for character, count in counts.items():
                    shares[cause][character] += weight * count / total
        findings = []
        for cause, own in shares.items():
            ranked = sorted(own, key=own.__getitem__, reverse=True)[:_CHARACTERS_KEPT]
            share, example = round(sum(own.values()), 9), examples.get(cause)
            findings.append(Finding(cause=cause, share=share, characters=ranked, example=example))
            findings[-1]._shares = dict(own)
        lost = (f.share for f in findings if f.cause in ("unknown", "dropped", "changed"))
        return cls(
            language=language,
            sources=list(dict.fromkeys(label for label, _, _ in samples)),
            sampled_characters=sum(sample["characters"] for _, _, sample in samples),
            lost_share=round(sum(lost), 9),
            findings=sorted(findings, key=lambda finding: -finding.share),
        )

    @property
    def name(self) -> str:
        return self.language or self.sources[0]

    def lines(self) -> Lines:
        changes = [
            f"{INTENDED[finding.cause]} {_percent(finding.share)} ({_listed(finding, 3)})"
            for finding in self.findings
            if finding.cause in INTENDED
        ]
        if changes:
            yield "", f"{self.name}: the tokenizer normalizes {', '.join(changes)}"

    def warnings(self, tokenizer: str, *, training: bool = False) -> Iterator[str]:
        """Yield a warning for each kind of damage. In training, only for damage to the script.

        The words are the same in both cases, so a run that trains and encodes says each once.
        """
        for finding in self.findings:
            if training:
                is_shown = finding.damages_script
            else:
                is_shown = finding.cause in _DAMAGE or (
                    finding.damages_script and finding.cause != "split"
                )
            if is_shown:
                yield self._warning(tokenizer, finding)

    def _warning(self, tokenizer: str, finding: Finding) -> str:
        action, fix = MESSAGES[finding.cause]
        amount = f"{_percent(finding.share)} of the text"
        marks = ", with accents or vowel signs among them"
        has_marks = finding.cause != "unknown" and finding.share_of("M")
        example = " {!r} becomes {!r}.".format(*finding.example) if finding.example else ""
        return (
            f"{self.name}: the tokenizer {tokenizer} {action.format(amount)} (in a sample of "
            f"{counted(self.sampled_characters, 'character')}). The characters are "
            f"{_listed(finding, _CHARACTERS_SHOWN)}{marks if has_marks else ''}.{example} {fix}"
        )


def _percent(share: float) -> str:
    return f"{share:.1%}" if share >= 0.001 else f"{100 * share:.1g}%"


def _listed(finding: Finding, shown: int) -> str:
    listed = ", ".join(map(readable, finding.characters[:shown]))
    return listed + " and more" * (len(finding.characters) > shown)


def readable(character: str) -> str:
    """Return the character so that it shows in a terminal, with its code unless it is ASCII."""
    if character.isascii():
        return repr(character)
    code = f"U+{ord(character):04X}"
    if not character.isprintable():
        return code
    return f"{'◌' * unicodedata.category(character).startswith('M')}{character} {code}"
