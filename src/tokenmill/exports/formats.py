"""The export formats. Each is written by the module of its name, in this package."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from tokenmill.core.errors import InputError
from tokenmill.store.records import Record

if TYPE_CHECKING:
    from tokenmill.exports.selection import Selection


@dataclass(frozen=True)
class Format:
    name: str
    suffix: str | None
    """What follows PREFIX in the name of its main file. None if PREFIX is a folder."""
    most_ids: int = 2**31

    def write(self, selection: "Selection", prefix: Path) -> list[Record] | None:
        """A folder's writer gives the entries for its manifest."""
        module = import_module(f"tokenmill.exports.{self.name}")
        write: Callable[[Selection, Path], list[Record] | None] = module.write
        return write(selection, prefix)

    def check_vocabulary(self, size: int) -> None:
        if size > self.most_ids:
            raise InputError(
                f"export {self.name}: holds ids below {self.most_ids:,}, and these go up to "
                f"{size - 1:,}. Use llmc, megatron or shards, or a smaller vocabulary."
            )


FORMATS = {
    one.name: one
    for one in (
        Format("shards", None),
        Format("npz", "_ids.npz"),
        Format("megatron", ".bin"),
        Format("nanogpt", ".bin", most_ids=2**16),
        Format("llmc", ".bin"),
        Format("parquet", ".parquet"),
    )
}
