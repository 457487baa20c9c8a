"""Which candidate of a sweep to use: the rule, and the table of the figures that it goes by."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from statistics import geometric_mean
from typing import Any, NamedTuple

from pydantic import BaseModel

from tokenmill.core.table import Column, Strong, Table, count, decimals, percent
from tokenmill.core.text import some
from tokenmill.evaluation.bigram import Bits, interval
from tokenmill.evaluation.metrics import Score, by_set, by_tokenizer
from tokenmill.evaluation.model_cost import SELDOM, ModelCost
from tokenmill.evaluation.ranking import loss_of
from tokenmill.recipe import ModelSettings

_CLOSE = 0.02
"""The share of extra tokens that a smaller vocabulary may take, and still be recommended."""
_CLOSE_COMPUTE = 0.01
"""The same for compute, in which the vocabulary is paid for already."""
_WORTHWHILE = 0.01
"""The share of a set's tokens that a thousand more new tokens must save."""
_SAME_LOSS = 0.001
"""Shares of lost text that are this close count as the same."""
_CLEARLY_WORSE = 0.05
"""The share of extra bigram bits that rules a candidate out. It cannot order those within it."""
_MAX_RARE = 0.05
"""The share of a vocabulary that may be rare, as in Gowda and May (2020)."""
_MANY_EPOCHS = 4
_NO_CANDIDATE = "No candidate meets the recipe's gates. Try other settings, or change a bound."


class Entrant(NamedTuple):
    """What the rule needs to know of a candidate, besides its scores."""

    size: int
    """The vocabulary size that was asked for."""
    failed_gates: Sequence[str]


class Recommendation(BaseModel):
    """The candidate of a sweep to use, with the rule that chose it."""

    label: str
    """The candidate that the rule gives."""
    loses_text: bool
    """Whether every candidate that meets the gates loses text, so that this is a last resort."""
    rule: str
    """The rule that chose the candidate, in words."""
    reason: str
    """The figures that decided it, in words."""
    extra_tokens: dict[str, float]
    """How many more tokens each tokenizer takes than this one, as a mean share over the sets."""


class SweepRow(BaseModel):
    """One tokenizer's figures over all the sets, and why it was not recommended."""

    vocab_size: int
    extra_tokens: float
    """The share by which its tokens exceed those of the summary's `subject`."""
    bits: float | None
    """The geometric mean of its bigram bits per byte."""
    extra_bits: tuple[float, float] | None
    """The paired 95% interval of the share by which its bits exceed the subject's."""
    is_exact: bool
    cost: ModelCost
    note: str


class SweepSummary(BaseModel):
    """What a sweep found, for its summary and for the top of its report."""

    recommendation: Recommendation | None
    """None if no candidate meets the recipe's gates."""
    subject: str
    """The candidate that the others are compared with: the recommended one, or the first."""
    rows: dict[str, SweepRow]
    model: ModelSettings
    commands: dict[str, str]
    """The command that runs the recipe with each candidate, by label."""
    failed: dict[str, str]
    """The error of each candidate that failed, by label."""
    failed_gates: dict[str, list[str]]
    """The bounds that each candidate misses, if it misses any."""

    @property
    def headline(self) -> str:
        if not (choice := self.recommendation):
            return _NO_CANDIDATE
        if choice.loses_text:
            which = "candidate that meets the gates" if self.failed_gates else "candidate"
            return f"Every {which} loses text. If you can accept that, use {choice.label}."
        return f"Use {choice.label}."

    def shown(self, names: Mapping[str, str]) -> "SweepSummary":
        """Return a copy with the report's short names for tokenizers that were given as paths."""
        choice = self.recommendation
        if choice:
            extra = {names[k]: v for k, v in choice.extra_tokens.items()}
            choice = choice.model_copy(update={"extra_tokens": extra})
        rows = {names[label]: row for label, row in self.rows.items()}
        return self.model_copy(update={"recommendation": choice, "rows": rows})

    def tables(self) -> Iterator[Table]:
        """Yield the rows as up to three narrow tables: tokens, the model's costs, and bits."""
        rows, subject = self.rows.values(), self.subject
        groups: dict[str, dict[Column, list[Any]]] = {
            f"Tokens are relative to {subject}, over all the sets.": {
                Column("Vocabulary", count): [row.vocab_size for row in rows],
                Column("Tokens", "{:+.1%}".format): [row.extra_tokens for row in rows],
                Column("Note"): [row.note for row in rows],
            },
            " ".join(self._on_the_model()): {
                Column("Embeddings", percent, "share"): [row.cost.embedding_share for row in rows],
                Column("Compute", _compute, "FLOP/byte"): [row.cost.flops_per_byte for row in rows],
                Column("Rare", count, "tokens"): [row.cost.rare_tokens for row in rows],
            },
            " ".join(self._on_bits()): {
                Column("Bigram bits", decimals(3), "per byte"): [row.bits for row in rows],
                Column("Difference", _range, "95% interval"): [row.extra_bits for row in rows],
            },
        }
        labels = [Strong(x) if self.recommendation and x == subject else x for x in self.rows]
        for caption, columns in groups.items():
            if used := {title: cells for title, cells in columns.items() if set(cells) != {None}}:
                cells = list(zip(labels, *used.values(), strict=True))
                yield Table([Column("Tokenizer"), *used], cells, caption)

    def _on_the_model(self) -> Iterator[str]:
        if size := self.model.model_size:
            width = f"{'' if self.model.model_width else 'taken to be '}{self.model.width:,} wide"
            yield (
                f"The model has {_short(size)} parameters besides its tied embeddings, which are "
                f"{width}. Compute is 6 operations for each parameter and token."
            )
        if tokens := self.model.train_tokens:
            yield f"A rare token occurs under {SELDOM} times in {_short(tokens)} tokens."
        if (epochs := self.rows[self.subject].cost.epochs or 0) > _MANY_EPOCHS:
            yield (
                f"That is {epochs:,.0f} times the corpus. If you only repeat the corpus, more "
                "tokens stay unlearnt."
            )

    def _on_bits(self) -> Iterator[str]:
        yield "Bigram bits are a mean over the sets."
        yield "They find poor tokenizers of one size, and do not order good ones."
        if any(row.extra_bits for row in self.rows.values()):
            yield f"A difference from {self.subject} is real if its interval excludes 0."
        if not all(row.is_exact for row in self.rows.values()):
            yield "Text that is lost or normalized costs no bits, so such a lead does not count."


def _range(ends: tuple[float, float]) -> str:
    return f"{ends[0]:+.2%} to {ends[1]:+.2%}"


def _short(number: int) -> str:
    """Return a count as it is typed, such as 20B."""
    return _with_unit(number, "kMBT", ".6g")


def _compute(operations: float) -> str:
    return _with_unit(operations, "kMGT", "#.4g")


def _with_unit(number: float, units: str, spec: str) -> str:
    power = min((len(str(int(number))) - 1) // 3, len(units))
    return f"{number / 1000**power:{spec}}{['', *units][power]}"


class Adviser:
    """Applies the rule to the candidates of a sweep that have scores."""

    def __init__(
        self,
        scores: Sequence[Score],
        entrants: Mapping[str, Entrant],
        bits: Mapping[tuple[str, str], Bits],
        costs: Mapping[str, ModelCost],
    ) -> None:
        """Take every tokenizer's scores. `entrants` also has the candidates that failed."""
        self._entrants, self._bits, self._costs = entrants, bits, costs
        self._all_scores = by_tokenizer(scores)
        seen = {s.set for s in scores if s.trained_on_set and s.tokenizer in entrants}
        self._scores = by_tokenizer([s for s in scores if s.set not in seen] or scores)
        self._tokens = {
            label: geometric_mean(max(score.tokens, 1) for score in own)
            for label, own in self._scores.items()
        }
        self._left = [label for label in entrants if label in self._scores]
        self._conditions: list[str] = []
        self._notes: dict[str, str] = {}

    def recommend(self, new_tokens: Mapping[str, int]) -> Recommendation | None:
        """Choose a candidate. `new_tokens` is given if the candidates differ in that alone."""
        gates = {
            label: "fails a gate" for label in self._left if self._entrants[label].failed_gates
        }
        self._rule_out(gates, "meet the recipe's gates" if gates else "")
        if not self._left:
            return None
        all_lose = self._rule_out_loss()
        self._rule_out_poor_bits()
        self._rule_out_rare_tokens()
        numbers = {label: new_tokens[label] for label in self._left if label in new_tokens}
        scores = [score for label in numbers for score in self._scores[label]]
        if compute := {x: flops for x in self._left if (flops := self._costs[x].flops_per_byte)}:
            label, rule, reason = self._smallest_near_best(compute, _CLOSE_COMPUTE, "compute")
            rule += " Each language counts by its size in the corpus."
        elif steps := _steps(scores, numbers):
            label, reason = _last_that_pays(steps, numbers), returns(scores, numbers)[-1]
            rule = (
                f"the last for which each 1,000 more new tokens save at least {_WORTHWHILE:.0%} of "
                "the tokens, on the set that gains most."
            )
        else:
            label, rule, reason = self._smallest_near_best(self._tokens, _CLOSE, "tokens")
            rule += " Each set counts the same, by a geometric mean."
        *others, last = self._conditions
        rule = f"Of the candidates that {', '.join(others)}{' and ' * bool(others)}{last}, {rule}"
        self._notes[label] = "recommended"
        return Recommendation(
            label=label,
            loses_text=all_lose,
            rule=rule,
            reason=" ".join([reason, *self._remarks(label)]),
            extra_tokens={x: n / self._tokens[label] - 1 for x, n in self._tokens.items()},
        )

    def rows(self, subject: str) -> dict[str, SweepRow]:
        """Return each tokenizer's figures, relative to those of `subject`."""
        rows = {}
        for label, own in self._scores.items():
            role = "for comparison" * (label not in self._entrants)
            notes = [role, self._notes.get(label), _change_of(self._all_scores[label])]
            rows[label] = SweepRow(
                vocab_size=own[0].vocab_size,
                extra_tokens=self._tokens[label] / self._tokens[subject] - 1,
                bits=_mean_bits(own),
                extra_bits=self._extra_bits(label, subject) if label != subject else None,
                is_exact=all(score.is_exact for score in own),
                cost=self._costs[label],
                note="; ".join(filter(None, notes)),
            )
        return rows

    def _rule_out(self, notes: Mapping[str, str], condition: str) -> None:
        """Drop the candidates of `notes`. `condition` says what the others do."""
        self._left = [label for label in self._left if label not in notes]
        self._notes |= notes
        self._conditions += filter(None, [condition])

    def _rule_out_loss(self) -> bool:
        """Keep the candidates that lose no text, or else the least. Return whether all lose."""
        lost = {
            label: max(
                max(s.lost_share + s.recased_share, s.unknown_rate) for s in self._all_scores[label]
            )
            for label in self._left
        }
        most = least + _SAME_LOSS if (least := min(lost.values())) else 0
        condition = "lose the least text" if least else "lose no text"
        self._rule_out({label: "" for label in lost if lost[label] > most}, condition)
        return bool(least)

    def _rule_out_poor_bits(self) -> None:
        """Drop those that a candidate of their size, which changes no text, clearly beats."""
        best: dict[int, tuple[float, str]] = {}
        for label in self._left:
            own, size = self._scores[label], self._entrants[label].size
            if (bits := _mean_bits(own)) and all(score.is_exact for score in own):
                best[size] = min(best.get(size, (bits, label)), (bits, label))
        rivals = {x: best[n][1] for x in self._left if (n := self._entrants[x].size) in best}
        gaps = {x: gap for x, y in rivals.items() if x != y and (gap := self._extra_bits(x, y))}
        poor = [label for label, (low, _) in gaps.items() if low > _CLEARLY_WORSE]
        condition = (
            f"need at most {_CLEARLY_WORSE:.0%} more bigram bits than the best of their size"
        )
        notes = {label: f"clearly more bits than {rivals[label]}" for label in poor}
        self._rule_out(notes, condition if gaps else "")

    def _rule_out_rare_tokens(self) -> None:
        shares = {x: share for x in self._left if (share := self._costs[x].rare_share) is not None}
        if shares:
            most = max(_MAX_RARE, min(shares.values()))
            limit = f"at most {_MAX_RARE:.0%}" if most == _MAX_RARE else "the smallest share of"
            notes = {x: f"{percent(share)} rare" for x, share in shares.items() if share > most}
            self._rule_out(notes, f"have {limit} rare tokens")

    def _smallest_near_best(
        self, cost: Mapping[str, float], margin: float, what: str
    ) -> tuple[str, str, str]:
        """Return the smallest vocabulary whose cost is near the lowest, the rule and the reason."""
        size = {label: self._scores[label][0].vocab_size for label in self._left}
        best = min(size, key=lambda label: (cost[label], size[label]))
        close = [label for label in size if cost[label] <= cost[best] * (1 + margin)]
        label = min(close, key=lambda label: (size[label], cost[label]))
        least = "the fewest" if what == "tokens" else "the least"
        rule = (
            f"the smallest vocabulary that takes at most {margin:.0%} more {what} than the one "
            f"that takes {least}."
        )
        if label != best:
            reason = (
                f"It takes {cost[label] / cost[best] - 1:.2%} more {what} than {best}, and its "
                f"vocabulary has {size[best] - size[label]:,} fewer tokens."
            )
        else:
            left = " that the rule leaves" * bool(self._notes)
            among = f" of those{left}" * bool(left)
            reason = f"It takes {least} {what}{among}."
            reason = f"It is the only one{left}." if len(size) == 1 else reason
        return label, rule, reason

    def _remarks(self, label: str) -> Iterator[str]:
        """Yield what else someone should know who uses the recommended candidate."""
        if change := _change_of(self._all_scores[label]):
            yield f"It {change}."
        failing = [other for other, note in self._notes.items() if note == "fails a gate"]
        sizes = [entrant.size for entrant in self._entrants.values()]
        if (share := self._costs[label].rare_share or 0) > _MAX_RARE:
            smaller_fails = any(
                self._entrants[x].size < self._entrants[label].size for x in failing
            )
            fix = "train on more tokens" if smaller_fails else "try a smaller vocabulary"
            yield f"{percent(share)} of its tokens are rare, so {fix}."
        elif self._scores[label][0].vocab_size >= max(sizes) > min(sizes):
            yield "It is the largest candidate, so a larger one may do better."
        if failing:
            yield f"{some(failing)} would fail a gate."

    def _extra_bits(self, label: str, baseline: str) -> tuple[float, float] | None:
        """Return the paired interval of the share of extra bits, as a mean over the sets.

        There is none if the one that leads changes the text, since what it drops costs no bits.
        """
        pairs = (
            [self._bits.get((x, s.set)) for x in (label, baseline)] for s in self._scores[label]
        )
        ratios = [
            [a / b for a, b in zip(own.resampled, other.resampled, strict=True)]
            for own, other in pairs
            if own and other and own.resampled
        ]
        ends = interval([geometric_mean(sample) - 1 for sample in zip(*ratios, strict=True)])
        leader = label if ends and sum(ends) < 0 else baseline
        return ends if all(score.is_exact for score in self._scores[leader]) else None


def _mean_bits(scores: Sequence[Score]) -> float | None:
    values = [score.bigram_bits_per_byte for score in scores if score.bigram_bits_per_byte]
    return geometric_mean(values) if values else None


def _change_of(scores: Sequence[Score]) -> str:
    """Return a phrase on what a tokenizer does to the text. Empty if it changes nothing."""
    if all(score.is_exact for score in scores):
        return ""
    return loss_of(scores) or "normalizes the text"


def returns(scores: Sequence[Score], new_tokens: Mapping[str, int]) -> list[str]:
    """Return sentences on what each step up in `new_tokens` saves, and on when to stop."""
    if not (steps := _steps(scores, new_tokens)):
        return []
    sentences = [
        f"From {new_tokens[smaller.tokenizer]:,} to {new_tokens[larger.tokenizer]:,} new tokens "
        f"saves {1 - larger.tokens / smaller.tokens:.1%} of the tokens of {larger.set}: "
        f"{_rate(smaller, larger, new_tokens):.2%} for each 1,000."
        for smaller, larger in steps
    ]
    enough = new_tokens[label := _last_that_pays(steps, new_tokens)]
    if label == steps[-1][1].tokenizer:
        return [*sentences, f"At {enough:,}, more tokens still pay."]
    return [*sentences, f"Past {enough:,}, each 1,000 more save less than {_WORTHWHILE:.0%}."]


def _steps(scores: Sequence[Score], new_tokens: Mapping[str, int]) -> list[tuple[Score, Score]]:
    """Return the scores before and after each step up, on the set that gains most."""
    swept = (score for score in scores if score.tokenizer in new_tokens and score.tokens)
    sets = [sorted(rows, key=lambda s: new_tokens[s.tokenizer]) for rows in by_set(swept).values()]
    return list(pairwise(min(sets, key=lambda rows: rows[-1].tokens / rows[0].tokens, default=[])))


def _rate(smaller: Score, larger: Score, new_tokens: Mapping[str, int]) -> float:
    added = new_tokens[larger.tokenizer] - new_tokens[smaller.tokenizer]
    return (1 - larger.tokens / smaller.tokens) * 1000 / added


def _last_that_pays(steps: Sequence[tuple[Score, Score]], new_tokens: Mapping[str, int]) -> str:
    paying = [large for small, large in steps if _rate(small, large, new_tokens) >= _WORTHWHILE]
    return [steps[0][0], *paying][-1].tokenizer
