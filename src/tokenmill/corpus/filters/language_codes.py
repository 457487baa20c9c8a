"""Languages as users and identifiers name them: `hi`, `hin`, `hin_Deva`, `hi-IN` or `Hindi`."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from langcodes import Language, find, tag_is_valid
from langcodes.data_dicts import MACROLANGUAGES

SCRIPTS = (
    "Latn", "Cyrl", "Grek", "Armn", "Geor", "Hebr", "Arab", "Syrc", "Thaa", "Nkoo", "Ethi",
    "Tfng", "Adlm", "Vaii", "Deva", "Beng", "Guru", "Gujr", "Orya", "Taml", "Telu", "Knda",
    "Mlym", "Sinh", "Olck", "Mtei", "Cakm", "Limb", "Tibt", "Mong", "Mymr", "Thai", "Laoo",
    "Khmr", "Java", "Bali", "Cher", "Cans", "Hang", "Hani", "Zzzz",
)  # fmt: skip
"""The scripts that a document is split into. Hani includes kana, and Zzzz is all the others."""
_PARTS = {"Hans": "Hani", "Hant": "Hani", "Jpan": "Hani", "Kore": "Hang", "Aran": "Arab"}
_STANDS_FOR = {"nb": "no", "zlm": "ms", "mww": "hmn", "hea": "hea"}
"""Where langcodes has another view than identifiers of which language stands for its group."""
_OWN_SCRIPTS = {"azb": "Arab", "kmr": "Latn"}
"""The languages whose script is not the one in which identifiers know their group."""
_SAME_SCRIPTS = (("Hani", "Jpan"), ("Hani", "Hans"), ("Hani", "Hant"), ("Hang", "Kore"))


class Tag(NamedTuple):
    """A language, under the one code that all its names give, and its script if one was named."""

    language: str
    script: str | None = None

    @property
    def macrolanguage(self) -> str | None:
        """The group that the language belongs to, such as `ar` for Egyptian Arabic."""
        return MACROLANGUAGES.get(self.language)


@cache
def _parse(name: str) -> Language | None:
    if tag_is_valid(name):
        return Language.get(name)
    for language_of_name in ("en", None):
        with suppress(LookupError):
            return find(name, language_of_name)
    return None


@cache
def tag_of(name: str) -> Tag:
    """Return the language and the script of a code or a name."""
    if not ((parsed := _parse(name)) and parsed.language):
        return Tag(name.lower())
    language = _STANDS_FOR.get(parsed.language, parsed.prefer_macrolanguage().language)
    return Tag(str(language), parsed.script or _OWN_SCRIPTS.get(parsed.language))


def part_for(script: str) -> str:
    """Return the one of SCRIPTS that has the text of an ISO 15924 code, such as Hant."""
    return _PARTS.get(script, script if script in SCRIPTS else "Zzzz")


def usual_script(language: str) -> str:
    return str(Language.make(language).maximize().script)


def region_of(name: str) -> str | None:
    """Return the country that a language's code names, or else that of most of its speakers."""
    parsed = _parse(name)
    return parsed.maximize().territory if parsed else None


def labels_for(wanted: Tag, labels: Iterable[str]) -> set[str]:
    """Return an identifier's labels for a language: its own, else its members' or its group's."""
    tags = {label: tag_of(label) for label in labels}
    found = (
        {label for label, tag in tags.items() if tag.language == wanted.language}
        or {label for label, tag in tags.items() if tag.macrolanguage == wanted.language}
        or {label for label, tag in tags.items() if tag.language == wanted.macrolanguage}
    )
    if wanted.script in (None, "Hani"):
        return found
    exact = {label for label in found if tags[label].script == wanted.script}
    same = {None, *(script for own in _SAME_SCRIPTS if wanted.script in own for script in own)}
    if wanted.script == "Latn" and wanted.language not in ("kk", "sr"):
        # A label with no script does not stand for a romanized form, such as Hindi's.
        found = {label for label in found if usual_script(tags[label].language) == "Latn"}
    return exact or {label for label in found if tags[label].script in same}
