"""The step that lists the token shards in corpus order."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from tokenmill.corpus.shards import SPLITS
from tokenmill.execution.steps import BuildContext, Outcome, Step
from tokenmill.store import Artifact, Store, StoredFile
from tokenmill.store.records import Record
from tokenmill.tokenizer.loss_report import TextLoss
from tokenmill.tokens.encode import Framing, TokenFile, TokenShard
from tokenmill.tokens.result import TokensResult

INDEX = "tokens.json"


@dataclass(frozen=True)
class Tokens:
    """All the token shards of a corpus, in corpus order."""

    version: str
    framing: Framing
    shards: tuple[TokenShard, ...]

    def files(self, split: str) -> list[TokenFile]:
        """Return the npz files of a split."""
        return [shard.splits[split] for shard in self.shards if split in shard.splits]

    def result(self, store: Store, text_loss: Sequence[TextLoss]) -> TokensResult:
        """Return the summary that `--json` prints."""
        files = {split: self.files(split) for split in SPLITS}
        reasons = [shard.engine_reason for shard in self.shards if shard.engine_reason]
        return TokensResult(
            version=self.version,
            path=store.address(self.version),
            engine="+".join(sorted({shard.engine for shard in self.shards})),
            engine_reason=next(iter(reasons), None),
            count=sum(file.tokens for split in SPLITS for file in files[split]),
            dtype=self.framing.dtype,
            eod_id=self.framing.eod,
            bos_id=self.framing.bos,
            documents={split: sum(file.documents for file in files[split]) for split in SPLITS},
            documents_spelling_special=sum(shard.spelling_special for shard in self.shards),
            documents_without_tokens=sum(shard.dropped for shard in self.shards),
            text_loss=list(text_loss),
            shards={split: [store.address(file.file) for file in files[split]] for split in SPLITS},
        )


@dataclass(frozen=True)
class IndexStep(Step[Tokens]):
    kind = "index"
    light = True
    code_version = 1

    shards: tuple[TokenShard, ...]
    tokenizer: StoredFile
    framing: Framing

    @property
    def needs(self) -> Sequence[str]:
        return [shard.version for shard in self.shards]

    def settings(self) -> Record:
        return {"dtype": self.framing.dtype, "bos_id": self.framing.bos, "eod_id": self.framing.eod}

    def inputs(self) -> object:
        shards = [[shard.source, shard.version] for shard in self.shards]
        return {"tokenizer": self.tokenizer.sha256, "shards": shards}

    def build(self, context: BuildContext) -> Outcome:
        splits = {
            split: [
                {"source": shard.source, "corpus_shard": position, **asdict(shard.splits[split])}
                for position, shard in enumerate(self.shards)
                if split in shard.splits
            ]
            for split in SPLITS
        }
        index = {**self.settings(), "tokenizer_sha256": self.tokenizer.sha256, "splits": splits}
        (context.folder / INDEX).write_text(json.dumps(index, indent=1))
        return Outcome({split: sum(entry["tokens"] for entry in splits[split]) for split in SPLITS})

    def open(self, store: Store, artifact: Artifact) -> Tokens:
        return Tokens(artifact.version, self.framing, self.shards)
