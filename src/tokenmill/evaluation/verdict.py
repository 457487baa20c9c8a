"""The verdict: sentences on how the user's tokenizer compares with each of the others."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from statistics import geometric_mean

from tokenmill.core.results import Lines
from tokenmill.core.table import fine_percent
from tokenmill.core.text import counted
from tokenmill.evaluation.metrics import Score, by_tokenizer
from tokenmill.evaluation.ranking import loss_of, main_metric
from tokenmill.tokenizer.adapt.kept_ids import KeptIds

_MOST_LISTED = 12
"""With more languages than this on one side, a sentence gives their range and lists none."""
_LOSSES_LISTED = 3
Pair = tuple[Score, Score]
"""The scores of the user's tokenizer and of another, on one set."""


def verdict_of(
    scores: Sequence[Score],
    own: str | None = None,
    *,
    leave_out: Collection[str] = (),
    base: str | None = None,
    kept_ids: Sequence[KeptIds] = (),
) -> list[str]:
    """Return the verdict. It starts with the base, or else with the rival that does best.

    Args:
        own: The user's tokenizer. Unset: the first.
        leave_out: The tokenizers not to compare it with, such as a sweep's other candidates.
        base: The tokenizer that it was extended or pruned from.
        kept_ids: How much English keeps the tokens that the base gives it.
    """
    rows = by_tokenizer(scores)
    mine = rows.pop(own or scores[0].tokenizer)
    rivals = sorted(
        (theirs for name, theirs in rows.items() if name not in leave_out),
        key=lambda theirs: (
            theirs[0].tokenizer != base,
            geometric_mean(max(1, score.tokens_if_lossless) for score in theirs),
        ),
    )
    name, sentences = mine[0].tokenizer, []
    for theirs in rivals:
        pairs, rival = list(zip(mine, theirs, strict=True)), theirs[0].tokenizer
        if rival == base:
            english = _english([kept for kept in kept_ids if kept.tokenizer == name])
            change = mine[0].vocab_size - theirs[0].vocab_size
            size = (
                f"{abs(change):,} {'larger' if change > 0 else 'smaller'}" if change else "as large"
            )
            margins = _margins(pairs, f"its base {rival}")
            sentences.append(f"With a vocabulary {size}, {name} takes {margins}{english}.")
        else:
            sentences.append(f"{name} takes {_margins(pairs, rival)}.")
        sentences += _bigram(pairs)
    if not rivals:
        costs = [f"{_cost(score)} on {set_label(score)}" for score in mine]
        if len(costs) > _MOST_LISTED:
            costs = [f"{counted(sum(s.tokens for s in mine), 'token')} on {len(mine):,} sets"]
        sentences.append(f"{name} takes {_listed(costs)}.")
    if not any(score.loses_text for score in mine):
        sentences.append(f"{name} loses no text.")
    return sentences + [said for scored in (mine, *rivals) for said in _cautions(scored)]


def verdict_lines(verdict: Sequence[str]) -> Lines:
    """Yield a verdict as the rows of a summary."""
    return (("" if number else "Verdict", said) for number, said in enumerate(verdict))


def set_label(score: Score) -> str:
    """Return the name of a score's set, with its language unless the name has it."""
    named = not score.language or score.language in (score.set, *re.split("[-_ ]", score.set))
    return score.set if named else f"{score.set} ({score.language})"


def margin(score: Score, other: Score) -> str:
    """Return how many more or fewer tokens a score has than another, as in "12.5% fewer"."""
    if score.tokens == other.tokens:
        return "as many"
    share = abs(score.tokens - other.tokens) / max(1, other.tokens)
    return f"{fine_percent(share)} {'more' if score.tokens > other.tokens else 'fewer'}"


def _margins(pairs: Sequence[Pair], rival: str) -> str:
    """Return the margins, as in "5% fewer tokens than X on hi and 2% more on en".

    The sets of one language go together, as a range, if they agree.
    """
    parts: list[tuple[str, str]] = []
    sets_of = Counter(own.language for own, _ in pairs)
    for side in (-1, 1, 0):
        own = [(a, b) for a, b in pairs if (a.tokens > b.tokens) - (a.tokens < b.tokens) == side]
        groups: dict[tuple[str, str], list[Pair]] = {}
        for a, b in own:
            groups.setdefault((a.language or a.set, _doubt(a, b)), []).append((a, b))
        if len(groups) > _MOST_LISTED:
            doubted = sum(len(group) for (_, doubt), group in groups.items() if doubt)
            remark = f" (lost text or training could explain {doubted:,})" * bool(doubted)
            parts.append((_span(own), f"{len(own):,} sets{remark}"))
            continue
        for (language, doubt), group in groups.items():
            where = _listed([set_label(a) for a, _ in group])
            if len(group) == sets_of[language] > 1:
                where = f"the {len(group)} sets in {language}"
            parts.append((_span(group), where + doubt))
    (first, where), *others = parts
    start = f"{first} tokens {'as' if first == 'as many' else 'than'} {rival} on {where}"
    return _listed([start, *(f"{amount} on {where}" for amount, where in others)])


def _span(pairs: Sequence[Pair]) -> str:
    """Return the range of some margins that all go the same way."""
    ordered = sorted(pairs, key=lambda pair: abs(pair[0].tokens / max(1, pair[1].tokens) - 1))
    least, most = margin(*ordered[0]), margin(*ordered[-1])
    return most if least == most else f"{least.split()[0]} to {most}"


def _doubt(own: Score, other: Score) -> str:
    """Return a remark in brackets, if the lead on a set need not be real."""
    leader, behind = sorted((own, other), key=lambda score: score.tokens)
    if leader.tokens == behind.tokens:
        return ""
    if leader.trained_on_set:
        return f" (but {leader.tokenizer} was trained on it)"
    if leader.tokens_if_lossless > behind.tokens_if_lossless:
        return f" (but {leader.tokenizer} {loss_of([leader])}, which could explain that)"
    return ""


def _english(kept: Sequence[KeptIds]) -> str:
    lines, same = sum(one.lines for one in kept), sum(one.same for one in kept)
    if not lines:
        return ""
    sample = " of a built-in sample" * (kept[0].set is None)
    if same < lines:
        changed = f"{lines - same:,} of {counted(lines, 'line')}{sample}"
        return f"; English changed, in {changed} ({fine_percent(1 - same / lines)})"
    what = "tokens, under new ids" if any(one.renumbered for one in kept) else "ids"
    return f"; English did not change: all {lines:,} lines{sample} keep their {what}"


def bigram_outcome(own: Score, other: Score) -> str:
    """Return whether the difference in bigram bits per byte is real. Empty if it is not known."""
    if not other.bigram_difference_interval:
        return ""
    low, high = other.bigram_difference_interval
    if low <= 0 <= high:
        return "chance"
    leader = own if low > 0 else other
    return "real" if leader.is_exact and not leader.trained_on_set else "not comparable"


def _bigram(pairs: Sequence[Pair]) -> Iterator[str]:
    """Yield a sentence on which differences in bigram bits per byte are real, if any are known."""
    found: dict[tuple[str, bool], dict[str, float]] = {}
    for own, other in pairs:
        ours, theirs = own.bigram_bits_per_byte, other.bigram_bits_per_byte
        if ours and theirs and (outcome := bigram_outcome(own, other)):
            shares = found.setdefault((outcome, ours < theirs and outcome != "chance"), {})
            shares[set_label(own)] = abs(ours / theirs - 1)
    (own, other), parts = pairs[0], []
    for (outcome, is_lower), shares in found.items():
        span = " to ".join(dict.fromkeys(fine_percent(end(shares.values())) for end in (min, max)))
        where = _listed(list(shares)) if len(shares) <= _MOST_LISTED else f"{len(shares):,} sets"
        leads = [pair[not is_lower] for pair in pairs if set_label(pair[0]) in shares]
        causes = ("was trained on" if s.trained_on_set else "changes" for s in leads)
        leader = f"{leads[0].tokenizer} {' or '.join(dict.fromkeys(causes))}"
        said = {
            "real": f"{span} {'lower' if is_lower else 'higher'} on {where} (a real difference)",
            "chance": f"no different on {where} (within chance)",
            "not comparable": f"not comparable on {where} ({leader} that text)",
        }
        parts.append(said[outcome])
    if parts:
        said_of = f"the bigram bits per byte of {own.tokenizer}"
        yield f"Beside {other.tokenizer}, {said_of} are {'; '.join(parts)}."


def _cautions(scores: Sequence[Score]) -> Iterator[str]:
    """Yield sentences on the sets that one tokenizer loses text of, or was trained on."""
    name = scores[0].tokenizer
    lossy = sorted((s for s in scores if s.lost_share), key=lambda score: -score.lost_share)
    amounts = [
        f"{fine_percent(score.lost_share)}{' of the text' * (not number)} on {set_label(score)}"
        for number, score in enumerate(lossy[:_LOSSES_LISTED])
    ]
    if others := lossy[_LOSSES_LISTED:]:
        amounts.append(f"less on {counted(len(others), 'other set')}")
    if recased := max(score.recased_share for score in scores):
        most = "up to " * (len(scores) > 1)
        amounts.append(f"the case of {most}{fine_percent(recased)} of the text")
    if amounts:
        yield f"{name} loses {_listed(amounts)}."
    if seen := [set_label(score) for score in scores if score.trained_on_set]:
        yield f"{name} was trained on {_listed(seen)}, so its scores there are too good."


def _cost(score: Score) -> str:
    if score.word_metrics_apply:
        return main_metric(score).with_unit(score.fertility)
    return f"a token for every {score.bytes_per_token:.2f} bytes"


def _listed(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
