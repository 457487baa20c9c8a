"""The step that encodes one corpus shard."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from tokenmill.corpus.shards import SPLITS, Shard
from tokenmill.engines.bans import reason_for_ban
from tokenmill.execution.steps import BuildContext, Outcome, Step
from tokenmill.recipe import EngineChoice
from tokenmill.store import Artifact, Store, StoredFile
from tokenmill.store.records import Record
from tokenmill.tokens.framing import Framing


@dataclass(frozen=True)
class TokenFile:
    file: StoredFile
    documents: int
    tokens: int


@dataclass(frozen=True)
class TokenShard:
    source: int
    version: str
    key: str
    splits: dict[str, TokenFile]
    """A split with no document in this shard has no file."""
    engine: str
    engine_reason: str | None
    text_tokens: int
    unknown: int
    spelling_special: int
    dropped: int


@dataclass(frozen=True)
class EncodeStep(Step[TokenShard]):
    kind = "encode"
    code_version = 1

    shard: Shard
    tokenizer: StoredFile
    framing: Framing
    holdout: float
    engine: EngineChoice
    source: int
    title: str

    @property
    def label(self) -> str:
        return self.title

    @property
    def size(self) -> int:
        return self.shard.bytes

    @property
    def space(self) -> int:
        return self.shard.bytes // 4

    @property
    def needs(self) -> Sequence[str]:
        return self.shard.file.version, self.tokenizer.version

    def settings(self) -> Record:
        return {**asdict(self.framing), "holdout": float(self.holdout)}

    def inputs(self) -> object:
        return {"shard": self.shard.content, "tokenizer": self.tokenizer.sha256}

    def trusts(self, store: Store, artifact: Artifact) -> bool:
        return reason_for_ban(store, artifact.notes["engine"], self.tokenizer.sha256) is None

    def build(self, context: BuildContext) -> Outcome:
        from tokenmill.engines.checked import Engine, MismatchError
        from tokenmill.tokens.writing import write_tokens

        def attempt() -> Outcome:
            allowed, markers = self.framing.allowed, self.framing.markers
            engine = Engine(
                context.store, self.tokenizer, self.engine, allowed=allowed, markers=markers
            )
            return write_tokens(context, self.shard, self.holdout, engine, self.framing)

        try:
            return attempt()
        except MismatchError:
            return attempt()

    def open(self, store: Store, artifact: Artifact) -> TokenShard:
        splits = {
            split: TokenFile(artifact.files[f"{split}.npz"], **artifact.statistics[split])
            for split in SPLITS
            if f"{split}.npz" in artifact.files
        }
        return TokenShard(self.source, artifact.version, self.key, splits, **artifact.notes)
