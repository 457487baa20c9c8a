"""T5's own prompt, `question: … context: …`, with the context cut in tokens."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from tokenmill.features.encoder import Encoder, Ids, Row, ids_of, window_start
from tokenmill.features.examples import Question
from tokenmill.recipe import FeatureSettings


def rows(
    examples: Sequence[Question], settings: FeatureSettings, encoder: Encoder
) -> Iterator[Row]:
    """Yields the ids of each example."""
    before, after = ids_of(*encoder.markers.before), ids_of(*encoder.markers.after)
    room = settings.max_seq_length - len(before) - len(after)
    texts = [f"{_prefix(example)} {example.context}" for example in examples]
    inputs = encoder.encode(texts)
    targets = encoder.encode([example.answer or settings.no_answer_text for example in examples])
    long = [text for text, ids in zip(texts, inputs, strict=True) if len(ids) > room]
    spans = iter(encoder.spans(long))
    for example, full_ids, target in zip(examples, inputs, targets, strict=True):
        ids, dropped = full_ids, False
        if len(full_ids) > room:
            ids, kept = _truncate(example, full_ids, next(spans), room, settings)
            dropped = example.answer_start >= 0 and str(example.answer) not in kept
        labels, labels_cut = encoder.labels(before, target, settings.max_target_length)
        yield Row(
            np.concatenate([before, ids, after]), labels, len(full_ids) > room, labels_cut, dropped
        )


def _prefix(example: Question) -> str:
    return f"question: {example.question} context:"


def _truncate(
    example: Question, ids: Ids, spans: NDArray[np.int64], room: int, settings: FeatureSettings
) -> tuple[Ids, str]:
    """Returns `room` of the ids, and the part of the context that they cover."""
    spans = spans - (len(_prefix(example)) + 1)  # From here on they count from the context's start.
    head = int(np.count_nonzero(spans[:, 0] < -1))
    width = room - head
    if width <= 0:
        return ids[:room], ""
    starts, ends = spans[head:].T
    skip = 0
    if settings.knowledge_window == "answer" and example.answer and example.answer_start >= 0:
        first = int(np.count_nonzero(ends <= example.answer_start))
        end = int(np.count_nonzero(starts < example.answer_start + len(example.answer)))
        skip = window_start(len(starts), width, first, end)
    # The bytes of one character may lie in several tokens, so the neighbours mark the edges.
    kept_start = max(0, ends[skip - 1]) if skip else 0
    kept_end = max(0, starts[skip + width]) if skip + width < len(starts) else None
    kept = ids[head + skip : head + skip + width]
    return np.concatenate([ids[:head], kept]), example.context[kept_start:kept_end]
