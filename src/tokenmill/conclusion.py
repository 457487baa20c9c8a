"""The end of a run: its release, and the result that describes it."""

import time
from collections import Counter
from dataclasses import dataclass, replace

from tokenmill.corpus.concat import Corpus
from tokenmill.corpus.ingest import Ingested
from tokenmill.corpus.origins import record_origins
from tokenmill.corpus.shards import SPLITS
from tokenmill.plan import Plan
from tokenmill.result import (
    CorpusResult,
    Counts,
    EvaluationResult,
    RunResult,
    Score,
    TokenizerResult,
    TokensResult,
)
from tokenmill.store import Store
from tokenmill.store.releases import Release, latest_release, publish, read_release
from tokenmill.tokenizer.stored import StoredTokenizer
from tokenmill.tokenizer.training import training_settings
from tokenmill.tokens.index import Tokens


@dataclass(frozen=True)
class Products:
    """What the stages gave. The list of a stage that was skipped is empty."""

    ingested: list[Ingested]
    corpus: Corpus
    tokenizers: list[StoredTokenizer]
    """The recipe's own comes first."""
    report: list[EvaluationResult]
    tokens: list[Tokens]

    def warnings(self, plan: Plan) -> list[str]:
        found = plan.warnings + [warning for one in self.tokenizers for warning in one.warnings]
        scores = [score for report in self.report for score in report.results]
        return list(dict.fromkeys(found + training_warnings(scores)))


def conclude(plan: Plan, products: Products, stages: dict[str, Counts]) -> RunResult:
    """Release what the run produced, unless the last release is just that."""
    store, tokenizer = plan.store, products.tokenizers[0]
    release, is_new = _release(plan, products)
    previous = read_release(store, release.name, release.number - 1) if is_new else None
    changed = previous is not None and previous.meaning != release.meaning
    notice = (
        f"The tokenizer changed: ids in {release} do not mean what they meant in {previous}. "
        "Do not mix their shards, or go on training a model from one on the other."
    )
    return RunResult(
        release=str(release),
        new_release=is_new,
        tokenizer_changed=changed,
        store=str(store),
        seconds=round(time.monotonic() - plan.started, 3),
        steps=total(stages),
        stages=stages,
        corpus=describe_corpus(products),
        tokenizer=describe_tokenizer(plan, tokenizer),
        evaluation=next(iter(products.report), None),
        tokens=next((describe_tokens(store, tokens) for tokens in products.tokens), None),
        warnings=[notice] * changed + products.warnings(plan),
    )


def _release(plan: Plan, products: Products) -> tuple[Release, bool]:
    store, tokenizer = plan.store, products.tokenizers[0]
    parts = {"corpus": products.corpus.version, "tokenizer": tokenizer.version}
    if products.report:
        parts["evaluation"] = products.report[0].version
    if products.tokens:
        parts["tokens"] = products.tokens[0].version
    shards = [one.version for one in products.ingested]
    shards += [shard.version for tokens in products.tokens for shard in tokens.shards]
    draft = Release(
        name=plan.recipe.name,
        parts=parts,
        sources=[s.model_dump(include={"name", "language"}) for s in plan.recipe.sources],
        meaning=tokenizer.definition.sha256,
        origins="",
        artifacts=list(dict.fromkeys([*parts.values(), *shards])),
        recipe=plan.recipe.model_dump(mode="json"),
    )
    last = latest_release(store, draft.name)
    if last and last.same_content(draft) and store.artifact(last.origins):
        return last, False
    return publish(store, replace(draft, origins=record_origins(store, products.ingested).version))


def total(stages: dict[str, Counts]) -> Counts:
    counts = stages.values()
    return Counts(built=sum(c.built for c in counts), cached=sum(c.cached for c in counts))


def training_warnings(scores: list[Score]) -> list[str]:
    return [
        f"{score.tokenizer} was trained on the text it is scored on: at least "
        f"{score.seen_in_training:,} of the {score.documents:,} documents of {score.set}. "
        "Its score there is better than it would be on new text."
        for score in scores
        if score.trained_on_set
    ]


def describe_corpus(products: Products) -> CorpusResult:
    corpus = products.corpus
    skipped = Counter(blank=0)
    for one in products.ingested:
        skipped.update(one.skipped)
    return CorpusResult(
        version=corpus.version,
        documents={split: corpus.documents(split) for split in SPLITS},
        bytes=sum(member.shard.bytes for member in corpus.members),
        shards=len(corpus.members),
        skipped=skipped,
    )


def describe_tokenizer(plan: Plan, tokenizer: StoredTokenizer) -> TokenizerResult:
    wanted = plan.recipe.tokenizer
    return TokenizerResult(
        version=tokenizer.version,
        path=plan.store.folder(tokenizer.version),
        vocab_size=tokenizer.vocab_size,
        settings={"load": wanted.load} if wanted.load else training_settings(wanted),
    )


def describe_tokens(store: Store, tokens: Tokens) -> TokensResult:
    files = {split: tokens.files(split) for split in SPLITS}
    reasons = [shard.engine_reason for shard in tokens.shards if shard.engine_reason]
    return TokensResult(
        version=tokens.version,
        path=store.folder(tokens.version),
        engine="+".join(sorted({shard.engine for shard in tokens.shards})),
        engine_reason=next(iter(reasons), None),
        count=sum(file.tokens for split in SPLITS for file in files[split]),
        dtype=tokens.framing.dtype,
        eod_id=tokens.framing.eod,
        bos_id=tokens.framing.bos,
        documents={split: sum(file.documents for file in files[split]) for split in SPLITS},
        documents_spelling_special=sum(shard.spelling_special for shard in tokens.shards),
        documents_without_tokens=sum(shard.dropped for shard in tokens.shards),
        shards={split: [store.path(file.file) for file in files[split]] for split in SPLITS},
    )
