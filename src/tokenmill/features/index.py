"""The step that lists the feature shards in input order, beside their tokenizer."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from tokenmill.core.outputs import write_json
from tokenmill.corpus.shards import SPLITS
from tokenmill.execution.steps import BuildContext, Outcome
from tokenmill.features.encode import FeatureShard
from tokenmill.features.listing import FORMAT, LISTING
from tokenmill.features.markers import MarkedTokenizer
from tokenmill.features.step import FeatureStep
from tokenmill.store import Artifact, Store
from tokenmill.store.records import Record


@dataclass(frozen=True)
class IndexStep(FeatureStep[Artifact]):
    kind = "index-features"
    code_version = 1

    shards: tuple[FeatureShard, ...]
    tokenizer: MarkedTokenizer
    wanted: Record

    @property
    def needs(self) -> Sequence[str]:
        return [self.tokenizer.version, *(shard.version for shard in self.shards)]

    def settings(self) -> Record:
        return self.wanted

    def inputs(self) -> object:
        shards = [[shard.source, shard.version] for shard in self.shards]
        return {"tokenizer": self.tokenizer.version, "shards": shards}

    def build(self, context: BuildContext) -> Outcome:
        # Examples with no idx of their own are numbered from past the largest that any has.
        first, repeated = self._own_numbers(context.store)
        splits: dict[str, list[Record]] = {split: [] for split in SPLITS}
        for shard in self.shards:
            for split, file in shard.files.items():
                facts = {"source": shard.source, "examples": shard.examples[split]}
                splits[split].append({**asdict(file), **facts, "first_idx": first})
            first += sum(shard.examples.values())
        markers, files = self.tokenizer.markers, (self.tokenizer.definition, self.tokenizer.config)
        for file in files:
            (context.folder / file.name).write_bytes(context.store.read(file))
        listing = {
            "format": FORMAT,
            "settings": self.wanted,
            "tokenizer": {"sha256": self.tokenizer.definition.sha256},
            "dtype": "int32",
            "eos_id": markers.eos,
            "markers": markers.ids,
            "added_tokens": markers.added,
            "vocab_size": markers.vocab_size,
            "splits": splits,
        }
        write_json(context.folder / LISTING, listing)
        return Outcome({}, {"repeated_idx": repeated})

    def open(self, store: Store, artifact: Artifact) -> Artifact:
        return artifact

    def _own_numbers(self, store: Store) -> tuple[int, int]:
        """The first idx above those that the sources gave, and how many of those are repeats."""
        import numpy as np

        found = []
        for file in (file for shard in self.shards for file in shard.files.values()):
            with np.load(store.path(file)) as arrays:
                found.append(arrays["idx"][arrays["idx_is_own"]])
        own = np.concatenate(found)
        return int(own.max(initial=-1)) + 1, len(own) - len(np.unique(own))
