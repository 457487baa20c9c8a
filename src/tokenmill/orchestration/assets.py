"""A recipe's corpus, tokenizer and shards as Prefect assets."""

from collections.abc import Iterable

from prefect.assets import Asset, AssetProperties
from prefect.context import AssetContext
from prefect.states import Completed

from tokenmill.corpus.result import CorpusResult
from tokenmill.orchestration.names import as_key
from tokenmill.pipeline.release import RunResult


def materialize_release(result: RunResult) -> None:
    """Record a new release's parts, each with the assets that it was made from."""
    name, release = result.release.partition("@")[0], {"release": result.release}
    outputs = result.outputs
    corpus = [materialize_corpus(name, result.corpus, **release)] if result.corpus else []
    tokenizer = _materialize(
        name,
        "tokenizer",
        corpus if result.tokenizer.sample else [],
        **release,
        version=result.tokenizer.version,
        path=str(outputs.tokenizer if outputs else result.tokenizer.path),
        kind=result.tokenizer.kind,
        vocab_size=result.tokenizer.vocab_size,
    )
    if tokens := result.tokens:
        _materialize(
            name,
            "shards",
            [*corpus, tokenizer],
            **release,
            version=tokens.version,
            path=str(outputs.shards) if outputs else None,
            tokens=tokens.count,
            files=sum(map(len, tokens.shards.values())),
        )


def materialize_corpus(name: str, corpus: CorpusResult, **facts: object) -> Asset:
    return _materialize(
        name, "corpus", [], **facts, version=corpus.version, documents=corpus.documents
    )


def _materialize(name: str, part: str, upstream: Iterable[Asset], **facts: object) -> Asset:
    """Emit the events of `@materialize`, which would need a task and its keys before the run."""
    asset = Asset(
        key=f"tokenmill://{as_key(name)}/{part}", properties=AssetProperties(name=f"{name} {part}")
    )
    AssetContext(
        downstream_assets={asset},
        upstream_assets=set(upstream),
        materialized_by="tokenmill",
        materialization_metadata={asset.key: facts},
    ).emit_events(Completed())
    return asset
