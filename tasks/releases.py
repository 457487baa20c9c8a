"""What Prefect is told of a release: its lineage, and an event if its tokenizer is new."""

from collections.abc import Iterator

from prefect.artifacts import create_markdown_artifact
from prefect.events import emit_event

from tokenmill.markdown import literal
from tokenmill.result import RunResult
from tokenmill.store.location import store_at
from tokenmill.store.releases import Release, find_release
from tokenmill.summary import counted


def announce_tokenizer(result: RunResult) -> None:
    """The trigger in deployments/prefect.yaml listens for this."""
    name, _, number = result.release.partition("@")
    if not (result.tokenizer_changed or (result.new_release and number == "1")):
        return
    previous = [f"{name}@{int(number) - 1}"] * result.tokenizer_changed
    emit_event(
        "tokenmill.tokenizer.released",
        {"prefect.resource.id": f"tokenmill.recipe.{name}", "prefect.resource.name": name},
        payload={"release": result.release, "tokenizers": [result.release, *previous]},
    )


def show_lineage(result: RunResult) -> None:
    release = find_release(store_at(result.store), result.release)
    lines = [f"# Lineage of {literal(result.release)}", ""]
    lines += [f"Released {release.created}, in {literal(result.store)}.", ""]
    lines += ["| Part | Version | Made from | Holds |", "|---|---|---|---|"]
    lines += [f"| {' | '.join(map(literal, row))} |" for row in _rows(result, release)]
    create_markdown_artifact("\n".join(lines), description="Lineage")


def _rows(result: RunResult, release: Release) -> Iterator[tuple[str, str, str, str]]:
    if corpus := result.corpus:
        for source in corpus.sources:
            held = counted(source.documents, "document")
            yield f"source {source.name}", source.commit or "", _place(release, source.name), held
        sources = ", ".join(f"source {source.name}" for source in corpus.sources)
        yield "corpus", corpus.version, sources, counted(corpus.shards, "shard")
    tokenizer = result.tokenizer
    loaded = release.recipe.get("tokenizer", {}).get("load")
    origin = loaded or ("corpus" if tokenizer.sample else "an earlier release")
    yield (
        "tokenizer",
        tokenizer.version,
        origin,
        f"{tokenizer.vocab_size:,} {tokenizer.kind} tokens",
    )
    if evaluation := result.evaluation:
        sets = ", ".join(dict.fromkeys(score.set for score in evaluation.results))
        scores = counted(len(evaluation.results), "score")
        yield "evaluation", evaluation.version, f"tokenizer, on {sets or 'no set'}", scores
    if tokens := result.tokens:
        yield "tokens", tokens.version, "corpus, tokenizer", counted(tokens.count, "token")
    for export in result.exports:
        yield "export", export.version, "tokens", export.format
    if features := result.features:
        yield "features", features.version, "tokenizer, features.sources", "examples"


def _place(release: Release, label: str) -> str:
    """Where the recipe says that a source is. Its URLs were recorded without their secrets."""
    source = dict(zip(release.labels, release.recipe.get("sources", ()), strict=False)).get(label)
    place = source and (source.get("dataset") or source.get("path"))
    return ", ".join(place) if isinstance(place, list) else place or ""
