"""The step that trains a tokenizer on the train split."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from tokenmill.corpus.sampling import ShardSample
from tokenmill.execution.steps import BuildContext, Outcome, Step
from tokenmill.recipe import TokenizerSettings
from tokenmill.recipe.kinds import LIKE_OPTIONS, get_kind, plugin_settings
from tokenmill.recipe.special_tokens import SpecialTokenSet
from tokenmill.store import Artifact, Store
from tokenmill.store.records import Record
from tokenmill.tokenizer.added_decoding import (
    decode_as_text,
    decoder_of,
    forget_added_tokens,
    has_current_decoder,
    misread_tokens,
    refuse_byte_pieces,
)
from tokenmill.tokenizer.balance import Balance
from tokenmill.tokenizer.count_step import Counted
from tokenmill.tokenizer.stored import SKETCH, StoredTokenizer

if TYPE_CHECKING:
    from tokenizers import Tokenizer


@dataclass(frozen=True)
class TrainStep(Step[StoredTokenizer]):
    kind = "train"
    code_version = 5

    sample: tuple[ShardSample, ...]
    counted: tuple[Counted, ...]
    """The piece counts of each of the sample's shards."""
    tokenizer_settings: TokenizerSettings
    title: str
    like: StoredTokenizer | None = None
    larger: StoredTokenizer | None = None
    """The same tokenizer at a larger size. It saves work, and never changes the result."""
    balance: Balance | None = None

    @property
    def stage(self) -> str:
        return "tokenizer"

    @property
    def label(self) -> str:
        return f"{self._kind} {self.tokenizer_settings.vocab_size}"

    @property
    def needs(self) -> Sequence[str]:
        versions = [shard.pieces.version for shard in self.counted]
        versions += self.balance.versions if self.balance else []
        return versions + ([self.like.version] if self.like else [])

    @property
    def can_truncate(self) -> bool:
        """Whether its vocabulary can be taken from the start of a `larger` one."""
        return get_kind(self._kind).can_truncate and not self.balance

    @property
    def _kind(self) -> str:
        return self.like.kind if self.like else self.tokenizer_settings.trained_kind

    def settings(self) -> Record:
        return training_settings(self.tokenizer_settings) | plugin_settings(self._kind)

    def inputs(self) -> object:
        text = [shard.identity() for shard in self.sample]
        if self.balance:
            return {"text": text, "balance": self.balance.identity()}
        if self.like is None:
            return text
        return {"text": text, "like": [self.like.definition.sha256, self.like.config.sha256]}

    def trusts(self, store: Store, artifact: Artifact) -> bool:
        return has_current_decoder(store, artifact, artifact.statistics["added"])

    def build(self, context: BuildContext) -> Outcome:
        from tokenmill.tokenizer.piece_counts import PieceCounts, sum_counts
        from tokenmill.tokenizer.pipeline import Template, assemble, special
        from tokenmill.tokenizer.pretrained import importing_transformers, save
        from tokenmill.tokenizer.sketch import SketchBuilder
        from tokenmill.tokenizer.training_data import TrainingData

        kind, settings, store = get_kind(self._kind), self.tokenizer_settings, context.store
        specials = specials_for(settings, self.like)
        template = Template.for_settings(store, settings, self.like)
        added = template.specials | {
            t: special(t) for t in specials.tokens if t not in template.specials
        }

        def read_counts(shard: Counted) -> PieceCounts:
            return PieceCounts.read(store.read(shard.pieces))

        data = TrainingData(
            template.spec,
            tuple(added),
            settings.vocab_size,
            {**kind.options, **training_settings(settings), "batch_size": settings.batch_size},
            lambda: sum_counts(map(read_counts, self.counted)),
            json.loads(store.read(self.larger.definition))["model"] if self.larger else None,
            shard_counts=[partial(read_counts, shard) for shard in self.counted],
        )
        data.require_room(1)
        with importing_transformers():
            model = (
                self.balance.train(context, data, self.counted)
                if self.balance
                else kind.train(data)
            )
            tokenizer = assemble(template.spec, model, list(added.values()))
            _decode_specials_as_text(tokenizer, model, list(added), specials.tokens)
            sketch = SketchBuilder()
            if self.balance:
                self.balance.add_to_sketch(store, sketch)
            for shard in self.counted:
                sketch.merge(store.read(shard.sketch))
            sketch.save(context.folder / SKETCH)
        statistics = save(tokenizer, context.folder, specials.roles, template.config)

        if statistics["vocab_size"] < settings.vocab_size:
            fixes = "vocab_size or min_frequency" if settings.min_frequency else "vocab_size"
            data.warnings.append(
                f"the text gave only {statistics['vocab_size']:,} of the {settings.vocab_size:,} "
                f"tokens requested. Add text, or lower {fixes}."
            )
        return Outcome(statistics, {"warnings": data.warnings, "decodes_added_tokens": True})

    def open(self, store: Store, artifact: Artifact) -> StoredTokenizer:
        tokenizer = StoredTokenizer.of(self.title, artifact)
        return self.balance.with_warnings(store, artifact, tokenizer) if self.balance else tokenizer


def _decode_specials_as_text(
    tokenizer: "Tokenizer", model: Record, specials: Sequence[str], given: Sequence[str]
) -> None:
    forget_added_tokens(tokenizer)
    if misread := misread_tokens(decoder_of(tokenizer), specials):
        merged = {"".join(merge).replace(" ", "") for merge in model.get("merges", ())}
        pieces = [token for token in misread if len(token) == 1 or token in merged]
        refuse_byte_pieces("special_tokens", (token for token in pieces if token in given))
        decode_as_text(tokenizer, [token for token in misread if token not in pieces])


def specials_for(settings: TokenizerSettings, like: StoredTokenizer | None) -> SpecialTokenSet:
    """Return the special tokens. With `like`, these are only those that the recipe adds."""
    return SpecialTokenSet.of(settings.special_tokens, like.roles) if like else settings.specials


def training_settings(settings: TokenizerSettings) -> Record:
    """Return the settings that affect training. An option at its default is left out."""
    defaults = {} if settings.like else get_kind(settings.trained_kind).options
    record: Record = {} if settings.like else {"kind": settings.trained_kind}
    record["vocab_size"] = settings.vocab_size
    if "pattern" in defaults:
        record["pattern"] = defaults["pattern"]
    for name in LIKE_OPTIONS if settings.like else defaults:
        if (value := getattr(settings, name)) not in (None, defaults.get(name)):
            record[name] = value
    if settings.balanced:
        record["balance"] = settings.balance
    if settings.special_tokens:
        record["special_tokens"] = list(settings.special_tokens)
    return record
