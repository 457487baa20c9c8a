"""The checks that other implementations of a tokenizer give the same ids.

`tokenmill parity` runs all of the input through every implementation, or through two tokenizers.
The format check is part of every run with a converted tokenizer: it runs a sample through the
library of the original format. `comparison` does the work of both.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tokenmill.checks.findings import Parity, ParityResult
from tokenmill.checks.libraries import UnavailableError
from tokenmill.checks.sample import SHARDS_TO_SAMPLE, all_documents, sampled_documents
from tokenmill.checks.step import CheckStep
from tokenmill.core.digests import digest_of_file
from tokenmill.core.errors import InputError
from tokenmill.corpus.origins import ShardOrigin
from tokenmill.corpus.shards import Shard
from tokenmill.corpus.sources import SourceReader, download, naming_long_documents
from tokenmill.engines.patterns import HARD_TEXTS
from tokenmill.execution.run import Run
from tokenmill.execution.steps import BuildContext, Outcome, Step
from tokenmill.io.locations import locate_sources
from tokenmill.recipe import EvaluateSettings, Recipe
from tokenmill.recipe.recipe import recipe_from_flags
from tokenmill.store import Artifact, Store
from tokenmill.store.records import Record
from tokenmill.tokenizer.load import hub
from tokenmill.tokenizer.load.origin import Origin, Original
from tokenmill.tokenizer.load.step import load_steps_to_compare
from tokenmill.tokenizer.stored import DEFINITION, SENTENCEPIECE_FILES, StoredTokenizer

if TYPE_CHECKING:
    from tokenmill.checks.comparison import Batch

_FORMAT_SAMPLE_BYTES = 1_000_000
"""BERT's Python code, the slowest of the libraries, takes a few seconds for this."""


def parity_recipe(
    tokenizer: str,
    against: str | None,
    source: Mapping[str, object],
    bare: Mapping[str, object],
) -> Recipe:
    """Return a check's recipe. `source` may lack a path. `bare` describes a bare vocabulary."""
    sets = [source] if source["path"] else []
    return recipe_from_flags(
        {
            "sources": sets or "unread",  # A recipe without sources is not valid.
            "tokenizer": {"load": tokenizer, **bare},
            "evaluate": {"sets": sets, "compare": [tokenizer, *filter(None, [against])]},
        }
    )


def check_parity(run: Run, recipe: Recipe, show: int) -> ParityResult:
    """Run `evaluate.compare`, which is one tokenizer or two, on the set, if there is one."""
    if show < 0:
        raise InputError(f"show: {show} is too few. Ask for 0 or more.")
    settings = recipe.evaluate or EvaluateSettings()
    loads = load_steps_to_compare(run, settings.compare, recipe.tokenizer)
    sources = locate_sources(run, settings.sets)
    reader = SourceReader(run, sources)
    tokenizer, *others = loaded = run.build(loads)
    against = others[0] if others else None
    ingested = reader.read(download(run, sources))
    shards, origins = next(((source.shards, source.origins) for source in ingested), ((), ()))
    model = None if against else _sentencepiece_model(loads[0].origin)
    with naming_long_documents(run.store, ingested):
        [findings] = run.build([ParityStep(tokenizer, against, model, shards, origins, show)])
    run.warn(*(warning for item in loaded for warning in item.warnings))
    return ParityResult(
        **run.runner.log.summary(),
        **dict(findings),
        tokenizer=tokenizer.label,
        against=against.label if against else None,
    )


def _sentencepiece_model(origin: Origin) -> Path | None:
    """Return the .model file beside the tokenizer's own files. The store does not keep it."""
    if commit := origin.commit:
        try:
            names = hub.resolve(commit.repo, commit.sha)[1]
        except hub.NotOnHubError:
            return None
        return next((commit.download(n) for n in SENTENCEPIECE_FILES if n in names), None)
    paths = origin.paths
    if DEFINITION in paths and paths[DEFINITION].name == DEFINITION:
        paths = {name: paths[DEFINITION].with_name(name) for name in SENTENCEPIECE_FILES}
    return next((paths[n] for n in SENTENCEPIECE_FILES if n in paths and paths[n].is_file()), None)


@dataclass(frozen=True)
class ParityStep(CheckStep[Parity]):
    """Runs one tokenizer through several implementations, or two tokenizers through one."""

    kind = "parity"
    code_version = 1
    file_name = "parity.json"

    tokenizer: StoredTokenizer
    against: StoredTokenizer | None
    sentencepiece_model: Path | None
    shards: tuple[Shard, ...]
    """If there are none, the built-in hard strings are used."""
    origins: tuple[ShardOrigin, ...]
    show: int

    @property
    def label(self) -> str:
        return " against ".join(tokenizer.label for tokenizer in self._tokenizers)

    @property
    def _tokenizers(self) -> list[StoredTokenizer]:
        return [tokenizer for tokenizer in (self.tokenizer, self.against) if tokenizer]

    def settings(self) -> Record:
        return {"show": self.show}

    def inputs(self) -> object:
        return {
            "tokenizers": [tokenizer.definition.sha256 for tokenizer in self._tokenizers],
            "sentencepiece": self.sentencepiece_model and digest_of_file(self.sentencepiece_model),
            "shards": [shard.content for shard in self.shards],
        }

    def find(self, store: Store) -> None:
        """Never reuse a result: the step checks and times the libraries that are installed now."""

    def measure(self, context: BuildContext) -> str:
        from tokenmill.checks.comparison import compare
        from tokenmill.checks.implementations import (
            HuggingFace,
            Implementation,
            TokenizerUnderTest,
            Tokenmill,
            independent_implementation,
        )

        tested = TokenizerUnderTest(context.store, self.tokenizer.definition)
        implementations: list[Implementation]
        not_run = []
        if other := self.against:
            second = HuggingFace(TokenizerUnderTest(context.store, other.definition), other.label)
            implementations = [HuggingFace(tested, self.tokenizer.label), second]
        else:
            implementations = [HuggingFace(tested), Tokenmill(tested)]
            try:
                implementations.append(independent_implementation(tested, self.sentencepiece_model))
            except UnavailableError as error:
                not_run.append(str(error))
        found = compare(implementations, self._batches(context), self.show, context.cores)
        found.not_run = not_run
        return found.model_dump_json()

    def parse(self, record: Any) -> Parity:
        return Parity(**record)

    def statistics(self, found: Parity) -> Record:
        return {"documents": found.documents}

    def _batches(self, context: BuildContext) -> Iterator["Batch"]:
        from tokenmill.engines.encoded import as_texts

        if not self.shards:
            yield as_texts(HARD_TEXTS), [(None, n + 1) for n in range(len(HARD_TEXTS))]
        for shard, origin in zip(self.shards, self.origins, strict=True):
            for documents in all_documents(context, shard):
                yield documents.texts, [origin.locate(documents, n) for n in range(len(documents))]


def check_format(
    run: Run, tokenizer: StoredTokenizer, shards: Iterable[tuple[object, Shard]]
) -> None:
    """Warn or stop if a converted tokenizer and its format's library differ on a sample.

    Each shard comes with its source, and every source is in the sample.
    """
    if tokenizer.original is None:
        return
    by_source: dict[object, list[Shard]] = {}
    for source, shard in sorted(shards, key=lambda pair: pair[1].digest):
        if shard.documents:
            by_source.setdefault(source, []).append(shard)
    if not by_source:
        return
    each = max(1, SHARDS_TO_SAMPLE // len(by_source))
    chosen = tuple(shard for own in by_source.values() for shard in own[:each])
    if all(path.is_file() for path in tokenizer.original.origin.paths.values()):
        [found] = run.build([FormatCheckStep(tokenizer.original, chosen, tokenizer.label)])
    else:
        library = tokenizer.original.source.library
        found = [f"{tokenizer.label}: its file is gone, so it is not compared with {library}."]
    run.warn(*found)


@dataclass(frozen=True)
class FormatCheckStep(Step[list[str]]):
    """Runs the format check. Its artifact is empty, and its notes have the warnings."""

    kind = "format-check"
    code_version = 1

    original: Original
    shards: tuple[Shard, ...]
    title: str

    @property
    def size(self) -> int:
        """It reads only a sample, and reports no progress."""
        return 0

    @property
    def needs(self) -> Sequence[str]:
        return [self.original.definition.version, *super().needs]

    def settings(self) -> Record:
        return asdict(self.original.source)

    def inputs(self) -> object:
        return {
            "tokenizer": self.original.definition.sha256,
            "file": self.original.origin.digests,
            "shards": [shard.content for shard in self.shards],
        }

    def build(self, context: BuildContext) -> Outcome:
        from tokenmill.checks.comparison import FormatCheck

        store, source = context.store, self.original.source
        size = _FORMAT_SAMPLE_BYTES // len(self.shards)
        texts = (text for shard in self.shards for text in sampled_documents(store, shard, size))
        warnings = []
        # Loading has already warned if the library is not available.
        with store.backend.scratch() as folder, suppress(UnavailableError):
            self.original.origin.copy_to(folder)
            check = FormatCheck(store.read(self.original.definition), source, folder / source.file)
            warnings = check.describe(list(texts), "documents that were compared")
        return Outcome({}, {"warnings": warnings})

    def open(self, store: Store, artifact: Artifact) -> list[str]:
        return [f"{self.title}: {warning}" for warning in artifact.notes["warnings"]]
