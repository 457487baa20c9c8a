"""What is known about a remote file without downloading it."""

from dataclasses import dataclass, field
from typing import BinaryIO, Literal

from tokenmill.core.errors import TransientError


class UnreachableError(TransientError):
    """The host does not respond, or responds that it is unavailable for now."""


@dataclass(frozen=True)
class RemoteFile:
    url: str = field(repr=False)
    """It may hold a secret, so only `place` is ever shown or recorded."""
    place: str
    """The URL without its secrets. The store's records have this field under this name."""
    name: str
    transport: Literal["http", "hub", "s3", "fsspec"]
    size: int | None
    identity: str
    """A hash that changes when the content does."""
    sha256: str | None = None
    validator: str | None = None
    """The ETag or date that every response for this content must carry."""

    def open(self, *, whole_file: bool) -> BinaryIO:
        """Opens it as a seekable file, which requests small ranges unless `whole_file` is set."""
        from tokenmill.io.remote import filesystems, http, s3

        if self.transport == "s3":
            return s3.open_file(self)
        return (
            filesystems.open_file(self)
            if self.transport == "fsspec"
            else http.open_file(self, whole_file)
        )
