"""The `filters` of the corpus and of a source."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    SerializerFunctionWrapHandler,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    WithJsonSchema,
    create_model,
    field_serializer,
    field_validator,
    model_serializer,
    model_validator,
)

from tokenmill.core.registry import FILTERS
from tokenmill.recipe.section import Section, Text, Texts, listed, settings_or_switch

Share = Annotated[float, Field(ge=0, le=1)]

_BOILERPLATE = (
    *("all rights reserved", "cookie policy", "enable javascript", "javascript is disabled"),
    *("privacy policy", "terms of use", "use cookies", "use of cookies", "uses cookies"),
    *("सर्वाधिकार सुरक्षित", "गोपनीयता नीति", "सर्व हक्क राखीव", "गोपनीयता धोरण"),
    *("সর্বস্বত্ব সংরক্ষিত", "গোপনীয়তা নীতি", "தனியுரிமைக் கொள்கை", "గోప్యతా విధానం"),
    *("版权所有", "隐私政策"),
)


class RepairSettings(Section):
    """The filter that undoes wrong decodings. It leaves sound text as it is."""

    mojibake: bool = True
    """Restore UTF-8 that was read in another encoding, such as `cafÃ©`. A document that lost too
    many bytes for that is dropped. Reason: `mojibake`."""
    entities: bool = True
    """Decode entities such as `&amp;`, except in markup, code and text about them."""


class LanguageSettings(Section):
    """The filter that drops documents in other languages."""

    languages: Texts = ()
    """The languages to keep. `{language: [hi, en]}` is short for it. Unset: the source's
    `language`."""
    threshold: float = Field(default=0.5, gt=0, le=1)
    """The least share of a document's words that must be in those languages. With `model`, the
    share of each script's words is weighted by the model's probability."""
    model: Text | None = None
    """A fastText classifier: a file, a URL, or a Hub id with a model.bin. It gets evenly spaced
    slices of a document of over 4 million characters. Unset: CLD2."""


class QualitySettings(Section):
    """The filter that drops documents that are not prose, for the first rule that they break."""

    min_characters: int = Field(default=15, ge=0)
    """The fewest characters in a document, without white space. Reason: `too_short`."""
    min_words: int = Field(default=2, ge=0)
    """The fewest words. A whole sentence of Tamil may have two. Gopher has 50. Reason:
    `too_short`."""
    max_words: int = Field(default=1_000_000, ge=1)
    """The most words. Gopher has 100,000. Reason: `too_long`."""
    min_word_length: float = Field(default=2, ge=0)
    """The lowest mean length of a word, in characters. One of Hangul or Vai counts twice.
    Gopher has 3. Reason: `word_length`."""
    max_word_length: float = Field(default=20, gt=0)
    """The highest mean length of a word. Gopher has 10. Reason: `word_length`."""
    max_symbols: float = Field(default=0.1, ge=0)
    """The most hash signs, or ellipses, per word, as in Gopher. Markdown's headings do not count.
    Reason: `symbols`."""
    min_letters: Share = 0.5
    """The least share of characters, without white space, that are letters or combining marks.
    Gopher has 0.8 of words. Reason: `few_letters`."""
    max_bullet_lines: Share = 0.9
    """The largest share of lines that start with a bullet, as in Gopher. Reason: `bullet_lines`."""
    max_ellipsis_lines: Share = 0.3
    """The largest share of lines that end in an ellipsis, as in Gopher. Reason:
    `ellipsis_lines`."""
    max_sentence_words: float = Field(default=200, ge=1)
    """The highest mean number of words in a sentence. Reason: `no_sentences`."""
    max_unpunctuated_words: int = Field(default=40, ge=0)
    """The most words in a document in which no sentence ends, such as a menu, after C4's rule for
    lines. Reason: `no_sentences`."""
    max_repeated_paragraphs: Share = 0.2
    """The largest share of text in paragraphs that occur earlier in the document, as in Gopher.
    Reason: `repeated_paragraphs`."""
    max_repeated_lines: Share = 0.2
    """The largest share of text in lines that occur earlier in the document, as in Gopher. Reason:
    `repeated_lines`."""
    max_frequent_ngram: Share = 0.3
    """The largest share of text in the most frequent run of 2, 3 or 4 words. Gopher has 0.16 to
    0.2. Reason: `frequent_ngram`."""
    max_repeated_ngrams: Share = 0.45
    """The largest share of text in runs of 5 words that occur earlier in the document. Gopher has
    0.15. Reason: `repeated_ngrams`."""
    max_boilerplate: Share = 0.3
    """The largest share of text in sentences with one of `boilerplate_phrases`. Reason:
    `boilerplate`."""
    boilerplate_phrases: Texts = _BOILERPLATE
    """Notices of cookies, privacy and copyright, after C4's phrases. A model wrote those in Hindi,
    Marathi, Bengali, Tamil, Telugu and Chinese. `tokenmill schema` lists them."""
    banned_phrases: Texts = ("lorem ipsum",)
    """Phrases that drop a document wherever they occur in it, as in C4. Reason: `boilerplate`."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        for name in ("words", "word_length"):
            low, high = getattr(self, f"min_{name}"), getattr(self, f"max_{name}")
            if low > high:
                raise ValueError(f"min_{name} {low:g} is above max_{name} {high:g}. Swap them")
        return self


class PiiSettings(Section):
    """The filter that replaces personal data."""

    email: str | Literal[False] = "<EMAIL>"
    """The text that replaces an e-mail address. false keeps them."""
    phone: str | Literal[False] = "<PHONE>"
    """The text that replaces a phone number. false keeps them."""
    ip: str | Literal[False] = "<IP>"
    """The text that replaces an IP address. false keeps them."""
    regions: Texts = ()
    """The countries whose phone numbers may stand with no prefix, such as `[IN, NP]`. Unset: the
    main country of the source's `language`."""

    @field_validator("email", "phone", "ip", mode="before")
    @classmethod
    def _text_or_switch(cls, value: object, info: ValidationInfo) -> object:
        try:
            is_on = TypeAdapter(bool).validate_python(value)
        except ValidationError:
            return value
        return is_on and cls.model_fields[str(info.field_name)].default

    @field_validator("regions")
    @classmethod
    def _in_capitals(cls, regions: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(region.upper() for region in regions)


class NearDedupSettings(Section):
    """How alike two documents must be for `near_dedup` to drop the later one."""

    threshold: float = Field(default=0.8, ge=0.5, le=1)
    """The Jaccard similarity of word 5-grams from which a later document is dropped."""


_SETTINGS: dict[str, type[Section]] = {
    "repair": RepairSettings,
    "language": LanguageSettings,
    "quality": QualitySettings,
    "pii": PiiSettings,
}


class _BuiltInFilter(Section):
    """One item of `filters`. A filter's name alone stands for it with its defaults."""

    repair: RepairSettings | Literal[False] | None = None
    """Undo mojibake and stray HTML entities."""
    language: LanguageSettings | Literal[False] | None = None
    """Drop documents that are not in the source's language."""
    quality: QualitySettings | Literal[False] | None = None
    """Drop documents that are not prose."""
    pii: PiiSettings | Literal[False] | None = None
    """Replace e-mail addresses, phone numbers and IP addresses."""
    function: Annotated[Any, WithJsonSchema({"type": "string"})] = None
    """FILE:NAME of a Python function that takes a document, and gives True, False or a new text."""
    depends_on: Texts = ()
    """Other files that the function reads. It runs again when one of them changes."""

    @property
    def name(self) -> str:
        """The filter's name in the registry."""
        return next(name for name in FILTERS if getattr(self, name) is not None)

    @property
    def value(self) -> Any:
        """The filter's settings, or False if it is switched off."""
        return getattr(self, self.name)

    def __hash__(self) -> int:
        return hash(self.name)  # A plug-in's settings are a dict.

    @model_validator(mode="before")
    @classmethod
    def _accept_short_forms(cls, value: object) -> object:
        if callable(value) or (isinstance(value, str) and ".py:" in value):
            return {"function": value}
        return {value: {}} if isinstance(value, str) else value

    @field_validator(*_SETTINGS, mode="before")
    @classmethod
    def _settings(cls, value: object, info: ValidationInfo) -> object:
        is_list = isinstance(value, str | list | tuple) and info.field_name == "language"
        if is_list and str(value).lower() not in ("true", "false"):
            value = {"languages": value}  # Such as `no`, which is Norwegian.
        return settings_or_switch({} if value is None else value, _SETTINGS[str(info.field_name)])

    @field_validator("function")
    @classmethod
    def _file_and_name(cls, value: object) -> object:
        if isinstance(value, str) and value.startswith("<"):
            raise ValueError(
                f"{value} was a function from Python. Pass it again, or put it in a file"
            )
        file, _, name = str(value).rpartition(":")
        if not (callable(value) or (isinstance(value, str) and file and name.isidentifier())):
            raise ValueError("name a file and a function in it, as in `{function: rules.py:keep}`")
        return value

    @model_validator(mode="after")
    def _one_filter(self) -> Self:
        names = [name for name in FILTERS if getattr(self, name) is not None]
        if len(names) != 1:
            found = " and ".join(names) or "none"
            raise ValueError(
                f"each item names one filter, and this one names {found}. "
                "Write a list, as in `filters: [language, quality]`"
            )
        if self.depends_on and not self.function:
            raise ValueError("depends_on goes with function. Remove it")
        return self

    @field_serializer("function", when_used="json")
    def _function_as_text(self, value: str | Callable[..., object] | None) -> str | None:
        return f"<{function_name(value)}>" if callable(value) else value

    @model_serializer(mode="wrap")
    def _without_other_filters(self, dump: SerializerFunctionWrapHandler):  # type: ignore[no-untyped-def]
        # With a return type, pydantic would replace the model's schema by that type's.
        return {key: value for key, value in dump(self).items() if value not in (None, (), [])}


if TYPE_CHECKING:
    FilterSettings = _BuiltInFilter
else:
    FilterSettings = create_model(
        "FilterSettings",
        __base__=_BuiltInFilter,
        __module__=__name__,
        **{
            name: (dict[str, Any] | bool | None, None)
            for name in FILTERS
            if name not in _BuiltInFilter.model_fields
        },
    )

Filters = Annotated[
    tuple[FilterSettings, ...],
    BeforeValidator(lambda value: [value] if callable(value) else listed(value)),
]
FilterLike = str | Mapping[str, Any] | Callable[[dict[str, Any]], object] | FilterSettings


def function_name(function: str | Callable[..., object]) -> str:
    """Return the name under which a function's drops are counted."""
    if isinstance(function, str):
        return function.rpartition(":")[2]
    inner = getattr(function, "func", function)
    return str(getattr(inner, "__name__", type(inner).__name__)).strip("<>")


def filters_in_effect(
    shared: Sequence[FilterSettings], own: Sequence[FilterSettings] | None
) -> list[FilterSettings]:
    """Return a source's filters: the corpus's, then its own. `filters: []` turns all of them off.

    A filter that is in both lists runs once, in the corpus's order and with the source's settings.
    A source's own `repair` runs first, or the other filters would drop what it can restore.
    """
    chosen = list(shared) if own is None or own else []
    for entry in own or ():
        same = [n for n, other in enumerate(shared) if other.name == entry.name != "function"]
        if same:
            chosen[same[0]] = entry
        else:
            chosen.insert(0 if entry.name == "repair" else len(chosen), entry)
    return [entry for entry in chosen if entry.value is not False]
