"""`evaluate.require`: the bounds that a tokenizer must meet before anything is encoded."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from pydantic import BaseModel, Field

from tokenmill.core.errors import InputError
from tokenmill.core.text import counted
from tokenmill.evaluation.metrics import (
    BIGRAM_BITS_PER_BYTE,
    METRICS,
    Metric,
    Score,
    Unscored,
    plugin_metrics,
)
from tokenmill.recipe.evaluate import Gate

_ROUNDING = 1e-12


class Verdict(BaseModel):
    """The result of checking one gate.

    A gate that passes records no value of the last release, because the next run would change it.
    """

    rule: str
    """The gate, in words."""
    status: Literal["met", "partly checked", "not checked", "failed"]
    failures: list[str]
    """A sentence for each bound that a set misses."""
    notes: list[str] = Field(default_factory=list)
    """What was measured, and what could not be checked."""


def check_gates(
    gates: Sequence[Gate], languages: Mapping[str, str | None], parallel: Mapping[str, str]
) -> None:
    """Raise InputError for a gate that cannot apply. `languages` maps each set to its language."""
    plugin_metrics()  # Reports a broken plug-in now, and not after the training.
    for number, gate in enumerate(gates):
        key = f"evaluate.require.{number}"
        names = [name for name, language in languages.items() if covers(gate, name, language)]
        if not names:
            known = [
                name + f" ({language})" * bool(language) for name, language in languages.items()
            ]
            raise InputError(
                f"{key}: no set matches {_scope(gate)}. The sets and their languages are "
                f"{', '.join(known) or 'none'}. Name one of those, or add the set."
            )
        if METRICS[gate.metric].parallel and parallel.keys().isdisjoint(names):
            raise InputError(
                f"{key}: {gate.metric} needs parallel sets, and it covers none. "
                "Mark each translation with `parallel: true`."
            )
        highest = max(gate.min or 0, gate.max or 0)
        if METRICS[gate.metric].format_spec.endswith("%") and highest > 1:
            raise InputError(
                f"{key}: {gate.metric} is a share from 0 to 1. "
                f"For {highest:g}%, write {highest / 100:g}."
            )


def covers(gate: Gate, name: str, language: str | None) -> bool:
    """Return whether the gate applies to a set."""
    return gate.set in (None, name) and gate.language in (None, language)


def check_gate(
    gate: Gate,
    scores: Sequence[Score],
    before: Sequence[Score],
    unscored: Sequence[Unscored] = (),
) -> Verdict:
    """Check a gate. `before` has the scores of the last release's tokenizer on the same sets."""
    metric, earlier = METRICS[gate.metric], {score.set: score for score in before}
    scores = [score for score in scores if covers(gate, score.set, score.language)]
    values = {score.set: value for score in scores if (value := metric.of(score)) is not None}
    failures = [
        f"{gate.metric} on {name} is {violation}"
        for name, value in values.items()
        for violation in _violations(gate, value, earlier.get(name))
    ]
    if not values:
        cause = "its script has no spaces"
        if METRICS.plugin_version(gate.metric):
            cause = "its plug-in gave none"
        elif metric is BIGRAM_BITS_PER_BYTE:
            cause = "the corpus has no training text in its language"
        failures.append(
            f"{gate.metric} has no value on {_scope(gate)}, since no document is held out there "
            f"or {cause}"
        )
        return Verdict(rule=_rule(gate), status="failed", failures=failures)

    # A note names no set that may be called after a file, since it is in the report's key.
    low, high = metric.format(min(values.values())), max(values.values())
    span = f"{low} to " * (low != metric.format(high)) + metric.with_unit(high)
    notes = [f"It is {span} on {counted(len(values), 'set')}"]
    if skipped := len(scores) - len(values):
        notes.append(f"The metric does not apply to {counted(skipped, 'other set')}")
    empty = [text.set for text in unscored if covers(gate, text.set, text.language)]
    gaps = [f"{name} has no held-out text to check" for name in empty if not metric.parallel]
    lacks_release = gate.max_loss is not None and not before
    if lacks_release:
        gaps.append("There is no earlier release with another tokenizer to compare it with")
    verdict = Verdict(rule=_rule(gate), status="met", failures=failures, notes=notes + gaps)
    if failures:
        verdict.status = "failed"
    elif lacks_release and gate.min is None and gate.max is None:
        verdict.status = "not checked"
    elif gaps:
        verdict.status = "partly checked"
    return verdict


def _violations(gate: Gate, value: float, earlier: Score | None) -> Iterator[str]:
    """Yield the value, the bound and the gap in one unit, for each bound that is missed."""
    metric = METRICS[gate.metric]

    def missed(bound: float) -> str:
        side = "above the max" if value > bound else "below the min"
        gap = abs(float(f"{value:.6g}") - float(f"{bound:.6g}")) or abs(value - bound)
        amount = f"{_number(metric, gap)} {metric.unit}".rstrip()
        return f"{_number(metric, value)}, {side} of {_number(metric, bound)} by {amount}"

    if gate.max is not None and value > gate.max:
        yield missed(gate.max)
    if gate.min is not None and value < gate.min:
        yield missed(gate.min)
    if gate.max_loss is not None and earlier and (previous := metric.of(earlier)) is not None:
        worse = 1 if metric.better == "lower" else -1
        bound = previous + worse * gate.max_loss * abs(previous)
        if worse * (value - bound) > _ROUNDING:
            yield (
                f"{missed(bound)} (max_loss allows {100 * gate.max_loss:g}% worse than "
                f"{earlier.tokenizer}'s {_number(metric, previous)})"
            )


def _number(metric: Metric, value: float) -> str:
    """Return a value with six digits, and a share as a percentage."""
    return f"{100 * value:g}%" if metric.format_spec.endswith("%") else f"{value:g}"


def _rule(gate: Gate) -> str:
    metric = METRICS[gate.metric]

    def amount(bound: float) -> str:
        return f"{_number(metric, bound)} {metric.unit}".rstrip()

    bounds = [
        f"at least {amount(gate.min)}" if gate.min is not None else "",
        f"at most {amount(gate.max)}" if gate.max is not None else "",
        f"at most {gate.max_loss * 100:g}% worse than the last release's"
        if gate.max_loss is not None
        else "",
    ]
    return f"{gate.metric} on {_scope(gate)}: {' and '.join(filter(None, bounds))}"


def _scope(gate: Gate) -> str:
    named = [f'{key} "{v}"' for key, v in (("set", gate.set), ("language", gate.language)) if v]
    return " and ".join(named) or "every set"
