"""What is learnt by reading a source's files: remembered, and for a large one left to a worker."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, BinaryIO, NoReturn, Self, TypeAlias, TypeVar

from tokenmill.execution.work_queue import WorkQueue
from tokenmill.execution.workspace import Workspace
from tokenmill.io.files import File
from tokenmill.io.parts import open_raw, unreadable
from tokenmill.store import Store
from tokenmill.store.file_memo import FileMemo

T = TypeVar("T")

Question: TypeAlias = Callable[[File, int], tuple[str, Callable[[BinaryIO], T]]]
"""From a file and its size: the name of what is asked, and a picklable way to find it out."""

_WORTH_A_WORKER = 1 << 20


class _LargeError(Exception):
    pass


class FileFacts:
    """Answers are JSON values. Use it in `with`, which saves those that were asked for."""

    def __init__(self, workspace: Workspace, topic: object) -> None:
        self._store, self._workers = workspace.store, workspace.workers
        self._local = FileMemo(self._store, topic)
        self._topic = ["downloads", topic]
        self._known: dict[str, Any] | None = None
        self._used: dict[str, Any] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._local.save()
        if self._known is not None and self._used != self._known:
            self._store.remember(self._topic, {"files": self._used})

    def at_each(self, files: Sequence[File], question: Question[T]) -> list[T]:
        self._workers.require(file.path for file in (*files[:1], *files[-1:]) if not file.stored)
        answers: list[Any] = [None] * len(files)
        large = []
        for index, file in enumerate(files):
            try:
                answers[index] = self._answer(file, question, _refuse)
            except _LargeError:
                large.append(index)
        queue, call = WorkQueue(self._workers), self._workers.call
        try:
            futures = [queue.start(partial(self._answer, files[i], question, call)) for i in large]
            for index, future in zip(large, futures, strict=True):
                answers[index] = future.result()
        finally:
            queue.cancel()
        return answers

    def at(self, file: File, question: Question[T]) -> T:
        """For a look at no more than a file's head, which is not worth sending away."""
        return self._answer(file, question, self._workers.call if file.stored else _here)

    def _answer(self, file: File, question: Question[T], call: Callable[[Callable[[], T]], T]) -> T:
        if file.stored:
            name, look = question(file, file.stored.size)
            if self._known is None:
                self._known = self._store.recall(self._topic).get("files", {})
            if (entry := f"{file.stored.sha256}:{name}") in self._known:
                answer: T = self._known[entry]
            else:
                answer = call(partial(_read, file, self._store, look))
            self._used[entry] = answer
            return answer
        try:
            stat = os.stat(file.path)  # noqa: PTH116 (strings are far quicker than Paths)
        except OSError as error:
            raise unreadable(file.path, error) from None
        name, look = question(file, stat.st_size)
        where = call if stat.st_size > _WORTH_A_WORKER else _here
        return self._local.get(stat, name, lambda: where(partial(_read, file, None, look)))


def _read(file: File, store: Store | None, look: Callable[[BinaryIO], T]) -> T:
    with open_raw(file.path, file.stored, store) as raw:
        try:
            return look(raw)
        except OSError as error:
            raise unreadable(file.place, error) from None


def _here(function: Callable[[], T]) -> T:
    return function()


def _refuse(_: object) -> NoReturn:
    raise _LargeError
