"""Why a language costs what it does with a tokenizer, and which setting would help: `explain`."""

import json
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from pydantic import BaseModel

from tokenmill.checks.sample import SetSampleStep, TextSet
from tokenmill.checks.step import CheckStep
from tokenmill.checks.traits import AllPieces
from tokenmill.corpus.sampling import LanguageShare, draw_sample
from tokenmill.corpus.stage import BuiltCorpus
from tokenmill.execution.run import Run
from tokenmill.execution.steps import BuildContext
from tokenmill.recipe import TokenizerSettings
from tokenmill.store import StoredFile
from tokenmill.store.records import Record

if TYPE_CHECKING:
    import regex
    from numpy.typing import NDArray

    from tokenmill.engines.reference import Reference

SPLIT_MARKS = 0.05
"""The split pattern is at fault if this share of the pieces start with a combining mark."""
NEAR_FLOOR = 1.2
"""A larger vocabulary saves little if the text takes under this many tokens for each piece."""
SMALL_SHARE = 0.5
"""A language's share of the training sample is small below this part of an even share."""
UNKNOWN = 0.01
"""The vocabulary lacks tokens for a text if this share of the text's tokens are unknown."""

_WORDS_LISTED, _LONGEST_WORD = 5, 60
_JAPANESE = ("Han", "Hiragana", "Katakana")
_RARE_SCRIPT = 0.05
_SCRIPTS = """
Adlam Ahom Anatolian_Hieroglyphs Arabic Armenian Avestan Balinese Bamum Bassa_Vah Batak Bengali
Bhaiksuki Bopomofo Brahmi Buginese Buhid Canadian_Aboriginal Carian Caucasian_Albanian Chakma Cham
Cherokee Chorasmian Coptic Cuneiform Cypriot Cypro_Minoan Cyrillic Deseret Devanagari Dives_Akuru
Dogra Duployan Egyptian_Hieroglyphs Elbasan Elymaic Ethiopic Garay Georgian Glagolitic Gothic
Grantha Greek Gujarati Gunjala_Gondi Gurmukhi Gurung_Khema Han Hangul Hanifi_Rohingya Hanunoo Hatran
Hebrew Hiragana Imperial_Aramaic Inscriptional_Pahlavi Inscriptional_Parthian Javanese Kaithi
Kannada Katakana Kawi Kayah_Li Kharoshthi Khitan_Small_Script Khmer Khojki Khudawadi Kirat_Rai Lao
Latin Lepcha Limbu Linear_A Linear_B Lisu Lycian Lydian Mahajani Makasar Malayalam Mandaic
Manichaean Marchen Masaram_Gondi Medefaidrin Meetei_Mayek Mende_Kikakui Meroitic_Cursive
Meroitic_Hieroglyphs Miao Modi Mongolian Mro Multani Myanmar Nabataean Nag_Mundari Nandinagari
New_Tai_Lue Newa Nko Nushu Nyiakeng_Puachue_Hmong Ogham Ol_Chiki Ol_Onal Old_Hungarian Old_Italic
Old_North_Arabian Old_Permic Old_Persian Old_Sogdian Old_South_Arabian Old_Turkic Old_Uyghur Oriya
Osage Osmanya Pahawh_Hmong Palmyrene Pau_Cin_Hau Phags_Pa Phoenician Psalter_Pahlavi Rejang Runic
Samaritan Saurashtra Sharada Shavian Siddham SignWriting Sinhala Sogdian Sora_Sompeng Soyombo
Sundanese Sunuwar Syloti_Nagri Syriac Tagalog Tagbanwa Tai_Le Tai_Tham Tai_Viet Takri Tamil Tangsa
Tangut Telugu Thaana Thai Tibetan Tifinagh Tirhuta Todhri Toto Tulu_Tigalari Ugaritic Vai Vithkuqi
Wancho Warang_Citi Yezidi Yi Zanabazar_Square
"""
"""The scripts of Unicode 16 that have letters of their own. `regex` has no public list of them."""


class SetScore(Protocol):
    """What this file needs of a tokenizer's score on a set."""

    tokenizer: str
    set: str
    language: str | None
    vocab_size: int
    unknown_rate: float
    word_metrics_apply: bool


class ScoredTokenizer(Protocol):
    """A score, with the tokenizer.json that was scored and its kind."""

    @property
    def score(self) -> SetScore: ...
    @property
    def definition(self) -> StoredFile: ...
    @property
    def kind(self) -> str: ...


class Trained(NamedTuple):
    """What a tokenizer was trained on, and how."""

    corpus: BuiltCorpus
    settings: TokenizerSettings
    vocab_size: int
    """The size that was asked for. With `extend`, it includes the tokens of the base."""


class ExpensiveWord(BaseModel):
    """A frequent word that takes several tokens."""

    word: str
    occurrences: int
    tokens: int
    """The tokens of all its occurrences together."""


class Figures(BaseModel):
    """What one tokenizer does to a sample of one set."""

    scripts: list[str]
    """The Unicode script that has most of the sample's letters. Japanese has up to three."""
    script_tokens: int
    """The tokens of the vocabulary that hold a whole letter or mark of those scripts."""
    script_share: float
    sampled_bytes: int
    sampled_words: int
    sampled_tokens: int
    single_byte_share: float
    """The share of the bytes that are a token on their own, though only part of a character."""
    floor_tokens: int | None
    """The pieces that the pre-tokenizer makes, if there is one. No token can cross them."""
    split_marks: int
    """The pieces that start with a combining mark that was cut from its letter."""
    dearest_words: list[ExpensiveWord]
    """The five repeated words that would save the most tokens if each were one token."""


class Training(BaseModel):
    """A language's part of the text that a tokenizer was trained on. Shares are of characters."""

    weights: list[float]
    """The distinct weights of the language's sources. It is empty if there is no such source."""
    corpus_share: float
    sample_share: float
    sample_bytes: int
    even_share: float
    """The share that each language of the corpus would have if all had the same."""


class Advice(BaseModel):
    """A key of the recipe that would make a language cheaper, and what to do with it."""

    setting: str
    text: str


class Cost(Figures):
    """Why one set costs what it does with one tokenizer."""

    floor: float | None
    """`floor_tokens` for each word. It is also None for a script without spaces."""
    training: Training | None
    """It is None if this run did not train the tokenizer, or a language is not given."""
    advice: list[Advice]


def explain(
    run: Run,
    scored: Sequence[ScoredTokenizer],
    sets: Sequence[TextSet],
    trained: Mapping[str, Trained],
) -> tuple[Cost, ...]:
    """Return a Cost for each score. `trained` has the tokenizers that this run trained."""
    samples = tuple(run.build([SetSampleStep(text) for text in sets]))
    tokenizers = {item.score.tokenizer: item.definition for item in scored}
    steps = [CostStep(file, samples, label) for label, file in tokenizers.items()]
    measured = {
        (label, text.name): (text, figures)
        for label, row in zip(tokenizers, run.build(steps), strict=True)
        for text, figures in zip(sets, row, strict=True)
    }
    shares = {
        label: draw_sample(how.corpus, how.settings).result.languages
        for label, how in trained.items()
    }
    costs = []
    for item in scored:
        score, label = item.score, item.score.tokenizer
        text, figures = measured[label, score.set]
        how = trained.get(label)
        training = _training(how.corpus, shares[label], text) if how else None
        advice = list(_advise(figures, score, item.kind, how, training))
        floor = None
        if not score.word_metrics_apply:
            figures = figures.model_copy(update={"dearest_words": []})
        elif figures.floor_tokens and figures.sampled_words:
            floor = figures.floor_tokens / figures.sampled_words
        costs.append(Cost(**dict(figures), floor=floor, training=training, advice=advice))
    return tuple(costs)


def _training(
    corpus: BuiltCorpus, shares: Sequence[LanguageShare], text: TextSet
) -> Training | None:
    """Return the set's language's part of the training text, or None if a missing tag hides it."""
    own = next((share for share in shares if share.language == text.language), None)
    if text.language is None and text.holdout is None:
        return None
    if own is None and any(share.language is None for share in shares):
        return None
    sources = (read.source for read in corpus.sources)
    return Training(
        weights=sorted({source.weight for source in sources if source.language == text.language}),
        corpus_share=own.corpus_share if own else 0,
        sample_share=own.sample_share if own else 0,
        sample_bytes=own.sample_bytes if own else 0,
        even_share=1 / len(shares),
    )


@dataclass(frozen=True)
class CostStep(CheckStep[list[Figures]]):
    """Measures one tokenizer on every sample, so that its vocabulary is read once."""

    kind = "costs"
    is_small = True
    code_version = 1
    file_name = "figures.json"

    tokenizer: StoredFile
    samples: tuple[StoredFile, ...]
    title: str

    def settings(self) -> Record:
        return {}

    def inputs(self) -> object:
        return {"tokenizer": self.tokenizer.sha256, "samples": [s.sha256 for s in self.samples]}

    def measure(self, context: BuildContext) -> str:
        from tokenmill.engines.checked import load_reference

        store = context.store
        reference = load_reference(store, self.tokenizer)
        samples = [json.loads(store.read(sample)) for sample in self.samples]
        figures = _measure(reference, AllPieces(store.read(self.tokenizer)), samples)
        return json.dumps([one.model_dump() for one in figures])

    def parse(self, record: Any) -> list[Figures]:
        return [Figures(**row) for row in record]


def _measure(
    reference: "Reference", vocabulary: AllPieces, samples: Sequence[Sequence[str]]
) -> Iterator[Figures]:
    """Yield the figures of one tokenizer on each sample."""
    import numpy as np

    from tokenmill.checks.round_trip import find_split_marks
    from tokenmill.engines.encoded import as_texts

    tokens_by_scripts: Counter[frozenset[str | None]] = Counter()
    single_bytes, special = [], {*reference.definition.forbidden, reference.definition.unknown}
    for id_ in vocabulary.pieces:
        token = vocabulary.token_bytes(id_)
        if len(token) == 1 and not token.isascii():
            single_bytes.append(id_)
        elif id_ not in special:
            tokens_by_scripts[frozenset(map(script_of, token.decode(errors="ignore")))] += 1
    for texts in samples:
        scripts = _main_scripts(texts)
        encoded, spans = reference.with_spans(as_texts(texts))
        in_script = sum(n for used, n in tokens_by_scripts.items() if used & set(scripts))
        size = sum(len(text.encode()) for text in texts)
        pieces = sum(len(reference.word_spans(reference.normalize(text))) for text in texts)
        yield Figures(
            scripts=scripts,
            script_tokens=in_script,
            script_share=in_script / len(vocabulary.pieces),
            sampled_bytes=size,
            sampled_words=sum(len(text.split()) for text in texts),
            sampled_tokens=len(encoded.ids),
            single_byte_share=int(np.isin(encoded.ids, single_bytes).sum()) / (size or 1),
            floor_tokens=pieces or None,
            split_marks=find_split_marks(reference, texts).counts["split"].total(),
            dearest_words=_expensive_words(texts, np.split(spans, encoded.offsets[1:-1])),
        )


@cache
def script_of(character: str) -> str | None:
    """Return the script of a letter or a mark, and None for any other character."""
    match = unicodedata.category(character)[0] in "LM" and _script_pattern().match(character)
    return str(match.lastgroup).replace("_", " ") if match else None


@cache
def _script_pattern() -> "regex.Pattern[str]":
    import regex

    return regex.compile("|".join(rf"(?P<{name}>\p{{Script={name}}})" for name in _SCRIPTS.split()))


def _main_scripts(texts: Sequence[str]) -> list[str]:
    """Return the script with the most letters, or those that Japanese writes together.

    Latin names in Hindi text must not make an English vocabulary count as Hindi's.
    """
    letters = Counter(filter(None, map(script_of, "".join(texts))))
    main = [name for name, _ in letters.most_common(1)]
    if main and main[0] in _JAPANESE:
        return [name for name in _JAPANESE if letters[name] >= _RARE_SCRIPT * letters[main[0]]]
    return main


def _expensive_words(texts: Sequence[str], spans: Sequence["NDArray[Any]"]) -> list[ExpensiveWord]:
    """Return the repeated words that would save the most tokens if each were one token."""
    import numpy as np
    import regex

    occurrences: Counter[str] = Counter()
    tokens: Counter[str] = Counter()
    for text, own in zip(texts, spans, strict=False):
        found = regex.finditer(r"\p{L}[\p{L}\p{M}\p{Cf}]*", text)
        words = [word for word in found if len(word[0]) <= _LONGEST_WORD]
        starts, ends = np.sort(own[own[:, 1] > own[:, 0]], axis=0).T
        begun = np.searchsorted(starts, [word.end() for word in words], side="left")
        over = np.searchsorted(ends, [word.start() for word in words], side="right")
        for word, count in zip(words, (begun - over).tolist(), strict=True):
            occurrences[word[0]] += 1
            tokens[word[0]] += count
    expensive = [word for word, n in occurrences.items() if tokens[word] > n > 1]
    expensive.sort(key=lambda word: (occurrences[word] - tokens[word], word))
    return [
        ExpensiveWord(word=word, occurrences=occurrences[word], tokens=tokens[word])
        for word in expensive[:_WORDS_LISTED]
    ]


def _advise(
    figures: Figures, score: SetScore, kind: str, trained: Trained | None, training: Training | None
) -> Iterator[Advice]:
    """Yield the settings that would help, with the most pressing first.

    `trained` is None if this run did not train the tokenizer. The report states these rules.
    """
    settings = trained.settings if trained else None
    floor = figures.floor_tokens or figures.sampled_words
    if not (figures.scripts and figures.sampled_tokens):
        return
    has_unknown = score.unknown_rate >= UNKNOWN
    if kind == "word":
        if has_unknown:
            yield _advice("kind", "Words outside the vocabulary are lost. Train `kind: bpe`.")
        return
    splits_marks = figures.split_marks >= SPLIT_MARKS * floor
    if splits_marks:
        yield _for_split_marks(kind, settings)
    if figures.sampled_tokens > NEAR_FLOOR * floor or has_unknown:
        if trained:
            yield _for_missing_tokens(trained, score, training)
        elif not splits_marks:
            yield _advice(
                "extend",
                "The vocabulary lacks this text's words. Add them with `extend` and `new_tokens`, "
                "on a corpus in this language.",
            )
    elif settings and not (splits_marks or settings.base or kind == "superbpe"):
        yield _advice(
            "kind",
            "It is near the floor, so a larger vocabulary saves little. `kind: superbpe` goes "
            "below the floor, with tokens that cross spaces. That changes where a prompt may end.",
        )


def _for_split_marks(kind: str, settings: TokenizerSettings | None) -> Advice:
    cause = "The split pattern cuts words at their combining marks."
    if settings and settings.pattern:
        return _advice("pattern", f"{cause} Set `pattern: o200k`.")
    if settings and settings.like:
        return _advice("like", f"{cause} `like` keeps it. Write `kind: bpe` in its place.")
    if kind in ("unigram", "wordpiece") or (settings and not settings.base):
        return _advice("kind", f"{cause} Train `kind: bpe`, whose pattern does not.")
    if settings and settings.keep_pattern:
        return _advice("keep_pattern", f"{cause} Remove `keep_pattern`, so that it is repaired.")
    fix = "on a corpus in this language, repairs it and adds the language's words."
    if settings:
        return _advice("new_tokens", f"{cause} Learning `new_tokens`, {fix}")
    return _advice("extend", f"{cause} `extend` with `new_tokens`, {fix}")


def _for_missing_tokens(trained: Trained, score: SetScore, training: Training | None) -> Advice:
    settings = trained.settings
    if training and not training.weights:
        return Advice(
            setting="sources",
            text=f"No source has `language: {score.language}`. Add text in it to `sources`, or "
            "give the set the tag that its sources have.",
        )
    if training and not any(training.weights):
        return Advice(
            setting="sources.weight",
            text="Its sources have `weight: 0`, so none of it was trained on. Raise `weight`.",
        )
    is_small = training and training.sample_share < SMALL_SHARE * training.even_share
    if training and is_small and not settings.balanced:
        cause = f"It is only {100 * training.sample_share:.2g}% of the training sample."
        price = "The sample then has less of the other languages, and they cost more."
        if training.sample_share < 0.9 * training.corpus_share and settings.temperature >= 1:
            return Advice(setting="sources.weight", text=f"{cause} Raise its `weight`. {price}")
        higher = f"{max(3, 2 * settings.temperature):g}"
        return _advice("temperature", f"{cause} Try `temperature: {higher}`. {price}")
    if score.vocab_size < trained.vocab_size:
        cause = "The training text did not fill the vocabulary."
        if (settings.min_frequency or 1) > 1:
            return _advice("min_frequency", f"{cause} Lower `min_frequency`, or add text.")
        return Advice(
            setting="sources",
            text=f"{cause} Add text to `sources`, and check that `sample_mb` has room for it.",
        )
    key = "new_tokens" if settings.extend else "vocab_size"
    return _advice(key, f"It is well above the floor. Raise `{key}`.")


def _advice(key: str, text: str) -> Advice:
    return Advice(setting=f"tokenizer.{key}", text=text)
