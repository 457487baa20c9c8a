"""The step that counts the words of one shard, for `kind: word`."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tokenmill.corpus.sampling import ShardSample
from tokenmill.steps import Outcome, Step, Workshop
from tokenmill.store import Artifact, Store, StoredFile
from tokenmill.store.records import Record
from tokenmill.tokenizer.stored import SKETCH

_COUNTS = "counts.parquet"


@dataclass(frozen=True)
class WordCounts:
    counts: StoredFile
    sketch: StoredFile


@dataclass(frozen=True)
class CountStep(Step[WordCounts]):
    kind = "count"
    code_version = 1

    sample: ShardSample
    lowercase: bool
    title: str

    @property
    def label(self) -> str:
        return self.title

    @property
    def size(self) -> int:
        return self.sample.shard.bytes

    @property
    def needs(self) -> Sequence[str]:
        return self.sample.shard.versions

    def settings(self) -> Record:
        return {"lowercase": self.lowercase}

    def inputs(self) -> object:
        return self.sample.identity()

    def build(self, shop: Workshop) -> Outcome:
        import pyarrow as pa
        import pyarrow.parquet as pq

        from tokenmill.tokenizer.sketch import SketchBuilder
        from tokenmill.tokenizer.word_arrays import Words

        sketch, counts = SketchBuilder(), Counter[str]()
        for documents in self.sample.documents(shop):
            sketch.add(documents.texts.to_pylist())
            counts.update(Words.of(documents.texts, lowercase=self.lowercase).counts())
        sketch.save(shop.folder / SKETCH)
        words = pa.array(list(counts), pa.large_string())
        table = pa.table({"word": words, "count": pa.array(list(counts.values()), pa.int64())})
        pq.write_table(table, shop.folder / _COUNTS, compression="zstd")
        return Outcome({"words": counts.total(), "distinct": len(counts)})

    def open(self, store: Store, artifact: Artifact) -> WordCounts:
        return WordCounts(artifact.files[_COUNTS], artifact.files[SKETCH])


def summed(store: Store, shards: Iterable[WordCounts]) -> Counter[str]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    total: Counter[str] = Counter()
    for shard in shards:
        file = pq.ParquetFile(pa.BufferReader(store.read(shard.counts)))
        columns = file.read(use_threads=False).to_pydict()
        total.update(dict(zip(columns["word"], columns["count"], strict=True)))
    return total
