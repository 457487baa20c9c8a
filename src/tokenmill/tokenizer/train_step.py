"""The step that trains a tokenizer on the train split."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module

from tokenmill.corpus.sampling import ShardSample
from tokenmill.execution.steps import BuildContext, Outcome, Step
from tokenmill.recipe import TokenizerSettings
from tokenmill.recipe.kinds import FAMILIES, LIKE_OPTIONS
from tokenmill.recipe.special_tokens import SpecialTokenSet
from tokenmill.store import Artifact, Store
from tokenmill.store.records import Record
from tokenmill.tokenizer.count_step import Counted
from tokenmill.tokenizer.stored import SKETCH, StoredTokenizer


@dataclass(frozen=True)
class TrainStep(Step[StoredTokenizer]):
    kind = "train"
    code_version = 5

    sample: tuple[ShardSample, ...]
    counted: tuple[Counted, ...]
    """The pieces of each of the sample's shards."""
    wanted: TokenizerSettings
    title: str
    like: StoredTokenizer | None = None
    larger: StoredTokenizer | None = None
    """The same tokenizer at a larger size. It saves work, and never changes the result."""

    @property
    def stage(self) -> str:
        return "tokenizer"

    @property
    def label(self) -> str:
        return f"{self._family} {self.wanted.vocab_size}"

    @property
    def needs(self) -> Sequence[str]:
        versions = [one.pieces.version for one in self.counted]
        return versions + ([self.like.version] if self.like else [])

    @property
    def nests(self) -> bool:
        """Whether it can be cut from a `larger` one."""
        return FAMILIES[self._family].nests

    @property
    def _family(self) -> str:
        return self.like.kind if self.like else self.wanted.trained_kind

    def settings(self) -> Record:
        return training_settings(self.wanted)

    def inputs(self) -> object:
        text = [one.identity() for one in self.sample]
        if self.like is None:
            return text
        return {"text": text, "like": [self.like.definition.sha256, self.like.config.sha256]}

    def build(self, context: BuildContext) -> Outcome:
        from tokenmill.tokenizer.designs import assemble, special
        from tokenmill.tokenizer.pieces import Pieces, summed
        from tokenmill.tokenizer.retraining import Template
        from tokenmill.tokenizer.saving import getting_ready, save
        from tokenmill.tokenizer.sketch import SketchBuilder
        from tokenmill.tokenizer.training_data import TrainingData

        family, wanted, store = FAMILIES[self._family], self.wanted, context.store
        specials = specials_for(wanted, self.like)
        template = Template.chosen(store, wanted, self.like)
        added = template.specials | {
            t: special(t) for t in specials.tokens if t not in template.specials
        }
        lesson = TrainingData(
            template.design,
            tuple(added),
            wanted.vocab_size,
            {**family.options, **self.settings(), "batch_size": wanted.batch_size},
            lambda: summed(Pieces.read(store.read(one.pieces)) for one in self.counted),
            json.loads(store.read(self.larger.definition))["model"] if self.larger else None,
        )
        lesson.need(1)
        learn = import_module(family.module).learn
        with getting_ready():
            tokenizer = assemble(template.design, learn(lesson), list(added.values()))
            sketch = SketchBuilder()
            for one in self.counted:
                sketch.merge(store.read(one.sketch))
            sketch.save(context.folder / SKETCH)
        facts = save(tokenizer, context.folder, specials.roles, template.config)

        if any(one.loses_vowel_signs for one in self.counted):
            lesson.warnings.append(
                "this design strips accents, and with them the vowel signs of the Indic or Thai "
                "text in the corpus. Retrain a cased tokenizer instead."
            )
        if facts["vocab_size"] < wanted.vocab_size:
            fixes = "vocab_size or min_frequency" if wanted.min_frequency else "vocab_size"
            lesson.warnings.append(
                f"the text gave only {facts['vocab_size']:,} of the {wanted.vocab_size:,} "
                f"tokens asked for. Add text, or lower {fixes}."
            )
        return Outcome(facts, {"warnings": lesson.warnings})

    def open(self, store: Store, artifact: Artifact) -> StoredTokenizer:
        return StoredTokenizer.of(self.title, artifact)


def specials_for(wanted: TokenizerSettings, like: StoredTokenizer | None) -> SpecialTokenSet:
    """With `like`, the tokens are those that the recipe adds to the design's own."""
    return SpecialTokenSet.of(wanted.special_tokens, like.roles) if like else wanted.specials


def training_settings(wanted: TokenizerSettings) -> Record:
    """Those that shape the result. Spelling out a default changes nothing."""
    defaults = {} if wanted.like else wanted.family.options
    settings: Record = {} if wanted.like else {"kind": wanted.trained_kind}
    settings["vocab_size"] = wanted.vocab_size
    if "pattern" in defaults:
        settings["pattern"] = defaults["pattern"]
    for name in LIKE_OPTIONS if wanted.like else defaults:
        if (value := getattr(wanted, name)) not in (None, defaults.get(name)):
            settings[name] = value
    if wanted.special_tokens:
        settings["special_tokens"] = list(wanted.special_tokens)
    return settings
