"""The steps of `extend` and `prune`, in order: load the base, count, prune, add new tokens."""

import json
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from tokenmill.checks.libraries import TIKTOKEN
from tokenmill.checks.traits import llama_cpp_name, traits_of
from tokenmill.core.errors import InputError
from tokenmill.corpus.sampling import draw_sample, sample_warnings
from tokenmill.corpus.stage import BuiltCorpus
from tokenmill.execution.run import Run
from tokenmill.execution.steps import BuildContext, Outcome, Step
from tokenmill.recipe import TokenizerSettings
from tokenmill.recipe.kinds import LIKE_OPTIONS
from tokenmill.recipe.tokenizer import MAX_VOCAB_SIZE
from tokenmill.store import Artifact, Store
from tokenmill.store.records import Record
from tokenmill.tokenizer.adapt.added_tokens import AddTokensStep
from tokenmill.tokenizer.load.origin import Hints
from tokenmill.tokenizer.load.step import load_step
from tokenmill.tokenizer.stored import SKETCH, StoredTokenizer
from tokenmill.tokenizer.train.steps import Counted, CountStep

if TYPE_CHECKING:
    from tokenmill.tokenizer.adapt.vocabulary import EditableVocabulary
    from tokenmill.tokenizer.train.counts import PieceCounts


def load_base(run: Run, settings: TokenizerSettings) -> StoredTokenizer | None:
    """Load the tokenizer that `extend` or `prune` names."""
    if not settings.base:
        return None
    [base] = run.build([load_step(run, settings.base, "base", Hints.of(settings))])
    run.warn(*base.warnings)
    # A model's special tokens follow its ranks, so they must get their ids before any new token.
    is_ranks = base.original and base.original.source.library == TIKTOKEN
    if is_ranks and settings.add_special_tokens and not base.added:
        only_specials = settings.model_copy(update={"add_tokens": ()})
        [base] = run.build([AddTokensStep(base, only_specials)])
    return base


def final_size(settings: TokenizerSettings, base: StoredTokenizer) -> int:
    """Return the number of ids that the result will have. Raises InputError if it is impossible."""
    new = settings.new_tokens or 0
    if new and base.kind == "word":
        raise InputError(
            f"tokenizer.new_tokens: {base.label} has whole words and no pieces to join. List new "
            "words in add_tokens, with load."
        )
    if settings.prune and settings.vocab_size - new >= base.vocab_size:
        raise InputError(
            f"tokenizer.vocab_size: {base.label} has {base.vocab_size:,} tokens, so "
            f"{settings.vocab_size:,} leaves none to remove. Lower it, or write extend for prune."
        )
    size = settings.vocab_size if settings.prune else base.largest_id + 1 + new
    if size > MAX_VOCAB_SIZE:
        raise InputError(
            f"tokenizer.new_tokens: {size:,} tokens are past the limit of {MAX_VOCAB_SIZE:,}. "
            "Lower it."
        )
    return size


def adapt_each(
    run: Run,
    corpus: BuiltCorpus,
    base: StoredTokenizer,
    candidates: Mapping[str, TokenizerSettings],
) -> dict[str, StoredTokenizer | Exception]:
    """Prune and extend the base, for settings that differ in their sizes. Return each by label."""
    results: dict[str, StoredTokenizer | Exception] = dict.fromkeys(candidates, base)
    for label, settings in candidates.items():
        try:
            final_size(settings, base)
        except InputError as error:
            results[label] = error

    def not_failed() -> dict[str, StoredTokenizer]:
        return {label: t for label, t in results.items() if isinstance(t, StoredTokenizer)}

    def count(keeps_marks: bool, pattern: str | None = None) -> tuple[Counted, ...]:
        """Count the pieces with the base's pre-tokenizer, which pruning does not change."""
        sample = enumerate(draw_sample(corpus, shared).shards)
        steps = [
            CountStep(shard, shared, str(n), base, keeps_marks, pattern) for n, shard in sample
        ]
        return tuple(run.build(steps))

    def build(steps: Mapping[str, PruneStep | NewTokensStep]) -> None:
        for label, result in zip(steps, run.try_each(list(steps.values())), strict=True):
            before = steps[label].base
            if isinstance(result, StoredTokenizer) and before is not base:
                result = replace(result, warnings=before.warnings + result.warnings)
            results[label] = result

    if not not_failed():
        return results
    shared = next(iter(candidates.values()))
    run.warn(*sample_warnings(corpus, shared))
    if shared.prune:
        counted = count(keeps_marks=False)
        build({label: PruneStep(base, counted, candidates[label], label) for label in not_failed()})
    if shared.new_tokens and not_failed():
        may_repair = not shared.keep_pattern and base.kind not in ("unigram", "wordpiece")
        may_repair |= shared.replaces_pattern
        # Of the patterns that keep marks, this is the one that llama.cpp has exactly.
        fits = may_repair and traits_of(run.store, base.definition).fits_qwen35
        pattern = "qwen35" if fits or shared.replaces_pattern else None
        counted = count(may_repair, pattern)
        build(
            {
                label: NewTokensStep(
                    tokenizer, counted, candidates[label], label, may_repair, pattern
                )
                for label, tokenizer in not_failed().items()
            }
        )
    return results


class _NewVocabulary(NamedTuple):
    vocabulary: "EditableVocabulary"
    kept: Sequence[int]
    """The base's ids that stay. The position of each in this list is its new id."""
    warnings: list[str]


@dataclass(frozen=True)
class _VocabularyStep(Step[StoredTokenizer]):
    """Changes the vocabulary of a base, given the counts of a sample's pieces."""

    group = "tokenizer"

    base: StoredTokenizer
    counted: tuple[Counted, ...]
    """The piece counts of each of the sample's shards."""
    tokenizer_settings: TokenizerSettings
    title: str

    @property
    def needs(self) -> Sequence[str]:
        return [self.base.version, *(shard.pieces.version for shard in self.counted)]

    def inputs(self) -> object:
        return {"base": self.base.version, "counts": [s.pieces.version for s in self.counted]}

    @abstractmethod
    def change(self, base: "EditableVocabulary", pieces: "PieceCounts") -> _NewVocabulary:
        """Return the new vocabulary."""

    def build(self, context: BuildContext) -> Outcome:
        from tokenizers import Tokenizer

        from tokenmill.tokenizer.adapt.vocabulary import EditableVocabulary, write_id_map
        from tokenmill.tokenizer.kinds.components import spec_of
        from tokenmill.tokenizer.load.pretrained import importing_transformers, save
        from tokenmill.tokenizer.load.transformers_classes import MODEL_TYPE_KEY
        from tokenmill.tokenizer.train.counts import PieceCounts, sum_counts
        from tokenmill.tokenizer.train.sketch import SketchBuilder

        store, base = context.store, self.base
        with importing_transformers():
            old = Tokenizer.from_buffer(store.read(base.definition))
            vocabulary = EditableVocabulary.of(spec_of(old))
            suffix = vocabulary.spec["model"].get("end_of_word_suffix")
            if vocabulary.type == "BPE" and (vocabulary.prefix or suffix):
                raise InputError(
                    f"tokenizer {base.label}: a BPE whose tokens carry a prefix or a suffix cannot "
                    "be extended or pruned. Use add_tokens, or retrain it with like."
                )
            pieces = sum_counts(PieceCounts.read(store.read(s.pieces)) for s in self.counted)
            if not len(pieces.counts):
                raise InputError(
                    "tokenizer: no text is left once it is normalized. Check the sources."
                )
            changed, kept, warnings = self.change(vocabulary, pieces)
            added = [token for _, token in sorted(old.get_added_tokens_decoder().items())]
            tokenizer = changed.tokenizer(added)

            new_ids: list[int | None] = [None] * len(vocabulary.tokens)
            for new_id, old_id in enumerate(kept):
                new_ids[old_id] = None if vocabulary.tokens[old_id] is None else new_id
            write_id_map(store, base, new_ids, context.folder)
            sketch = SketchBuilder()
            for file in filter(None, [base.sketch, *(shard.sketch for shard in self.counted)]):
                sketch.merge(store.read(file))
            sketch.save(context.folder / SKETCH)
        config = json.loads(store.read(base.config))
        if llama_cpp_name(vocabulary.spec) == "qwen2" and llama_cpp_name(changed.spec) == "qwen35":
            config.setdefault(MODEL_TYPE_KEY, "qwen2")  # Its pattern no longer shows that.
        return Outcome(save(tokenizer, context.folder, base.roles, config), {"warnings": warnings})

    def open(self, store: Store, artifact: Artifact) -> StoredTokenizer:
        return StoredTokenizer.of(self.title, artifact)


@dataclass(frozen=True)
class PruneStep(_VocabularyStep):
    """Removes the tokens that the sample needs least."""

    kind = "prune"
    code_version = 1

    @property
    def label(self) -> str:
        return f"prune to {self._size}"

    @property
    def _size(self) -> int:
        return self.tokenizer_settings.vocab_size - (self.tokenizer_settings.new_tokens or 0)

    def settings(self) -> Record:
        return {"vocab_size": self._size}

    def change(self, base: "EditableVocabulary", pieces: "PieceCounts") -> _NewVocabulary:
        from tokenmill.tokenizer.adapt.pruning import prune

        kept, warnings = prune(base, pieces, self._size, self.tokenizer_settings.new_tokens or 0)
        return _NewVocabulary(base.only(kept), kept, warnings)


@dataclass(frozen=True)
class NewTokensStep(_VocabularyStep):
    """Appends tokens that are learned from the sample."""

    kind = "new-tokens"
    code_version = 2

    may_repair: bool
    """Whether the pieces were counted with marks kept in their words."""
    pattern: str | None = None
    """The name of the pattern that they were counted with, or None for the base's, widened."""

    @property
    def label(self) -> str:
        return f"{self.tokenizer_settings.new_tokens} new tokens"

    def settings(self) -> Record:
        names = {"new_tokens", "keep_pattern", "keep_english", *LIKE_OPTIONS}
        settings = self.tokenizer_settings
        given = settings.model_dump(include=names.intersection(settings.given()))
        repair = "pattern" if settings.replaces_pattern else "repair"
        return given | ({repair: self.pattern} if self.pattern else {})

    def change(self, base: "EditableVocabulary", pieces: "PieceCounts") -> _NewVocabulary:
        from tokenmill.tokenizer.adapt.extension import extend
        from tokenmill.tokenizer.kinds.components import repaired

        counted_with = repaired(base.spec, self.pattern) if self.may_repair else base.spec
        grown, warnings = extend(base, pieces, self.tokenizer_settings, counted_with)
        return _NewVocabulary(grown, range(len(base.tokens)), warnings)
