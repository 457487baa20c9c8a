"""Finds the description of a tokenizer with which `llama-tokenize` gives the tokenizer's ids."""

import json
import os
import random
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import regex
from gguf import TokenType
from pydantic import BaseModel

from tokenmill.checks.sample import PROBES, SHARDS_TO_SAMPLE
from tokenmill.core.errors import InputError, TokenmillError
from tokenmill.corpus.parquet import read_documents
from tokenmill.corpus.shards import Shard
from tokenmill.engines.encoded import bytes_of, utf8_of
from tokenmill.models.gguf_converter import Fields, padded
from tokenmill.models.gguf_vocabulary import GgufVocabulary, write_vocabulary
from tokenmill.store import Store
from tokenmill.tokenizer.kinds.components import BYTE_PIECES

ENOUGH = 0.99
"""The share of each required set's lines that must get the same ids."""

_PROGRAM = "llama-tokenize"
_SEPARATOR, _ANY_NAME = "<|tokenmill: next line|>", "<|tokenmill: name|>"
_SAMPLE_BYTES, _SAMPLE_TOKENS = 1_000_000, 1000
_ROUNDS = ((40, 8), (400, 2))
"""The number of each set's lines in a round, and the number of candidates that go on from it."""
_CLOSE = 0.1
"""A candidate goes on only if its loss is within this of the lowest."""
_CONFIRMED_LINES = 100
_LINE = re.compile(rb"\s*+[^\n]{1,10000}(?:\n\s{0,200}\S{0,30})?")
"""A line, with the white space and the word that follow it, since patterns differ most there."""
_UNNATURAL = regex.compile(r"(?<![\p{L}\p{M}])(\p{M}+|'(?=\p{L}))|(?<=')\p{Lu}+")
"""What only chance puts together: a mark or an apostrophe with no word, or a capital after one."""
_LAYOUT = (
    "def turn(wheel):\n    if wheel:\n        return 1\n\n    return 0",
    "A list:\n\t- one\n\t- two  \n\n\nThe end.\n\n",
    "A line.\r\nAnother one.\r\n\r\nA third.",
    "I \u2764\ufe0f it, and so do they \U0001f469\u200d\U0001f469\u200d\U0001f467!",
    "Cafe\u0301 au lait, \u095bरूरत, क्\u200dष",
    "HTTPServer.getName() DON'T 'tis 1234567",
)
"""Model-written texts that a prompt may hold, and that a corpus of prose does not."""


class LineSet(NamedTuple):
    name: str
    lines: Sequence[str]
    required: bool = True


class Agreement(BaseModel):
    """How many lines of a set get the tokenizer's own ids from llama.cpp."""

    name: str
    """The INPUT, or a built-in set."""
    required: bool
    """Whether nothing is written unless 99% of its lines get the same ids."""
    lines: int
    """The number of lines that were compared."""
    same: int
    """The number of lines that get the same ids."""
    example: str | None
    """The text at the first difference."""

    @property
    def share(self) -> float:
        return self.same / self.lines

    def difference(self) -> str:
        differing = f"{self.lines - self.same:,} of {self.lines:,}"
        return f"{differing} lines of {self.name}, as at {self.example!r}"


class Attempt(NamedTuple):
    """The result of running llama.cpp with one description of the tokenizer."""

    fields: Fields
    sets: list[Agreement]
    differing: list[str]
    """The lines of the required sets that get other ids."""

    @property
    def failed(self) -> list[Agreement]:
        return [found for found in self.sets if found.required and found.share < ENOUGH]

    @property
    def loss(self) -> float:
        """A measure of the differences, in which the sets that are not required only break ties."""
        return sum((1 - found.share) * (1 if found.required else 1e-4) for found in self.sets)


class LlamaCppError(TokenmillError):
    """llama.cpp could not load a file, or could not tokenize a text."""


@dataclass(frozen=True)
class LlamaTokenize:
    """llama.cpp's program that prints the ids of a text."""

    path: Path

    @classmethod
    def find(cls, folder: Path | None) -> "LlamaTokenize":
        """Return the program in llama.cpp's folder, or else on PATH."""
        own = [str(folder / part) for part in ("build/bin", "bin", ".")] if folder else []
        if found := shutil.which(_PROGRAM, path=os.pathsep.join([*own, *os.get_exec_path()])):
            return cls(Path(found).absolute())
        raise InputError(
            f"{_PROGRAM} is not on PATH{f' or in {folder}' if folder else ''}, and nothing is "
            "written that it has not checked. Install llama.cpp, as with `conda install -c "
            "conda-forge llama.cpp`, or give the folder of your build with --llama-cpp."
        )

    def ids(self, file: Path, text: str) -> list[int]:
        """Return the ids of the text, with no BOS. Special tokens in it become their ids."""
        command = [str(self.path), "-m", str(file), "--stdin", "--ids", "--no-bos", "--no-escape"]
        ran = subprocess.run(command, input=text.encode(), capture_output=True)
        if not ran.returncode and (printed := re.search(rb"^\[[\d, -]*\]", ran.stdout, re.M)):
            return list(json.loads(printed[0]))
        log = ran.stderr.decode(errors="replace").strip().splitlines()
        cause = next((line for line in log if re.search("error|ASSERT|what\\(", line)), None)
        raise LlamaCppError(f"{self.path} failed: {cause or f'exit status {ran.returncode}'}")


def lines_to_compare(store: Store, shards: Sequence[Shard]) -> list[str]:
    """Return the lines of a small input, or lines that are spread evenly over a large one."""
    chosen = sorted(shards, key=lambda shard: shard.digest)[:SHARDS_TO_SAMPLE]
    stride = 1 + sum(shard.bytes for shard in chosen) // _SAMPLE_BYTES
    lines, seen = [], 0
    for documents in (batch for shard in chosen for batch in read_documents(store, shard)):
        (data, offsets), view = utf8_of(documents.texts), bytes_of(documents.texts)
        after_breaks = np.flatnonzero((data[:-1] == 10) & (data[1:] != 10) & (data[1:] != 13)) + 1
        starts = np.union1d(offsets[:-1], after_breaks)
        for start in starts[-seen % stride :: stride].tolist():
            end = offsets[min(offsets.searchsorted(start, "right"), len(offsets) - 1)]
            if line := _LINE.match(view, start, end):
                lines.append(line[0].decode(errors="ignore"))
        seen += len(starts)
    return lines


def built_in_sets(vocabulary: GgufVocabulary, *, has_input: bool) -> Iterator[LineSet]:
    """Yield the probes, and texts that are made of the tokenizer's own tokens."""
    yield LineSet("the probes", [*PROBES, "\n\n".join(PROBES[1:4])], required=not has_input)
    others = {*vocabulary.added, *map(vocabulary.tokenizer.token_to_id, BYTE_PIECES)}
    ids = sorted(vocabulary.pieces.keys() - others)
    texts = vocabulary.tokenizer.decode_batch([[id_] for id_ in ids])
    texts = [text for text in texts if text.strip() and "\ufffd" not in text]
    yield LineSet("lines made of its tokens", list(_made_up_lines(texts)), required=not has_input)
    # These show every language that the tokenizer has learned. An extension's come last.
    sample = [*texts[:: 1 + len(texts) // _SAMPLE_TOKENS], *texts[-_SAMPLE_TOKENS:]]
    yield LineSet("its own tokens", list(dict.fromkeys(sample)))
    added = [token["content"] for token in vocabulary.added.values()]
    yield LineSet("its added tokens", added[:: 1 + len(added) // _SAMPLE_TOKENS])
    in_chats = [token for token in added if token in str(vocabulary.chat_template or "")]
    turns = [f"{token}user\nHello there.{token}\n" for token in in_chats[:_SAMPLE_TOKENS]]
    yield LineSet("chat turns", turns, required=False)
    yield LineSet("code and rare characters", _LAYOUT, required=False)


def _made_up_lines(tokens: Sequence[str]) -> Iterator[str]:
    """Yield lines of tokens that are drawn about as often as text has them, and some numbers.

    A token's frequency falls with its id, but for the last ones, which may be an extension's.
    """
    draw, tokens = random.Random(0), [token for token in tokens if len(token) > 1]
    weights = list(accumulate(1 / (rank + 10) for rank in range(len(tokens))))
    for number in range(_SAMPLE_TOKENS if tokens else 0):
        line = draw.choices(tokens, cum_weights=weights, k=15)
        line += draw.choices(tokens[-_SAMPLE_TOKENS:], k=5)
        line += [f" {draw.randrange(2100)}"] * (number % 5 == 0)
        draw.shuffle(line)
        yield _UNNATURAL.sub("", "".join(line))


class Attempts:
    """Runs llama.cpp on some sets of text, with one description of a tokenizer after another."""

    def __init__(
        self,
        program: LlamaTokenize,
        vocabulary: GgufVocabulary,
        sets: Sequence[LineSet],
        folder: Path,
    ) -> None:
        self._program, self._vocabulary, self._folder = program, vocabulary, folder
        self._sets = [text for text in sets if text.lines]
        lines = list({line for text in sets for line in text.lines})
        encoded = vocabulary.tokenizer.encode_batch(lines, add_special_tokens=False)
        self._expected = dict(zip(lines, encoded, strict=True))
        self._files: dict[int, bytes] = {}
        self.errors: dict[str, LlamaCppError] = {}
        """Why llama.cpp could not run a description, by the name of its pre-tokenizer."""

    def best(self) -> Attempt:
        """Return the attempt with the fewest differences. Raises LlamaCppError if none can run."""
        candidates, name = self._vocabulary.candidates(), self._vocabulary.exact_name
        exact = [fields for fields in candidates if name and fields["pre"] == name]
        attempts = self._run_each(exact, None)
        if attempts and not attempts[0].differing:
            return attempts[0]
        for lines, places in _ROUNDS:
            if len(candidates) > places:
                ranked = sorted(self._run_each(candidates, lines), key=lambda attempt: attempt.loss)
                candidates = [t.fields for t in ranked[:places] if t.loss < ranked[0].loss + _CLOSE]
        attempts += self._run_each([fields for fields in candidates if fields not in exact], None)
        if not attempts:
            raise next(iter(self.errors.values()))
        return min(attempts, key=lambda attempt: (bool(attempt.failed), attempt.loss))

    def confirm(self, attempt: Attempt, file: Path) -> None:
        """Raise an error unless the finished file gives the ids that the attempt's file gave."""
        text = "\n".join(line for text in self._sets for line in text.lines[:_CONFIRMED_LINES])
        if self._program.ids(file, text) != self._ids(attempt.fields, text):
            raise TokenmillError(
                f"{self._vocabulary.label}: llama.cpp gives other ids with the whole model than "
                "with its vocabulary, so nothing was written. It changes how it treats special "
                "tokens by the model's name, such as phi-3: try a folder with another name."
            )

    def _run_each(self, candidates: Sequence[Fields], limit: int | None) -> list[Attempt]:
        sets = [
            text._replace(lines=text.lines[:: 1 + len(text.lines) // limit]) if limit else text
            for text in self._sets
        ]
        for fields in candidates:
            self._prepare(fields)
        with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as threads:
            return list(filter(None, threads.map(lambda own: self._run(own, sets), candidates)))

    def _prepare(self, fields: Fields) -> None:
        """Write an attempt's file, once for all the names that have the same merges.

        It has one more token, which keeps the lines apart.
        """
        if (key := id(fields.get("merges"))) not in self._files:
            own = padded(fields, [_SEPARATOR], int(TokenType.CONTROL))
            write_vocabulary(path := self._folder / "any.gguf", {**own, "pre": _ANY_NAME})
            self._files[key] = path.read_bytes()

    def _ids(self, fields: Fields, text: str) -> list[int]:
        name = fields.get("pre", "default")
        old, new = (len(word).to_bytes(8, "little") + word.encode() for word in (_ANY_NAME, name))
        path = self._folder / f"{name}.gguf"
        path.write_bytes(self._files[id(fields.get("merges"))].replace(old, new, 1))
        try:
            return self._program.ids(path, text)
        finally:
            path.unlink()

    def _run(self, fields: Fields, sets: Sequence[LineSet]) -> Attempt | None:
        lines = [line for text in sets for line in text.lines]
        try:
            ids = self._ids(fields, "".join(line + _SEPARATOR for line in lines))
        except LlamaCppError as error:
            self.errors[fields.get("pre", "")] = error
            return None
        ends = [-1, *(at for at, id_ in enumerate(ids) if id_ == len(fields["tokens"]))]
        got = dict(zip(lines, (ids[a + 1 : b] for a, b in pairwise(ends)), strict=True))
        found, differing = [], []
        for name, own, required in sets:
            wrong = [line for line in own if got[line] != self._expected[line].ids]
            counts = {"lines": len(own), "same": len(own) - len(wrong)}
            example = self._first_difference(wrong[0], got) if wrong else None
            found.append(Agreement(name=name, required=required, example=example, **counts))
            differing += wrong * required
        return Attempt(fields, found, differing)

    def _first_difference(self, line: str, got: Mapping[str, list[int]]) -> str:
        expected = self._expected[line]
        pairs = zip(expected.ids, got[line], expected.offsets, strict=False)
        at = next((start for ours, theirs, (start, _) in pairs if ours != theirs), len(line))
        return line[max(0, at - 15) : at + 25]
