"""A bounded part of the train split, drawn by hash, that each tokenizer of a comparison encodes."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from tokenmill.corpus.sampling import ShardSample
from tokenmill.corpus.shards import LEVELS, THRESHOLDS, Shard, held_out
from tokenmill.corpus.stage import BuiltCorpus
from tokenmill.execution.run import Run
from tokenmill.execution.steps import BuildContext, Outcome, Step
from tokenmill.execution.subprocesses import map_in_threads
from tokenmill.store import Artifact, Store
from tokenmill.store.records import Record

if TYPE_CHECKING:
    from tokenmill.engines.checked import Engine
    from tokenmill.engines.encoded import Encoded

_SHARD = "thinned.parquet"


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


def encoded_batches(
    context: BuildContext, engine: "Engine", parts: Sequence[ShardSample]
) -> Iterator["Encoded"]:
    """Yield the ids of the drawn documents."""
    texts = (batch.texts for part in parts for batch in part.documents(context) if len(batch))
    return map_in_threads(engine.encode, texts, context.cores, ahead=context.cores)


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
