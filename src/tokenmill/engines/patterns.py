"""The split patterns that the native engine reproduces, and texts that test a tokenizer."""

_CONTRACTION = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"

O200K = (
    f"{_LEAD}{_UPPER}*{_LOWER}+{_CONTRACTION}?|{_LEAD}{_UPPER}+{_LOWER}*{_CONTRACTION}?"
    rf"|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"
)
"""The pattern of OpenAI's o200k_base. It keeps marks with letters, so Indic words stay whole."""

LLAMA3 = rf"{_CONTRACTION}|{_LEAD}\p{{L}}+|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}"
QWEN2 = LLAMA3.replace("{1,3}", "")
QWEN35 = QWEN2.replace(r"\p{L}+", r"[\p{L}\p{M}]+").replace(r"[^\s\p{L}", r"[^\s\p{L}\p{M}")
"""The pattern of Qwen3.5. It takes marks for letters, and llama.cpp has it exactly."""

O200K_DIGITS = O200K.replace("{1,3}", "")

GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
"""The pattern that the ByteLevel pre-tokenizer uses."""


def with_marks(pattern: str) -> str:
    """Return the pattern with each run of letters widened to take the marks that are next to it."""
    return pattern.replace(r"\p{L}+", r"\p{M}*\p{L}[\p{L}\p{M}]*")


GPT2_MARKS, LLAMA3_MARKS, QWEN2_MARKS = map(with_marks, (GPT2, LLAMA3, QWEN2))

KNOWN = (O200K, O200K_DIGITS, LLAMA3, QWEN2, QWEN35, GPT2_MARKS, LLAMA3_MARKS, QWEN2_MARKS)
NAMED = {"o200k": O200K, "llama3": LLAMA3, "qwen2": QWEN2, "qwen35": QWEN35}

PHRASE_STOPS = ".!?:\u0964\u0965\u061f\u06d4\u1362"
"""A space after one of these starts a new phrase, since a prompt often ends there."""
_TEXT = r"[^\s\p{N}]+"
_PHRASE = rf"[^\S\r\n]?{_TEXT}(?:(?<![{PHRASE_STOPS}]) {_TEXT})*[\r\n]*"
PHRASES = rf"{_PHRASE}| ?\p{{N}}{{1,3}}|{_SPACES}"
"""The pattern for superwords: words with single spaces, up to a stop, a digit or a line break.

Letters and marks are in one class, so it never separates them.
"""
PHRASES_DIGITS = rf"{_PHRASE}|\p{{N}}|{_SPACES}"
SUPERWORDS = (PHRASES, PHRASES_DIGITS)

# The native engine reproduces the patterns below, from the tokenizers that tokenmill trains.

# Letters with their marks and joiners, numbers, other signs, and spaces that precede none of those.
# No piece spans two of them, so text cannot produce a piece such as </s> or <0x41>.
_UNIGRAM = r"▁?[\p{L}\p{M}\x{200c}\x{200d}]+|NUMBER|▁?[^▁\s\p{L}\p{M}\p{N}]+|▁+(?![^▁])"
UNIGRAM = _UNIGRAM.replace("NUMBER", r"▁?\p{N}+")
UNIGRAM_DIGITS = _UNIGRAM.replace("NUMBER", r"\p{N}")

# Python lower-cases a sigma that ends a word to ς, and the library does not.
FINAL_SIGMA = (
    r"[\p{Cased}&&\P{Case_Ignorable}]\p{Case_Ignorable}*+\KΣ(?!\p{Case_Ignorable}*+\p{Cased})"
)
# To Python, and not to the library, U+001C to U+001F are white space.
WORD_SPACES = r"<br />|[;:\x1c-\x1f]"
WORD_SIGNS = "['.,()!?]"

LOCAL = "(?#local)"
"""A comment that starts the patterns of a converted SentencePiece model. They look only at nearby
characters, and do not split a text into words."""


HARD_TEXTS = (
    "The mill's wheel doesn't turn; they'RE sure we'LL mend it, I'd say.",
    "नदी के किनारे पुरानी चक्की चलती है। क्षत्रिय, ज़रूरत, \u095bरूरत, र्\u200dय, क्\u200cष॥",
    "বাংলা ভাষা, தமிழ் மொழி, తెలుగు భాష, ภาษาไทยไม่มีช่องว่าง",
    "水车转了一整夜。日本語のテキスト、한국어 문장",
    "اللُّغَةُ العَرَبِيَّة עִבְרִית ΟΔΟΣ οδός İıſ ẞß ǅ",
    "1 12 123 1234 1234567 3.14159 १२३४५ ٣٤٥ ²³ ½ Ⅷ 2026-01-31",
    " lead  two   three\ttab \n\n\r\n\r trail  ",
    "a\u00a0b\u2003c\u3000d\u2028e\u2029f\u0085g\u180eh\u200bi\ufeffj\x1ck\x1fl\x0b\x0cm",
    "e\u0301 \u00e9 \u212b a\u0323\u0307 a\u0307\u0323 \ufb01 \uff21 \u1112\u1161\u11ab",
    "👩\u200d👩\u200d👧 🇮🇳 ❤\ufe0f 𝔘𝔫𝔦 \U00020000 \U0010ffff \ufffd \ue000",
    "\x00\x01\x7f camelCaseHTTPServer snake_case a/b//\n/c ((x))!!! ... --- ▁under Ġ ##ing",
    "<|endoftext|> <s></s> <unk> <pad> <mask> [CLS] [SEP] [UNK] <0x41> <extra_id_0>",
    "\u0c5c's \U00011f04'S 'ſs e'ſ 'K",
    "a" * 300 + " " * 70 + "\n" * 40 + "=" * 130 + "का" * 90,
)
"""Model-written texts on which implementations of a tokenizer tend to disagree."""
