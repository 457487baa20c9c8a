"""The audit's checks that run the tokenizer.

They are `unreachable_tokens`, `unused_tokens`, `loses_text`, `normalizes_text`, `splits_marks`
and `config_mismatch`.
"""

import codecs
import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np
import orjson
from tokenizers import Tokenizer

from tokenmill.checks.audit_files import TokenizerFiles, filled_ids, first_line
from tokenmill.checks.comparison import IDS_SHOWN, Pair
from tokenmill.checks.findings import MAX_EXAMPLES, Finding
from tokenmill.checks.round_trip import Loss, cannot_lose_text, find_loss, find_split_marks
from tokenmill.checks.sample import NO_TEXT, PROBES, all_documents, sampled_lines
from tokenmill.checks.text_loss import INTENDED, MESSAGES, TextLoss, readable
from tokenmill.core.errors import DocumentTooLongError, InputError, TokenmillError
from tokenmill.core.table import fine_percent
from tokenmill.core.text import counted
from tokenmill.corpus.parquet import read_documents
from tokenmill.corpus.shards import Documents, Shard
from tokenmill.engines.checked import Engine
from tokenmill.engines.definition import Json, byte_alphabet, encode_only, parts
from tokenmill.engines.encoded import Encoded, Texts
from tokenmill.engines.patterns import HARD_TEXTS
from tokenmill.engines.reference import Reference
from tokenmill.execution.steps import BuildContext
from tokenmill.execution.subprocesses import map_in_threads
from tokenmill.execution.worker_options import SMALL_BYTES
from tokenmill.recipe.encode import MAX_UNKNOWN
from tokenmill.store import Store, StoredFile
from tokenmill.tokenizer.kinds.components import BYTE_PIECES, repaired
from tokenmill.tokenizer.load.configs import ConfigFiles
from tokenmill.tokenizer.load.pretrained import auto_tokenizer, ids_or_none
from tokenmill.tokenizer.load.transformers_classes import AUTO_MAP, GENERIC_CLASS
from tokenmill.tokenizer.stored import CONFIG, DEFINITION

_SAMPLE_BYTES = 2_000_000
_MANY_LINES, _MANY_LETTERS = 0.01, 0.001
_MANY_SPLITS = 0.01
"""Hindi under GPT-2's pattern has 25 times this share of split marks, and English has none."""
_NOT_UTF8 = (0xC0, 0xC1, *range(0xF5, 0x100))
_MARKS_LINES_CHARACTERS = 60_000
_HARMLESS = "Nothing needs to be done."
_TRAIN = "`tokenmill train TEXT --kind bpe --out NEW`"
_EXTEND = "`tokenmill train TEXT --extend TOKENIZER --new-tokens 4000{} --out NEW`"
_LOSS_TITLES = {
    "unknown": "Text becomes the unknown token",
    "dropped": "Characters are dropped",
    "changed": "Characters are changed",
    "added": "Characters are added",
}
_USE_GENERIC_CLASS = (
    f'In {CONFIG}, set `"tokenizer_class": "{GENERIC_CLASS}"` and '
    f'`"auto_map": {json.dumps(AUTO_MAP)}`.'
)

_BYTE_OF = {character: byte for byte, character in byte_alphabet().items()}
_PLACEHOLDER = re.compile(r"▁?(<[^<>]+>|\[[^\[\]]{2,}\])|madeupword\d+")
_FOREIGN = "\ua66e"
"""Hardly any vocabulary has this letter, so a new token starts after it."""
_BATCH = 200
_BEFORE, _AFTER = ("a", " ", "1", "!", "\n", "a ", "中"), ("a", " ", "\n", " a")
_MANY_UNREACHABLE = 0.05
"""Sound vocabularies have a few tokens that their pipeline or their scores rule out."""

_WHY_UNREACHABLE = {
    "merges": (
        "no sequence of its merges makes them",
        "Go back to the tokenizer without them, and add tokens together with their merges: "
        f"{_EXTEND.format('')}.",
    ),
    "bytes": (
        "they are not the byte-level form of any text",
        f"List them under added_tokens in {DEFINITION}, with the ids that they have.",
    ),
    "scores": (
        "smaller pieces always score higher together",
        f"In {DEFINITION}, give each a score above the sum of its pieces' scores.",
    ),
    "pipeline": (
        "their text is always changed or split before the model sees it",
        "Restore the normalizer and the pre-tokenizer that it was trained with.",
    ),
    "placeholder": ("they look like placeholders, and are not added tokens", ""),
}


class LineSample(NamedTuple):
    """The lines that an audit runs the tokenizer on."""

    by_input: Sequence[Sequence[str]]
    from_user: bool
    """False for the built-in probes, whose languages no tokenizer has to cover."""

    @classmethod
    def read(
        cls, store: Store, inputs: Sequence[Sequence[Shard]], samples: Sequence[StoredFile]
    ) -> "LineSample":
        """Return the stored samples, or a sample of each input, or else the probes."""
        lines = [json.loads(store.read(sample)) for sample in samples]
        for shards in inputs:
            share = _SAMPLE_BYTES / len(inputs) / max(1, sum(shard.bytes for shard in shards))
            batches = (batch.texts for shard in shards for batch in read_documents(store, shard))
            lines.append(list(sampled_lines(batches, share)))
        if inputs and not any(lines):
            raise InputError(NO_TEXT)
        return cls(lines, from_user=True) if any(lines) else cls([PROBES], from_user=False)

    def amount(self, share: float) -> str:
        """Return the share of the worst input's characters, for the message of a finding."""
        text = "your text" if self.from_user else "the built-in probes"
        return f"{'up to ' * (len(self.by_input) > 1)}{fine_percent(share)} of {text}"

    def advice(self, fix: str, share: float, *, matters: bool) -> str:
        """Return the end of a finding on these lines, which has the fix only if it is of use."""
        if matters:
            return fix
        if not self.from_user:
            return "To see whether that matters for your text, give it to `tokenmill audit`."
        if share < _MANY_LETTERS:
            return f"That is too little to harm a model. {_HARMLESS}"
        return f"That is little, and matters only if you need these characters. {fix}"

    def on_each(self, check: Callable[[Sequence[str]], Iterator[Finding]]) -> Iterator[Finding]:
        """Check each input apart, so that a large one hides nothing, and yield the worst cases."""
        found: dict[str, dict[int, Finding]] = defaultdict(dict)
        for number, texts in enumerate(self.by_input):
            for finding in check(texts):
                found[finding.title][number] = finding
        for own in found.values():
            worst, *others = sorted(own.values(), key=lambda f: (f.severity, -(f.share or 0)))
            in_turn = filter(None, chain(*zip_longest(*(f.examples for f in (worst, *others)))))
            shares = [own[n].share if n in own else 0 for n in range(len(self.by_input))]
            examples = list(dict.fromkeys(in_turn))[:MAX_EXAMPLES]
            yield worst.model_copy(update={"examples": examples, "shares": shares * self.from_user})


def check_encoding(
    tokenizer: Tokenizer,
    files: TokenizerFiles,
    ids: dict[str, int],
    context: BuildContext,
    shards: Sequence[Shard],
    *,
    lines: LineSample,
    has_sound_ids: bool,
) -> list[Finding]:
    """Return the findings of all checks here but `config_mismatch`.

    `unused_tokens` needs `shards`. `has_sound_ids` says that no id is missing or shared.
    """
    spec = _completed_spec(_deterministic(tokenizer), files)
    definition = orjson.dumps(spec)
    reference = Reference(encode_only(definition))
    size = sum(shard.bytes for shard in shards)
    fast = definition if has_sound_ids and size > SMALL_BYTES else None
    with ThreadPoolExecutor(1) as beside:
        counting = beside.submit(_count_uses, context, shards, reference, fast)
        tokens = Reachability(tokenizer, spec, ids)
        found = [
            *lines.on_each(partial(_check_loss, reference, lines)),
            *lines.on_each(partial(_check_marks, reference, lines)),
            *(_check_bytes(ids) if tokens.byte_level else ()),
            *_check_added_tokens(reference),
        ]
        uses = counting.result()
    unused = _check_unused(tokens, uses) if shards and uses is not None else ()
    return [*found, *tokens.findings(), *unused]


def _deterministic(tokenizer: Tokenizer) -> Tokenizer:
    """Switch off truncation, padding and dropout, so that the ids depend on the text alone."""
    tokenizer.no_truncation()
    tokenizer.no_padding()
    if getattr(tokenizer.model, "dropout", None):
        tokenizer.model.dropout = None
    return tokenizer


def _completed_spec(tokenizer: Tokenizer, files: TokenizerFiles) -> Json:
    """Return tokenizer.json with what the library fills in. Saving it would lose shared ids."""
    if not files.spec:
        return dict(orjson.loads(tokenizer.to_str()))
    spec: Json = {"model": files.spec["model"] | {"type": type(tokenizer.model).__name__}}
    for name in ("normalizer", "pre_tokenizer", "decoder"):
        part = getattr(tokenizer, name)
        spec[name] = None if part is None else orjson.loads(part.__getstate__())
    added = sorted(tokenizer.get_added_tokens_decoder().items())
    return spec | {"added_tokens": [{"id": n, **token.__getstate__()} for n, token in added]}


def _count_uses(
    context: BuildContext, shards: Sequence[Shard], reference: Reference, definition: bytes | None
) -> Counter[int] | None:
    """Return the count of each id in the shards. The fast engine is tried on a `definition`.

    There are no counts if the tokenizer fails on the text, which `loses_text` reports.
    """

    def count(encode: Callable[[Texts], Encoded]) -> Counter[int]:
        def in_batch(batch: Documents) -> dict[int, int]:
            numbers, counts = np.unique(encode(batch.texts).ids, return_counts=True)
            return dict(zip(numbers.tolist(), counts.tolist(), strict=True))

        uses: Counter[int] = Counter()
        batches = (batch for shard in shards for batch in all_documents(context, shard))
        for found in map_in_threads(in_batch, batches, context.cores, ahead=context.cores):
            uses.update(found)
        return uses

    if definition:
        with context.store.backend.scratch() as folder:
            (folder / DEFINITION).write_bytes(definition)
            file = context.store.add(folder, {}).files[DEFINITION]
        with suppress(TokenmillError):  # The engine refuses some faults that an audit reports.
            return count(Engine(context.store, file).encode)
    try:
        return count(reference.encode)
    except DocumentTooLongError:
        raise
    except InputError:
        return None


class Reachability:
    """Finds the tokens that no text gives.

    Most tokens are cleared at once, by encoding their own text. For each of the others there are
    two questions: whether the model would choose it, and whether the pipeline hands its text to the
    model in one word. Where that cannot be decided, the token counts as reachable.
    """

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
        """The tokens by id, without the added ones, the unknown token and the single bytes."""
        self.unreachable: dict[str, list[int]] = defaultdict(list)
        """The ids of the tokens that no text gives, by cause."""
        for number in sorted(self.learned.keys() - self._produced()):
            if cause := self._cause(token := self.learned[number], number):
                cause = "placeholder" if _PLACEHOLDER.fullmatch(token) else cause
                self.unreachable[cause].append(number)

    def findings(self) -> Iterator[Finding]:
        for cause, numbers in self.unreachable.items():
            reason, fix = _WHY_UNREACHABLE[cause]
            # An alphabet has every character in every position, so many of those are unreachable.
            longer = [n for n in numbers if len(self._bare(self.learned[n])) > 1]
            many = cause != "placeholder" and len(longer) >= _MANY_UNREACHABLE * self.size
            error = many or (cause in ("merges", "bytes") and bool(longer))
            fix = fix if error else f"They only take up rows of the embeddings. {_HARMLESS}"
            yield Finding.of(
                "unreachable_tokens",
                f"{counted(len(numbers), 'token')} ({fine_percent(len(numbers) / self.size)}) can "
                f"never be produced: {reason}. {fix}",
                map(self.shown, dict.fromkeys([*longer, *numbers])),
                error=error,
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
        """Return the ids that result from encoding the tokens' own texts."""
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
        """Return whether the model chooses the token for its own text.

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
    """Return whether a byte-level piece can occur in UTF-8. It may start or end in a character."""
    try:
        data = bytes(map(_BYTE_OF.__getitem__, piece))
        codecs.utf_8_decode(re.sub(rb"\A[\x80-\xbf]{,3}", b"", data), "strict", False)
    except (KeyError, UnicodeDecodeError):
        return False
    return True


def _check_unused(tokens: Reachability, uses: Counter[int]) -> Iterator[Finding]:
    """Yield a finding on the reachable tokens that the input never gives."""
    unreachable = (number for numbers in tokens.unreachable.values() for number in numbers)
    if unused := sorted(tokens.learned.keys() - {*uses, *unreachable}):
        longer = (number for number in unused if len(tokens.learned[number]) > 3)
        yield Finding.of(
            "unused_tokens",
            f"The input's {counted(uses.total(), 'token')} never use {len(unused):,} of the "
            f"vocabulary ({fine_percent(len(unused) / tokens.size)}), so training on it would "
            "not train their embeddings. A small input leaves most of any vocabulary unused. If "
            "this is all of your text, remove most: `tokenmill train TEXT --prune TOKENIZER "
            f"--vocab-size {tokens.size - len(unused)} --out NEW`.",
            map(tokens.shown, list(islice(longer, MAX_EXAMPLES)) or unused),
            error=False,
            count=len(unused),
            total=tokens.size,
        )


def _check_loss(reference: Reference, lines: LineSample, texts: Sequence[str]) -> Iterator[Finding]:
    """Yield a finding for each way in which one input is lost, and one for all normalizing."""
    if cannot_lose_text(reference.definition):
        return
    loss = find_loss(reference, texts)
    measured = TextLoss.of(None, [("", 1, vars(loss))])
    for found in (found for found in measured.findings if found.cause not in INTENDED):
        cause, counts, action = found.cause, loss.counts[found.cause], MESSAGES[found.cause][0]
        fix = f"A new tokenizer keeps all text: {_TRAIN}."
        # BERT and SentencePiece remove invisible joiners by design, so those alone are no error.
        many = found.share_in("L", "M", "N") >= _MANY_LETTERS
        error = lines.from_user and found.damages_script and many
        if cause == "dropped" and any(_survives_normalizing(reference, c) for c in counts):
            action, error = "has no token for {}, or its pre-tokenizer removes that", True
        elif cause == "unknown" and reference.definition.unknown is None:
            action, error = "has no unknown token, and fails on {}", True
        elif cause == "unknown" and reference.model == "WordLevel":
            error = False  # A word vocabulary is meant to leave rare words out.
        elif cause == "unknown" and reference.model != "BPE":
            extend = _EXTEND.format(" --no-keep-english")
            fix += f" To keep this one's ids, extend it on text with these characters: {extend}."
        matters = error or (lines.from_user and found.share >= MAX_UNKNOWN)
        advice = lines.advice(fix, found.share, matters=matters)
        yield Finding.of(
            "loses_text",
            f"It {action.format(lines.amount(found.share))}. {advice}",
            _examples(loss, cause, MAX_EXAMPLES - 1),
            error=error,
            count=counts.total(),
            total=loss.characters,
            title=_LOSS_TITLES[cause],
            matters=matters,
        )
    if intended := [found.cause for found in measured.findings if found.cause in INTENDED]:
        count = sum(loss.counts[cause].total() for cause in intended)
        effect = f"That is no loss. {_HARMLESS}"
        if "case" in intended:
            effect = f"A model cannot then read or write case. If it must, use {_TRAIN}."
        yield Finding.of(
            "normalizes_text",
            f"It changes the {' and '.join(INTENDED[cause] for cause in intended)} of "
            f"{lines.amount(count / loss.characters)}. {effect}",
            (f"{INTENDED[cause]}: {'; '.join(_examples(loss, cause, 4))}" for cause in intended),
            error=False,
            count=count,
            total=loss.characters,
        )


def _survives_normalizing(reference: Reference, character: str) -> bool:
    """Return whether the character is visible, and the normalizer does not remove it."""
    return character.isprintable() and character in reference.normalize(f"a{character}a")[1:-1]


def _examples(loss: Loss, cause: str, characters: int) -> list[str]:
    """Return a word and what becomes of it, and then the most frequent characters."""
    word, counts = loss.examples.get(cause), loss.counts[cause].most_common(characters)
    return [
        *(["{!r} becomes {!r}".format(*word)] if word else []),
        *(f"{readable(character)} ({counted(n, 'time')})" for character, n in counts),
    ]


def _check_bytes(ids: dict[str, int]) -> Iterator[Finding]:
    """Yield a finding if a byte-level vocabulary lacks a byte that occurs in UTF-8."""
    lacking = sorted(b for piece, b in _BYTE_OF.items() if piece not in ids and b not in _NOT_UTF8)
    if lacking:
        yield Finding.of(
            "loses_text",
            f"It is byte-level, and has no token for {counted(len(lacking), 'byte')}. Any "
            f"character with such a byte is lost. A new tokenizer has them all: {_TRAIN}.",
            (f"0x{byte:02X}" + f" {chr(byte)!r}" * (byte < 0x80) for byte in lacking),
            error=False,
            count=len(lacking),
            title="Some bytes have no token",
        )


def _check_added_tokens(reference: Reference) -> Iterator[Finding]:
    """Yield a finding if an added token decodes wrongly, as `đi` does with a byte-level decoder."""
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
            f"Its decoder turns {counted(len(wrong), 'added token')} into other text. Go back to "
            "the tokenizer without them, and list them in a recipe's `tokenizer.add_tokens`.",
            wrong,
            error=True,
            count=len(wrong),
            title="Added tokens decode to other text",
        )


def _check_marks(
    reference: Reference, lines: LineSample, texts: Sequence[str]
) -> Iterator[Finding]:
    """Yield a finding if the pre-tokenizer splits the words of one input at combining marks."""

    def split_up(word: str) -> str:
        normal = reference.normalize(word)
        return " | ".join(normal[start:end] for start, end in reference.word_spans(normal))

    texts = texts[:: 1 + sum(map(len, texts)) // _MARKS_LINES_CHARACTERS]
    loss = find_split_marks(reference, texts)
    if splits := loss.counts["split"].total():
        words = (word for line in texts for word in line.split() if not word.isascii())
        split = (w for w in dict.fromkeys(words) if find_split_marks(reference, [w]).counts)
        share = splits / loss.characters
        error = lines.from_user and share >= _MANY_SPLITS
        fix = f"A new tokenizer keeps such words whole: {_TRAIN}."
        spec = reference.definition.outline
        if reference.model == "BPE" and repaired(spec) is not spec:
            fix += f" To keep this one's ids, repair its pattern: {_EXTEND.format('')}."
        yield Finding.of(
            "splits_marks",
            f"Its pre-tokenizer cuts combining marks from their letters, and those are "
            f"{lines.amount(share)}. No token can be such a word, however large "
            f"the vocabulary is. {lines.advice(fix, share, matters=error)}",
            (f"{word!r} becomes {split_up(word)!r}" for word in split),
            error=error,
            count=splits,
            total=loss.characters,
        )


def check_auto_tokenizer(
    folder: Path, files: TokenizerFiles, tokenizer: Tokenizer, lines: LineSample
) -> tuple[list[Finding], dict[str, str]]:
    """Return the findings of `config_mismatch`, and the special tokens that AutoTokenizer has."""
    try:
        auto = auto_tokenizer(folder)
        other = _deterministic(auto.backend_tokenizer)
    except Exception as error:  # A class raises any type on files that do not suit it.
        own_code = ConfigFiles("", files.configs).own_code
        problem = f"needs the code in {own_code}, which is not run" if own_code else "fails on it"
        message = f"AutoTokenizer {problem}, so its ids were not compared. {_USE_GENERIC_CLASS}"
        cause = [first_line(error, folder)]
        return [Finding.of("config_mismatch", message, cause, error=not own_code)], {}
    findings = list(_check_mismatch(tokenizer, other, type(auto).__name__, lines))
    return findings, {role: str(token) for role, token in auto.special_tokens_map.items()}


def _check_mismatch(
    tokenizer: Tokenizer, other: Tokenizer, class_name: str, sample: LineSample
) -> Iterator[Finding]:
    """Yield findings where `other`, which AutoTokenizer made, gives other ids than `tokenizer`."""
    tokenizer.encode_special_tokens = other.encode_special_tokens
    pair = Pair(partial(ids_or_none, tokenizer), partial(ids_or_none, other))
    texts = [line for own in sample.by_input for line in own]
    lines = [bare for line in texts if (bare := line.rstrip("\r\n"))] or texts
    start = f"AutoTokenizer loads it as {class_name}, which"

    def examples(texts: Sequence[str]) -> Iterator[str]:
        for text, sides in dict(map(pair.example, texts[:5])).items():
            ours, theirs = (list(ids or ())[:IDS_SHOWN] for ids in sides)
            yield f"{text[:60]!r}: {ours} by {DEFINITION}, {theirs} by AutoTokenizer"

    def differing(batch: list[str]) -> list[str]:
        try:
            both = [
                one.encode_batch_fast(batch, add_special_tokens=False) for one in (tokenizer, other)
            ]
        except Exception:  # One of them fails on some line.
            return list(filter(pair.differs, batch))
        return [line for line, a, b in zip(batch, *both, strict=True) if a.ids != b.ids]

    name = "lines of your text" if sample.from_user else "built-in probe lines"
    batches = (lines[at : at + _BATCH] for at in range(0, len(lines), _BATCH))
    if changed := [line for batch in batches for line in differing(batch)]:
        yield Finding.of(
            "config_mismatch",
            f"{start} gives other ids than {DEFINITION} for "
            f"{fine_percent(len(changed) / len(lines))} of the {name} ({len(changed):,} of "
            f"{len(lines):,}). {_USE_GENERIC_CLASS}",
            examples(changed),
            error=len(changed) >= _MANY_LINES * len(lines),
            matters=sample.from_user,
            count=len(changed),
            total=len(lines),
        )
    elif unusual := list(filter(pair.differs, HARD_TEXTS)):
        message = (
            f"{start} gives other ids than {DEFINITION} for some unusual text, though for 0% of "
            f"the {len(lines):,} {name}. {_USE_GENERIC_CLASS}"
        )
        yield Finding.of("config_mismatch", message, examples(unusual), error=False, count=0)
    ours, theirs = (t.encode("").ids for t in (tokenizer, other))
    if ours != theirs:
        yield Finding.of(
            "config_mismatch",
            f"{start} puts other special tokens around every line than {DEFINITION} does. "
            f"{_USE_GENERIC_CLASS}",
            [f"an empty text: {ours} by {DEFINITION}, {theirs} by AutoTokenizer"],
            error=True,
            count=len(lines),
            total=len(lines),
        )
