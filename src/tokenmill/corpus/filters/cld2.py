"""CLD2, the language identifier that needs no download, and the languages that it can tell.

`cld2_udhr.yaml` has what it took each row of the Universal Declaration of Human Rights for.
benchmarks/languages.py measures that.
"""

from collections import Counter
from collections.abc import Collection
from functools import cache, partial
from pathlib import Path

import pycld2
import yaml

from tokenmill.corpus.filters.language_codes import Tag, labels_for, part_for, tag_of, usual_script

MEASURED = Path(__file__).with_name("cld2_udhr.yaml")
MOST_LOST = 0.2
"""CLD2 can tell a language if it takes no more than this share of its rows for another."""
_OTHER_SCRIPTS = {
    "Arab": ("kk", "ku", "ky", "uz"),
    "Cyrl": ("ro", "ug"),
    "Deva": ("ks",),
    "Limb": ("lif",),
    "Mong": ("mn",),
}
"""The less usual scripts that CLD2's tables have for a language, and the Declaration lacks."""
_SLICES, _SLICE_BYTES = 10, 120
_WITH_A_STANDARD = ("ar", "lv", "zh")
"""Groups whose text is nearly all in a standard language, and not in a regional member."""
_NO_SPACES = ("Hani", "Thai", "Laoo", "Khmr", "Mymr", "Tibt")


@cache
def labels() -> dict[str, str]:
    """Return CLD2's code for each of its names, in lower case."""
    detected = set(pycld2.DETECTED_LANGUAGES)
    return {n.lower(): code for n, code in pycld2.LANGUAGES if n in detected and n[:2] != "X_"}


def quick_shares(text: bytes, script: str, kept: Collection[str]) -> list[tuple[str, float]]:
    """Return `shares`, from evenly spaced slices of a long text if they are in one language."""
    if len(text) > 2 * _SLICES * _SLICE_BYTES:
        starts = range(len(text) // _SLICES // 2, len(text), len(text) // _SLICES)
        sample = b" ".join(text[start : start + _SLICE_BYTES] for start in starts)
        found = shares(sample.decode(errors="ignore").encode(), script, kept)
        if found and found[0][1] == 1:
            return found
    return shares(text, script, kept)


def shares(text: bytes, script: str, kept: Collection[str]) -> list[tuple[str, float]]:
    """Return the three main languages of a text in one script, with each one's share of words."""
    # It takes formal Indonesian for Malay. The hint ends that, and lets little Malay through.
    hints = {"hintLanguageHTTPHeaders": "id"} if "id" in kept else {}
    detect = partial(pycld2.detect, text, isPlainText=True, bestEffort=True, **hints)
    found = detect()[2]
    # It rounds down, so a text that is all in one language has 99%.
    total = sum(percent for _, _, percent, _ in found)
    own = {
        code: n / (total if total > 96 else 100) for _, code, n, _ in found if n and code != "un"
    }
    if len(own) > 1 and max(own.values()) < 0.8 and script not in _NO_SPACES:
        # These are shares of bytes, and some languages have far longer words than others.
        words, sizes = Counter[str](), Counter[str]()
        for start, size, _, code in detect(returnVectors=True)[3]:
            words[code] += len(text[start : start + size].split())
            sizes[code] += size
        if all(words[code] for code in own):
            weights = {code: share * words[code] / sizes[code] for code, share in own.items()}
            scale = sum(own.values()) / sum(weights.values())
            own = {code: weight * scale for code, weight in weights.items()}
    return list(own.items())


@cache
def _measured() -> dict[Tag, Counter[str]]:
    found: dict[Tag, Counter[str]] = {}
    for name, taken_for in yaml.safe_load(MEASURED.read_text()).items():
        language, script = tag_of(name)
        found.setdefault(Tag(language, part_for(str(script))), Counter()).update(taken_for)
    return found


def mistakes(wanted: Tag, kept: Collection[str]) -> dict[str, str | None]:
    """Return each script that a language may have, with why CLD2 cannot tell it there, or None.

    A language that the Declaration lacks is trusted in the scripts that CLD2's tables have. If
    CLD2 has a label only for its group, it is judged by the worst of the group's other members.

    Args:
        wanted: A language that CLD2 has a label for, or whose group it has one for.
        kept: All the labels that the filter keeps.
    """
    own = labels_for(Tag(wanted.language), labels().values())
    group = tag_of(min(own)).language
    scripts = [usual_script(group), *(s for s, known in _OTHER_SCRIPTS.items() if group in known)]
    found: dict[str, str | None] = dict.fromkeys(map(part_for, scripts))
    if group != wanted.language and group in _WITH_A_STANDARD:
        why = f"it knows it only as a kind of {group}. To keep every kind, write {group}"
        return dict.fromkeys([*found, part_for(wanted.script or scripts[0])], why)
    # The language's own rows come last, so that they overrule its relatives'.
    for tag in sorted(_measured(), key=lambda tag: tag.language == wanted.language):
        rows, is_itself = _measured()[tag], tag.language == wanted.language
        is_relative = group != wanted.language and tag.macrolanguage == group
        wrong = Counter({code: n for code, n in rows.items() if code not in {*own, *kept}})
        if wrong.total() <= MOST_LOST * rows.total():
            found |= {str(tag.script): None} if is_itself else {}
        elif is_itself or (is_relative and tag.script in found):
            whose = "" if is_itself else f" in its relative {tag.language}"
            others = " or ".join(code for code, _ in wrong.most_common(2) if code != "un")
            taken = f"{wrong.total()} of {rows.total()} test documents{whose}"
            found[str(tag.script)] = f"it takes {taken} for {others or 'no language'}"
    return found
