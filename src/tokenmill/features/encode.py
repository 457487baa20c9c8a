"""The step that encodes one shard of questions or dialogues."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from tokenmill.engines.bans import reason_for_ban
from tokenmill.execution.steps import BuildContext, Outcome
from tokenmill.features.examples import ExampleShard
from tokenmill.features.formats import heeded
from tokenmill.features.markers import MarkedTokenizer
from tokenmill.features.step import FeatureStep
from tokenmill.recipe import EngineChoice, FeatureSettings
from tokenmill.store import Artifact, Store, StoredFile
from tokenmill.store.records import Record


@dataclass(frozen=True)
class FeatureShard:
    source: int
    version: str
    files: dict[str, StoredFile]
    examples: dict[str, int]
    """Like `files`, by split. A split with no example in this shard is in neither."""
    counts: dict[str, int]
    """Tokens, and the examples that were cut, lost their answer and so on."""


@dataclass(frozen=True)
class EncodeStep(FeatureStep[FeatureShard]):
    kind = "features"
    code_version = 1

    shard: ExampleShard
    tokenizer: MarkedTokenizer
    wanted: FeatureSettings
    engine: EngineChoice
    title: str

    @property
    def label(self) -> str:
        return self.title

    @property
    def size(self) -> int:
        return self.shard.bytes

    @property
    def needs(self) -> Sequence[str]:
        return self.shard.file.version, self.tokenizer.version

    def settings(self) -> Record:
        return {**heeded(self.wanted), "markers": asdict(self.tokenizer.markers)}

    def inputs(self) -> object:
        return {"shard": self.shard.content, "tokenizer": self.tokenizer.definition.sha256}

    def trusts(self, store: Store, artifact: Artifact) -> bool:
        sha256 = self.tokenizer.definition.sha256
        return reason_for_ban(store, artifact.notes["engine"], sha256) is None

    def build(self, context: BuildContext) -> Outcome:
        from tokenmill.engines.checked import Engine, MismatchError
        from tokenmill.features.encoder import Encoder
        from tokenmill.features.writing import write_features

        store, markers, file = context.store, self.tokenizer.markers, self.tokenizer.definition

        def attempt() -> Outcome:
            engine = Engine(store, file, self.engine, markers=tuple(markers.tokens))
            return write_features(context, self.shard, self.wanted, Encoder(engine, markers))

        try:
            return attempt()
        except MismatchError:  # That engine is now banned.
            return attempt()

    def open(self, store: Store, artifact: Artifact) -> FeatureShard:
        examples = artifact.statistics["examples"]
        files = {split: artifact.files[f"{split}.npz"] for split in examples}
        counts = artifact.notes["counts"]
        return FeatureShard(self.shard.source, artifact.version, files, examples, counts)
