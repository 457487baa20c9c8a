"""All that a store asks of the place where it lives. Names are relative, with forward slashes."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import BinaryIO, NamedTuple, Protocol

from tokenmill.core.errors import StoreError


class ReadOnlyError(StoreError):
    """These credentials may not write here."""


class Stat(NamedTuple):
    size: int
    stamp: str
    """Changes whenever the bytes may have changed."""
    modified: float


class Backend(Protocol):
    @property
    def location(self) -> str:
        """What a user passes as `--store` to come back here."""

    def open(self, name: str) -> BinaryIO:
        """A seekable file. Raises FileNotFoundError."""

    def read(self, name: str) -> bytes | None:
        """The bytes, or None if there is no such file."""

    def write(self, name: str, data: bytes) -> None:
        """Replace the file. A reader sees the old bytes or the new, never a mix."""

    def create(self, name: str, data: bytes) -> bool:
        """Write the file durably unless it exists. Of several racing writers, one gets True."""

    def adopt(self, name: str, file: Path) -> None:
        """Like `write`, but durable, and from a file in a scratch folder, which may be used up."""

    def stat(self, name: str) -> Stat | None: ...

    def stats(self, folder: str) -> dict[str, Stat]:
        """The files at any depth in a folder, by their names from there."""

    def children(self, folder: str) -> list[str]:
        """The names directly inside a folder."""

    def remove(self, *names: str) -> None:
        """Files, and folders whose files are named before them. They need not be there."""

    def hold(self, *names: str) -> None:
        """Keep `gc` from versions or releases, until `release`, or until this object is gone."""

    def release(self) -> None: ...

    def all_held(self) -> AbstractContextManager[set[str]]:
        """What all live processes hold. Nothing more can be held until the block ends."""

    def local_path(self, name: str) -> Path:
        """In a store in a folder, the file itself. Else a place on this machine alone."""

    def lock(self, name: str) -> AbstractContextManager[None]:
        """Keep other holders of `name` waiting. It only saves work: nothing relies on it."""

    def scratch(self) -> AbstractContextManager[Path]:
        """An empty local folder, removed afterwards."""

    def partial(self, name: str) -> Path:
        """A local file that outlasts its process, for work that the next attempt takes up."""

    def free_space(self) -> int | None:
        """In bytes. None if there is no limit to speak of."""

    def sweep(self) -> None:
        """Remove the scratch folders, locks and leases of processes that died."""
