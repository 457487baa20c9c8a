"""The model card of an extended or pruned tokenizer, which sets it beside its base."""

from collections.abc import Sequence
from dataclasses import dataclass

from tokenmill.store.records import Record
from tokenmill.tokenizer.adaptation.kept_ids import KeptIds
from tokenmill.tokenizer.card import CardStep, _code, _score_row, _table
from tokenmill.tokenizer.stored import StoredTokenizer

_BEFORE = "\n## Files\n"


@dataclass(frozen=True)
class AdaptedCardStep(CardStep):
    """Each of its `scores` also has the `base`'s scores, and `kept_ids` if the set is English."""

    name: str
    base: StoredTokenizer
    base_name: str
    """It may be the name of a folder, so it is not in the key."""
    on_sample: KeptIds

    def inputs(self) -> object:
        sample = self.on_sample.model_dump(exclude={"tokenizer"})
        return [super().inputs(), self.name, self.base.version, sample]

    def _markdown(self, spec: Record, files: Sequence[str]) -> str:
        start, _, end = super()._markdown(spec, files).rpartition(_BEFORE)
        own, base = _code(self.name), _code(self.base_name)
        sizes = {own: f"{self.tokenizer.vocab_size:,}", base: f"{self.base.vocab_size:,}"}
        rows = [
            [name, sizes[name], *_score_row(score | {"set": row["set"]})]
            for row in self.scores
            for name, score in ((own, row), (base, row["base"]))
        ]
        headings = ["Tokenizer", "Vocabulary"]
        if rows:
            headings += ["Set", "Tokens a word", "Bytes a token", "Unknown tokens", "Round trip"]
        lines = _table("Beside its base", headings, rows or map(list, sizes.items()))
        kept = [
            KeptIds(tokenizer=self.name, set=_code(row["set"]), **row["kept_ids"])
            for row in self.scores
            if "kept_ids" in row
        ]
        lines += ["", *(f"- {item.sentence()}." for item in kept or [self.on_sample])]
        if self.on_sample.pattern_repaired:
            lines += ["- The split pattern was repaired: combining marks stay with their letters."]
        lines += ["- `id_map.json` gives the new id of each token of the original model."]
        lines += ["- The model needs embeddings for this tokenizer: `tokenmill adapt` writes them."]
        return "\n".join([start.rstrip("\n"), *lines, ""]) + _BEFORE + end
