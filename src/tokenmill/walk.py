"""The chain of stages without Prefect. flows/pipeline.py is the same chain with it."""

from collections.abc import Sequence
from typing import TypeVar

from tokenmill.conclusion import Products
from tokenmill.plan import Plan
from tokenmill.runner import Runner
from tokenmill.steps import Step

T = TypeVar("T")


def walk(plan: Plan, runner: Runner) -> Products:
    build = runner.build
    loaded = build(plan.load())
    ingested = build(plan.ingest(loaded))
    sets = build(plan.ingest_sets())
    [corpus] = build(plan.concat(ingested))
    tokenizer, *rivals = build(plan.train(corpus)) + loaded
    scored = build(plan.evaluate(corpus, sets, [tokenizer, *rivals]))
    report = build(plan.report(scored))
    shards = build(plan.encode(corpus, tokenizer))
    tokens = build(plan.index(shards, tokenizer))
    return Products(ingested, corpus, [tokenizer, *rivals], report, tokens)


class NotBuiltError(Exception):
    """A step is not in the store."""


class Lookup(Runner):
    """Builds nothing: a walk with it ends in NotBuiltError at the first step that is missing."""

    def build(self, steps: Sequence[Step[T]], submit: object = None) -> list[T]:
        results = []
        for step in steps:
            artifact = step.find(self.store)
            if artifact is None:
                raise NotBuiltError(step.stage)
            self.count(step, built=False)
            results.append(step.open(self.store, artifact))
        return results
