"""The `repair` filter, which undoes mojibake and stray HTML entities, and changes nothing else."""

import html
import re
from collections.abc import Iterator
from functools import cache
from html.entities import html5
from importlib.metadata import version
from operator import ne

from tokenmill.corpus.filters import DocumentBatch, Drop, Filter, PreparedFilter, Rewrite, Verdict
from tokenmill.execution.run import Run
from tokenmill.recipe import Source
from tokenmill.recipe.filters import FilterSettings, RepairSettings

_VERSION = 1
_ENTITY = re.compile("&(?:[A-Za-z][A-Za-z0-9]{1,31}|#[0-9]{1,7}|#[xX][0-9A-Fa-f]{1,6});")
_ESCAPED_AGAIN = re.compile(f"&(?:amp;){{0,3}}({_ENTITY.pattern[1:]})")
_ESCAPED_MOJIBAKE = re.compile(r"&(?!amp;|[lg]t;|quot;)#?\w+;&")
"""As in caf&Atilde;&copy;, mojibake is a run of characters."""
_NO_CHARACTER = re.compile("^$|[\0-\x08\x0b-\x1f\x7f-\x9f\ufffd]")
_MARKUP_OR_CODE = "|".join(
    [
        r"</[A-Za-z][\w:]*>|<[A-Za-z][\w:]*\s+[\w:-]+=|/>|```",
        r"(?:^|[^\w./])(?:X?HTML|x?html|XML|xml|SGML|JSX|[Mm]arkdown)",
        r"""[`'"“‘«「]&#?\w+;[`'"”’»」]|`[^`\n]*&#?\w+;[^`\n]*`""",  # An entity in quotes.
        r"(?m:(?:(?:= ?|return )&\w+;|[^{]\{|^\s*\}|\w\(.*\);)\r?$)",  # A line of code.
    ]
)
_ABOUT_ENTITIES = re.compile(
    r"ampersand|\b(?:un)?escap(?:e[sd]?|ing) (?:\w+ )?(?:as|to|with|&)|character reference"
    r"|\bentit(?:y|ies)\b.{0,20}&|;.{0,20}\bentit(?:y|ies)\b|\b(?:written|encoded) as &",
    re.IGNORECASE,
)
_ABOUT_ENCODINGS = re.compile("mojibake|utf-?8|latin-?1|8859-|(?:windows-|cp)125", re.IGNORECASE)
_FEW_EXAMPLES = 20
"""A text about encodings that a repair would shorten by no more than this is quoting mojibake."""
_MAX_LOST = 0.01


def _prepare(entry: FilterSettings, source: Source, label: str, run: Run) -> PreparedFilter:
    key = entry.value.model_dump() | {"version": _VERSION, "ftfy": version("ftfy")}
    return PreparedFilter("repair", entry.value, key)


@cache
def _mojibake_pattern() -> str:
    """Return ftfy's test for mojibake in the syntax of RE2, which runs it many times as fast."""
    from ftfy.badness import BADNESS_RE

    compact = re.sub(r"(\[[^]]*\])|#.*|\s", r"\1", BADNESS_RE.pattern)
    return "(?m)" + compact.replace(r"\w", r"[\pL\pN_]").replace(r"\s", r"[\s\pZ]")


def _apply(batch: DocumentBatch, settings: RepairSettings) -> Iterator[Verdict]:
    garbled = batch.matches(_mojibake_pattern()) & settings.mojibake
    escaped = batch.matches(_ENTITY.pattern) & settings.entities
    if escaped.any():
        escaped &= ~batch.matches(_MARKUP_OR_CODE)
    for index, is_suspect in enumerate((garbled | escaped).tolist()):
        if not is_suspect:
            yield True
            continue
        old = batch.texts[index].as_py()
        text, lines = _undo_mojibake(old) if garbled[index] else (old, 0)
        text, entities = _undo_entities(text) if escaped[index] else (text, 0)
        if entities and settings.mojibake and _ESCAPED_MOJIBAKE.search(old):
            text, more = _undo_mojibake(text)
            lines += more
        if lines and (lost := _lost_characters(text)) > max(2, _MAX_LOST * len(text)):
            yield Drop("mojibake", f"{lost:,} broken characters cannot be restored")
        else:
            changes = {"mojibake": lines, "entity": entities}
            yield Rewrite(text, {kind: count for kind, count in changes.items() if count})


def _undo_mojibake(text: str) -> tuple[str, int]:
    """Return the text as it was before a wrong decoding, and the number of lines that changed."""
    from ftfy import fix_encoding, fix_encoding_and_explain
    from ftfy.badness import is_bad

    # ftfy takes the Ã in "IRMÃ E" for an à whose second byte became a space, and U+0085, which
    # ends a line, for an ellipsis. Neither is proof alone.
    lines = text.split("\n")
    proofs = (line.replace(" ", "\t") for line in lines if is_bad(line.replace("\x85", "\n")))
    if all(fix_encoding(line) == line for line in proofs):
        return text, 0
    # A short line may show its mojibake only as a part of the whole text.
    fixed, plan = fix_encoding_and_explain(text, decode_inconsistent_utf8=False)
    if not plan or plan[0].action != "encode" or ("decode", "windows-1252") in plan:
        fixed = "\n".join(map(fix_encoding, lines))
    if len(text) - len(fixed) <= _FEW_EXAMPLES and _ABOUT_ENCODINGS.search(text):
        return text, 0
    return fixed, sum(map(ne, lines, fixed.split("\n")))


def _lost_characters(new: str) -> int:
    """Return the characters that a repair left as mojibake, or could only mark as unknown."""
    from ftfy.badness import badness

    return max(new.count("\ufffd"), badness(new))


def _undo_entities(text: str) -> tuple[str, int]:
    """Return a text with its entities decoded, and their number, unless it is about them."""
    lines, count = text.split("\n"), 0

    def decode(found: re.Match[str]) -> str:
        nonlocal count
        entity = "&" + found[1]
        is_known = entity[1] == "#" or entity[1:] in html5
        if not is_known or _NO_CHARACTER.search(character := html.unescape(entity)):
            return found[0]
        count += 1
        return character

    for number, line in enumerate(lines):
        if _ENTITY.search(line):
            if _ABOUT_ENTITIES.search(line):
                return text, 0
            lines[number] = _ESCAPED_AGAIN.sub(decode, line)
    return "\n".join(lines), count


FILTER = Filter(apply=_apply, prepare=_prepare)
