"""One colour for each tokenizer, which shows on a light and on a dark page."""

import colorsys
from collections.abc import Mapping, Sequence

_HUES = (214, 30, 165, 330, 262, 68, 190, 0)
_GOLDEN_ANGLE = 137.5
_SATURATION, _MIDDLE, _LIGHTEST, _DARKEST = 0.68, 0.48, 0.72, 0.36


def colours(tokenizers: Sequence[str], lines: Mapping[str, str]) -> dict[str, str]:
    """Give each tokenizer a colour. Those on one line of a sweep get darker shades of one hue."""
    families: dict[tuple[bool, str], list[str]] = {}
    for name in tokenizers:
        families.setdefault((name in lines, lines.get(name, name)), []).append(name)
    chosen = {}
    for number, names in enumerate(families.values()):
        hue = _HUES[number] if number < len(_HUES) else number * _GOLDEN_ANGLE % 360
        step = (_DARKEST - _LIGHTEST) / max(len(names) - 1, 1)
        for place, name in enumerate(names):
            lightness = _LIGHTEST + step * place if names[1:] else _MIDDLE
            channels = colorsys.hls_to_rgb(hue / 360, lightness, _SATURATION)
            chosen[name] = "#" + bytes(round(255 * channel) for channel in channels).hex()
    return {name: chosen[name] for name in tokenizers}
