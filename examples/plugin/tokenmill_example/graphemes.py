"""Tokens per grapheme. Unlike fertility, it also applies to scripts without spaces."""

import regex

from tokenmill.plugins import Metric, TextBatch, Totals


def count(batch: TextBatch) -> dict[str, int]:
    """Count one batch of documents."""
    return {
        "graphemes": sum(len(regex.findall(r"\X", text)) for text in batch.texts),
        "tokens": sum(len(ids) for ids in batch.ids),
    }


def compute(totals: Totals) -> float | None:
    """Return the metric, from the sums over all batches."""
    counts = totals.counts
    return counts["tokens"] / counts["graphemes"] if counts["graphemes"] else None


METRIC = Metric(
    name="tokens_per_grapheme",
    title="Tokens per grapheme",
    better="lower",
    format_spec=".3f",
    description="Tokens for each character as a reader sees it, with its marks.",
    count=count,
    compute=compute,
)
