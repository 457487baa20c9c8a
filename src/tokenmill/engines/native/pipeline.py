"""Decides whether the native engine supports a tokenizer's pipeline, without importing Numba."""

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
_BY_PATTERN = [[_MARK_ONLY, _split(p)] for p in (patterns.UNIGRAM, patterns.UNIGRAM_DIGITS)]
_UNCASED = [
    {"type": "Replace", "pattern": {"String": '"'}, "content": ""},
    _replace(patterns.WORD_SPACES, " "),
]
_BASIC_ENGLISH = (_UNCASED, [_replace(patterns.FINAL_SIGMA, "ς"), {"type": "Lowercase"}, *_UNCASED])


class UnsupportedError(Exception):
    """The native engine cannot reproduce this tokenizer. The message says why."""


@dataclass(frozen=True)
class Pipeline:
    """A tokenizer's normalizer and pre-tokenizer, as the native engine needs to know them."""

    normalizers: tuple[Json, ...] = ()
    pre_tokenizers: tuple[Json, ...] = ()
    """The steps that drop white space and isolate some characters."""
    mark: str = ""
    """The character with which Metaspace replaces a space, after the other pre-tokenizers."""
    prepends: bool = False
    splits_at_mark: bool = False
    collapses: bool = False
    """Whether a run of spaces counts as one. That rule is left out of `normalizers`."""
    by_pattern: bool = False
    """Whether it splits with the pattern of tokenmill's `unigram` kind."""
    splits_digits: bool = False
    """Whether that pattern splits numbers into single digits."""
    basic_english: bool = False
    """Whether it has the rules for a final sigma and `<br />`, which depend on the context."""

    @property
    def by_grapheme(self) -> bool:
        return any(step["type"] == "Precompiled" for step in self.normalizers)


def describe_pipeline(definition: Definition, reference: Reference) -> Pipeline:
    """Return the tokenizer's pipeline, or raise UnsupportedError."""
    normalizers = list(parts(reference.part("normalizer")))
    pre_tokenizers = list(parts(reference.part("pre_tokenizer")))
    if definition.unknown is None:  # The reference fails on the probe set, so nothing is checked.
        raise UnsupportedError("it has no unknown token")
    if any(not reference.normalize(t["content"]) for t in definition.matched if t["normalized"]):
        raise UnsupportedError("its normalizer leaves nothing of one of its added tokens")
    if pre_tokenizers in _BY_PATTERN:
        digits = pre_tokenizers == _BY_PATTERN[1]
        return Pipeline(_supported(normalizers), mark="▁", by_pattern=True, splits_digits=digits)

    metaspace = (
        pre_tokenizers.pop() if pre_tokenizers and pre_tokenizers[-1]["type"] == "Metaspace" else {}
    )
    mark, scheme = metaspace.get("replacement", ""), metaspace.get("prepend_scheme", "never")
    for position, step in enumerate(pre_tokenizers):
        if step not in _ISOLATING and (position or step["type"] not in _DROP_SPACES):
            raise _unsupported("pre-tokenizer", step)
    if pre_tokenizers and pre_tokenizers[0] in _ISOLATING:
        raise _unsupported("pre-tokenizer", pre_tokenizers[0])
    # Which word is first depends on its offset in the original text, which is not kept here.
    if mark.isspace() or (scheme == "first" and (normalizers or pre_tokenizers)):
        raise _unsupported("pre-tokenizer", metaspace)

    basic_english = bool(pre_tokenizers) and normalizers in _BASIC_ENGLISH
    one_space = [" "] if pre_tokenizers else [" ", mark] if mark else []
    collapses = any(normalizers[-1:] == [_replace(" {2,}", space)] for space in one_space)
    return Pipeline(
        tuple(normalizers)
        if basic_english
        else _supported(normalizers[: -1 if collapses else None]),
        tuple(pre_tokenizers),
        mark,
        prepends=scheme != "never",
        splits_at_mark=metaspace.get("split", False),
        collapses=collapses and not pre_tokenizers,
        basic_english=basic_english,
    )


def _supported(normalizers: list[Json]) -> tuple[Json, ...]:
    for position, step in enumerate(normalizers):
        if not (
            step["type"] in (*_EACH_CHARACTER, *FORMS)
            or (step["type"] == "Precompiled" and position == 0)
            or (step["type"] == "Replace" and len(step["pattern"].get("String", "")) == 1)
        ):
            raise _unsupported("normalizer", step)
    return tuple(normalizers)


def _unsupported(component: str, part: Json) -> UnsupportedError:
    return UnsupportedError(
        f"the {NAME} engine is not known to reproduce the {part['type']} in its {component}"
    )
