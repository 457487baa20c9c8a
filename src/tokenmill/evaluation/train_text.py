"""A bounded part of the train split, drawn by hash, that each tokenizer of a comparison encodes."""

import json
from abc import abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, TypeVar

from tokenmill.core.text import some
from tokenmill.corpus.sampling import ShardSample
from tokenmill.corpus.shards import LEVELS, THRESHOLDS, Shard, held_out
from tokenmill.corpus.stage import BuiltCorpus
from tokenmill.engines.bans import REFERENCE, is_trusted, with_engine
from tokenmill.execution.run import Run
from tokenmill.execution.steps import BuildContext, Outcome, Step
from tokenmill.execution.subprocesses import map_in_threads
from tokenmill.recipe import EngineChoice
from tokenmill.store import Artifact, Store
from tokenmill.store.records import FORMAT, Record
from tokenmill.tokenizer.stored import StoredTokenizer

if TYPE_CHECKING:
    from tokenmill.engines.checked import Engine
    from tokenmill.engines.encoded import Encoded

T = TypeVar("T")
_SHARD = "thinned.parquet"
_VALUES = "values.json"


def train_bytes(corpus: BuiltCorpus) -> Counter[str | None]:
    """Return the size of each language's text in the train split."""
    sizes: Counter[str | None] = Counter()
    for source, amounts in corpus.drawn.items():
        sizes[corpus.sources[source].source.language] += amounts[0].bytes
    return sizes


def draw(
    run: Run, corpus: BuiltCorpus, languages: Collection[str | None], most: float
) -> dict[Shard, ShardSample]:
    """Draw up to `most` bytes of these languages, each at the same rate.

    Returns:
        The part of each of their shards, whose own `shard` still has all the held-out documents.
    """
    sources = {n for n, read in enumerate(corpus.sources) if read.source.language in languages}
    amounts = [corpus.drawn[n] for n in sources & corpus.drawn.keys()]
    sizes = (sum(own[level].bytes for own in amounts) for level in range(LEVELS))
    level = next((level for level, size in enumerate(sizes) if size <= most), LEVELS - 1)
    shards = [member.shard for member in corpus.members if member.source in sources]
    parts = [ShardSample(shard, corpus.holdout, level) for shard in shards]
    if level:
        parts = run.build([ThinStep(part, f"shard {n}") for n, part in enumerate(parts)])
    return dict(zip(shards, parts, strict=True))


def held_out_of(run: Run, parts: Sequence[ShardSample]) -> tuple[Shard, ...]:
    """Return small shards that have the held-out documents of these parts, and almost no other."""
    steps = [ThinStep(replace(p, level=LEVELS - 1), f"held out {n}") for n, p in enumerate(parts)]
    return tuple(part.shard for part in run.build(steps))


def in_families(
    tokenizers: Sequence[StoredTokenizer], names: Mapping[str, str]
) -> list[tuple[StoredTokenizer, ...]]:
    """Group the sizes of each BPE, largest first. Their labels have the same entry in `names`."""
    groups: dict[object, list[StoredTokenizer]] = {}
    for own in sorted(tokenizers, key=lambda own: -own.vocab_size):
        family = own.kind == "bpe" and names.get(own.label)
        groups.setdefault(family or (own.label,), []).append(own)
    return list(map(tuple, groups.values()))


@dataclass(frozen=True)
class TrainTextStep(Step[list[T]]):
    """Encodes the drawn text, and stores one JSON value for each of its tokenizers.

    A BPE that has only the first merges of another gives that one's tokens, with the later merges
    undone. So the sizes of one BPE share a single pass over the text.
    """

    tokenizers: tuple[StoredTokenizer, ...]
    train: tuple[ShardSample, ...]
    engine: EngineChoice

    @abstractmethod
    def measure(self, context: BuildContext, engine: "Engine", start: int) -> Iterator[object]:
        """Yield the value of the tokenizer at `start`, whose engine this is, and of its `cuts`."""

    def encoded(self, context: BuildContext, engine: "Engine") -> Iterator["Encoded"]:
        """Yield the ids of the drawn documents."""
        batches = (batch for part in self.train for batch in part.documents(context))
        texts = (batch.texts for batch in batches if len(batch))
        return map_in_threads(engine.encode, texts, context.cores, ahead=context.cores)

    def cuts(self, store: Store, start: int) -> Iterator[tuple[StoredTokenizer, "Encoded"]]:
        """Yield each next tokenizer that only lacks merges, with the parts of the earlier ids."""
        from tokenmill.evaluation.kneser_ney import parts_in

        for larger, own in pairwise(self.tokenizers[start:]):
            definitions = store.read(larger.definition), store.read(own.definition)
            if (parts := parts_in(*definitions, (larger.largest_id, own.largest_id))) is None:
                return
            yield own, parts

    @property
    def label(self) -> str:
        return some([own.label for own in self.tokenizers], 1)

    @property
    def size(self) -> int:
        return sum(part.shard.bytes for part in self.train)

    @property
    def needs(self) -> Sequence[str]:
        return [*super().needs, *(v for part in self.train for v in part.shard.versions)]

    def settings(self) -> Record:
        return {}

    def inputs(self) -> Record:
        return {
            "tokenizers": [own.definition.sha256 for own in self.tokenizers],
            "train": [part.identity() for part in self.train],
        }

    def is_valid(self, store: Store, artifact: Artifact) -> bool:
        return is_trusted(store, artifact, *(own.definition for own in self.tokenizers))

    def build(self, context: BuildContext) -> Outcome:
        from tokenmill.engines.checked import Engine

        def add_values(engine: Engine) -> str:
            values.extend(list(self.measure(context, engine, len(values))))
            return engine.name

        values: list[object] = []
        notes = {"engine": REFERENCE}
        while rest := self.tokenizers[len(values) :]:
            load = partial(Engine, context.store, rest[0].definition, self.engine)
            if (name := with_engine(load, add_values)) != REFERENCE:
                notes["engine"] = name
        (context.folder / _VALUES).write_text(json.dumps({"format": FORMAT, "values": values}))
        return Outcome({}, notes)

    def open(self, store: Store, artifact: Artifact) -> list[T]:
        values: list[T] = json.loads(store.read(artifact.files[_VALUES]))["values"]
        return values


@dataclass(frozen=True)
class ThinStep(Step[ShardSample]):
    """Copies a shard's drawn and held-out documents, so that no tokenizer reads the others."""

    kind = "thin"
    group = "bigram"
    code_version = 1

    part: ShardSample
    title: str

    @property
    def size(self) -> int:
        return self.part.shard.bytes

    @property
    def needs(self) -> Sequence[str]:
        return self.part.shard.versions

    def settings(self) -> Record:
        return {}

    def inputs(self) -> object:
        return self.part.identity()

    def build(self, context: BuildContext) -> Outcome:
        import pyarrow as pa
        import pyarrow.compute as pc

        from tokenmill.corpus.parquet import ShardWriter, read_documents, shard_schema

        shard, writer = self.part.shard, ShardWriter(context.folder / _SHARD)
        for batch in read_documents(context.store, shard):
            is_drawn = batch.digests[:, 1] <= THRESHOLDS[self.part.level]
            if kept := batch.where(is_drawn | held_out(batch.digests, self.part.holdout)):
                digests = [digest.tobytes() for digest in kept.digests.astype(">u8")]
                lengths = pc.binary_length(kept.texts), pc.utf8_length(kept.texts)
                columns = [kept.texts, kept.files, kept.rows, digests, *lengths]
                writer.add_group(pa.table(columns, schema=shard_schema(has_fields=False)))
            context.advance(shard.bytes * len(batch) // shard.documents)
        return Outcome(writer.close())

    def open(self, store: Store, artifact: Artifact) -> ShardSample:
        shard = Shard(**{**artifact.statistics, "file": artifact.files[_SHARD]})
        return replace(self.part, shard=shard)
