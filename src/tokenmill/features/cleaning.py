"""Cleans fine-tuning examples with the corpus's own steps.

Each shard of examples is written as a shard of documents, one for each example. The corpus's funnel
masks some documents, and the examples at the same positions are then left out.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from tokenmill.corpus.funnel import Funnel
from tokenmill.corpus.origins import ShardOrigin
from tokenmill.corpus.shards import Shard
from tokenmill.corpus.shrinkage import SourceSize, check_shrinkage
from tokenmill.corpus.sources import IngestedSource
from tokenmill.corpus.stage import funnel_of
from tokenmill.execution.run import Run
from tokenmill.execution.steps import BuildContext, Outcome, Step
from tokenmill.features.examples import ExampleShard
from tokenmill.features.result import FeatureSource
from tokenmill.recipe import FeatureSettings
from tokenmill.recipe.sources import labels_of
from tokenmill.store import Artifact, Store
from tokenmill.store.records import Record


@dataclass(frozen=True)
class DocumentsStep(Step[Shard]):
    """Writes a shard of examples as a shard of a corpus."""

    kind = "example-documents"
    group = "features"
    code_version = 1

    shard: ExampleShard[Any]
    own_part: bool
    """Whether a document has only the part of an example that `near_dedup` compares."""
    title: str

    def settings(self) -> Record:
        return {"task": self.shard.example_type.name, "own_part": self.own_part}

    def inputs(self) -> object:
        return self.shard.content

    def build(self, context: BuildContext) -> Outcome:
        import orjson

        from tokenmill.corpus.parquet import ShardWriter

        writer = ShardWriter(context.folder / "documents.parquet")
        example_type = self.shard.example_type
        texts_of = example_type.own_texts if self.own_part else example_type.texts
        for position, example in enumerate(self.shard.load(context.store)):
            text, content = (
                "\n\n".join(filter(None, texts_of(example))),
                example_type.content(example),
            )
            identity = orjson.dumps([text, content], option=orjson.OPT_SORT_KEYS)
            writer.add(text.encode(), len(text), 0, position, identity=identity)
        return Outcome(writer.close())

    def open(self, store: Store, artifact: Artifact) -> Shard:
        entry = artifact.statistics
        return Shard(
            artifact.files[entry["file"]], entry["digest"], entry["documents"], entry["bytes"]
        )


def clean_examples(
    run: Run, settings: FeatureSettings, shards: Sequence[ExampleShard[Any]]
) -> tuple[list[ExampleShard[Any]], list[FeatureSource]]:
    """Return the shards without their copies and test text, and the counts of each source."""
    labels = labels_of(settings.sources)
    by_source = [[shard for shard in shards if shard.source == n] for n in range(len(labels))]
    rows = [sum(shard.examples for shard in own) for own in by_source]
    sources = [
        FeatureSource(name=label, read=count, kept=count)
        for label, count in zip(labels, rows, strict=True)
    ]
    drops = settings.dedup, settings.near_dedup, settings.exclude
    if any(drops) or settings.sets or settings.sets_kept_out:
        funnel = _run_funnel(run, settings, shards)
        for index, source in enumerate(sources):
            if funnel.source_changes[index]:
                source.funnel = funnel_of(funnel, index)
                source.kept = source.funnel[-1].left
        pairs = zip(shards, funnel.shards, strict=True)
        shards = [shard.masked(cleaned.mask) for shard, cleaned in pairs if cleaned.documents]
    sizes = [
        SourceSize(counts.read, counts.kept, counts.name, source)
        for counts, source in zip(sources, settings.sources, strict=True)
    ]
    check_shrinkage(run, "features", sizes, settings.max_shrink)
    return list(shards), sources


def _run_funnel(run: Run, settings: FeatureSettings, shards: Sequence[ExampleShard[Any]]) -> Funnel:
    labels = labels_of(settings.sources)
    steps = [DocumentsStep(s, False, f"{labels[s.source]} {n}") for n, s in enumerate(shards)]
    documents = run.build(steps)
    to_compare = run.build([replace(s, own_part=True) for s in steps if settings.near_dedup])
    sources = []
    for index, (source, label) in enumerate(zip(settings.sources, labels, strict=True)):
        own = tuple(d for d, shard in zip(documents, shards, strict=True) if shard.source == index)
        origins = (ShardOrigin([label], 0),) * len(own)
        sources.append(IngestedSource(source, label, own, origins, [], Counter(), Counter(), None))
    funnel = Funnel(sources)
    funnel.run(run, settings, to_compare=to_compare)
    funnel.check(run, "features")
    return funnel
