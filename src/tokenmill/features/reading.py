"""The step that reads files of questions or dialogues into shards of examples."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tokenmill.core.digests import digest_of_bytes
from tokenmill.core.errors import InputError
from tokenmill.execution.steps import BuildContext, Outcome
from tokenmill.features import delimited, records
from tokenmill.features.examples import Dialogue, Example, ExampleShard, Question, Task
from tokenmill.features.layouts import examples_in
from tokenmill.features.records import BadRecordError, Records
from tokenmill.features.step import FeatureStep
from tokenmill.io import compression
from tokenmill.io.parts import Part, damaged, opened
from tokenmill.io.readers.rows import Input, ReadOptions
from tokenmill.store import Artifact, Store
from tokenmill.store.records import Record

READERS: dict[str, Callable[[Input], Records]] = {
    "jsonl": records.json_lines,
    "json": records.json_of_either_kind,
    "parquet": records.parquet,
    "arrow": records.arrow,
    "csv": delimited.read,
}


@dataclass(frozen=True)
class ReadStep(FeatureStep[list[ExampleShard]]):
    kind = "read-examples"
    code_version = 2

    parts: tuple[Part, ...]
    task: Task
    encoding: str | None
    shard_bytes: int
    source: int
    title: str

    @property
    def label(self) -> str:
        return self.title

    def settings(self) -> Record:
        return {"task": self.task, "encoding": self.encoding, "shard_bytes": self.shard_bytes}

    def inputs(self) -> object:
        return [[part.format, part.sha256] for part in self.parts]

    def build(self, context: BuildContext) -> Outcome:
        import pyarrow as pa

        shards = {}
        for number, data in enumerate(self._shards()):
            name = f"{number:05}.json.zst"
            (context.folder / name).write_bytes(pa.compress(data, "zstd"))
            shards[name] = {"content": digest_of_bytes(data), "bytes": len(data)}
        return Outcome({"shards": shards})

    def open(self, store: Store, artifact: Artifact) -> list[ExampleShard]:
        return [
            ExampleShard(artifact.files[name], source=self.source, **facts)
            for name, facts in artifact.statistics["shards"].items()
        ]

    def _shards(self) -> Iterator[bytes]:
        import orjson

        rows: list[bytes] = []
        size = 0
        for part in self.parts:
            for example in _examples(part, self.task, self.encoding):
                # orjson's buffer is larger than what it holds, and concatenating copies out of it.
                rows.append(b"," + orjson.dumps(tuple(example)))
                size += len(rows[-1])
                if size >= self.shard_bytes:
                    yield b"[%b]" % b"".join(rows)[1:]
                    rows, size = [], 0
        if rows:
            yield b"[%b]" % b"".join(rows)[1:]


def read_examples(store: Store, shard: ExampleShard, task: Task) -> list[Example]:
    import orjson
    import pyarrow as pa

    data = pa.decompress(store.read(shard.file), shard.bytes, "zstd", asbytes=True)
    make = Question._make if task == "questions" else Dialogue._make
    return [make(row) for row in orjson.loads(data)]


def _examples(part: Part, task: Task, encoding: str | None) -> Iterator[Example]:
    with opened(part) as file:
        try:
            file.seek(0)
            for place, record in READERS[part.format](Input(file, ReadOptions(encoding=encoding))):
                try:
                    yield from examples_in(record, task)
                except BadRecordError as error:
                    error.place.insert(0, place)
                    raise
        except BadRecordError as error:
            where = ", ".join(filter(None, [part.place, *error.place]))
            raise InputError(f"{where}: {error}") from None
        except compression.FAULTS as error:
            if not part.compressed:
                raise
            raise damaged(part.place, error) from None
