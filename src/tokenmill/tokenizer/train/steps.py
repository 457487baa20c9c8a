"""The steps of training: one counts the pieces of each shard, and one trains on the counts."""

import json
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from tokenmill.corpus.sampling import ShardSample
from tokenmill.engines.patterns import NAMED
from tokenmill.execution.steps import BuildContext, Outcome, Step
from tokenmill.recipe import TokenizerSettings
from tokenmill.recipe.kinds import LIKE_OPTIONS, TEXT_OPTIONS, get_kind, plugin_settings
from tokenmill.recipe.tokenizer import SpecialTokenSet
from tokenmill.store import Artifact, Store, StoredFile
from tokenmill.store.records import FORMAT, Record
from tokenmill.tokenizer.adapt.added_tokens import (
    decode_as_text,
    decoder_of,
    forget_added_tokens,
    has_current_decoder,
    misread_tokens,
    refuse_byte_pieces,
)
from tokenmill.tokenizer.stored import SKETCH, StoredTokenizer

if TYPE_CHECKING:
    import pyarrow as pa
    from tokenizers import Tokenizer

    from tokenmill.tokenizer.train.counts import PieceCounts, TrainingData
    from tokenmill.tokenizer.train.sketch import SketchBuilder

_COUNTS = "counts.parquet"
_COSTS = "balance.json"
_TRAINERS = {"unigram": 2}
"""Raise a kind's number when only its result changes, so that the other kinds stay cached."""
_UNEVEN = 1.05
"""There is a warning if one language costs more than this many times as much as another."""
_AT_THE_FLOOR = 1.1
"""With fewer tokens for each piece than this, a language has little left to gain."""


@dataclass(frozen=True)
class Counted:
    """The files that counting one shard writes."""

    pieces: StoredFile
    sketch: StoredFile


@dataclass(frozen=True)
class CountStep(Step[Counted]):
    """Counts the pieces in one shard's sample."""

    kind = "count"
    code_version = 2

    sample: ShardSample
    tokenizer_settings: TokenizerSettings
    title: str
    like: StoredTokenizer | None = None
    keeps_marks: bool = False
    """Whether the split pattern of `like` is repaired first, as `extend` does."""
    pattern: str | None = None
    """The name of the pattern that the repair gives it, or None to widen its own."""

    @property
    def size(self) -> int:
        return self.sample.shard.bytes

    @property
    def is_threaded(self) -> bool:
        """Kernels count the pieces of a named pattern, unless the text is normalized first."""
        if self.like or self.tokenizer_settings.trained_kind != "bpe":
            return False
        options = self.tokenizer_settings.options
        changed = {name for name, default in TEXT_OPTIONS.items() if options[name] != default}
        return options["pattern"] in ("gpt2", *NAMED) and changed <= {"split_digits"}

    @property
    def needs(self) -> Sequence[str]:
        return [*self.sample.shard.versions, *([self.like.version] if self.like else [])]

    def settings(self) -> Record:
        if self.like:
            repair = {"marks": self.pattern or True} if self.keeps_marks else {}
            return plugin_settings(self.like.kind) | repair
        # The size, the limits and the special tokens do not affect the pieces.
        kind, options = self.tokenizer_settings.trained_kind, self.tokenizer_settings.options
        splitting = {name: value for name, value in options.items() if name not in LIKE_OPTIONS}
        return {"kind": kind, **splitting, **plugin_settings(kind)}

    def inputs(self) -> object:
        text = self.sample.identity()
        return {"text": text, "like": self.like.definition.sha256} if self.like else text

    def build(self, context: BuildContext) -> Outcome:
        from tokenmill.tokenizer.kinds.components import TokenizerTemplate, repaired
        from tokenmill.tokenizer.train.counts import count_pieces
        from tokenmill.tokenizer.train.sketch import SketchBuilder

        template = TokenizerTemplate.for_settings(context.store, self.tokenizer_settings, self.like)
        sketch = SketchBuilder()

        def batches() -> Iterator["pa.LargeStringArray"]:
            for documents in self.sample.documents(context):
                # The kernels release the GIL, so the sketch is built in a thread meanwhile.
                future = executor.submit(sketch.add, documents.texts)
                yield documents.texts
                future.result()

        with ThreadPoolExecutor(1) as executor:
            if not self.like and (count := get_kind(self.tokenizer_settings.trained_kind).count):
                pieces = count(self.tokenizer_settings.options, batches())
            else:
                spec = repaired(template.spec, self.pattern) if self.keeps_marks else template.spec
                pieces = count_pieces(spec, batches(), context.cores)
        pieces.write(context.folder / _COUNTS)
        sketch.save(context.folder / SKETCH)
        statistics = {"pieces": int(pieces.counts.sum()), "distinct": len(pieces.counts)}
        return Outcome(statistics)

    def open(self, store: Store, artifact: Artifact) -> Counted:
        return Counted(artifact.files[_COUNTS], artifact.files[SKETCH])


class BalancedLanguage(NamedTuple):
    """One language of `balance: parity`: its training text and its balance set."""

    name: str
    shards: tuple[int, ...]
    """The positions of its shards in the training sample."""
    contents: tuple[str, ...]
    """The content hash of each shard of its balance set."""
    counted: tuple[Counted, ...]
    """The piece counts of each shard of its balance set."""


@dataclass(frozen=True)
class Balance:
    """The languages that the train step balances. Of two that cost the same, the first wins."""

    languages: tuple[BalancedLanguage, ...]

    @property
    def versions(self) -> list[str]:
        return [shard.pieces.version for own in self.languages for shard in own.counted]

    def identity(self) -> object:
        """Return what the train step puts in its key. It holds no name and no path."""
        return [[list(own.shards), sorted(own.contents)] for own in self.languages]

    def train(
        self, context: BuildContext, data: "TrainingData", sample: Sequence[Counted]
    ) -> Record:
        """Return the trained fields of the model, and write each language's cost to a file."""
        from tokenmill.tokenizer.train.balance_merges import train_balanced

        store = context.store
        languages = (
            (_summed(store, [sample[n] for n in own.shards]), _summed(store, own.counted))
            for own in self.languages
        )
        model, costs = train_balanced(data, languages)
        record = {"format": FORMAT, "languages": [cost._asdict() for cost in costs]}
        (context.folder / _COSTS).write_text(json.dumps(record))
        return model

    def add_to_sketch(self, store: Store, sketch: "SketchBuilder") -> None:
        """Record the sets as training text, so that a score on them is flagged."""
        sketch.keep(store.read(shard.sketch) for own in self.languages for shard in own.counted)

    def with_warnings(
        self, store: Store, artifact: Artifact, tokenizer: StoredTokenizer
    ) -> StoredTokenizer:
        """Add warnings about the costs. They name languages, so they are not stored."""
        costs = json.loads(store.read(artifact.files[_COSTS]))["languages"]
        found = self._warnings(dict(zip((own.name for own in self.languages), costs, strict=True)))
        labelled = (f"{tokenizer.label}: {warning}" for warning in found)
        return replace(tokenizer, warnings=(*tokenizer.warnings, *labelled))

    @staticmethod
    def _warnings(costs: Mapping[str, Record]) -> Iterator[str]:
        """Yield a warning if the languages did not reach an equal and low cost."""
        cheapest, *_, costliest = sorted(costs, key=lambda name: costs[name]["tokens"])
        ratio = costs[costliest]["tokens"] / max(costs[cheapest]["tokens"], 1)
        total = sum(cost["merges"] for cost in costs.values())
        done = [n for n, cost in costs.items() if cost["tokens"] < _AT_THE_FLOOR * cost["pieces"]]
        name = max(costs, key=lambda name: costs[name]["pieces"])
        tokens, pieces, merges = (costs[name][key] for key in ("tokens", "pieces", "merges"))
        # It goes on taking merges, and so holds back the languages that could still get cheaper.
        wasteful = merges > total / len(costs) and len(done) < len(costs)
        if name in done and (wasteful or (name == costliest and ratio > _UNEVEN)):
            yield (
                f"{name} took {merges:,} of the {total:,} merges, and can get little cheaper: its "
                f"balance set takes {tokens:,} tokens, and the pattern splits it into {pieces:,} "
                "pieces. Use a pattern that keeps its words whole, or a smaller vocab_size."
            )
        elif ratio > _UNEVEN:
            yield (
                f"on the balance sets, {costliest} still costs {ratio:.2f} times as much as "
                f"{cheapest}. Add training text in {costliest}, or raise vocab_size."
            )


def _summed(store: Store, shards: Sequence[Counted]) -> "PieceCounts":
    from tokenmill.tokenizer.train.counts import PieceCounts, sum_counts

    return sum_counts(PieceCounts.read(store.read(shard.pieces)) for shard in shards)


@dataclass(frozen=True)
class TrainStep(Step[StoredTokenizer]):
    """Trains a tokenizer on the counts of the train split."""

    kind = "train"
    group = "tokenizer"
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
        trainer = {"trainer": _TRAINERS[self._kind]} if self._kind in _TRAINERS else {}
        return training_settings(self.tokenizer_settings) | plugin_settings(self._kind) | trainer

    def inputs(self) -> object:
        text = [shard.identity() for shard in self.sample]
        if self.balance:
            return {"text": text, "balance": self.balance.identity()}
        if self.like is None:
            return text
        return {"text": text, "like": [self.like.definition.sha256, self.like.config.sha256]}

    def is_valid(self, store: Store, artifact: Artifact) -> bool:
        return has_current_decoder(store, artifact, artifact.statistics["added"])

    def build(self, context: BuildContext) -> Outcome:
        from tokenmill.tokenizer.kinds.components import TokenizerTemplate, assemble, special
        from tokenmill.tokenizer.load.pretrained import save
        from tokenmill.tokenizer.train.counts import PieceCounts, TrainingData, sum_counts
        from tokenmill.tokenizer.train.sketch import SketchBuilder

        kind, settings, store = get_kind(self._kind), self.tokenizer_settings, context.store
        specials = specials_for(settings, self.like)
        template = TokenizerTemplate.for_settings(store, settings, self.like)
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
        model = (
            self.balance.train(context, data, self.counted) if self.balance else kind.train(data)
        )
        tokenizer = assemble(template.spec, model, list(added.values()))
        _decode_specials_as_text(tokenizer, model, list(added), specials.tokens)
        sketch = SketchBuilder()
        if self.balance:
            self.balance.add_to_sketch(store, sketch)
        for shard in self.counted:
            sketch.merge(store.read(shard.sketch))
        sketch.save(context.folder / SKETCH)
        statistics = save(tokenizer, context.folder, specials.roles, template.config, is_new=False)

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
