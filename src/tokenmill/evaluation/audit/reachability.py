"""The check `unreachable_tokens`: tokens that no text gives.

Most tokens are cleared at once, by encoding their own text. For each of the others there are two
questions: whether the model would choose it, and whether the pipeline hands its text to the model
in one word. Where that cannot be decided, the token counts as reachable.
"""

import codecs
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from tokenizers import Tokenizer

from tokenmill.core.text import counted
from tokenmill.engines.definition import Json, byte_alphabet, parts
from tokenmill.evaluation.audit.numbering import filled_ids
from tokenmill.evaluation.audit.result import Finding, percent
from tokenmill.tokenizer.pipeline import BYTE_PIECES

_BYTE_OF = {character: byte for byte, character in byte_alphabet().items()}
_PLACEHOLDER = re.compile(r"▁?(<[^<>]+>|\[[^\[\]]{2,}\])|madeupword\d+")
_FOREIGN = "\ua66e"
"""A letter that hardly any vocabulary has, so that a token starts after it."""
_BATCH = 200
_BEFORE, _AFTER = ("a", " ", "1", "!", "\n", "a ", "中"), ("a", " ", "\n", " a")
_MANY = 0.05
"""Sound vocabularies have a few tokens that their pipeline or their scores rule out."""

_CAUSES = {
    "merges": (
        "no sequence of its merges makes them",
        "Add tokens together with their merges, as `tokenmill train --extend` does, or as added "
        "tokens.",
    ),
    "bytes": (
        "they are not the byte-level form of any text",
        "Write them in the byte-level alphabet with their merges, or make them added tokens.",
    ),
    "scores": (
        "smaller pieces always score higher together",
        "Raise their scores, or remove them with `tokenmill train --prune`.",
    ),
    "pipeline": (
        "their text is always changed or split before the model sees it",
        "Restore the normalizer and the pre-tokenizer that it was trained with, or remove them "
        "with `tokenmill train --prune`.",
    ),
    "placeholder": (
        "they look like placeholders or special tokens, and are not added tokens",
        "That is harmless. To use one, make it an added token.",
    ),
}


class Reachability:
    def __init__(self, tokenizer: Tokenizer, spec: Json, ids: dict[str, int]) -> None:
        self._tokenizer, self._model = tokenizer, spec["model"]
        self._normalizer, self._splitter = tokenizer.normalizer, tokenizer.pre_tokenizer
        self._tokenize, self._type = tokenizer.model.tokenize, self._model["type"]
        self._prefix = self._model.get("continuing_subword_prefix") or ""
        self._suffix = self._model.get("end_of_word_suffix") or ""
        steps = [*parts(spec["normalizer"]), *parts(spec["pre_tokenizer"])]
        self.byte_level = any(step["type"] == "ByteLevel" for step in steps)
        marks = [step["replacement"] for step in steps if step["type"] == "Metaspace"]
        marks += [step["content"] for step in steps if step.get("pattern") == {"String": " "}]
        self._space = next(filter(None, marks), " ")
        added = spec["added_tokens"]
        matched = [t["content"] for t in added if not (t["special"] or t["single_word"])]
        self._matched = [] if self._normalizer else matched
        reserved = {token["content"] for token in added} | {self._model.get("unk_token")}
        reserved.update(BYTE_PIECES if self._model.get("byte_fallback") else ())
        reserved.update(_BYTE_OF if self.byte_level else ())
        left_out = {self._model.get("unk_id"), *filled_ids(ids)}
        self.size = len(ids)
        self.learned = {n: t for t, n in ids.items() if t not in reserved and n not in left_out}
        """The tokens by id, less the added ones, the unknown token and the single bytes."""
        self.unreachable: dict[str, list[int]] = defaultdict(list)
        """Their ids, by cause."""
        for number in sorted(self.learned.keys() - self._produced()):
            if cause := self._cause(token := self.learned[number], number):
                cause = "placeholder" if _PLACEHOLDER.fullmatch(token) else cause
                self.unreachable[cause].append(number)

    def findings(self) -> Iterator[Finding]:
        for cause, numbers in self.unreachable.items():
            reason, fix = _CAUSES[cause]
            # An alphabet has every character in every position, so many of those are unreachable.
            longer = [n for n in numbers if len(self._bare(self.learned[n])) > 1]
            many = cause != "placeholder" and len(longer) >= _MANY * self.size
            yield Finding.of(
                "unreachable_tokens",
                f"{counted(len(numbers), 'token')} ({percent(len(numbers), self.size)}) can never "
                f"be produced: {reason}. {fix}",
                map(self.shown, dict.fromkeys([*longer, *numbers])),
                error=many or (cause in ("merges", "bytes") and bool(longer)),
                count=len(numbers),
                total=self.size,
            )

    def shown(self, number: int) -> str:
        """Return a token as the vocabulary spells it, with its id and, if it is bytes, its text."""
        token = self.learned[number]
        text = self._text(token) if self.byte_level else None
        return f"{token!r} (id {number}{f', {text!r}' if text and text != token else ''})"

    def _bare(self, token: str) -> str:
        return token.removeprefix(self._prefix).removesuffix(self._suffix) or token

    def _text(self, token: str) -> str | None:
        """Return the text that a token stands for, or None if that is not whole characters."""
        if not self.byte_level:
            return self._bare(token).replace(self._space, " ")
        try:
            return bytes(map(_BYTE_OF.__getitem__, self._bare(token))).decode()
        except (KeyError, UnicodeDecodeError):
            return None

    def _produced(self) -> set[int]:
        """Return the ids that come of encoding the tokens' own texts."""
        words, found = [], set()
        marks_starts = self._prefix or self._suffix or self._type == "WordLevel"
        for token in self.learned.values():
            if text := self._text(token):
                if marks_starts:
                    words.append(f" {text}")
                else:
                    before = "\n" if self.byte_level else _FOREIGN
                    words.append(text if text[0] == " " else before + text)
        for start in range(0, len(words), _BATCH):
            with suppress(Exception):  # With no unknown token, the library raises this type.
                texts = ["".join(words[start : start + _BATCH])]
                found.update(self._tokenizer.encode_batch_fast(texts, False, False)[0].ids)
        return found

    def _cause(self, token: str, number: int) -> str | None:
        text = self._text(token)
        if text is None and not _is_part_of_text(self._bare(token)):
            return "bytes"
        if not self._is_chosen(token, number):
            return {"BPE": "merges", "Unigram": "scores"}.get(self._type, "pipeline")
        # How a part of a character is split depends on the rest of that character.
        return None if text is None or self._reaches_the_model(token, text) else "pipeline"

    def _is_chosen(self, token: str, number: int) -> bool:
        """Whether the model chooses the token for its own text.

        In any longer word in which BPE or Unigram gives a token, nothing crosses the token's two
        ends. So the model would do the same between those ends if the rest were not there.
        """
        word = self._bare(token)
        if self._type in ("WordPiece", "WordLevel"):
            return bool(len(word) <= self._model.get("max_input_chars_per_word", len(word)))
        before = _FOREIGN if self._prefix and token.startswith(self._prefix) else ""
        after = _FOREIGN if self._suffix and not token.endswith(self._suffix) else ""
        try:
            chosen = [piece.id for piece in self._tokenize(before + word + after)]
        except Exception:  # It has no unknown token for a character here.
            return bool(before or after)
        if number in chosen or self._type == "BPE":
            return number in chosen
        # A tie between Unigram's scores may be rounded the other way in a longer word.
        vocab = self._model["vocab"]
        return bool(token and sum(vocab[n][1] for n in chosen) <= vocab[number][1] + 1e-9)

    def _reaches_the_model(self, token: str, text: str) -> bool:
        if any(added in text for added in self._matched):
            return False
        bare = self._bare(token)
        continues = bare != token and self._prefix and token.startswith(self._prefix)
        for context in self._contexts(text):
            normal = self._normalizer.normalize_str(context) if self._normalizer else context
            split = self._splitter.pre_tokenize_str(normal) if self._splitter else [(normal, None)]
            for word, _ in split:
                if word == token or (
                    self._type != "WordLevel"
                    and (bare in word[1:] if continues else bare in word)
                    and (continues or not self._prefix or word.startswith(bare))
                ):
                    return True
        return False

    def _contexts(self, text: str) -> Iterator[str]:
        """Yield the text beside a character of each class that split patterns tell apart."""
        yield text
        yield from (before + text for before in (*_BEFORE, text[:1]))
        yield from (text + after for after in (*_AFTER, text[-1:]))
        yield from (f"a{text}a", f"!{text}!")
        if self._normalizer:  # It may give text that it would change if it ran again.
            yield from (text.upper(), f"a{text.upper()}", "\x01".join(f"a{text}a"))


def _is_part_of_text(piece: str) -> bool:
    """Whether a byte-level piece can occur in UTF-8. Its ends may be parts of characters."""
    try:
        data = bytes(map(_BYTE_OF.__getitem__, piece))
        codecs.utf_8_decode(re.sub(rb"\A[\x80-\xbf]{,3}", b"", data), "strict", False)
    except (KeyError, UnicodeDecodeError):
        return False
    return True
