"""The text that a tokenizer is trained on."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tokenmill.corpus.shards import Shard
from tokenmill.corpus.stage import BuiltCorpus
from tokenmill.errors import InputError
from tokenmill.recipe.sources import SampleSettings
from tokenmill.steps import Workshop
from tokenmill.summary import Result

if TYPE_CHECKING:
    from tokenmill.corpus.parquet import Documents


@dataclass(frozen=True)
class ShardSample:
    """What is drawn from the train split of one shard."""

    shard: Shard
    holdout: float

    def identity(self) -> object:
        """What a step that reads it puts in its key."""
        return [self.shard.content, float(self.holdout)]

    def documents(self, shop: Workshop) -> Iterator["Documents"]:
        """Reports `shard.bytes` of progress as it goes."""
        from tokenmill.corpus.parquet import read_documents

        for documents in read_documents(shop.store, self.shard):
            yield documents.split("train", self.holdout)
            shop.advance(self.shard.bytes * len(documents) // self.shard.documents)


class SampleResult(Result):
    pass


@dataclass(frozen=True)
class Sample:
    shards: tuple[ShardSample, ...]
    result: SampleResult


def draw_sample(corpus: BuiltCorpus, settings: SampleSettings) -> Sample:
    members = [member for member in corpus.members if member.documents["train"]]
    if not members:
        raise InputError(
            f"corpus.holdout: all {corpus.documents('validation')} documents fell into the "
            "validation split, so there is nothing to train on. Lower it, or add documents."
        )
    return Sample(tuple(ShardSample(m.shard, corpus.holdout) for m in members), SampleResult())
