"""A tokenizer in the store, as later stages refer to it."""

from dataclasses import dataclass

from tokenmill.store import Artifact, StoredFile

DEFINITION = "tokenizer.json"
CONFIG = "tokenizer_config.json"
SKETCH = "training_sketch.npy"
VOCAB_JSON, MERGES, VOCAB_TXT = "vocab.json", "merges.txt", "vocab.txt"


@dataclass(frozen=True)
class StoredTokenizer:
    label: str
    version: str
    definition: StoredFile
    """Its hash is what decides ids, so encoding is keyed on it and not on the version."""
    config: StoredFile
    sketch: StoredFile | None
    kind: str
    vocab_size: int
    largest_id: int
    roles: dict[str, str]
    """Tokens by role: `eos_token`, `sep_token` and the like."""
    added: dict[str, int]
    """The ids of its special and added tokens."""
    warnings: tuple[str, ...]
    hub: str | None = None
    """REPO@COMMIT, if it was loaded from the Hub."""

    @property
    def dtype(self) -> str:
        """Added tokens and holes can put the largest id above the size of the vocabulary."""
        return "uint16" if self.largest_id < 2**16 else "int32"

    @classmethod
    def of(cls, label: str, artifact: Artifact) -> "StoredTokenizer":
        facts = artifact.statistics
        return cls(
            label,
            artifact.version,
            artifact.files[DEFINITION],
            artifact.files[CONFIG],
            artifact.files.get(SKETCH),
            facts["kind"],
            facts["vocab_size"],
            facts["largest_id"],
            facts["roles"],
            facts["added"],
            tuple(f"{label}: {warning}" for warning in artifact.notes.get("warnings", ())),
        )
