"""A tokenizer in the store, as later stages refer to it."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from tokenmill.store import Artifact, StoredFile

if TYPE_CHECKING:
    from tokenmill.tokenizer.origin import Original

DEFINITION = "tokenizer.json"
CONFIG = "tokenizer_config.json"
SKETCH = "training_sketch.npy"
ID_MAP = "id_map.json"
VOCAB_JSON, MERGES, VOCAB_TXT = "vocab.json", "merges.txt", "vocab.txt"
RANKS, RANK_SETTINGS = "tokenizer.tiktoken", "tiktoken.json"
SPECIAL_TOKENS_MAP, ADDED_TOKENS = "special_tokens_map.json", "added_tokens.json"
CHAT_TEMPLATE, CHAT_TEMPLATES = "chat_template.jinja", "additional_chat_templates"
MODEL_CONFIG = "config.json"

DEFAULT_INPUT_NAMES = ["input_ids", "attention_mask"]


@dataclass(frozen=True)
class StoredTokenizer:
    label: str
    version: str
    definition: StoredFile
    """tokenizer.json. It alone decides the ids, so encoding is keyed on its hash."""
    config: StoredFile
    sketch: StoredFile | None
    kind: str
    vocab_size: int
    largest_id: int
    roles: dict[str, str]
    """Tokens by role, such as `eos_token` and `sep_token`."""
    added: dict[str, int]
    """The ids of its special and added tokens."""
    warnings: tuple[str, ...]
    hub: str | None = None
    """REPO@COMMIT, if it was loaded from the Hub."""
    original: "Original | None" = field(default=None, compare=False, repr=False)
    """Set if it was converted from a format that another library can run."""
    id_map: StoredFile | None = None
    """Where the ids of the original model's tokenizer went, if it was extended or pruned."""

    @property
    def dtype(self) -> str:
        """The dtype that holds the largest id, which may be above the size of the vocabulary."""
        return "uint16" if self.largest_id < 2**16 else "int32"

    @classmethod
    def of(cls, label: str, artifact: Artifact) -> "StoredTokenizer":
        statistics = artifact.statistics
        return cls(
            label,
            artifact.version,
            artifact.files[DEFINITION],
            artifact.files[CONFIG],
            artifact.files.get(SKETCH),
            statistics["kind"],
            statistics["vocab_size"],
            statistics["largest_id"],
            statistics["roles"],
            statistics["added"],
            tuple(f"{label}: {warning}" for warning in artifact.notes.get("warnings", ())),
            id_map=artifact.files.get(ID_MAP),
        )
