"""The step that counts the pieces of one shard's sample, for a tokenizer to be trained on."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from tokenmill.corpus.sampling import ShardSample
from tokenmill.execution.steps import BuildContext, Outcome, Step
from tokenmill.recipe import TokenizerSettings
from tokenmill.recipe.kinds import LIKE_OPTIONS
from tokenmill.store import Artifact, Store, StoredFile
from tokenmill.store.records import Record
from tokenmill.tokenizer.stored import SKETCH, StoredTokenizer

if TYPE_CHECKING:
    import pyarrow as pa

_COUNTS = "counts.parquet"
_INDIC_OR_THAI = "[\u0900-\u0eff]"


@dataclass(frozen=True)
class Counted:
    pieces: StoredFile
    sketch: StoredFile
    loses_vowel_signs: bool
    """Whether the design of `like` took any from this text."""


@dataclass(frozen=True)
class CountStep(Step[Counted]):
    kind = "count"
    code_version = 2

    sample: ShardSample
    wanted: TokenizerSettings
    title: str
    like: StoredTokenizer | None = None

    @property
    def label(self) -> str:
        return self.title

    @property
    def size(self) -> int:
        return self.sample.shard.bytes

    @property
    def needs(self) -> Sequence[str]:
        return [*self.sample.shard.versions, *([self.like.version] if self.like else [])]

    def settings(self) -> Record:
        return splitting_settings(self.wanted)

    def inputs(self) -> object:
        text = self.sample.identity()
        return {"text": text, "like": self.like.definition.sha256} if self.like else text

    def build(self, context: BuildContext) -> Outcome:
        import pyarrow.compute as pc

        from tokenmill.tokenizer.pieces import Pieces, summed
        from tokenmill.tokenizer.retraining import Template
        from tokenmill.tokenizer.sketch import SketchBuilder
        from tokenmill.tokenizer.splitting import count_pieces
        from tokenmill.tokenizer.word_arrays import Words

        template = Template.chosen(context.store, self.wanted, self.like)
        sketch, at_risk, lost = SketchBuilder(), self.like and template.drops_vowel_signs(), False

        def batches() -> Iterator["pa.LargeStringArray"]:
            nonlocal lost
            for documents in self.sample.documents(context):
                # The kernels that split and count leave Python's lock to the sketch.
                encoded = documents.texts.cast("large_binary").to_pylist()
                sketching = beside.submit(sketch.add, encoded)
                if at_risk and not lost:
                    found = pc.match_substring_regex(documents.texts, _INDIC_OR_THAI)
                    lost = bool(pc.any(found).as_py())
                yield documents.texts
                sketching.result()

        with ThreadPoolExecutor(1) as beside:
            if self.wanted.kind == "word":
                words = partial(Words.of, lowercase=self.settings()["lowercase"])
                pieces = summed(Pieces.of(words(texts).counts()) for texts in batches())
            else:
                pieces = count_pieces(template.design, batches())
        pieces.write(context.folder / _COUNTS)
        sketch.save(context.folder / SKETCH)
        facts = {"pieces": int(pieces.counts.sum()), "distinct": len(pieces.counts)}
        return Outcome(facts, {"loses_vowel_signs": lost})

    def open(self, store: Store, artifact: Artifact) -> Counted:
        files = artifact.files
        return Counted(files[_COUNTS], files[SKETCH], artifact.notes["loses_vowel_signs"])


def splitting_settings(wanted: TokenizerSettings) -> Record:
    """Those that shape the pieces. The size, the limits and the special tokens do not."""
    if wanted.like:
        return {}
    options = {name: value for name, value in wanted.options.items() if name not in LIKE_OPTIONS}
    return {"kind": wanted.trained_kind, **options}
