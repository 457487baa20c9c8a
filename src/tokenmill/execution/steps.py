"""A step: a small frozen value that can give its key, and build its files in a folder."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cache, cached_property
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from tokenmill.core.digests import digest_of_value
from tokenmill.store import Artifact, Store
from tokenmill.store.records import Record

T_co = TypeVar("T_co", covariant=True)

_PACKAGES = ("tokenmill", "tokenizers", "transformers", "pyarrow", "numpy")


@dataclass(frozen=True)
class BuildContext:
    """What a step is given while it builds."""

    store: Store
    folder: Path
    advance: Callable[[int], None]
    """Report that this many more of the step's `size` bytes are done."""
    small: bool = False
    """The whole job is small, so a slow start cannot pay. This must not change the files."""
    cores: int = 1
    """How many cores the step has to itself. This must not change the files either."""


@dataclass(frozen=True)
class Outcome:
    """What a step records beside its files."""

    statistics: Record
    """Figures about the files. They must depend on the files alone, as keys share them."""
    notes: Record = field(default_factory=dict)
    """Facts about this step alone, which are kept with its key."""


class Step(ABC, Generic[T_co]):
    """A frozen dataclass that builds one artifact.

    Its label, size and needs follow from its fields. What is in its key is always written out, in
    `settings` and `inputs`.
    """

    kind: ClassVar[str]
    code_version: ClassVar[int]
    """A number to raise whenever the same settings and inputs would give other files or notes."""
    is_small: ClassVar[bool] = False
    """Whether it is so small that the worker need not free memory before it."""
    writes_outside_store: ClassVar[bool] = False
    """Whether it writes to the user's own disk, and so never goes to a cluster."""

    @property
    def group(self) -> str:
        """The step's group in `core.stages.STEP_GROUPS`, which is counted, retried and forced."""
        return self.kind

    @property
    def label(self) -> str:
        """The step's name within its group, from its field `title`. It is not in the key."""
        return str(getattr(self, "title", ""))

    @property
    def size(self) -> int:
        """The bytes of text in the shards among its fields. Progress bars count these."""
        return sum(getattr(value, "bytes", 0) for value in _stored_values(vars(self).values()))

    @property
    def is_threaded(self) -> bool:
        """Whether it keeps several cores busy by itself, so that such steps may run in turn."""
        return False

    @property
    def space(self) -> int:
        """A low estimate of the disk space that it takes, with the later steps that it leads to."""
        return 0

    @property
    def needs(self) -> Sequence[str]:
        """The versions of the artifacts that its fields refer to, on which it depends."""
        values = _stored_values(vars(self).values())
        return [v for value in values for v in _versions_of(value)]

    @property
    def reads(self) -> Sequence[str]:
        """The user's files and URLs that it reads, for the log."""
        return ()

    @abstractmethod
    def settings(self) -> Record:
        """Return the settings that affect the output."""

    @abstractmethod
    def inputs(self) -> object:
        """Return hashes of the content that it reads, as a JSON value."""

    @abstractmethod
    def build(self, context: BuildContext) -> Outcome:
        """Write the artifact's files into `context.folder`. This runs in a worker."""

    @abstractmethod
    def open(self, store: Store, artifact: Artifact) -> T_co:
        """Return the typed value that later stages take."""

    def is_valid(self, store: Store, artifact: Artifact) -> bool:
        """Return False if the artifact is known to be wrong, as when its engine was banned."""
        return True

    @cached_property
    def key(self) -> str:
        return digest_of_value([self.kind, self.code_version, self.settings(), self.inputs()])

    def find(self, store: Store) -> Artifact | None:
        artifact = store.find(self.key)
        return artifact if artifact and self.is_valid(store, artifact) else None

    def built_since(self, store: Store, moment: datetime) -> bool:
        """Return whether the step was last built in that second or later."""
        record = store.read_record(f"keys/{self.key}.json") or {}
        created = record.get("created")
        return bool(created and datetime.fromisoformat(created) >= moment.replace(microsecond=0))


def _versions_of(value: Any) -> Iterable[str]:
    return list(value.versions) if hasattr(value, "versions") else [value.version]


def _stored_values(values: Iterable[object]) -> Iterator[Any]:
    """Yield the values that have a `version` or `versions`, also from within tuples."""
    for value in values:
        if hasattr(value, "versions") or hasattr(value, "version"):
            yield value
        elif type(value) is tuple:
            yield from _stored_values(value)


@dataclass(frozen=True)
class FinishedStep:
    """A small reference to a step's artifact: all that passes between tasks."""

    artifact: Artifact
    built: bool


def perform(
    step: Step[object],
    store: Store,
    *,
    force: bool,
    advance: Callable[[int], None],
    small: bool = False,
    cores: int = 1,
) -> FinishedStep:
    """Build the step into the store, unless another run has just built it."""
    with store.backend.lock(step.key):
        if not force and (artifact := step.find(store)):
            return FinishedStep(artifact, built=False)
        with store.backend.scratch() as folder:
            outcome = step.build(BuildContext(store, folder, advance, small, cores))
            artifact = replace(store.add(folder, outcome.statistics), notes=outcome.notes)
        provenance = {
            "kind": step.kind,
            "code_version": step.code_version,
            "settings": step.settings(),
            "inputs": step.inputs(),
            "needs": list(dict.fromkeys(step.needs)),
            "packages": package_versions(),
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
        }
        store.link(step.key, artifact, provenance)
        return FinishedStep(artifact, built=True)


@cache
def package_versions() -> dict[str, str]:
    from importlib.metadata import version

    return {package: version(package) for package in _PACKAGES}
