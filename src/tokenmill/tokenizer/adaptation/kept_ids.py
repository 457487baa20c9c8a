"""The step that counts the English lines to which a tokenizer gives the same tokens as its base."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Protocol

from pydantic import BaseModel

from tokenmill.core.text import counted
from tokenmill.corpus.shards import Shard
from tokenmill.execution.steps import BuildContext, Outcome, Step
from tokenmill.store import Artifact, Store
from tokenmill.store.records import FORMAT, Record
from tokenmill.tokenizer.adaptation.english_sample import LINES
from tokenmill.tokenizer.stored import StoredTokenizer

if TYPE_CHECKING:
    from tokenmill.corpus.parquet import Documents

MAX_LINES = 5000


class KeptIds(BaseModel):
    """How much English a tokenizer encodes as its base does, but for the renumbering of `prune`."""

    tokenizer: str
    set: str | None
    """None for the built-in sample, which is model-written."""
    lines: int
    same: int
    share: float
    pattern_repaired: bool
    renumbered: bool
    """Whether the same tokens have other ids, which id_map.json gives."""

    def sentence(self) -> str:
        text = self.set or "a built-in, model-written sample"
        what = "tokens (renumbered as in id_map.json)" if self.renumbered else "ids"
        # Rounded down, so that it is 100% only if no line changed.
        share = self.same * 1000 // max(self.lines, 1) / 10
        lines = f"{self.same:,} of {counted(self.lines, 'line')}"
        return f"{share:g}% of English lines keep their {what}: {lines} of {text}"


class EnglishText(Protocol):
    """An evaluation set."""

    @property
    def name(self) -> str: ...
    @property
    def shards(self) -> tuple[Shard, ...]: ...
    @property
    def holdout(self) -> float | None: ...
    def documents(self, context: BuildContext) -> Iterator["Documents"]: ...


@dataclass(frozen=True)
class KeptIdsStep(Step[KeptIds]):
    kind = "kept-ids"
    code_version = 1

    base: StoredTokenizer
    tokenizer: StoredTokenizer
    text: EnglishText | None = None
    """None for the built-in sample."""

    @property
    def stage(self) -> str:
        return "english"

    @property
    def label(self) -> str:
        return f"{self.tokenizer.label} on {self.text.name if self.text else 'the sample'}"

    @property
    def _shards(self) -> Sequence[Shard]:
        return self.text.shards if self.text else ()

    @property
    def needs(self) -> Sequence[str]:
        shards = (version for shard in self._shards for version in shard.versions)
        return [self.base.version, self.tokenizer.version, *shards]

    def settings(self) -> Record:
        return {"holdout": self.text.holdout} if self.text else {}

    def inputs(self) -> object:
        return {
            "base": self.base.definition.sha256,
            "tokenizer": self.tokenizer.definition.sha256,
            "shards": [shard.content for shard in self._shards],
        }

    def build(self, context: BuildContext) -> Outcome:
        from tokenmill.engines.definition import encode_only
        from tokenmill.engines.encoded import as_texts
        from tokenmill.engines.reference import Reference

        lines = as_texts(list(islice(self._lines(context), MAX_LINES)))
        ids, tokens, splits = [], [], []
        for tokenizer in (self.base, self.tokenizer):
            definition = encode_only(context.store.read(tokenizer.definition))
            reference = Reference(definition)
            encoded = reference.encode(lines)
            ids.append([encoded[line].tolist() for line in range(len(lines))])
            names = {n: reference.piece(n) for n in set(encoded.ids.tolist())} | definition.added
            tokens.append([[names[number] for number in line] for line in ids[-1]])
            splits.append(definition.spec["pre_tokenizer"])
        same = [line for line in range(len(lines)) if tokens[0][line] == tokens[1][line]]
        statistics = {
            "lines": len(lines),
            "same": len(same),
            "share": len(same) / max(len(lines), 1),
            "pattern_repaired": splits[0] != splits[1],
            "renumbered": any(ids[0][line] != ids[1][line] for line in same),
        }
        (context.folder / "kept_ids.json").write_text(json.dumps({"format": FORMAT, **statistics}))
        return Outcome(statistics)

    def open(self, store: Store, artifact: Artifact) -> KeptIds:
        name = self.text.name if self.text else None
        return KeptIds(tokenizer=self.tokenizer.label, set=name, **artifact.statistics)

    def _lines(self, context: BuildContext) -> Iterator[str]:
        if self.text is None:
            yield from LINES
            return
        for documents in self.text.documents(context):
            for text in documents.texts.to_pylist():
                yield from filter(str.strip, text.split("\n"))
