"""Encode some text into one npz."""

from pathlib import Path

from tokenmill.core.errors import InputError
from tokenmill.core.outputs import check_writable
from tokenmill.core.results import Work
from tokenmill.corpus.result import CorpusResult
from tokenmill.io.files import find_files
from tokenmill.pipeline.checks import Plan
from tokenmill.pipeline.place import Place
from tokenmill.recipe import EngineChoice, Recipe
from tokenmill.tokens.merged import write_merged
from tokenmill.tokens.result import TokensResult


class EncodeResult(Work):
    corpus: CorpusResult
    tokens: TokensResult


def encode(recipe: Recipe, out: Path | None, place: Place, engine: EngineChoice) -> EncodeResult:
    out = out or _beside(recipe.sources[0].path[0], recipe.folder)
    check_writable(out, folder=False)
    if out.exists() and out.suffix != ".npz":
        raise InputError(f"{out}: exists, and is not an npz. Give --out a name that ends in .npz.")
    with place.working_on(recipe, engine) as (context, runner):
        plan = Plan(context)
        runner.begin(plan.first_steps)
        plan.check(tokenizer := plan.tokenizer.load(runner.build))
        corpus = plan.corpus.build(runner.build)
        tokens = tokenizer and plan.tokens.encode(runner.build, corpus, tokenizer)
        if not (corpus and tokenizer and tokens):
            raise ValueError("The recipe must load a tokenizer, and encode its sources.")
        runner.pool.close()  # The merged file can then have the workers' memory.
        write_merged(context.store, tokens, tokenizer, out)
        where = {"path": out.absolute(), "shards": {"train": [out.absolute()], "validation": []}}
        return EncodeResult(
            **runner.work(context.warnings),
            corpus=corpus.result(),
            tokens=tokens.result(context.store).model_copy(update=where),
        )


def _beside(pattern: str, folder: Path) -> Path:
    """<INPUT>_ids.npz. For a glob, INPUT is the folder that the glob starts in."""
    if "://" in pattern:
        raise InputError("A URL has no folder to write beside. Name the npz with --out.")
    first = find_files(pattern, folder)[0]
    path = Path(first.path.removesuffix(first.name) if first.listed else first.path)
    path = path.resolve() if path.name in ("", "..") else path
    return path.with_name(f"{path.name}_ids.npz")
