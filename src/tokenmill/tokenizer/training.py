"""The step that trains a tokenizer on the train split."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module

from tokenmill.corpus.sampling import ShardSample
from tokenmill.recipe import TokenizerSettings
from tokenmill.steps import Outcome, Step, Workshop
from tokenmill.store import Artifact, Store
from tokenmill.store.records import Record
from tokenmill.tokenizer.families import FAMILIES
from tokenmill.tokenizer.stored import SKETCH, StoredTokenizer

# A trainer's time grows with the square of a piece's length, so longer runs are cut for it.
_LONGEST_RUN = 1000
_LONG_RUN = re.compile(rf"(?<!\S)\S{{{_LONGEST_RUN},}}|(?<!\s)\s{{{_LONGEST_RUN},}}")


@dataclass(frozen=True)
class TrainStep(Step[StoredTokenizer]):
    kind = "train"
    code_version = 1

    sample: tuple[ShardSample, ...]
    wanted: TokenizerSettings
    title: str

    @property
    def stage(self) -> str:
        return "tokenizer"

    @property
    def label(self) -> str:
        return f"{self.wanted.kind} {self.wanted.vocab_size}"

    @property
    def size(self) -> int:
        return sum(one.shard.bytes for one in self.sample)

    @property
    def needs(self) -> Sequence[str]:
        return [one.shard.file.version for one in self.sample]

    def settings(self) -> Record:
        return training_settings(self.wanted)

    def inputs(self) -> object:
        return [one.identity() for one in self.sample]

    def build(self, shop: Workshop) -> Outcome:
        from tokenmill.tokenizer.saving import save
        from tokenmill.tokenizer.sketch import SketchBuilder

        sketch = SketchBuilder()

        def batches() -> Iterator[list[str]]:
            for one in self.sample:
                for documents in one.documents(shop):
                    texts = documents.texts.to_pylist()
                    sketch.add(texts)
                    yield [piece for text in texts for piece in _without_long_runs(text)]

        family = FAMILIES[self.wanted.kind]
        options = {name: getattr(self.wanted, name) for name in family.options}
        tokenizer = import_module(family.module).train(batches(), **options)
        sketch.save(shop.folder / SKETCH)
        facts = save(tokenizer, shop.folder, family.roles, {})
        warnings = []
        if facts["vocab_size"] < self.wanted.vocab_size:
            warnings.append(
                f"the text gave only {facts['vocab_size']:,} of the {self.wanted.vocab_size:,} "
                "tokens asked for. Add text, or lower vocab_size."
            )
        return Outcome(facts, {"warnings": warnings})

    def open(self, store: Store, artifact: Artifact) -> StoredTokenizer:
        return StoredTokenizer.of(self.title, artifact)


def training_settings(wanted: TokenizerSettings) -> Record:
    return wanted.model_dump(mode="json", include={"kind", *FAMILIES[wanted.kind].options})


def _without_long_runs(text: str) -> Iterator[str]:
    start = 0
    for run in _LONG_RUN.finditer(text):
        for cut in range(run.start() + _LONGEST_RUN, run.end(), _LONGEST_RUN):
            yield text[start:cut]
            start = cut
    yield text[start:]
