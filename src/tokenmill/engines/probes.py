"""Model-written strings on which tokenizers tend to disagree."""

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
