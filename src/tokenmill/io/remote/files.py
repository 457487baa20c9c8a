"""A remote file, as far as it can be known without fetching it."""

from dataclasses import dataclass, field
from typing import BinaryIO, Literal

from tokenmill.core.errors import TransientError


class UnreachableError(TransientError):
    """The host gives no answer, or one that says to come back later."""


@dataclass(frozen=True)
class RemoteFile:
    url: str = field(repr=False)
    """It may hold a secret, so only `place` is ever shown or recorded."""
    place: str
    name: str
    transport: Literal["http", "hub", "s3", "fsspec"]
    size: int | None
    identity: str
    """A hash that changes when the content does."""
    sha256: str | None = None
    validator: str | None = None
    """The ETag or date that every answer about this content must carry."""

    def open(self, *, whole: bool) -> BinaryIO:
        """A seekable file. Unless it is wanted `whole`, it asks for a little at a time."""
        from tokenmill.io.remote import filesystems, http, s3

        if self.transport == "s3":
            return s3.open_file(self)
        return (
            filesystems.open_file(self)
            if self.transport == "fsspec"
            else http.open_file(self, whole)
        )
