"""Which tokenizers the native engine reproduces. It needs no Numba to tell."""

from dataclasses import dataclass

from tokenmill.engines import patterns
from tokenmill.engines.definition import Definition, Json, parts
from tokenmill.engines.reference import Reference

NAME = "native"
MODELS = ("WordPiece", "Unigram", "WordLevel")
FORMS = ("NFC", "NFD", "NFKC", "NFKD")

_EACH_CHARACTER = ("BertNormalizer", "Lowercase", "StripAccents", "Nmt")
_DROP_SPACES = ("BertPreTokenizer", "WhitespaceSplit", "Whitespace")


def _replace(pattern: str, content: str) -> Json:
    return {"type": "Replace", "pattern": {"Regex": pattern}, "content": content}


def _split(pattern: str) -> Json:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


_ISOLATING = (
    {"type": "Digits", "individual_digits": True},
    {"type": "Punctuation", "behavior": "Isolated"},
    _split(patterns.WORD_SIGNS),
)
_MARK_ONLY = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "never", "split": False}
_BY_PATTERN = [[_MARK_ONLY, _split(one)] for one in (patterns.UNIGRAM, patterns.UNIGRAM_DIGITS)]
_UNCASED = [
    {"type": "Replace", "pattern": {"String": '"'}, "content": ""},
    _replace(patterns.WORD_SPACES, " "),
]
_BASIC_ENGLISH = (_UNCASED, [_replace(patterns.FINAL_SIGMA, "ς"), {"type": "Lowercase"}, *_UNCASED])


class UnknownPartError(Exception):
    """Its message says why the reference has to run."""


@dataclass(frozen=True)
class Design:
    normalizers: tuple[Json, ...] = ()
    splitters: tuple[Json, ...] = ()
    """They drop white space, and set some characters apart."""
    mark: str = ""
    """What Metaspace puts for a space, after the splitters."""
    prepends: bool = False
    splits_at_mark: bool = False
    collapses: bool = False
    """A run of spaces counts as one. The rule is not among the normalizers."""
    by_pattern: bool = False
    """It splits with the pattern of the Unigram design that tokenmill trains."""
    splits_digits: bool = False
    """That pattern takes digits one by one."""
    basic_english: bool = False
    """Its normaliser has rules for a final sigma and `<br />`, which look at the neighbours."""

    @property
    def by_grapheme(self) -> bool:
        return any(step["type"] == "Precompiled" for step in self.normalizers)


def design_of(definition: Definition, reference: Reference) -> Design:
    """Raises UnknownPartError."""
    normalizers = list(parts(reference.part("normalizer")))
    splitters = list(parts(reference.part("pre_tokenizer")))
    if definition.unknown is None:  # The reference fails on the probe set, so nothing is checked.
        raise UnknownPartError("it has no unknown token")
    if any(not reference.normalize(t["content"]) for t in definition.matched if t["normalized"]):
        raise UnknownPartError("its normaliser leaves nothing of one of its added tokens")
    if splitters in _BY_PATTERN:
        digits = splitters == _BY_PATTERN[1]
        return Design(_known(normalizers), mark="▁", by_pattern=True, splits_digits=digits)

    metaspace = splitters.pop() if splitters and splitters[-1]["type"] == "Metaspace" else {}
    mark, scheme = metaspace.get("replacement", ""), metaspace.get("prepend_scheme", "never")
    for place, one in enumerate(splitters):
        if one not in _ISOLATING and (place or one["type"] not in _DROP_SPACES):
            raise _unknown("pre-tokenizer", one)
    if splitters and splitters[0] in _ISOLATING:
        raise _unknown("pre-tokenizer", splitters[0])
    # Which word is first goes by its offset in the original text, which is not kept here.
    if mark.isspace() or (scheme == "first" and (normalizers or splitters)):
        raise _unknown("pre-tokenizer", metaspace)

    basic_english = bool(splitters) and normalizers in _BASIC_ENGLISH
    one_space = [" "] if splitters else [" ", mark] if mark else []
    collapses = any(normalizers[-1:] == [_replace(" {2,}", space)] for space in one_space)
    return Design(
        tuple(normalizers) if basic_english else _known(normalizers[: -1 if collapses else None]),
        tuple(splitters),
        mark,
        prepends=scheme != "never",
        splits_at_mark=metaspace.get("split", False),
        collapses=collapses and not splitters,
        basic_english=basic_english,
    )


def _known(normalizers: list[Json]) -> tuple[Json, ...]:
    for place, one in enumerate(normalizers):
        if not (
            one["type"] in (*_EACH_CHARACTER, *FORMS)
            or (one["type"] == "Precompiled" and place == 0)
            or (one["type"] == "Replace" and len(one["pattern"].get("String", "")) == 1)
        ):
            raise _unknown("normaliser", one)
    return tuple(normalizers)


def _unknown(stage: str, part: Json) -> UnknownPartError:
    return UnknownPartError(
        f"the {NAME} engine is not known to reproduce the {part['type']} in its {stage}"
    )
