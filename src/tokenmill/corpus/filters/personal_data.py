"""Finds e-mail addresses, IP addresses and phone numbers in text, in the digits of any script.

A number that could as well be a date, a price, a verse or a version needs a word such as "phone"
or "IP" before it. A model wrote the lists of those words.
"""

import ipaddress
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import phonenumbers
import regex

Span = tuple[int, int]


class Kind(NamedTuple):
    """One kind of personal data."""

    name: str
    quick_test: str
    """A pattern for RE2 that every text with data of this kind matches."""
    find: Callable[[str, Sequence[str]], Iterator[Span]]
    """Takes a text and the countries whose phone numbers it may have, and gives spans in order."""


def _ascii(text: str) -> str:
    """Return a number with ASCII digits and signs, and the same length."""
    return text if text.isascii() else "".join(_SIGNS.get(c) or _ascii_digit(c) for c in text)


def _ascii_digit(character: str) -> str:
    return str(unicodedata.decimal(character, character))


def _around(text: str, start: int, stop: int) -> tuple[str, str]:
    """Return the text just before a span, and that just after it."""
    return text[max(0, start - 48) : start], text[stop : stop + 24]


_SIGNS = dict(zip("＋（）．\xa0\u2009\u202f\u3000‐‑‒–−－", "+().    ------", strict=True))
_CURRENCY = (
    r"\p{Sc}|rs|inr|usd|eur|gbp|bdt|pkr|rmb|rupees?|dollars?|euros?|रु|रू|रुपये|रुपए|रूपये|टाका|টাকা"
    r"|ரூ|ரூபாய்|రూ|రూపాయలు|元|円|روپے|ریال|تومان|руб|km|kg|%"
)
_NAMES_A_NUMBER = (
    r"isbn(?:-?1[03])?|issn|doi|oclc|pmid|id|version|v|build|ec|section|chapter|verses?|§"
    r"|price|संस्करण|अध्याय|श्लोक|धारा|कीमत|मूल्य|आई\.?एस\.?बी\.?एन|আইএসবিএন"
)
# (?r) matches backwards, from the end of the text before a number.
_NOT_AFTER = regex.compile(
    rf"(?ri)(?:(?:(?<![\p{{L}}\p{{M}}])(?:{_CURRENCY}|{_NAMES_A_NUMBER})|\p{{Sc}})[.:\s]{{0,3}}"
    r"|\d[.,:]|[_^*×÷√]|[\d)] ?[=+] ?)"
)
_NOT_BEFORE = regex.compile(
    rf"(?i) ?(?:{_CURRENCY})(?![a-z\p{{M}}])|[.,:]\d{{1,3}}(?!\d)|[a-f]*_|[a-f]+\d| ?[=×÷^]"
)


# E-mail addresses

_AT = re.compile(r"[@＠]|[\[({](?:at|AT|@)[\])}]")
_LATIN = r"[\p{Latin}\d]"
_OTHER = r"[[\p{L}\p{M}\d\u200c\u200d]--\p{Latin}]"
_DOT = r"(?:[.．]| ?[\[({](?:dot|DOT|\.)[\])}] ?)"
# Each part keeps to one script, since Chinese or Thai has no space before or after an address.
_MAILBOX = regex.compile(
    rf"(?rV1){_LATIN}(?:{_LATIN}|[._%+\-]|(?<={_LATIN})'|{_DOT}){{0,63}}"
    rf"|(?<!{_OTHER}){_OTHER}(?:{_OTHER}|[._\-]){{0,19}}"
)
_DOMAIN = regex.compile(
    rf"(?V1)(?:(?:{_LATIN}|-){{1,63}}{_DOT}){{1,6}}(?:[a-z]{{2,24}}|[A-Z]{{2,24}}|Com)(?![a-z])"
    rf"|(?:(?:{_OTHER}|{_LATIN}|-){{1,63}}\.){{1,3}}(?:中国|中國|[{_OTHER}--\d]{{2,12}})"
)
_NO_DOMAIN = re.compile(r"s\..*|self\..*|\dx\.\w+|.*\.(?:png|jpe?g|gif|svg|webp|js|css|service)")
"""As in the Spanish amig@s, a product of matrices, and the names of files."""


def _emails(text: str, _: Sequence[str]) -> Iterator[Span]:
    for at in _AT.finditer(text):
        start, stop = at.span()
        if len(at[0]) > 1:  # As in "name [at] example [dot] org".
            start, stop = (
                start - (text[start - 1 : start] == " "),
                stop + text.startswith(" ", stop),
            )
        if not (domain := _DOMAIN.match(text, stop)) or _NO_DOMAIN.fullmatch(domain[0]):
            continue
        if (mailbox := _MAILBOX.match(text, 0, start)) and mailbox[0] != "git":
            yield mailbox.start(), domain.end()


# IP addresses

_IP = re.compile(
    r"(?<![\dA-Za-z])(?:(?<!\d\.)\d{1,3}(?:\.\d{1,3}){3}(?!\.?\d)"
    r"|(?<![\dA-Fa-f]:)[23Ff][\dA-Fa-f]{3}(?::[\dA-Fa-f]{0,4}){1,6}:[\dA-Fa-f]{1,4}(?![\dA-Za-z]))"
)
_IP_WORDS = regex.compile(
    r"(?i)(?<![a-z])(?:ip(?:v4|s)?|dns|ping|ssh|host|server|router|gateway|proxy|addr(?:ess)?)(?![a-z])|://$|@$"
    r"|आई\.? ?पी|सर्वर|আইপি|ஐபி|ఐపీ|服务器"
)


def _ip_addresses(text: str, _: Sequence[str]) -> Iterator[Span]:
    for found in _IP.finditer(text):
        try:
            address = ipaddress.ip_address(_ascii(found[0]))
        except ValueError:
            continue
        before, after = _around(text, *found.span())
        if address.version == 4:
            first, second, third, _last = address.packed
            # Verses, sections and versions start with small numbers.
            is_plain = first > 31 or max(second, third) > 99
            is_plain |= sum(part > 31 for part in address.packed) > 1 and second > 0
            if (
                first in (0, 127, 255)  # These and netmasks are the same on every machine.
                or not (is_plain or (first, second) == (10, 0) or _IP_WORDS.search(before))
                or _NOT_AFTER.match(before)
                or (after[:1] not in ":," and _NOT_BEFORE.match(after))
            ):
                continue
        yield found.span()


# Phone numbers

_GAP = r"[ ./()\-（）．\xa0\x{2009}\x{202f}\x{3000}‐‑‒–−－]"
_NUMBER = regex.compile(
    r"[(（]?[+＋]? ?\d(?:GAP{0,3}\d){6,}".replace("GAP", re.sub(r"x\{(\w+)\}", r"u\1", _GAP))
)
_MAX_LENGTH = 26
_PHONE_WORDS = regex.compile(
    r"(?ri)(?:(?<![\p{L}\p{M}])(?:tel|tél|tlf|tfno|ph|mob|mo|cell|call(?:ed|ing)?|dial|fax|sms|"
    r"simu|hp|sđt|тел|моб|τηλ|मो|मोब|फ़?ो)(?![\p{L}\p{M}])"
    r"|phone|mobil|m[óo]vil|celular|t[eé]l[eé]f|contact|kontakt|whats ?app|h[eo]l?[pt]line|"
    r"toll.free|llam[ae]|appel|điện thoại|телефон|факс|звонит|फ़?ोन|फ़ोन|मोबा[इई]ल|दूरभाष|दूरध्वनी|"
    r"भ्रमणध्वनी|संपर्क|सम्पर्क|हेल्पलाइन|कॉल|फैक्स|व्हाट्स|ফোন|মোবাইল|যোগাযোগ|தொலைபேசி|கைபேசி|அலைபேசி|"
    r"போன்|தொடர்பு|ఫోన్|మొబైల్|సంప్రదించ|ಫೋನ್|ದೂರವಾಣಿ|ಮೊಬೈಲ್|ഫോൺ|ફોન|મોબાઇલ|ਫ਼?ੋਨ|ଫୋନ|දුරකථන|"
    r"هاتف|جوال|اتصل|تلفن|تماس|فون|موبائل|رابطہ|טלפון|ስልክ|โทร|ဖုန်း|ទូរស័ព្ទ|电话|電話|手机|手機|"
    r"传真|热线|전화|연락처|[☎☏✆📞📱])(?<gap>[^\d\n]{0,24})\n?"
)
_NOT_A_PHONE = re.compile(
    r"""(?:\d\d?([./-])\d\d?\1(?:19|20)?\d\d|[12]\d{3}([./-])\d\d?\2\d\d?)(?:[ )-].*)?  # A date
    | \(?(?:1\d|20)\d\d(?:[ ()./-]+(?:(?:1\d|20)\d\d|\d\d?))*  # Years
    | \+?\d+\.\d+(?:[ -]+\d+\.\d+)* | \d+000[ -]+\d+000  # Decimals, and a round range
    | \+?[1-9]\d{0,2}(?:[ .]?\d{3})*[ .]?000[ .]?000 | [1-9]\d*0000
    | \(?\+?\d\d?(?:[ ().-]+\d\d?)*[ ().-]+\d(?:[ ().-]+\d\d?)*  # Verses, or scores""",
    re.VERBOSE,
)
_PHONE_SHAPE = re.compile(
    r"""(?:1[ .-]?)?(?:\([2-9]\d\d\)\ ?\d{3}[ .-]|[2-9]\d\d([.-])\d{3}\1)\d{4}  # North America
    | 1[ -]?800[ -]\d{3}[ -]\d{3,4} | [78][ -]?\(?\d{3}\)?[ -]\d{3}-\d\d-\d\d  # Free, and Russia
    | (?:0?91[ -])?[6-9]\d{4}[ -]\d{5}  # India's mobiles
    | (?=(?:\D*\d){10,12}$)\(?0[1-9]\d{0,3}\)?(?:[ -]{0,3}\d{3,8}){1,2}  # After a trunk prefix""",
    re.VERBOSE,
)
_START = re.compile(r"\((?=.{1,7}\))|\+|\d")
_CLEAR_START = re.compile(r"(?<=[ (])(?:\(\d{2,5}\)|0[1-9]\d|\d{10}|\d{3}-\d{3}-)")
_GROUP_END = re.compile(r"\d(?=[ /]|\.? ?\(|[.)] |$)")
_LISTED = re.compile(r"[ ,،，、/;；|&-]{1,3}|,? (?:or|and|या) ")
_WORD = regex.compile(r" \p{L}")
_IN_A_NAME = regex.compile(r"(?r)[A-Za-z#=][-/]?")
"""The end of the text before digits that are a part of a code, a hash or a URL."""
_REGION_OF_SCRIPT = ((re.compile("[\u0900-\u0d7f]"), "IN"), (re.compile("[\u4e00-\u9fff]"), "CN"))


def _phones(text: str, regions: Sequence[str]) -> Iterator[Span]:
    last = -_MAX_LENGTH
    for found in _NUMBER.finditer(text):
        # A run of digits may be several numbers, or one with a date before it or hours after it.
        run, offset, at = _ascii(found[0]), found.start(), 0
        while lead := (_START if at == 0 or offset + at == last else _CLEAR_START).search(run, at):
            at, start = lead.start(), offset + lead.start()
            before = _around(text, start, start)[0]
            words_since = 0 if _LISTED.fullmatch(text, max(last, 0), start) and last > 0 else None
            if words_since is None and (word := _PHONE_WORDS.match(before)):
                words_since = len(_WORD.findall(word["gap"]))
            ends = [m.end() for m in _GROUP_END.finditer(run, at + 6, at + _MAX_LENGTH)]
            is_glued = words_since is None and run[at].isdigit() and _IN_A_NAME.match(before)
            if is_glued or (start - last > 2 and _NOT_AFTER.match(before)):
                ends = []
            own = [*regions, *(code for script, code in _REGION_OF_SCRIPT if script.search(before))]
            scores = [
                (_phone_score(run[at:end], own, words_since, is_last=end == len(run)), end)
                for end in ends
                if not run[end : end + 1].isdigit() and not _NOT_BEFORE.match(text, offset + end)
            ]
            score, end = max(scores, default=(0, 0))
            if score:
                yield start, (last := offset + end)
            at = end if score else at + 1


def _phone_score(number: str, regions: Sequence[str], words: int | None, *, is_last: bool) -> int:
    """Return 2 for a phone number, 1 for what may be one, and 0 for any other number.

    Args:
        words: The words between a word such as "phone" and the number. None if there is none.
        is_last: Whether no other digits follow.
    """
    digits = re.sub(r"\D", "", number)
    if not (7 if words is not None else 9) <= len(digits) <= 17 or _NOT_A_PHONE.fullmatch(number):
        return 0
    is_named = words is not None and (words <= 2 or digits[0] == "0")
    if "+" in number or (digits.startswith("00") and len(digits) > 11):
        parsed = _parsed("+" + digits.removeprefix("00"), None)
        if parsed and phonenumbers.is_valid_number(parsed):
            return 2
        return int(
            is_named or bool("+" in number and parsed and phonenumbers.is_possible_number(parsed))
        )
    if words is None and not is_last and number[0] != "0" and re.fullmatch(r"\d+( \d+)+", number):
        return 0  # A row of a table.
    if _PHONE_SHAPE.fullmatch(number):
        return 2
    for parsed in filter(None, (_parsed(digits, region) for region in regions)):
        if phonenumbers.is_valid_number(parsed) and (
            words is not None or _is_usual(number, parsed)
        ):
            return 2
    return int(is_named and len(digits) <= 13)


def _parsed(digits: str, region: str | None) -> phonenumbers.PhoneNumber | None:
    try:
        return phonenumbers.parse(digits, region)
    except phonenumbers.NumberParseException:
        return None


def _is_usual(number: str, parsed: phonenumbers.PhoneNumber) -> bool:
    """Return whether a valid number is grouped as in its country, and not as a sum or a file is."""
    groups = re.findall(r"\d+", number)
    if len(groups) == 1:
        is_mobile = phonenumbers.number_type(parsed) == phonenumbers.PhoneNumberType.MOBILE
        return is_mobile and len(number) > 9
    usual = phonenumbers.format_number(parsed, phonenumbers.PhoneNumberFormat.NATIONAL)
    is_other = "/" in number or all(len(group) == 3 for group in groups[1:])
    return (groups[0][0] == "0" or not is_other) and groups[1:] == re.findall(r"\d+", usual)[1:]


KINDS = (
    Kind("email", r"\S[@＠]\S|[\[({](?:at|AT|@)[\])}]", _emails),
    Kind("ip", r"\p{Nd}(?:\.\p{Nd}{1,3}){3}|[23Ff][0-9A-Fa-f]{3}:[0-9A-Fa-f]{0,4}:", _ip_addresses),
    Kind("phone", rf"\p{{Nd}}(?:{_GAP}{{0,3}}\p{{Nd}}){{6}}", _phones),
)
