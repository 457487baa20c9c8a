"""The stage that writes the recipe's exports."""

from tokenmill.core.errors import InputError
from tokenmill.corpus.stage import BuiltCorpus
from tokenmill.execution.workspace import Build, Workspace
from tokenmill.exports.formats import FORMATS
from tokenmill.exports.result import ExportResult
from tokenmill.exports.step import CopyStep, ExportStep
from tokenmill.exports.target import Target
from tokenmill.tokenizer.stored import StoredTokenizer
from tokenmill.tokens.index import Tokens


class ExportStage:
    def __init__(self, workspace: Workspace) -> None:
        recipe = workspace.recipe
        self._wanted = recipe.export
        self._targets = {
            number: Target.at(FORMATS[wanted.format], wanted.out, recipe.folder)
            for number, wanted in enumerate(self._wanted)
            if wanted.out
        }
        places = [target.main.resolve() for target in self._targets.values()]
        if twice := next((place for place in places if places.count(place) > 1), None):
            raise InputError(f"{twice}: two exports would write it. Give each its own out.")
        for target in self._targets.values():
            target.check()
        if not recipe.corpus.holdout and any(one.split == "validation" for one in self._wanted):
            raise InputError(
                "export: corpus.holdout is 0, so there is no validation split. "
                "Raise it, or remove that export."
            )
        if not recipe.tokenizer.load and recipe.tokenizer.vocab_size:
            self._check_vocabulary(recipe.tokenizer.vocab_size)

    def check(self, tokenizer: StoredTokenizer | None) -> None:
        """Stops the run before the work if a format cannot hold a loaded tokenizer's ids."""
        if tokenizer:
            self._check_vocabulary(tokenizer.largest_id + 1)

    def write(
        self,
        build: Build,
        corpus: BuiltCorpus | None,
        tokens: Tokens | None,
        tokenizer: StoredTokenizer,
    ) -> list[ExportResult]:
        if not (self._wanted and corpus and tokens):
            return []
        steps = [
            ExportStep(tokens, tokenizer, wanted.format, wanted.split or "train", wanted.shuffle)
            for wanted in self._wanted
        ]
        stored = build(steps)
        labels = tuple(source.label for source in corpus.sources)
        copies = {
            n: CopyStep(stored[n], target, str(self._wanted[n].out), tokenizer.label, labels)
            for n, target in self._targets.items()
        }
        build(list(copies.values()))
        results = []
        for number, export in enumerate(stored):
            place = copies.get(number, export)
            folder = None if number in copies else export.folder
            fields = ExportResult.fields_of(place.target, place.description, folder)
            results.append(ExportResult(**fields, version=export.artifact.version))
        return results

    def _check_vocabulary(self, size: int) -> None:
        for wanted in self._wanted:
            FORMATS[wanted.format].check_vocabulary(size)
