"""`Filter`: what decides, for each document of a source, whether it stays.

A filter is one module with a `FILTER`, here or in a plug-in's package.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from tokenmill.corpus.shards import unpack_fields
from tokenmill.store import Store
from tokenmill.store.records import Record

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa
    from numpy.typing import NDArray

    from tokenmill.corpus.filters.spread import Spread
    from tokenmill.execution.run import Run
    from tokenmill.recipe import Source
    from tokenmill.recipe.filters import FilterSettings


class Drop(NamedTuple):
    """A verdict that drops a document, and says why."""

    reason: str
    """The reason under which the document is counted."""
    detail: str = ""
    """The text that `inspect --dropped` shows beside the document."""


class Rewrite(NamedTuple):
    """A verdict that gives a document a new text, and says what changed."""

    text: str
    changes: Mapping[str, int]
    """The number of changes of each kind, such as `{"email": 2}`."""


Verdict = bool | str | Drop | Rewrite
"""True keeps a document, False drops it under the filter's name, and a string is its new text."""


@dataclass(frozen=True)
class DocumentBatch:
    """Some documents of one shard. Each is a dict of `text`, `language` and the kept fields."""

    texts: "pa.LargeStringArray"
    store: Store
    defaults: Mapping[str, object]
    fields: "pa.LargeStringArray | None"
    spreads: "list[Spread]" = field(default_factory=list)
    """A filter with thresholds adds the batch's histograms to this list, for the report."""

    def __len__(self) -> int:
        return len(self.texts)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        fields = unpack_fields(self.fields, len(self))
        for text, own in zip(self.texts.to_pylist(), fields, strict=True):
            yield {"text": text, **self.defaults, **own}

    def matches(self, pattern: str) -> "NDArray[np.bool_]":
        """Return whether each text has a match of an RE2 pattern. This is a quick first test."""
        import pyarrow.compute as pc

        found: NDArray[np.bool_]
        found = pc.match_substring_regex(self.texts, pattern).to_numpy(zero_copy_only=False)
        return found


class PreparedFilter(NamedTuple):
    """A filter with its options resolved for one source."""

    name: str
    options: Any
    """The options that the filter's `apply` is given."""
    key: Record
    """All that its verdicts depend on, apart from the documents."""
    needs: tuple[str, ...] = ()
    """The artifacts that it reads."""


@dataclass(frozen=True, kw_only=True)
class Filter:
    """A filter that recipes can name. docs/python.md has an example."""

    apply: Callable[[DocumentBatch, Any], Iterable[Verdict]]
    """Takes a batch and the options, and gives one verdict for each document, in order."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """The settings that a recipe may give it, with their defaults."""
    text_only: bool = False
    """Whether it reads no field and rewrites no text, and so stays cached when fields change."""
    prepare: "Callable[[FilterSettings, Source, str, Run], PreparedFilter] | None" = None
    """A function that resolves the recipe's item for a source and its label, before any work.

    If it is set, `options` is not used.
    """


class NoTerminalError(BaseException):
    """A filter waited for typed input. It is no Exception, so that a retry loop cannot catch it."""
