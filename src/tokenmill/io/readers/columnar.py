"""Parquet and Arrow. Only the text column is looked at."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, BinaryIO

from tokenmill.io.compression import decompressed
from tokenmill.io.readers.fields import field_path
from tokenmill.io.readers.rows import Failure, Input, Rows, decoded, missing_field

if TYPE_CHECKING:
    import pyarrow as pa

_Batches = Callable[[list[str]], Iterator["pa.RecordBatch"]]
_Opened = tuple["pa.Schema", _Batches]

_USUAL_NAMES = ("text", "content", "body", "sentence", "document", "article")
_BATCH_BYTES = 8 << 20


def read_parquet(source: Input) -> Rows:
    return _read(source, _open_parquet, "Parquet")


def read_arrow(source: Input) -> Rows:
    return _read(source, _open_arrow, "Arrow")


def _open_parquet(file: BinaryIO) -> _Opened:
    import pyarrow.parquet as pq

    parquet = pq.ParquetFile(file, buffer_size=1 << 16, pre_buffer=False)

    def batches(path: list[str]) -> Iterator["pa.RecordBatch"]:
        for index in range(parquet.num_row_groups):
            group = parquet.metadata.row_group(index)
            rows = min(1024, 1 + _BATCH_BYTES * group.num_rows // max(1, group.total_byte_size))
            yield from parquet.iter_batches(rows, [index], [".".join(path)], use_threads=False)

    return parquet.schema_arrow, batches


def _open_arrow(file: BinaryIO) -> _Opened:
    import pyarrow as pa

    random_access = file.read(6) == b"ARROW1"
    file.seek(0)
    if random_access:
        whole = pa.ipc.open_file(file)
        return whole.schema, lambda _: map(whole.get_batch, range(whole.num_record_batches))
    stream = pa.ipc.open_stream(file)
    return stream.schema, lambda _: iter(stream)


def _read(source: Input, opener: Callable[[BinaryIO], _Opened], kind: str) -> Rows:
    import pyarrow as pa
    import pyarrow.compute as pc

    number = 0
    try:
        schema, batches = opener(decompressed(source.file))
        path = _text_column(schema, source.options.text_field)
        if isinstance(path, Failure):
            yield 1, path._replace(fatal=True)
            return
        for batch in batches(path):
            column = batch[path[0]]
            column = pc.struct_field(column, path[1:]) if path[1:] else column
            if "binary" not in str(column.type):
                column = column.cast(pa.large_string())
            # As bytes, since a writer need not have checked that its strings are UTF-8.
            for value in column.cast(pa.large_binary()):
                number += 1
                yield number, decoded(value.as_py() or b"")
    except (pa.ArrowException, OSError) as error:
        message = f"not a whole {kind} file ({str(error)[:200]}). Download or copy it again."
        yield number + 1, Failure("bad_record", message, fatal=True)


def _text_column(schema: "pa.Schema", wanted: str) -> list[str] | Failure:
    import pyarrow as pa

    def tree(fields: "pa.Schema") -> dict[str, object]:
        return {f.name: tree(f.type) if pa.types.is_struct(f.type) else f.type for f in fields}

    def leaves(node: dict[str, object]) -> Iterator[tuple[str, object]]:
        for name, kind in node.items():
            inner = leaves(kind) if isinstance(kind, dict) else [("", kind)]
            yield from ((f"{name}.{rest}" if rest else name, leaf) for rest, leaf in inner)

    columns = dict(leaves(tree(schema)))
    path = field_path(tree(schema), wanted)
    if path is None or ".".join(path) not in columns:
        texts = [name for name, kind in columns.items() if "string" in str(kind)]
        usual = [name for name in texts if name.lower() in _USUAL_NAMES]
        return missing_field(wanted, columns, next(iter(usual or texts), None))
    if pa.types.is_nested(kind := columns[".".join(path)]):
        return Failure(
            "bad_record", f'"{wanted}" holds {kind}, not text. Set text_field to a string.'
        )
    return path
