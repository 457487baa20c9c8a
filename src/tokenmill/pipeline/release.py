"""The end of a run: its release, and the result that describes it."""

import time
from contextlib import suppress
from dataclasses import dataclass, replace

from tokenmill.core.errors import InputError
from tokenmill.core.results import Work
from tokenmill.core.urls import scrubbed
from tokenmill.corpus.origins import record_origins
from tokenmill.corpus.result import CorpusResult
from tokenmill.corpus.stage import BuiltCorpus
from tokenmill.evaluation.result import EvaluationResult
from tokenmill.execution.runner import Runner
from tokenmill.execution.workspace import Workspace
from tokenmill.exports.result import ExportResult
from tokenmill.features.result import FeaturesResult
from tokenmill.features.stage import Features
from tokenmill.store.records import Record
from tokenmill.store.releases import (
    REFERENCE,
    Release,
    find_release,
    latest_release,
    publish,
    read_release,
)
from tokenmill.tokenizer.result import TokenizerResult
from tokenmill.tokenizer.stored import StoredTokenizer
from tokenmill.tokens.index import Tokens
from tokenmill.tokens.result import TokensResult


class RunResult(Work):
    """A stage that the recipe skips is None."""

    release: str
    new_release: bool
    tokenizer_changed: bool
    """This release's ids do not mean what the last one's did. The first warning says so."""
    store: str
    seconds: float
    corpus: CorpusResult | None
    tokenizer: TokenizerResult
    evaluation: EvaluationResult | None
    tokens: TokensResult | None
    exports: list[ExportResult]
    features: FeaturesResult | None


@dataclass(frozen=True)
class Products:
    """What the stages gave."""

    corpus: BuiltCorpus | None
    tokenizer: StoredTokenizer
    described: TokenizerResult
    evaluation: EvaluationResult | None
    tokens: Tokens | None
    exports: list[ExportResult]
    features: Features | None


def conclude(context: Workspace, products: Products, runner: Runner) -> RunResult:
    """Release what the run produced, unless the last release is just that."""
    store = context.store
    release, is_new = _release(context, products, runner)
    previous = read_release(store, release.name, release.number - 1) if is_new else None
    store.backend.release()
    changed = previous is not None and previous.meaning != release.meaning
    notice = (
        f"The tokenizer changed: ids in {release} do not mean what they meant in {previous}. "
        "Do not mix their shards, or go on training a model from one on the other."
    )
    return RunResult(
        **runner.work([notice] * changed + context.warnings),
        release=str(release),
        new_release=is_new,
        tokenizer_changed=changed,
        store=str(store),
        seconds=round(time.monotonic() - context.started, 3),
        corpus=products.corpus.result() if products.corpus else None,
        tokenizer=products.described,
        evaluation=products.evaluation,
        tokens=products.tokens.result(store) if products.tokens else None,
        exports=products.exports,
        features=products.features.result if products.features else None,
    )


def _release(context: Workspace, products: Products, runner: Runner) -> tuple[Release, bool]:
    store, corpus, tokens, features = (
        context.store,
        products.corpus,
        products.tokens,
        products.features,
    )
    made = {
        "corpus": corpus,
        "tokenizer": products.tokenizer,
        "evaluation": products.evaluation,
        "tokens": tokens,
        "features": features.result if features else None,
        **{f"export {n}": export for n, export in enumerate(products.exports)},
    }
    parts = {name: part.version for name, part in made.items() if part}
    parts["card"] = products.described.card_version
    shards = [version for m in (corpus.members if corpus else ()) for version in m.shard.versions]
    shards += [shard.version for shard in tokens.shards] if tokens else []
    shards += features.versions if features else []
    sources = corpus.sources if corpus else ()
    draft = Release(
        name=context.recipe.name,
        parts=parts,
        sources=[read.source.model_dump(include={"name", "language"}) for read in sources],
        labels=[read.label for read in sources],
        documents=[sum(shard.documents for shard in read.shards) for read in sources],
        facts=_facts(products),
        loads=_releases_loaded(context),
        meaning=products.tokenizer.definition.sha256,
        origins="",
        artifacts=list(dict.fromkeys([*parts.values(), *shards])),
        steps=runner.versions,
        commits={read.label: read.commit for read in sources if read.commit},
        recipe={k: scrubbed(v) for k, v in context.recipe.model_dump(mode="json").items()},
    )
    last = latest_release(store, draft.name)
    if last and last.same_content(draft) and store.artifact(last.origins):
        return last, False
    origins = corpus.record_origins(store) if corpus else record_origins(store, [], [])
    return publish(store, replace(draft, origins=origins.version))


def _facts(products: Products) -> Record:
    tokenizer, tokens = products.tokenizer, products.tokens
    scores: dict[str, Record] = {}
    for score in products.evaluation.results if products.evaluation else ():
        shown = score.model_dump(
            include={"set", "fertility", "continued_words", "word_metrics_apply"}
        )
        scores.setdefault(score.set, shown)  # On each set, the recipe's own tokenizer comes first.
    count = tokens and sum(file.tokens for shard in tokens.shards for file in shard.splits.values())
    sizes = {"vocab_size": tokenizer.vocab_size, "tokens": count}
    return {"kind": tokenizer.kind, **sizes, "scores": list(scores.values())}


def _releases_loaded(context: Workspace) -> list[str]:
    wanted, found = context.recipe.tokenizer, []
    for reference in filter(REFERENCE.fullmatch, filter(None, (wanted.load, wanted.like))):
        with suppress(InputError):  # It was the name of a folder.
            found.append(str(find_release(context.store, reference)))
    return found
