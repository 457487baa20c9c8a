"""The registry of readers, tokenizer kinds, metrics and export formats.

A built-in entry and a plug-in's are both an entry point: a name, and the object behind it. The
object is imported only when it is used, so the names are known to the recipe and the flags at no
cost.
"""

from collections.abc import Iterator, Mapping
from functools import cache, cached_property
from importlib.metadata import EntryPoint, entry_points
from typing import Any, Generic, Literal, TypeVar

from tokenmill.core.errors import InputError

T = TypeVar("T")


class Registry(Mapping[str, T], Generic[T]):
    """The entries of one entry-point group, by name. The built-in ones come first."""

    def __init__(self, group: str, target: str, names: str) -> None:
        """`target` is the MODULE:OBJECT of a built-in entry, with a field for its name."""
        self.group = group
        self._built_in = {
            name: EntryPoint(name, target.format(name=name, NAME=name.upper()), group)
            for name in names.split()
        }
        self._loaded: dict[str, T] = {}

    @cached_property
    def _entries(self) -> dict[str, list[EntryPoint]]:
        entries = {name: [entry] for name, entry in self._built_in.items()}
        for entry in sorted(_installed().select(group=self.group), key=lambda entry: entry.name):
            entries.setdefault(entry.name, []).append(entry)
        return entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __getitem__(self, name: str) -> T:
        if name not in self._loaded:
            self._loaded[name] = self._load(self._entry(name))
        return self._loaded[name]

    @property
    def choices(self) -> Any:
        """The names as a `Literal` type, for the recipe's schema, the flags and the forms."""
        return Literal[tuple(self)]

    def plugin_version(self, name: str) -> str | None:
        """PACKAGE==VERSION of a plug-in's entry, for its steps' keys. None for a built-in one."""
        package = self._entry(name).dist
        return f"{package.name}=={package.version}" if package else None

    def _entry(self, name: str) -> EntryPoint:
        entry, *others = self._entries[name]
        if others:
            raise InputError(
                f'{self.group}: "{name}" is registered by both {_package(entry)} and '
                f"{_package(others[0])}. Uninstall the plug-in, or rename its entry point."
            )
        return entry

    def _load(self, entry: EntryPoint) -> T:
        try:
            loaded: T = entry.load()
        except Exception as error:  # A plug-in's import can raise anything.
            if entry.dist is None:
                raise
            raise InputError(
                f'{self.group}: "{entry.name}" of {_package(entry)} cannot be imported '
                f"({type(error).__name__}: {error}). Fix the plug-in, or uninstall it."
            ) from error
        return loaded


@cache
def _installed() -> Any:
    """Each scan reads every installed package's metadata, so all the groups share one."""
    return entry_points()


def _package(entry: EntryPoint) -> str:
    return entry.dist.name if entry.dist else "tokenmill"


READERS: Registry[Any] = Registry(
    "tokenmill.readers",
    "tokenmill.io.readers.{name}:READER",
    "text jsonl json csv parquet arrow conllu",
)
KINDS: Registry[Any] = Registry(
    "tokenmill.kinds", "tokenmill.tokenizer.kinds.{name}:KIND", "bpe unigram wordpiece word"
)
METRICS: Registry[Any] = Registry(
    "tokenmill.metrics",
    "tokenmill.evaluation.metrics:{NAME}",
    "fertility continued_words isolated_fertility isolated_continued_words bytes_per_token "
    "characters_per_token unknown_rate partial_character_rate round_trip vocabulary_use "
    "renyi_efficiency premium gini",
)
EXPORTS: Registry[Any] = Registry(
    "tokenmill.exports",
    "tokenmill.exports.formats.{name}:FORMAT",
    "shards npz megatron nanogpt llmc parquet",
)
