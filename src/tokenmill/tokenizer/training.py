"""The step that trains a tokenizer on the train split."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib import import_module

from tokenmill.corpus.sampling import ShardSample
from tokenmill.recipe import TokenizerSettings
from tokenmill.steps import Outcome, Step, Workshop
from tokenmill.store import Artifact, Store
from tokenmill.store.records import Record
from tokenmill.tokenizer.families import FAMILIES, LIKE_OPTIONS
from tokenmill.tokenizer.specials import Specials
from tokenmill.tokenizer.stored import SKETCH, StoredTokenizer
from tokenmill.tokenizer.word_counts import WordCounts, summed


@dataclass(frozen=True)
class TrainStep(Step[StoredTokenizer]):
    kind = "train"
    code_version = 4

    sample: tuple[ShardSample, ...]
    wanted: TokenizerSettings
    title: str
    like: StoredTokenizer | None = None
    counted: tuple[WordCounts, ...] = ()
    """The sample's words, if they were counted shard by shard."""

    @property
    def stage(self) -> str:
        return "tokenizer"

    @property
    def label(self) -> str:
        return f"{self._family} {self.wanted.vocab_size}"

    @property
    def size(self) -> int:
        return 0 if self.counted else sum(one.shard.bytes for one in self.sample)

    @property
    def needs(self) -> Sequence[str]:
        versions = [one.counts.version for one in self.counted]
        versions = versions or [v for one in self.sample for v in one.shard.versions]
        return versions + ([self.like.version] if self.like else [])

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

    def build(self, shop: Workshop) -> Outcome:
        from tokenmill.tokenizer.designs import assemble, spec_of, special
        from tokenmill.tokenizer.lesson import Lesson
        from tokenmill.tokenizer.retraining import Template
        from tokenmill.tokenizer.saving import CLASS_SETTINGS, save

        family, wanted = FAMILIES[self._family], self.wanted
        module = import_module(family.module)
        options = {**family.options, **self.settings()}
        specials = specials_for(wanted, self.like)
        if self.like:
            template = Template.of(shop.store, self.like)
        else:
            design = spec_of(module.design(options, specials.roles))
            template = Template(design, {}, CLASS_SETTINGS.get(self._family, {}))
        added = template.specials | {
            t: special(t) for t in specials.tokens if t not in template.specials
        }

        text = _Text(self, shop)
        size = sum(one.shard.bytes for one in self.sample)
        lesson = Lesson(template.design, tuple(added), wanted.vocab_size, options, text.read, size)
        lesson.need(1)
        if self.counted:
            lesson.word_counts = summed(shop.store, self.counted)
        tokenizer = assemble(template.design, module.learn(lesson), list(added.values()))
        text.sketch.save(shop.folder / SKETCH)
        facts = save(tokenizer, shop.folder, specials.roles, template.config)

        if self.like and template.drops_vowel_signs(text.read()):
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


class _Text:
    """A step's sample in batches. The first reading also sketches it."""

    def __init__(self, step: TrainStep, shop: Workshop) -> None:
        from tokenmill.tokenizer.sketch import SketchBuilder

        self._step, self._shop, self._readings = step, shop, 0
        self.sketch = SketchBuilder()
        for one in step.counted:
            self.sketch.merge(shop.store.read(one.sketch))

    def read(self) -> Iterator[list[str]]:
        self._readings += 1
        first, size = self._readings == 1, self._step.wanted.batch_size
        shop = self._shop if first else replace(self._shop, advance=lambda _: None)
        for one in self._step.sample:
            for documents in one.documents(shop):
                texts = documents.texts.to_pylist()
                if first:
                    self.sketch.add(texts)
                yield from (texts[at : at + size] for at in range(0, len(texts), size))


def specials_for(wanted: TokenizerSettings, like: StoredTokenizer | None) -> Specials:
    """With `like`, the tokens are those that the recipe adds to the design's own."""
    return Specials.of(wanted.special_tokens, like.roles) if like else wanted.specials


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
