"""What the report says beside the scores: the settings and the corpus behind them."""

from collections.abc import Mapping
from dataclasses import dataclass

from tokenmill.corpus.stage import BuiltCorpus
from tokenmill.recipe import Recipe
from tokenmill.store.records import Record
from tokenmill.tokenizer.train_step import training_settings


@dataclass(frozen=True)
class Share:
    """One source's part of the corpus."""

    name: str
    language: str | None
    train: int
    validation: int
    bytes: int


@dataclass(frozen=True)
class Background:
    title: str
    settings: Record
    mix: tuple[Share, ...]
    sweep: dict[str, str]
    """The kind of each swept tokenizer, by its label."""


def background_of(
    recipe: Recipe, corpus: BuiltCorpus | None, sweep: Mapping[str, str]
) -> Background:
    settings = {}
    if corpus:
        settings["corpus"] = recipe.corpus.model_dump(mode="json", exclude={"shard_mb"})
    if not recipe.tokenizer.load:
        swept = ("kind", "vocab_size") if sweep else ()
        trained = training_settings(recipe.tokenizer)
        settings["tokenizer"] = {k: v for k, v in trained.items() if k not in swept}
    mix = [_share(corpus, index) for index in range(len(corpus.sources))] if corpus else []
    return Background(recipe.name, settings, tuple(mix), dict(sweep))


def _share(corpus: BuiltCorpus, index: int) -> Share:
    source = corpus.sources[index].source
    members = [member for member in corpus.members if member.source == index]
    return Share(
        source.name or f"source {index + 1}",
        source.language,
        sum(member.documents["train"] for member in members),
        sum(member.documents["validation"] for member in members),
        sum(member.bytes for member in members),
    )
