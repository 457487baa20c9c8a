"""The chain of stages without Prefect. The flow `pipeline` is the same chain with it."""

from tokenmill.execution.workspace import Build
from tokenmill.pipeline.checks import Plan
from tokenmill.pipeline.release import Products


def walk(plan: Plan, build: Build) -> Products:
    loaded = plan.tokenizer.load(build)
    plan.check(loaded)
    plan.features.prepare(build, loaded)
    plan.evaluation.prepare(build)
    corpus = plan.corpus.build(build)
    tokenizer = loaded or plan.tokenizer.train(build, corpus)
    evaluation = plan.evaluation.evaluate(build, corpus, tokenizer)
    described = plan.tokenizer.describe(build, tokenizer, corpus, evaluation)
    tokens = plan.tokens.encode(build, corpus, tokenizer)
    exports = plan.exports.write(build, corpus, tokens, tokenizer)
    features = plan.features.build(build, tokenizer)
    return Products(corpus, tokenizer, described, evaluation, tokens, exports, features)
