"""What an export format is. `FORMATS` has the built-in ones and the plug-ins' by name.

A built-in format is the `FORMAT` of the module with its name. A run imports that module even when
it has nothing to do, so the module imports numpy and pyarrow inside its functions.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tokenmill.core.errors import InputError
from tokenmill.core.registry import EXPORTS, Registry
from tokenmill.store.records import Record

if TYPE_CHECKING:
    from tokenmill.exports.rows import Row
    from tokenmill.exports.selection import Selection


FORMATS: Registry["ExportFormat"] = EXPORTS
RowsWriter = Callable[[Iterable["Row"], Path, int], None]


@dataclass(frozen=True)
class ExportFormat:
    """A file format for token ids."""

    name: str
    suffix: str | None
    """The text after PREFIX in the main file's name. None if PREFIX is a folder of shards."""
    write: Callable[["Selection", Path], list[Record] | None]
    """Writes the documents at a prefix. For a folder, it returns the entries of the manifest."""
    _: KW_ONLY
    max_vocab_size: int = 2**31
    """The format holds the ids below this."""
    file_pattern: str | None = None
    """A regular expression for the text after PREFIX in each file's name, if there are several."""
    may_replace: Callable[[Path], bool] = lambda path: True
    """Whether the main file of an earlier export may be replaced. No other file ever is."""
    shuffled: bool = False
    """Whether documents are shuffled by default. Set it if trainers read the file in order."""
    write_rows: RowsWriter | None = None
    """Writes packed sequences or fine-tuning examples at a prefix, given their greatest length."""

    def __reduce__(self) -> tuple[Callable[[str], "ExportFormat"], tuple[str]]:
        """Pickle only the name, since a plug-in's functions may be lambdas."""
        return _format_named, (self.name,)

    def check_vocabulary(self, size: int) -> None:
        """Raise InputError if the format cannot hold ids up to `size` - 1."""
        if size > self.max_vocab_size:
            raise InputError(
                f"export {self.name}: holds ids below {self.max_vocab_size:,}, and these go up to "
                f"{size - 1:,}. Use llmc, megatron or shards, or a smaller vocabulary."
            )

    def rows_writer(self, needed: str) -> RowsWriter:
        """Return `write_rows`, or raise InputError that the format cannot hold what is `needed`."""
        if self.write_rows is None:
            raise InputError(
                f"export {self.name}: holds only ids, and no {needed}. Use parquet or llamafactory."
            )
        return self.write_rows

    def owns(self, stem: str, name: str) -> bool:
        """Return whether an export whose prefix ends with `stem` may have a file of this name."""
        if not self.suffix:
            return bool(re.fullmatch(r"[^./][^/]*", name))
        ending = self.file_pattern or re.escape(self.suffix)
        return bool(re.fullmatch(f"{re.escape(stem)}(?:{ending})", name))


def _format_named(name: str) -> ExportFormat:
    return FORMATS[name]


def shuffle_seed(
    format_name: str, shuffle: int | None, *, is_mix: bool = False, pack: int | None = None
) -> int | None:
    """Return the seed for a `shuffle` setting. None is the corpus's order, or a mix's own seed."""
    if pack:
        FORMATS[format_name].rows_writer("packed sequences")
        if shuffle is False:
            raise InputError(
                f"export {format_name}: packed documents have no corpus order. Remove shuffle: "
                "false (--no-shuffle), or remove pack."
            )
        if not (shuffle or is_mix):
            return 0
    if shuffle is False:
        if is_mix:
            raise InputError(
                f"export {format_name}: a mix is always shuffled. Remove shuffle: false "
                "(--no-shuffle), or export the split as it is, with mix: false."
            )
        return None
    return 0 if shuffle is None and FORMATS[format_name].shuffled and not is_mix else shuffle
