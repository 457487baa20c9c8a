"""Where a loaded tokenizer comes from: its files, their format, and what the user says of them."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from tokenmill.core.digests import digest_of_bytes
from tokenmill.core.errors import TokenmillError
from tokenmill.recipe import TokenizerSettings
from tokenmill.store import Store, StoredFile
from tokenmill.tokenizer.load.hub import Commit


@dataclass(frozen=True)
class Hints:
    """The user's settings for a bare vocabulary file, which does not record them."""

    kind: str | None = None
    lowercase: bool | None = None
    pattern: str | None = None
    binding: bool = False
    """Whether the hints were given for this tokenizer alone, so that an unused one is an error."""

    @classmethod
    def of(cls, settings: TokenizerSettings) -> "Hints":
        """Return what the settings say of the tokenizer that they load, extend or retrain."""
        binding = not settings.replaces_pattern
        return cls(settings.kind, settings.lowercase, settings.pattern, binding)


@dataclass(frozen=True)
class Origin:
    """A tokenizer's files, by their standard names: on disk, on the Hub, or in a store."""

    digests: dict[str, str]
    paths: dict[str, Path] = field(default_factory=dict)
    commit: Commit | None = None
    stored: dict[str, StoredFile] = field(default_factory=dict)
    release_store: Store | None = None
    """The store that has `stored`. A worker on another machine reads them from it."""
    warnings: tuple[str, ...] = ()
    """Warnings about other files that lie beside these and are not read. They are in no key."""
    release: str = ""
    """NAME@N if the files are those of a release, also if NAME@latest was asked for."""

    def only(self, name: str) -> "Origin":
        """Return the origin of one of the files."""
        paths = {name: self.paths[name]} if self.paths else {}
        return replace(self, digests={name: self.digests[name]}, paths=paths)

    def copy_to(self, folder: Path) -> None:
        """Write the files into the folder, and check that they have not changed."""
        for name, digest in self.digests.items():
            (folder / name).parent.mkdir(exist_ok=True)
            if self.release_store and name in self.stored:
                (folder / name).write_bytes(self.release_store.read(self.stored[name]))
                continue
            path = self.commit.download(name) if self.commit else self.paths[name]
            data = path.read_bytes()
            if digest_of_bytes(data) != digest:
                raise TokenmillError(f"{path}: changed while it was being read. Run again.")
            (folder / name).write_bytes(data)


@dataclass(frozen=True)
class SourceFormat:
    """How another library runs the file that a tokenizer was converted from."""

    library: str
    file: str
    class_name: str | None = None
    """The class of transformers that converted it, if one did."""
    pattern: str | None = None


@dataclass(frozen=True)
class Original:
    """The file that a tokenizer was converted from, and the tokenizer.json that it gave."""

    origin: Origin
    source: SourceFormat
    definition: StoredFile
