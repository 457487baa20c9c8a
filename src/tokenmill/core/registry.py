"""The registry of readers, filters, tokenizer kinds, metrics, export formats and feature formats.

A built-in entry and a plug-in's are both an entry point: a name, and the object behind it. The
object is imported only when it is used, so the names are known to the recipe and the flags at no
cost.
"""

import errno
import pkgutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache, cached_property
from importlib.metadata import EntryPoint, entry_points
from typing import Any, Generic, Literal, TypeVar

from tokenmill.core.errors import InputError, TokenmillError

T = TypeVar("T")

EngineChoice = Literal["auto", "native", "reference"]
"""The engines that encode. They are built in, so they have no registry."""

_FIX = "Fix the plug-in, or uninstall it."


class Registry(Mapping[str, T], Generic[T]):
    """The entries of one entry-point group, by name. The built-in ones come first."""

    def __init__(self, group: str, type_name: str, target: str, names: str) -> None:
        """Register the built-in entries.

        Args:
            group: The entry-point group.
            type_name: The class in `tokenmill.plugins` that every entry is an instance of.
            target: The MODULE:OBJECT of a built-in entry, with a field for its name.
            names: The built-in entries' names, separated by spaces.
        """
        self.group, self._type_name = group, type_name
        self._built_in = {
            name: EntryPoint(name, target.format(name=name, NAME=name.upper()), group)
            for name in names.split()
        }
        self._loaded: dict[str, T] = {}
        self._versions: dict[str, str] = {}

    @cached_property
    def _entries(self) -> dict[str, list[EntryPoint]]:
        entries = {name: [entry] for name, entry in self._built_in.items()}
        for entry in sorted(_installed().select(group=self.group), key=lambda entry: entry.name):
            entries.setdefault(entry.name, []).append(entry)
            # Read once: a long-running process keeps the old code when a package is upgraded.
            self._versions[entry.name] = f"{entry.dist.name}=={entry.dist.version}"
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
        """Return a plug-in's PACKAGE==VERSION, for its steps' keys. None for a built-in entry."""
        return self._versions[name] if self._entry(name).dist else None

    def check_version(self, name: str, version: str | None) -> None:
        """In a worker, raise unless it has the `plugin_version` that is in the step's key."""
        found = self.plugin_version(name) if name in self else None
        if found != version:
            raise InputError(
                f'{self.group}: "{name}" is from {version} where the run started, but a worker has '
                f"{found or 'no such plug-in'}. Install the same plug-ins on every machine, and "
                "restart the processes that were running before you changed them."
            )

    @contextmanager
    def plugin_errors(self, name: str) -> Iterator[None]:
        """Wrap a call to an entry, so that an exception from a plug-in names the plug-in."""
        try:
            yield
        except (TokenmillError, MemoryError):
            raise
        except Exception as error:
            disk_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
            if disk_full or not self.plugin_version(name):
                raise
            raise TokenmillError(
                f"{self._label(name)} failed ({type(error).__name__}: {error}). {_FIX} "
                "--debug shows where it failed."
            ) from error

    def error(self, name: str, problem: str) -> InputError:
        """Return an error that names the entry and its package, and then the problem."""
        return InputError(f"{self._label(name)} {problem}. {_FIX}")

    def _label(self, name: str) -> str:
        return f'{self.group}: "{name}" of {self.plugin_version(name) or "tokenmill"}'

    def _entry(self, name: str) -> EntryPoint:
        entry, *others = self._entries[name]
        if others:
            raise InputError(
                f'{self.group}: "{name}" is registered by both {_package(entry)} and '
                f"{_package(others[0])}. Uninstall the plug-in, or rename its entry point."
            )
        return entry

    def _load(self, entry: EntryPoint) -> T:
        loaded: T
        if entry.dist is None:
            loaded = entry.load()
            return loaded
        expected = pkgutil.resolve_name(f"tokenmill.plugins:{self._type_name}")
        try:
            loaded = entry.load()
        except Exception as error:  # A plug-in's import can raise anything.
            problem = f"cannot be imported ({type(error).__name__}: {error})"
            raise self.error(entry.name, problem) from error
        if not isinstance(loaded, expected):
            problem = f"must be a tokenmill.plugins.{self._type_name}, but {entry.value} is a "
            raise self.error(entry.name, problem + type(loaded).__name__)
        if (name := getattr(loaded, "name", entry.name)) != entry.name:
            raise self.error(entry.name, f'has the name "{name}", which must match its entry point')
        return loaded


@cache
def _installed() -> Any:
    """Scan the entry points once for all groups, since it reads a file of every package."""
    return entry_points()


def _package(entry: EntryPoint) -> str:
    return entry.dist.name if entry.dist else "tokenmill"


READERS: Registry[Any] = Registry(
    "tokenmill.readers",
    "Reader",
    "tokenmill.io.readers.{name}:READER",
    "text jsonl json csv parquet arrow conllu html warc wet wikiextractor",
)
FILTERS: Registry[Any] = Registry(
    "tokenmill.filters",
    "Filter",
    "tokenmill.corpus.filters.{name}:FILTER",
    "repair language quality pii function",
)
KINDS: Registry[Any] = Registry(
    "tokenmill.kinds",
    "Kind",
    "tokenmill.tokenizer.kinds.{name}:KIND",
    "bpe unigram wordpiece word superbpe",
)
METRICS: Registry[Any] = Registry(
    "tokenmill.metrics",
    "Metric",
    "tokenmill.evaluation.metrics:{NAME}",
    "fertility continued_words isolated_fertility isolated_continued_words bytes_per_token "
    "characters_per_token unknown_rate partial_character_rate round_trip lost_share "
    "vocabulary_use renyi_efficiency bigram_bits_per_byte premium gini",
)
EXPORTS: Registry[Any] = Registry(
    "tokenmill.exports",
    "ExportFormat",
    "tokenmill.exports.formats.{name}:FORMAT",
    "shards npz megatron nanogpt llmc parquet llamafactory",
)
FEATURE_FORMATS: Registry[Any] = Registry(
    "tokenmill.feature_formats",
    "Format",
    "tokenmill.features.formats.{name}:FORMAT",
    "t5style squad dialog chat",
)
