"""Runs a whole recipe without Prefect, after checking its inputs.

The flow `pipeline` is the same chain of stages, as tasks.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any, TypeAlias, Unpack

from tokenmill.core.errors import InputError
from tokenmill.corpus.sources import SourceReader
from tokenmill.corpus.stage import build_corpus, download_sources, filters_of
from tokenmill.evaluation.stage import Evaluator, evaluate_tokenizer
from tokenmill.execution.run import Run
from tokenmill.execution.workspace import SharedOptions, open_run
from tokenmill.exports.mix.plan import SourceName, find_parts
from tokenmill.exports.stage import check_export, check_mixes, export_tokens
from tokenmill.features.stage import add_markers, build_features, read_examples
from tokenmill.io.locations import locate_sources
from tokenmill.io.unused_settings import unused_in_recipe
from tokenmill.pipeline.outputs.folder import check_ids, check_out
from tokenmill.pipeline.release import RunResult, StageResults, publish_release
from tokenmill.recipe import Recipe
from tokenmill.recipe.encode import marker_tokens
from tokenmill.recipe.recipe import checked
from tokenmill.recipe.sources import labels_of
from tokenmill.recipe.tokenizer import SpecialTokenSet
from tokenmill.tokenizer.adapt.steps import final_size, load_base
from tokenmill.tokenizer.freeze import frozen_release
from tokenmill.tokenizer.stage import load_like, load_steps, train_tokenizer
from tokenmill.tokenizer.stored import StoredTokenizer
from tokenmill.tokenizer.train.balance_sets import BalanceSets
from tokenmill.tokenizer.train.steps import specials_for
from tokenmill.tokens.stage import encode_corpus
from tokenmill.tokens.steps import DocumentFraming

RecipeLike: TypeAlias = Recipe | str | os.PathLike[str] | Mapping[str, Any]


def run_stages(run: Run, recipe: Recipe) -> StageResults:
    """Run every stage that the recipe asks for, except the release."""
    check_recipe(run, recipe)
    corpus = evaluation = tokens = features = None
    if recipe.sources:
        corpus = build_corpus(run, download_sources(run, recipe.sources), recipe.corpus)
    tokenizer = train_tokenizer(run, corpus, recipe.tokenizer)
    check_ids(recipe, tokenizer)
    if recipe.evaluate:
        evaluation = evaluate_tokenizer(run, tokenizer, corpus, recipe.evaluate)
    if recipe.encode and corpus:
        tokens = encode_corpus(run, corpus, tokenizer, recipe.encode)
        check_mixes(tokens, recipe.exports)
    if recipe.features:
        features = build_features(run, tokenizer, recipe.features)
    # Exports come last, since they replace files outside the store.
    exports = [export_tokens(run, tokens, export) for export in recipe.exports if tokens]
    return StageResults(
        corpus=corpus,
        tokenizer=tokenizer,
        evaluation=evaluation,
        tokens=tokens,
        exports=exports,
        features=features,
    )


def run_and_release(run: Run, recipe: Recipe) -> RunResult:
    """Run every stage that the recipe asks for, and release their results."""
    return publish_release(run, **run_stages(run, recipe), recipe=recipe)


def load_recipe(recipe: RecipeLike, overrides: Mapping[str, object] | None = None) -> Recipe:
    """Return a recipe from a path, a dict or a Recipe, with some dotted keys changed."""
    if isinstance(recipe, str | os.PathLike):
        recipe = Recipe.from_file(recipe)
    elif isinstance(recipe, Mapping):
        recipe = checked(recipe, lambda _: "recipe")
    elif not isinstance(recipe, Recipe):
        raise InputError(
            f"recipe: has the type {type(recipe).__name__}. Pass a Recipe, a dict, or the path of "
            "a YAML file."
        )
    if not isinstance(overrides, Mapping | None):
        raise InputError('overrides: pass a dict, as in {"tokenizer.vocab_size": 16000}.')
    return recipe.with_overrides(overrides or {})


@contextmanager
def start_run(recipe: Recipe, **options: Unpack[SharedOptions]) -> Iterator[Run]:
    """Yield the run of a recipe. Its stages share one set of workers."""
    from_recipe = {key: getattr(recipe, key) for key in ("name", "parent_name", "folder", "tasks")}
    with open_run("run", from_recipe | dict(options)) as run, closing(run.runner):
        yield run


def check_recipe(run: Run, recipe: Recipe) -> None:
    """Find every input, load the existing tokenizers, and read the sets and the examples.

    In the same run, the stages then reuse all of this work.
    """
    check_inputs(run, recipe)
    run.warn(*unused_in_recipe(recipe))
    filters_of(run, recipe.sources, recipe.corpus)
    if recipe.tokenizer.load:
        tokenizer = train_tokenizer(run, None, recipe.tokenizer)
        check_ids(recipe, tokenizer)
        loaded = tokenizer.details.stored
        if recipe.encode and recipe.sources:
            DocumentFraming.of(loaded, recipe.encode)
        _check_exports(run, recipe, loaded.largest_id + 1)
        if recipe.features:
            add_markers(run, recipe.features, loaded)
    elif like := load_like(run, recipe.tokenizer):
        _check_special_tokens(recipe, like)
    elif base := load_base(run, recipe.tokenizer):
        _check_special_tokens(recipe, base)
        _check_exports(run, recipe, final_size(recipe.tokenizer, base))
    if balance_sets := _balance_sets(run, recipe):
        balance_sets.read()
    if recipe.features:
        read_examples(run, recipe.features)
    Evaluator.of(run, recipe).prepare()


def check_inputs(run: Run, recipe: Recipe) -> None:
    """Find the recipe's files and tokenizers, and do the other checks that build no step."""
    tokenizer = recipe.tokenizer
    if not load_steps(run, tokenizer):
        _check_special_tokens(recipe, None)
    Evaluator.of(run, recipe)
    _balance_sets(run, recipe)
    SourceReader(run, locate_sources(run, recipe.sources), recipe.corpus)
    _check_exports(run, recipe, 0 if tokenizer.load or tokenizer.base else tokenizer.vocab_size)
    locate_sources(run, recipe.corpus.sets)
    locate_sources(run, recipe.corpus.exclude.documents if recipe.corpus.exclude else ())
    locate_sources(run, recipe.features.sources if recipe.features else ())


def _balance_sets(run: Run, recipe: Recipe) -> BalanceSets | None:
    """Find the balance sets, if the run needs them. A frozen tokenizer does not."""
    settings = recipe.tokenizer
    if not settings.balanced or frozen_release(run, settings, None):
        return None
    return BalanceSets(run, settings, recipe.sources)


def _check_special_tokens(recipe: Recipe, like: StoredTokenizer | None) -> None:
    """Raise if the tokenizer that will be trained lacks a token that encoding needs."""
    settings = recipe.tokenizer
    trained = specials_for(settings, like)
    added = SpecialTokenSet.of(settings.add_special_tokens, trained.roles)
    tokens = [*(like.added if like else ()), *trained.tokens, *added.tokens, *settings.add_tokens]
    if recipe.encode:
        marker_tokens(recipe.encode, recipe.name, added.roles, tokens)


def _check_exports(run: Run, recipe: Recipe, vocab_size: int) -> None:
    targets = [
        check_export(export, run.folder, recipe.corpus.holdout, vocab_size)
        for export in recipe.exports
    ]
    names = list(map(SourceName, labels_of(recipe.sources), (s.language for s in recipe.sources)))
    for export in recipe.exports:
        if export.mix:
            find_parts(export.mix.weights, names)
    paths = [target.main.resolve() for target in targets if target]
    if twice := next((path for path in paths if paths.count(path) > 1), None):
        raise InputError(f"{twice}: two exports would write it. Give each its own out.")
    if folder := recipe.out_path:
        run.once(("out", folder), lambda: check_out(run.store, recipe, folder, paths))
