"""The checks that need text: `loses_text`, `splits_marks` and `unused_tokens`."""

from collections.abc import Collection, Iterator, Sequence
from itertools import islice

from tokenmill.core.text import counted
from tokenmill.engines.definition import byte_alphabet
from tokenmill.engines.reference import Reference
from tokenmill.engines.text_loss import Loss, find_loss, find_split_marks
from tokenmill.evaluation.audit.reachability import Reachability
from tokenmill.evaluation.audit.result import Finding, percent
from tokenmill.tokenizer.loss_report import INTENDED, MESSAGES, TextLoss, readable

_NO_PIECE = (
    "Its normalizer keeps such characters, so its pre-tokenizer removes them or it has no token "
    "for them. Give it an unknown token or byte fallback, or train a tokenizer of kind bpe."
)
_CHARACTERS = 9
_NOT_UTF8 = (0xC0, 0xC1, *range(0xF5, 0x100))
_MANY_LETTERS = 0.001
_MANY_SPLITS = 0.01
"""Of the characters. Hindi under GPT-2's pattern has 25 times that, and English has none."""


def check_loss(reference: Reference, lines: Sequence[str], *, given: bool) -> Iterator[Finding]:
    """`given`: the lines are the user's. No tokenizer has to cover the languages of the probes."""
    loss, text = find_loss(reference, lines), _name(given)
    sample = {"characters": loss.characters, "counts": loss.counts, "examples": loss.examples}
    findings = TextLoss.of(None, [(text, 1, sample)]).findings
    for found in (found for found in findings if found.cause not in INTENDED):
        cause, counts = found.cause, loss.counts[found.cause]
        action, fix = MESSAGES[cause]
        # BERT and SentencePiece remove invisible joiners by design, so those alone are no error.
        error = given and found.damages_script and found.share_of("L", "M", "N") >= _MANY_LETTERS
        if cause == "dropped" and any(_survives_normalizing(reference, c) for c in counts):
            fix, error = _NO_PIECE, True
        elif cause == "unknown" and reference.definition.unknown is None:
            action, error = "has no unknown token, and fails on {}", True
        elif cause == "unknown" and reference.model == "WordLevel":
            error = False  # A word vocabulary is meant to leave rare words out.
        amount = f"{percent(counts.total(), loss.characters)} of {text}"
        yield Finding.of(
            "loses_text",
            f"It {action.format(amount)}. {fix}",
            _examples(loss, cause, _CHARACTERS),
            error=error,
            count=counts.total(),
            total=loss.characters,
        )
    if intended := [found.cause for found in findings if found.cause in INTENDED]:
        count = sum(loss.counts[cause].total() for cause in intended)
        yield Finding.of(
            "loses_text",
            f"It normalizes {percent(count, loss.characters)} of {text}: "
            f"{', '.join(INTENDED[cause] for cause in intended)}. That is usually intended. If "
            "decoding must give the text back exactly, train a tokenizer of kind bpe.",
            (f"{INTENDED[cause]}: {'; '.join(_examples(loss, cause, 4))}" for cause in intended),
            error=False,
            count=count,
            total=loss.characters,
        )


def check_bytes(tokens: Reachability, ids: Collection[str]) -> Iterator[Finding]:
    """A byte-level vocabulary needs a token for each byte that occurs in UTF-8."""
    alphabet = byte_alphabet() if tokens.byte_level else {}
    lacking = sorted(b for b, piece in alphabet.items() if piece not in ids and b not in _NOT_UTF8)
    if lacking:
        yield Finding.of(
            "loses_text",
            f"It is byte-level, and has no token for {counted(len(lacking), 'byte')}. Any "
            "character with such a byte is lost. Add those tokens, or train with all 256 bytes "
            "as the initial alphabet.",
            (f"0x{byte:02X}" + f" {chr(byte)!r}" * (byte < 0x80) for byte in lacking),
            error=False,
            count=len(lacking),
        )


def check_added_tokens(reference: Reference) -> Iterator[Finding]:
    """A byte-level decoder reads an added token such as `đi` as bytes."""
    wrong = [
        f"{token['content']!r} becomes {decoded!r}"
        for token in reference.definition.matched
        if (decoded := reference.decode([token["id"]])).strip()
        not in (token["content"].strip(), reference.normalize(token["content"]).strip())
        and not {"▁", "#"} & set(token["content"] + decoded)
    ]
    if wrong:
        yield Finding.of(
            "loses_text",
            f"Its decoder turns {counted(len(wrong), 'added token')} into other text. Add such "
            "tokens with a recipe's `add_tokens`, which keeps them as they are written.",
            wrong,
            error=True,
            count=len(wrong),
        )


def check_marks(reference: Reference, lines: Sequence[str], *, given: bool) -> Iterator[Finding]:
    loss = find_split_marks(reference, lines)
    if splits := loss.counts["split"].total():
        words = (word for line in lines for word in line.split() if not word.isascii())
        split = (w for w in dict.fromkeys(words) if find_split_marks(reference, [w]).counts)
        yield Finding.of(
            "splits_marks",
            f"Its pre-tokenizer splits words at {counted(splits, 'combining mark')} in "
            f"{_name(given)}, such as accents and vowel signs. No token can be such a word, "
            f"however large the vocabulary is. {MESSAGES['split'][1]}",
            (f"{word!r} becomes {_words(reference, word)!r}" for word in split),
            error=given and splits >= _MANY_SPLITS * loss.characters,
            count=splits,
            total=loss.characters,
        )


def check_unused(tokens: Reachability, used: Collection[int], total: int) -> Iterator[Finding]:
    """`used` are the ids that the input gives, and `total` is its number of tokens."""
    unreachable = (number for numbers in tokens.unreachable.values() for number in numbers)
    if unused := sorted(tokens.learned.keys() - {*used, *unreachable}):
        longer = (number for number in unused if len(tokens.learned[number]) > 3)
        yield Finding.of(
            "unused_tokens",
            f"The input's {counted(total, 'token')} never use {len(unused):,} of the vocabulary "
            f"({percent(len(unused), tokens.size)}), so training on it would not train their "
            "embeddings. A small input leaves most of any vocabulary unused. If this is all of "
            "your text, remove them with `tokenmill train --prune`, or train a smaller vocabulary.",
            map(tokens.shown, list(islice(longer, 10)) or unused),
            error=False,
            count=len(unused),
            total=tokens.size,
        )


def _survives_normalizing(reference: Reference, character: str) -> bool:
    """Whether it is a visible character that the normalizer was not asked to remove."""
    return character.isprintable() and character in reference.normalize(f"a{character}a")[1:-1]


def _examples(loss: Loss, cause: str, characters: int) -> list[str]:
    """Return a word and what becomes of it, and then the most frequent characters."""
    word, counts = loss.examples.get(cause), loss.counts[cause].most_common(characters)
    return [
        *(["{!r} becomes {!r}".format(*word)] if word else []),
        *(f"{readable(character)} ({counted(n, 'time')})" for character, n in counts),
    ]


def _words(reference: Reference, text: str) -> str:
    normal = reference.normalize(text)
    return " | ".join(normal[start:end] for start, end in reference.word_spans(normal))


def _name(given: bool) -> str:
    return "the input" if given else "the built-in probes"
