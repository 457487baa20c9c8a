"""Values computed from users' files, saved so that a run with nothing to do reads none of them."""

import os
import time
from collections.abc import Callable
from typing import TypeVar

from tokenmill.store.local import stamp_of
from tokenmill.store.store import Store

T = TypeVar("T")

_SECOND = 1_000_000_000


class FileMemo:
    """JSON values by file, each valid while its size, mtime, ctime and inode are unchanged."""

    def __init__(self, store: Store, topic: object) -> None:
        self._store, self._topic = store, topic
        self._known = store.recall(topic).get("files", {})
        self._used: dict[str, object] = {}

    def get(self, stat: os.stat_result, name: str, compute: Callable[[], T]) -> T:
        """Return the saved value for a file, or compute it."""
        entry = f"{stamp_of(stat)}:{name}"
        if entry in self._known:
            value: T = self._known[entry]
            self._used[entry] = value
            return value
        settled = _has_settled(stat)
        value = compute()
        if settled:
            self._used[entry] = value
        return value

    def save(self) -> None:
        """Write the values that were used to the store, and drop the others."""
        if self._used != self._known:
            self._store.remember(self._topic, {"files": self._used})


def _has_settled(stat: os.stat_result) -> bool:
    """A file written again within one tick of its file system's clock would keep its stat."""
    tick = 2 * _SECOND if stat.st_ctime_ns % (_SECOND // 100) == 0 else _SECOND // 20
    return time.time_ns() - stat.st_ctime_ns > tick
